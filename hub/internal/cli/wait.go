package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

// shownClusters is how many clusters a progress display or its summary names.
const shownClusters = 15

var (
	// faultStates last until someone acts.
	faultStates = []api.State{api.State_STATE_REJECTED, api.State_STATE_TLS_BLOCKED, api.State_STATE_HELD}
	// stuckStates are not worth waiting out.
	stuckStates = append([]api.State{api.State_STATE_BREAK_GLASS}, faultStates...)
)

// waitFlags are --wait and --timeout.
type waitFlags struct {
	enabled bool
	timeout time.Duration
}

func (w *waitFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&w.enabled, "wait", false, "wait until every cluster concerned has proved the change; exit 1 if one does not")
	cmd.Flags().DurationVar(&w.timeout, "timeout", 0, "how long --wait waits "+
		"(default: through every soak, but not for offline clusters, a manual gate, or 5m without progress)")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("timeout") && (!w.enabled || w.timeout <= 0) {
			return errors.New("--timeout goes with --wait, and must be above zero")
		}
		return nil
	}
}

// observation is how far one change has come.
type observation struct {
	headline string
	// policy is the one whose state is shown for each cluster; empty for their overall state.
	policy string
	// clusters are the first few of those that have not arrived.
	clusters []*api.ClusterStatus
	more     uint32
	// ended is set when waiting longer would change nothing, and arrived when that is good.
	ended, arrived bool
	// stalled is set when only a person, or a cluster's return, can take the change further. It says what comes next.
	stalled string
	// atGate is a stall that no cluster's return could end.
	atGate bool
	// scheduled is set while the hub's clock runs towards the next step, as in a soak.
	scheduled bool
	// delay explains a wait that the policy's soak times would not lead one to expect.
	delay string
}

// observer looks at one change.
type observer func(ctx context.Context) (observation, error)

// wait follows changes until each has ended, and reports them. It returns errNegative unless all arrived.
func (a *app) wait(ctx context.Context, h hub, flags waitFlags, observers ...observer) error {
	if !flags.enabled {
		return nil
	}
	started := a.now()
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	timer := time.AfterFunc(cmp.Or(flags.timeout, movingPatience), giveUp)
	defer timer.Stop()
	display, pace := a.progress(), pace{headlines: map[string]bool{}}
	seen := make([]observation, len(observers))
	err := follow(waiting, h, func(ctx context.Context) (bool, error) {
		latest, err := a.observeFirstOpen(ctx, observers, seen)
		if err != nil || latest == nil {
			return err == nil, err
		}
		if latest.atGate && flags.timeout == 0 {
			return true, nil
		}
		if latest.delay != "" && !pace.headlines[latest.headline] && terminalWidth(a.stderr) == 0 {
			a.remark(latest.delay)
		}
		if more := pace.allow(*latest); more > 0 && flags.timeout == 0 {
			timer.Reset(more)
		}
		display.show(latest.progressLines()...)
		return false, nil
	})
	display.clear()
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted, but the change goes on; `hubctl status` shows how far it is")
	}
	if err != nil && waiting.Err() == nil && status.Code(err) != codes.DeadlineExceeded {
		return err
	}

	// Changes behind the one that timed out have not been looked at, and may well have arrived.
	last, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	for i := range seen {
		if !seen[i].ended {
			if seen[i], err = a.observe(last, observers[i]); err != nil {
				return err
			}
		}
	}
	return a.reportWait(seen, a.now().Sub(started))
}

// observeFirstOpen updates seen, and returns the first change that is still moving, or else one that is stalled, at a
// gate only if all are. It returns nil when all have ended.
func (a *app) observeFirstOpen(ctx context.Context, observers []observer, seen []observation) (open *observation, err error) {
	for i, look := range observers {
		if seen[i].ended {
			continue
		}
		if seen[i], err = a.observe(ctx, look); err != nil {
			seen[i] = observation{}
			return nil, err
		}
		if o := &seen[i]; !o.ended && o.stalled == "" {
			return o, nil
		} else if !o.ended && (open == nil || open.atGate) {
			open = o
		}
	}
	return open, nil
}

