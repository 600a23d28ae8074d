package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/pkg/api"
)

const convergeLimit = 30 * time.Second

// converge demands that within the limit any rollout ends unaided, every policy takes a new revision, every replica
// says that every cluster enforces it, and every cluster does.
func (l *workload) converge(ctx context.Context) error {
	healed := time.Now()
	l.quiet.Lock()
	defer l.quiet.Unlock()
	var problem error
	written := map[string]bool{}
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, convergeLimit-time.Since(healed), true, func(limited context.Context) (bool, error) {
		latest := l.converged(limited, written)
		// What the deadline itself interrupted explains nothing.
		if limited.Err() == nil {
			problem = latest
		}
		return latest == nil, nil
	})
	if err != nil {
		return fmt.Errorf("not converged %s after healing: %w", convergeLimit, errors.Join(problem, ctx.Err()))
	}
	say("converged in %s", time.Since(healed).Round(time.Millisecond))
	return nil
}

func (l *workload) converged(ctx context.Context, written map[string]bool) error {
	anyHub := l.clients[replicas]
	current := map[string]*api.Revision{}
	for _, name := range policies {
		reply, fresh := read(ctx, anyHub.GetPolicy, &api.GetPolicyRequest{Name: name})
		// Before the first write there is no policy to read.
		if !fresh && l.running {
			return fmt.Errorf("no current answer about %s", name)
		}
		if rollout := reply.GetPolicy().GetRollout(); rollout.GetState() == api.RolloutState_ROLLOUT_STATE_ROLLED_BACK {
			l.allowRollback(reply.GetPolicy().GetCandidate())
		} else if reply.GetPolicy().GetCandidate() != nil {
			return fmt.Errorf("the rollout of %s is %s %s", name, rollout.GetState(), rollout.GetReason())
		}
		current[name] = reply.GetPolicy().GetStable()
		if written[name] && fresh {
			continue
		}
		var err error
		if current[name], err = l.write(ctx, anyHub, name, nil, false); err != nil {
			return fmt.Errorf("set %s: %w", name, err)
		}
		written[name] = true
	}
	for i, h := range l.world.hubs {
		clusters, fresh := l.observe(ctx, l.clients[i])
		if !fresh || len(clusters) != len(l.world.members) {
			return fmt.Errorf("%s gives no current list of clusters", h.Name)
		}
		for _, cluster := range clusters {
			if err := showsEnforced(cluster, current); err != nil {
				return fmt.Errorf("%s says: %w", h.Name, err)
			}
		}
	}
	for _, m := range l.world.members {
		for _, name := range policies {
			if marker := l.probe(ctx, m, name); marker != markerOf(current[name]) {
				return fmt.Errorf("%s answers for %s with marker %d, not %d", m.Name, name, marker, markerOf(current[name]))
			}
		}
	}
	return nil
}

func showsEnforced(cluster *api.ClusterStatus, current map[string]*api.Revision) error {
	if cluster.GetState() != api.State_STATE_ENFORCED || len(cluster.GetPolicies()) != len(current) {
		return fmt.Errorf("%s is %s with %d policies %s", cluster.GetName(), cluster.GetState(), len(cluster.GetPolicies()), cluster.GetProblem().GetMessage())
	}
	for _, p := range cluster.GetPolicies() {
		if want := current[p.GetPolicy()]; p.GetRevisionId() != want.GetId() {
			return fmt.Errorf("%s has revision %d of %s, not %d", cluster.GetName(), p.GetRevisionNumber(), p.GetPolicy(), want.GetNumber())
		}
	}
	return nil
}

// check judges the history against the revisions that the hub has at the end.
func (l *workload) check(ctx context.Context) error {
	l.numbers = map[int64]uint32{}
	for _, name := range policies {
		reply, fresh := read(ctx, l.clients[replicas].ListRevisions, &api.ListRevisionsRequest{Policy: name})
		if !fresh {
			return fmt.Errorf("cannot read the revisions of %s", name)
		}
		for _, revision := range reply.GetRevisions() {
			l.numbers[markerOf(revision)] = revision.GetNumber()
		}
	}
	say("%s", l.summary())
	return l.verify()
}
