package status

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
)

// GetCluster returns one cluster.
func (s *Service) GetCluster(ctx context.Context, request *api.GetClusterRequest) (*api.GetClusterResponse, error) {
	s.refresh(ctx)
	cluster, err := s.cluster(request.GetName())
	if err != nil {
		return nil, err
	}
	return &api.GetClusterResponse{Cluster: describe(cluster, false, "")}, nil
}

// ListClusters returns a page of the clusters that pass the filters.
func (s *Service) ListClusters(ctx context.Context, request *api.ListClustersRequest) (*api.ListClustersResponse, error) {
	selector, err := labels.Parse(request.GetSelector())
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "selector: %v", err)
	}
	s.refresh(ctx)
	if err := s.checkPolicyFilter(request.GetPolicy()); err != nil {
		return nil, err
	}
	words := parseSearch(request.GetSearch())
	page := newPage[*api.ClusterStatus](request.GetPageSize())
	var total uint32
	for _, cluster := range s.fleet.Clusters() {
		if !inStates(cluster, request.GetPolicy(), request.GetStates()) || !selector.Matches(cluster.SelectorLabels) ||
			!words.matchesCluster(cluster) {
			continue
		}
		total++
		if cluster.Name > request.GetPageToken() {
			page.add(cluster.Name, func() *api.ClusterStatus { return describe(cluster, request.GetBrief(), request.GetPolicy()) })
		}
	}
	return &api.ListClustersResponse{Clusters: page.items, NextPageToken: page.next, Total: total}, nil
}

func inStates(cluster *fleet.Cluster, policy string, states []api.State) bool {
	state, runs := cluster.State, true
	if policy != "" {
		state, runs = cluster.PolicyState(policy)
	}
	return runs && (len(states) == 0 || slices.Contains(states, state))
}

func (s search) matchesCluster(cluster *fleet.Cluster) bool {
	if len(s) == 0 {
		return true
	}
	fields := append(make([]string, 0, 16), cluster.Name)
	for key, value := range cluster.Labels {
		fields = append(fields, key+"="+value)
	}
	return s.matches(fields...)
}

func describe(cluster *fleet.Cluster, brief bool, policy string) *api.ClusterStatus {
	described := cluster.Brief()
	if !brief {
		described = cluster.Status()
	} else if policy != "" {
		described.Policies = slices.DeleteFunc(cluster.Status().GetPolicies(), func(p *api.ClusterPolicy) bool { return p.GetPolicy() != policy })
	}
	return described
}

// GetClusterMap names every cluster by state.
func (s *Service) GetClusterMap(ctx context.Context, _ *api.GetClusterMapRequest) (*api.GetClusterMapResponse, error) {
	s.refresh(ctx)
	names := map[api.State][]string{}
	for _, cluster := range s.fleet.Clusters() {
		names[cluster.State] = append(names[cluster.State], cluster.Name)
	}
	response := &api.GetClusterMapResponse{}
	for _, state := range slices.Sorted(maps.Keys(names)) {
		response.Groups = append(response.Groups, &api.ClusterGroup{State: state, Clusters: names[state]})
	}
	return response, nil
}
