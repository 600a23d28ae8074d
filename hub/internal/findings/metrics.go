package findings

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"hookfleet.dev/hookfleet/pkg/api"
)

// metrics count what this replica's streams brought, so a fleet's figure is the sum over replicas.
type metrics struct {
	denied, warned, audited, failed, dropped prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	results := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "hookfleet_hub_admission_results_total",
		Help: "Requests that a policy denied, warned about, audited or could not evaluate, as agents reported them.",
	}, []string{"result"})
	return metrics{
		denied: results.WithLabelValues("denied"), warned: results.WithLabelValues("warned"),
		audited: results.WithLabelValues("audited"), failed: results.WithLabelValues("error"),
		dropped: factory.NewCounter(prometheus.CounterOpts{
			Name: "hookfleet_hub_denial_records_dropped_total",
			Help: "Denial records that were counted but not kept.",
		}),
	}
}

func (m metrics) count(activity *api.Activity) {
	for _, counts := range activity.GetCounts() {
		if !counts.GetShadow() {
			m.denied.Add(float64(counts.GetDenied()))
			m.warned.Add(float64(counts.GetWarned()))
			m.audited.Add(float64(counts.GetAudited()))
			m.failed.Add(float64(counts.GetErrors()))
		}
	}
}
