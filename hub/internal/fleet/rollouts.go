package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/rollout"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

// automaticUser is the author, in the audit log, of the steps that rollouts take by themselves.
const automaticUser = "system:hub"

// observation is how the clusters of a snapshot stand with one candidate.
type observation struct {
	waves []rollout.Progress
	// cutOff counts, by wave, the offline clusters that lost their replica rather than the other way round.
	cutOff  []int
	failure string
}

func (s *snapshot) observe(p *policyState) *observation {
	if cached, ok := s.observed.Load(p.name()); ok {
		return cached.(*observation)
	}
	plan := p.candidate.plan
	o := &observation{waves: make([]rollout.Progress, plan.Waves()), cutOff: make([]int, plan.Waves())}
	for c := range s.selectedBy(p.candidate) {
		o.add(c, plan.WaveOf(p.record.GetRollout(), c.SelectorLabels), p.candidate)
	}
	s.observed.Store(p.name(), o)
	return o
}

func (o *observation) add(c *Cluster, wave int, candidate *revision) {
	progress := &o.waves[wave]
	assignments := c.standing.target.of(candidate.meta.GetPolicy())
	i := slices.IndexFunc(assignments, func(a assignment) bool { return a.revision == candidate.id() })
	state := api.State_STATE_PENDING
	if i >= 0 {
		state = c.standing.with(assignments[i], c.catalog)
	} else if !c.Connected {
		state = api.State_STATE_STALE
	}
	switch {
	case state == api.State_STATE_ENFORCED:
		progress.Enforced++
	case state == api.State_STATE_TLS_BLOCKED:
		progress.Blocked++
	case state == api.State_STATE_PENDING, state == api.State_STATE_STORED, state == api.State_STATE_SERVING:
		progress.Pending++
	case state == api.State_STATE_REJECTED:
		progress.Failed++
		for _, rejection := range c.Report.GetRejections() {
			if rejection.GetRevisionId() == candidate.id() && o.failure == "" {
				o.failure = fmt.Sprintf("cluster %s rejected it: %s", c.Name, rejection.GetReason())
			}
		}
	case state == api.State_STATE_NOT_ENFORCED && slices.Contains(c.session.GetSuspects(), candidate.id()):
		progress.Failed++
		if o.failure == "" {
			o.failure = fmt.Sprintf("cluster %s stopped enforcing (%s): %s", c.Name, c.Problem.GetReason(), c.Problem.GetMessage())
		}
	default:
		progress.Offline++
		if !c.Connected && c.session != nil && !c.session.GetClosed() {
			o.cutOff[wave]++
		}
	}
}

func (f *Fleet) evidence(s *snapshot, p *policyState, now time.Time) rollout.Evidence {
	o := s.observe(p)
	e := rollout.Evidence{Waves: slices.Clone(o.waves), Failure: o.failure}
	if now.Sub(s.disrupted) < f.timing.Silence {
		// A hub's restart must neither skip the clusters that are still reconnecting nor start their soak again.
		for i, cutOff := range o.cutOff {
			e.Waves[i].Offline -= cutOff
			e.Waves[i].Pending += cutOff
		}
	}
	tally := tallyOf(p, s.tallies[p.name()])
	e.Counts = tally.GetCounts()
	if e.Failure == "" && e.Counts.GetErrors() > 0 {
		e.Failure = "a rule could not be evaluated " + tally.GetFirstError()
	}
	return e
}

// driveRollouts takes the steps that are due. Every replica does; the ledger lets one of them win.
func (f *Fleet) driveRollouts(ctx context.Context) error {
	if err := f.saveTallies(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(f.currentCatalog().policies, func(p *policyState) bool { return p.rolling() != nil }) {
		return nil
	}
	s, now := f.snapshot(), time.Now()
	if len(f.dueSteps(s, now)) == 0 {
		f.announceWaits(s, now)
		return nil
	}
	var steps map[string]rollout.Step
	err := f.edit(ctx, automaticUser, "rollout", func(d *draft) error {
		steps = f.dueSteps(d.base, d.now)
		for name, step := range steps {
			d.take(name, step, "")
		}
		return nil
	})
	if err != nil {
		return err
	}
	for name, step := range steps {
		if step.Event != "" {
			f.log.Info("rollout", "policy", name, "event", step.Event)
			f.metrics.rolloutSteps.WithLabelValues(kindOf(step)).Inc()
		}
	}
	return nil
}

// announceWaits tells watchers when time alone has changed what a rollout waits for, as when a soak ends at a gate.
func (f *Fleet) announceWaits(s *snapshot, now time.Time) {
	var waits []string
	for _, p := range s.catalog.policies {
		if p.rolling() != nil {
			status := p.candidate.plan.Status(p.record.GetRollout(), f.evidence(s, p, now), now)
			waits = append(waits, status.GetState().String(), status.GetReason())
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(waits, f.waits) {
		f.waits = waits
		f.touchPolicies()
	}
}

func kindOf(step rollout.Step) string {
	switch {
	case step.Complete:
		return "completed"
	case step.Record.GetRolledBack():
		return "rolled_back"
	case step.Record.GetPaused():
		return "paused"
	}
	return "advanced"
}

func (f *Fleet) dueSteps(s *snapshot, now time.Time) map[string]rollout.Step {
	steps := map[string]rollout.Step{}
	for _, p := range s.catalog.policies {
		if p.rolling() == nil || s.ledger.GetSuspended() {
			continue
		}
		if step := p.candidate.plan.Next(p.record.GetRollout(), f.evidence(s, p, now), now); step.Moves() {
			steps[p.name()] = step
		}
	}
	return steps
}

func (d *draft) take(name string, step rollout.Step, message string) {
	d.change(name, func(p *policyState) {
		if step.Event != "" {
			d.audit(name, "revision %d %s", p.candidate.meta.GetNumber(), withMessage(step.Event, message))
		}
		if step.Complete {
			p.settle(p.candidate)
			return
		}
		p.record.Rollout = step.Record
		p.record.Rollout.Reason = clip.Text(step.Record.GetReason(), reasonLimit)
	})
}

// SteerRollout pauses, resumes, promotes or aborts a policy's rollout.
func (f *Fleet) SteerRollout(ctx context.Context, user, name string, command api.RolloutCommand) error {
	return f.edit(ctx, user, "rollout", func(d *draft) error {
		p := d.catalog.policy(name)
		switch {
		case !p.exists():
			return errNoPolicy(name)
		case p.candidate == nil:
			return status.Errorf(codes.FailedPrecondition, "policy %s is not rolling out: every cluster's target is revision %d",
				name, p.stable.meta.GetNumber())
		case p.rolling() == nil && command == api.RolloutCommand_ROLLOUT_COMMAND_ABORT:
			return nil
		case p.rolling() == nil && command == api.RolloutCommand_ROLLOUT_COMMAND_RESUME:
			d.change(name, func(p *policyState) { d.begin(p, p.candidate) })
			d.audit(name, "revision %d began again", p.candidate.meta.GetNumber())
			return d.check()
		}
		return d.steer(p, command, user, "")
	})
}

func (d *draft) steer(p *policyState, command api.RolloutCommand, user, message string) error {
	step, err := p.candidate.plan.Steer(p.record.GetRollout(), command, user, d.now)
	if err != nil {
		return status.Errorf(codes.FailedPrecondition, "the rollout of policy %s: %v", p.name(), err)
	}
	if step.Moves() {
		d.take(p.name(), step, message)
	}
	return nil
}
