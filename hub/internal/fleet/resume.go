package fleet

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
)

// Resume tells how each held cluster would change and, unless it is a dry run, lets that happen. A release is for
// the state that was shown: a cluster that turns up later with something else this store never issued is held again.
func (f *Fleet) Resume(ctx context.Context, user string, dryRun bool) (*api.ResumeResponse, error) {
	if err := f.follower.Sync(ctx); err != nil {
		return nil, err
	}
	s := f.snapshot()
	response := &api.ResumeResponse{WasSuspended: s.ledger.GetSuspended()}
	var foreign []string
	for _, c := range s.clusters {
		if !c.held {
			continue
		}
		response.Differences = append(response.Differences, &api.ClusterDifference{Cluster: c.Name, Changes: f.differences(c)})
		if c.session.GetForeign() {
			foreign = append(foreign, c.Name)
		}
	}
	if dryRun {
		return response, nil
	}
	err := f.editClusters(ctx, user, "resume", "released", foreign, func(d *draft, c *Cluster) {
		d.changeCluster(c, func(record *api.ClusterRecord) { record.Released = releaseKey(s.cluster(c.Name).session) })
	})
	if err != nil {
		return nil, err
	}
	return response, f.edit(ctx, user, "resume", func(d *draft) error {
		if d.ledger.Suspended {
			d.ledger.Suspended = false
			d.audit("hub", "pushes again after a restore")
		}
		return nil
	})
}

// differences words what a cluster would lose, gain and have replaced.
func (f *Fleet) differences(c *Cluster) []string {
	running, target := c.standing.running, c.standing.target
	var changes []string
	for has := range running.byPolicy() {
		switch wanted := target.of(has[0].policy); {
		case len(wanted) == 0:
			changes = append(changes, fmt.Sprintf("loses policy %s (%s)", has[0].policy, f.word(has)))
		case !slices.EqualFunc(has, wanted, assignment.equal):
			changes = append(changes, fmt.Sprintf("policy %s goes from %s to %s", has[0].policy, f.word(has), f.word(wanted)))
		}
	}
	for wanted := range target.byPolicy() {
		if len(running.of(wanted[0].policy)) == 0 {
			changes = append(changes, fmt.Sprintf("gains policy %s (%s)", wanted[0].policy, f.word(wanted)))
		}
	}
	switch stored := c.record.GetBreakGlass(); {
	case breakglass.Active(stored, time.Now()) && !proto.Equal(stored, c.Report.GetBreakGlass()):
		return append(changes, "stops enforcing, by break-glass until "+stored.GetUntil().AsTime().Format(time.RFC3339))
	case len(changes) == 0:
		return []string{"keeps its policies; only break-glass or a rejected revision differs"}
	}
	return changes
}

func (f *Fleet) word(assignments []assignment) (words string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i, a := range assignments {
		if i > 0 {
			words += " and "
		}
		if f.issued(a) {
			words += fmt.Sprintf("revision %d", f.history[a.revision].GetRevision().GetNumber())
		} else {
			words += "a revision that this hub does not have"
		}
		if a.shadow {
			words += " in shadow"
		}
		if len(a.skipped) > 0 {
			words += fmt.Sprintf(" without exceptions %v", a.skipped)
		}
	}
	return words
}
