package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

const offlineCatchUp = "a cluster that is offline gets the change when it returns, and --timeout waits for that"

// movingStates may become Enforced at any moment.
var movingStates = []api.State{api.State_STATE_PENDING, api.State_STATE_STORED, api.State_STATE_SERVING, api.State_STATE_NOT_ENFORCED}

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
		err = o.listLagging(ctx, h, &api.ListClustersRequest{
			Policy: name, States: statesExcept(api.State_STATE_ENFORCED, api.State_STATE_REVOKED),
		})
		if err == nil && o.stalled == offlineCatchUp && got.GetPolicy().GetWithdrawing() > 0 {
			err = o.addWithdrawing(ctx, h, got.GetPolicy())
		}
		return o, err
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
		o.judgeRollout(policy)
	case policy.GetStable().GetId() != revision.GetId() || inFlight:
		o.headline, o.ended = subject+" is no longer the one to enforce: see `hubctl history "+policy.GetName()+"`", true
	default:
		enforced, wanted := clustersIn(policy.GetStates(), api.State_STATE_ENFORCED), policy.GetClusters()
		o.headline = fmt.Sprintf("%s is enforced on %d of %s", subject, enforced, count(wanted, "cluster"))
		if n := policy.GetWithdrawing(); n > 0 {
			o.headline += fmt.Sprintf(", and still runs on %d that it no longer selects", n)
		} else {
			o.arrived = enforced == wanted
			o.ended = enforced+clustersIn(policy.GetStates(), stuckStates...) == wanted
		}
		if clustersIn(policy.GetStates(), movingStates...) == 0 {
			o.stalled = offlineCatchUp
		}
	}
	return o
}

func (o *observation) judgeRollout(policy *api.PolicyStatus) {
	rollout := policy.GetRollout()
	var wave *api.WaveStatus
	var later uint32
	if at := int(rollout.GetWave()); at < len(rollout.GetWaves()) && inWaves(rollout) {
		wave = rollout.GetWaves()[at]
		for _, w := range rollout.GetWaves()[at+1:] {
			later += w.GetClusters()
		}
	}
	// The hub gives a running stage a reason only while it waits out offlineTimeout.
	switch state, awaitsOffline := rollout.GetState(), rollout.GetReason() != ""; {
	case state == api.RolloutState_ROLLOUT_STATE_PAUSED, state == api.RolloutState_ROLLOUT_STATE_ROLLED_BACK:
		o.headline, o.ended = o.headline+"; see `hubctl rollout status "+policy.GetName()+"`", true
	case state == api.RolloutState_ROLLOUT_STATE_WAITING:
		o.stalled = fmt.Sprintf("go on with `hubctl rollout promote %s --wait`", policy.GetName())
		o.atGate = wave.GetEnforced() > 0 && wave.GetFailed() == 0
	case awaitsOffline && wave.GetOffline() > 0 && later == 0:
		o.stalled = offlineCatchUp
	case awaitsOffline:
		o.scheduled, o.delay = true, fmt.Sprintf("%s; `hubctl rollout promote %s` goes on without them", o.headline, policy.GetName())
	default:
		// A shadow stage has no state for its soak.
		o.scheduled = state == api.RolloutState_ROLLOUT_STATE_SOAKING || rollout.GetSoakEnds().AsTime().After(time.Now())
	}
}

// observeWithdrawal follows a deleted policy until no cluster runs it.
func observeWithdrawal(h hub, name string) observer {
	return func(ctx context.Context) (observation, error) {
		got, err := h.GetPolicy(ctx, &api.GetPolicyRequest{Name: name})
		switch policy := got.GetPolicy(); {
		case err != nil && status.Code(err) != codes.NotFound:
			return observation{}, err
		case policy.GetWithdrawing() > 0:
			o := observation{headline: fmt.Sprintf("%s still runs on %s", name, count(policy.GetWithdrawing(), "cluster"))}
			err := o.addWithdrawing(ctx, h, policy)
			return o, err
		case policy.GetClusters() > 0:
			return observation{headline: name + " was set again meanwhile", ended: true}, nil
		default:
			return observation{headline: name + " is withdrawn from every cluster", ended: true, arrived: true}, nil
		}
	}
}

// addWithdrawing names the clusters that cannot be told to drop a policy. If they are all that run it, the change is stalled.
func (o *observation) addWithdrawing(ctx context.Context, h hub, policy *api.PolicyStatus) error {
	list, err := h.ListClusters(ctx, &api.ListClustersRequest{States: []api.State{api.State_STATE_STALE, api.State_STATE_HELD}, PageSize: pageSize})
	var unreached uint32
	for _, cluster := range list.GetClusters() {
		runs := slices.ContainsFunc(cluster.GetReport().GetRunning(), func(a *api.Assignment) bool { return a.GetPolicy() == policy.GetName() })
		should := slices.ContainsFunc(cluster.GetPolicies(), func(p *api.ClusterPolicy) bool { return p.GetPolicy() == policy.GetName() })
		if !runs || should {
			continue
		}
		if unreached++; len(o.clusters) < shownClusters {
			o.clusters = append(o.clusters, cluster)
		} else {
			o.more++
		}
	}
	if o.stalled = ""; unreached == policy.GetWithdrawing() {
		o.stalled = offlineCatchUp
	}
	return err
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
		offline, err := h.ListClusters(ctx, &api.ListClustersRequest{Selector: selector, States: []api.State{api.State_STATE_STALE}, PageSize: 1, Brief: true})
		if err != nil {
			return observation{}, err
		}
		o := observation{ended: moving.GetTotal() == 0}
		if offline.GetTotal() == moving.GetTotal() {
			o.stalled = offlineCatchUp
		}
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
