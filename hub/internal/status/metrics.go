package status

import (
	"context"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"hookfleet.dev/hookfleet/pkg/api"
)

// The labels take only fixed words, so the number of series does not grow with the fleet. Every replica reports the
// whole fleet: take the maximum over replicas, not the sum.
var (
	clustersMetric  = prometheus.NewDesc("hookfleet_hub_clusters", "Clusters by state.", []string{"state"}, nil)
	policiesMetric  = prometheus.NewDesc("hookfleet_hub_policies", "Policies by the state of their latest rollout.", []string{"rollout"}, nil)
	attentionMetric = prometheus.NewDesc("hookfleet_hub_attention", "Things that an operator should look at, by kind.", []string{"kind"}, nil)
	staleMetric     = prometheus.NewDesc("hookfleet_hub_view_stale", "1 while this replica cannot follow the store.", nil, nil)
	suspendedMetric = prometheus.NewDesc("hookfleet_hub_suspended", "1 while a restored hub waits for hubctl resume.", nil, nil)
)

type collector struct{ *Service }

// Collector exports the overview to Prometheus.
func (s *Service) Collector() prometheus.Collector { return collector{s} }

func (c collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{clustersMetric, policiesMetric, attentionMetric, staleMetric, suspendedMetric} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value uint32, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	// A value that nothing has is exported as zero, since an alert cannot compare what is absent.
	byEnum := func(desc *prometheus.Desc, names map[int32]string, prefix string, counts map[int32]uint32) {
		for number, name := range names {
			if number != 0 {
				gauge(desc, counts[number], strings.ToLower(strings.TrimPrefix(name, prefix)))
			}
		}
	}
	overview := c.overview(context.Background())

	states, rollouts, attention := map[int32]uint32{}, map[int32]uint32{}, map[string]uint32{}
	for _, count := range overview.GetStates() {
		states[int32(count.GetState())] = count.GetClusters()
	}
	for _, policy := range c.fleet.Policies() {
		rollouts[int32(policy.GetRollout().GetState())]++
	}
	for _, count := range overview.GetAttentionCounts() {
		attention[count.GetKind()] = count.GetCount()
	}
	byEnum(clustersMetric, api.State_name, "STATE_", states)
	byEnum(policiesMetric, api.RolloutState_name, "ROLLOUT_STATE_", rollouts)
	for _, kind := range attentionKinds {
		gauge(attentionMetric, attention[kind.name], kind.name)
	}
	gauge(staleMetric, oneIf(overview.GetStale() != ""))
	gauge(suspendedMetric, oneIf(overview.GetSuspended()))
}

func oneIf(condition bool) uint32 {
	if condition {
		return 1
	}
	return 0
}