// How long a wait without --timeout goes on while nothing changes.
const (
	movingPatience = 5 * time.Minute
	// stalledPatience lets an agent that has only lost its connection come back.
	stalledPatience = 20 * time.Second
)

// pace decides how long a wait without --timeout lasts.
type pace struct {
	// headlines are those seen so far. Returning to one, as a flapping cluster does, is no progress.
	headlines  map[string]bool
	wasStalled bool
}

// allow returns the time to wait from now, or zero to keep the deadline.
func (p *pace) allow(o observation) time.Duration {
	stalled := o.stalled != ""
	changed := !p.headlines[o.headline] || stalled != p.wasStalled
	p.headlines[o.headline], p.wasStalled = true, stalled
	switch {
	case stalled && changed:
		return stalledPatience
	case !stalled && (changed || o.scheduled):
		return movingPatience
	default:
		return 0
	}
}

// observe concludes nothing from a hub that is cut off from its store.
func (a *app) observe(ctx context.Context, look observer) (observation, error) {
	before := a.staleAnswers.Load()
	o, err := look(ctx)
	if a.staleAnswers.Load() != before {
		return observation{headline: "the hub cannot reach its store"}, nil
	}
	return o, err
}

func (a *app) reportWait(seen []observation, took time.Duration) error {
	tell := a.say
	if a.output != outputTable {
		tell = a.note
	}
	for _, o := range seen {
		switch {
		case o.arrived:
			tell("%s (%s)", o.headline, took.Round(time.Millisecond))
		case o.ended:
			tell("%s", o.headline)
		case o.stalled != "":
			tell("%s; %s", o.headline, o.stalled)
		default:
			tell("%s; gave up waiting after %s, but the change goes on", o.headline, took.Round(time.Second))
		}
		for _, cluster := range o.clusters {
			tell("%s", o.clusterLine(cluster))
			if remedy := cluster.GetProblem().GetRemedy(); remedy != "" {
				tell("    %s", remedy)
			}
		}
		if o.more > 0 {
			tell("  and %d more: see `hubctl status`", o.more)
		}
	}
	if slices.ContainsFunc(seen, func(o observation) bool { return !o.arrived }) {
		return errNegative
	}
	return nil
}

func (o observation) progressLines() []string {
	lines := []string{o.headline}
	for _, cluster := range o.clusters {
		lines = append(lines, o.clusterLine(cluster))
	}
	if o.more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", o.more))
	}
	return lines
}

func (o observation) clusterLine(cluster *api.ClusterStatus) string {
	line := fmt.Sprintf("  %s: %s", cluster.GetName(), stateName(stateWith(cluster, o.policy)))
	if cluster.GetConnected() {
		line += ", " + describePods(cluster) + " pods"
	}
	if problem := cluster.GetProblem().GetMessage(); problem != "" {
		line += ": " + problem
	}
	return line
}

// listLagging fills in the clusters that a filter chooses.
func (o *observation) listLagging(ctx context.Context, h hub, filter *api.ListClustersRequest) error {
	filter.PageSize, filter.Brief = shownClusters, true
	list, err := h.ListClusters(ctx, filter)
	o.clusters, o.more = list.GetClusters(), list.GetTotal()-uint32(len(list.GetClusters()))
	return err
}

// follow calls step now and after every change in the fleet, until it is done. It outlasts a restart of the hub.
func follow(ctx context.Context, h hub, step func(context.Context) (done bool, err error)) error {
	retries := rate.NewLimiter(2, 1)
	for {
		err := followStream(ctx, h, step)
		if status.Code(err) != codes.Unavailable {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(retries.Reserve().Delay()):
		}
	}
}

func followStream(ctx context.Context, h hub, step func(context.Context) (bool, error)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes, err := h.Watch(ctx, &api.WatchRequest{}, grpc.WaitForReady(true))
	for done := false; err == nil && !done; {
		if _, err = changes.Recv(); err == nil {
			done, err = step(ctx)
		}
	}
	return err
}
