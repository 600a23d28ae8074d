package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/api"
)

// camelCase turns an enum value's words, such as NOT_ENFORCED, into Kubernetes' style: NotEnforced.
func camelCase(words string) string {
	var name strings.Builder
	for word := range strings.SplitSeq(words, "_") {
		if word == "TLS" || len(word) < 2 {
			name.WriteString(word)
		} else {
			name.WriteString(word[:1] + strings.ToLower(word[1:]))
		}
	}
	return name.String()
}

func stateName(state api.State) string {
	return camelCase(strings.TrimPrefix(state.String(), "STATE_"))
}

func rolloutStateName(state api.RolloutState) string {
	return camelCase(strings.TrimPrefix(state.String(), "ROLLOUT_STATE_"))
}

// statesExcept returns every state that a cluster can be in, but for the given ones.
func statesExcept(excluded ...api.State) []api.State {
	var states []api.State
	for _, number := range slices.Sorted(maps.Keys(api.State_name)) {
		if state := api.State(number); state != api.State_STATE_UNSPECIFIED && !slices.Contains(excluded, state) {
			states = append(states, state)
		}
	}
	return states
}

func stateNames() []string {
	var names []string
	for _, state := range statesExcept() {
		names = append(names, stateName(state))
	}
	return names
}

func parseStates(names []string) ([]api.State, error) {
	all := statesExcept()
	var states []api.State
	for _, name := range names {
		i := slices.IndexFunc(all, func(state api.State) bool { return strings.EqualFold(name, stateName(state)) })
		if i < 0 {
			return nil, fmt.Errorf("unknown state %q: use %s", name, strings.Join(stateNames(), ", "))
		}
		states = append(states, all[i])
	}
	return states, nil
}

// clustersIn adds up the counts of some states.
func clustersIn(counts []*api.StateCount, states ...api.State) (total uint32) {
	for _, c := range counts {
		if slices.Contains(states, c.GetState()) {
			total += c.GetClusters()
		}
	}
	return total
}

// describeStates words counts as "2 Enforced, 1 Stale".
func describeStates(counts []*api.StateCount) string {
	var parts []string
	for _, c := range counts {
		if c.GetClusters() > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", c.GetClusters(), stateName(c.GetState())))
		}
	}
	return strings.Join(parts, ", ")
}

// stateWith returns a cluster's state with one policy, or its overall state when policy is empty.
func stateWith(cluster *api.ClusterStatus, policy string) api.State {
	for _, p := range cluster.GetPolicies() {
		if p.GetPolicy() == policy && !p.GetShadow() {
			return p.GetState()
		}
	}
	return cluster.GetState()
}

func describePods(cluster *api.ClusterStatus) string {
	return fmt.Sprintf("%d/%d", cluster.GetReport().GetPodsServing(), cluster.GetReport().GetPodsTotal())
}

func describeLabels(set map[string]string) string { return labels.Set(set).String() }
