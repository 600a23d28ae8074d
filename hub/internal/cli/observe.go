package cli

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

// observeRevision follows a revision until every cluster that its policy selects enforces it, and no other does.
func observeRevision(h hub, revision *api.Revision) observer {
	name := revision.GetPolicy()
	return func(ctx context.Context) (observation, error) {
		got, err := h.GetPolicy(ctx, &api.GetPolicyRequest{Name: name})
		if err != nil {
			return observation{}, err
		}
		o := judgeRevision(got.GetPolicy(), revision)
		if o.arrived {
			return o, nil
		}
		return o, o.listLagging(ctx, h, &api.ListClustersRequest{
			Policy: name, States: statesExcept(api.State_STATE_ENFORCED, api.State_STATE_REVOKED),
		})
	}
}

func judgeRevision(policy *api.PolicyStatus, revision *api.Revision) observation {
	o := observation{policy: policy.GetName()}
	subject := fmt.Sprintf("%s revision %d", policy.GetName(), revision.GetNumber())
	rollout := policy.GetRollout()
	inFlight := policy.GetCandidate() != nil && rollout.GetState() != api.RolloutState_ROLLOUT_STATE_ROLLED_BACK

	switch {
	case policy.GetCandidate().GetId() == revision.GetId():
		o.headline = subject + ": " + describeRollout(policy)
		o.ended = !inFlight || rollout.GetState() == api.RolloutState_ROLLOUT_STATE_PAUSED
		if o.ended {
			o.headline += "; see `hubctl rollout status " + policy.GetName() + "`"
		}
	case policy.GetStable().GetId() != revision.GetId() || inFlight:
		o.headline, o.ended = subject+" is no longer the one to enforce: see `hubctl history "+policy.GetName()+"`", true
	default:
		enforced, wanted := clustersIn(policy.GetStates(), api.State_STATE_ENFORCED), policy.GetClusters()
		o.headline = fmt.Sprintf("%s is enforced on %d of %s", subject, enforced, count(wanted, "cluster"))
		if n := policy.GetWithdrawing(); n > 0 {
			o.headline += fmt.Sprintf(", and still runs on %d that it no longer selects", n)
			break
		}
		o.arrived = enforced == wanted
		o.ended = enforced+clustersIn(policy.GetStates(), stuckStates...) == wanted
	}
	return o
}

// observeWithdrawal follows a deleted policy until no cluster runs it.
func observeWithdrawal(h hub, name string) observer {
	return func(ctx context.Context) (observation, error) {
		got, err := h.GetPolicy(ctx, &api.GetPolicyRequest{Name: name})
		switch policy := got.GetPolicy(); {
		case err != nil && status.Code(err) != codes.NotFound:
			return observation{}, err
		case policy.GetWithdrawing() > 0:
			return observation{headline: fmt.Sprintf("%s still runs on %s", name, count(policy.GetWithdrawing(), "cluster"))}, nil
		case policy.GetClusters() > 0:
			return observation{headline: name + " was set again meanwhile", ended: true}, nil
		default:
			return observation{headline: name + " is withdrawn from every cluster", ended: true, arrived: true}, nil
		}
	}
}

// observeClusters follows the clusters that a label selector chooses until each is in the wanted state, or in one
// that does not end by waiting.
func observeClusters(h hub, change, selector string, wanted api.State, stuck ...api.State) observer {
	settled := []api.State{wanted, api.State_STATE_REVOKED}
	return func(ctx context.Context) (observation, error) {
		// This is asked first: a cluster that arrived between the two questions would otherwise seem stuck.
		moving, err := h.ListClusters(ctx, &api.ListClustersRequest{
			Selector: selector, States: statesExcept(slices.Concat(settled, stuck)...), PageSize: 1, Brief: true,
		})
		if err != nil {
			return observation{}, err
		}
		o := observation{ended: moving.GetTotal() == 0}
		if err := o.listLagging(ctx, h, &api.ListClustersRequest{Selector: selector, States: statesExcept(settled...)}); err != nil {
			return o, err
		}
		lagging := uint32(len(o.clusters)) + o.more
		if lagging == 0 {
			return observation{headline: change + " is in force", ended: true, arrived: true}, nil
		}
		o.headline = fmt.Sprintf("%s is not in force on %s", change, count(lagging, "cluster"))
		return o, nil
	}
}
