package hardening

import (
	"maps"
	"slices"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

const (
	namedNodes = 5
	// A setting that differs on every node, such as its name, would otherwise take a result for each.
	maxResultsPerCheck = 12
	maxTextBytes       = 600
)

// unseen says why a component that no node shows cannot be judged.
var unseen = map[hardening.Component]string{
	hardening.Kubelet: "the cluster has no nodes",
	hardening.Proxy:   "no pod of kube-system runs kube-proxy; skip its checks if the network plugin replaces it",
}

const unseenControlPlane = "no mirror pod shows it, as on a managed control plane"

// outcome is the result of one check on one node, or with no node when the component was found nowhere.
type outcome struct {
	hardening.Result
	key, node string
}

func judge(checks []hardening.Check, found cluster, versionOf func(hardening.Component, string) hardening.Version) (outcomes []outcome) {
	nodes := map[hardening.Component][]string{}
	for component, processes := range found {
		nodes[component] = slices.Sorted(maps.Keys(processes))
	}
	for _, check := range checks {
		component, key := check.Component, check.Key()
		if len(nodes[component]) == 0 {
			reason, ok := unseen[component]
			if !ok {
				reason = unseenControlPlane
			}
			outcomes = append(outcomes, outcome{check.Judge(&hardening.Process{Unreadable: reason}, versionOf(component, "")), key, ""})
		}
		for _, node := range nodes[component] {
			outcomes = append(outcomes, outcome{check.Judge(found[component][node], versionOf(component, node)), key, node})
		}
	}
	return outcomes
}

// summarize merges the nodes on which a check came out the same.
func summarize(outcomes []outcome) (results []*api.HardeningResult) {
	merged, perCheck := map[hardening.Result]*api.HardeningResult{}, map[string]int{}
	for _, o := range outcomes {
		if merged[o.Result] == nil && perCheck[o.key] >= maxResultsPerCheck {
			o.Value, o.Source, o.Remedy = "", "further values, which differ from node to node", ""
		}
		result := merged[o.Result]
		if result == nil {
			result = &api.HardeningResult{
				Id: o.ID, Component: string(o.Component), Setting: o.Setting, Status: string(o.Status),
				Value: clipped(o.Value), Source: clipped(o.Source), Remedy: clipped(o.Remedy),
			}
			merged[o.Result], results = result, append(results, result)
			perCheck[o.key]++
		}
		if o.node == "" {
			continue
		}
		if result.NodeCount++; len(result.Nodes) < namedNodes {
			result.Nodes = append(result.Nodes, o.node)
		}
	}
	return results
}

func clipped(text string) string { return clip.Text(text, maxTextBytes) }
