package status

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"hookfleet.dev/hookfleet/pkg/api"
)

// GetOverview counts the clusters by state and lists what needs attention.
func (s *Service) GetOverview(ctx context.Context, _ *api.GetOverviewRequest) (*api.GetOverviewResponse, error) {
	s.refresh(ctx)
	return s.overview(ctx), nil
}

func (s *Service) overview(ctx context.Context) *api.GetOverviewResponse {
	clusters := s.fleet.Clusters()
	// A deleted policy is listed until every cluster has withdrawn it, but protects nothing.
	policies := slices.DeleteFunc(s.fleet.Policies(), func(p *api.PolicyStatus) bool { return p.GetStable() == nil && p.GetCandidate() == nil })
	overview := &api.GetOverviewResponse{
		Clusters: uint32(len(clusters)), Policies: uint32(len(policies)), Stale: s.fleet.Stale(), Suspended: s.fleet.Suspended(),
	}
	list := newAttentionList(s.now())
	states := map[api.State]uint32{}
	for _, cluster := range clusters {
		states[cluster.State]++
		if cluster.State == api.State_STATE_REVOKED {
			continue
		}
		list.checkCluster(cluster)
		if cluster.PolicyCount() == 0 {
			overview.ClustersWithoutPolicy++
			if len(policies) > 0 {
				list.addNoPolicy(cluster)
			}
		}
	}
	for _, state := range slices.Sorted(maps.Keys(states)) {
		overview.States = append(overview.States, &api.StateCount{State: state, Clusters: states[state]})
	}
	for _, policy := range policies {
		list.checkRollout(policy)
		if policy.GetCandidate() != nil && policy.GetRollout().GetState() != api.RolloutState_ROLLOUT_STATE_ROLLED_BACK {
			overview.Rollouts = append(overview.Rollouts, policy)
		}
		// During a rollout the stable revision still runs somewhere, whatever the candidate says.
		if revision := cmp.Or(policy.GetStable(), s.fleet.Current(policy.GetName())); revision != nil {
			// Revisions in use are held in memory, so this fails only for one that has just been replaced.
			if content, err := s.content(ctx, revision); err == nil {
				list.checkExceptions(content)
			}
		}
	}
	list.fill(overview)
	return overview
}
