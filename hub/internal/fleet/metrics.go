package fleet

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics has no label whose values come from a cluster or a policy.
type metrics struct {
	streams                                          prometheus.Gauge
	pushes, pushBytes, bodies, encoded, statusWrites prometheus.Counter
	convergence                                      prometheus.Histogram
	rolloutSteps                                     *prometheus.CounterVec
}

func newMetrics(registerer prometheus.Registerer, revision func() int64) *metrics {
	const prefix = "hookfleet_hub_"
	with := promauto.With(registerer)
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: prefix + name, Help: help})
	}
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: prefix + "store_revision", Help: "The latest revision of the store that this replica has seen; each write raises it.",
	}, func() float64 { return float64(revision()) })
	return &metrics{
		streams:      with.NewGauge(prometheus.GaugeOpts{Name: prefix + "streams", Help: "Agents connected to this replica."}),
		pushes:       counter("pushes_total", "Desired states sent."),
		pushBytes:    counter("push_bytes_total", "Bytes of desired state sent."),
		bodies:       counter("push_bodies_total", "Policy bodies sent."),
		encoded:      counter("push_encodings_total", "Desired states encoded; clusters that need the same one share it."),
		statusWrites: counter("status_writes_total", "Cluster status records written to the store."),
		convergence: with.NewHistogram(prometheus.HistogramOpts{
			Name: prefix + "convergence_seconds", Help: "Time from a change of a cluster's desired state until it is enforced.",
			Buckets: prometheus.ExponentialBuckets(0.025, 2, 13),
		}),
		rolloutSteps: with.NewCounterVec(prometheus.CounterOpts{
			Name: prefix + "rollout_steps_total", Help: "Steps that this replica made rollouts take by themselves.",
		}, []string{"step"}),
	}
}

func (m *metrics) sent(desired *frame) {
	m.pushes.Inc()
	m.pushBytes.Add(float64(desired.buffers.Len()))
	m.bodies.Add(float64(desired.bodies))
}
