package webhook

import (
	"errors"
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
)

// metrics has no label that a caller can choose, so the number of series is bounded by the policies.
type metrics struct {
	reviews, refusals         *prometheus.CounterVec
	duration                  *prometheus.HistogramVec
	handshakeErrors, unmarked prometheus.Counter
	// readOnScrape cost a review nothing.
	readOnScrape []prometheus.Collector
}

// hookMetrics are the series of one path.
type hookMetrics struct {
	allowed, warned, denied, suspended prometheus.Counter
	duration                           prometheus.Observer
}

func newMetrics(s *Server) *metrics {
	m := &metrics{
		reviews: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "hookfleet_agent_reviews_total", Help: "Admission reviews, by hook and verdict: allow, warn, deny or break_glass.",
		}, []string{"hook", "verdict"}),
		refusals: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "hookfleet_agent_unanswered_reviews_total", Help: "Requests that got an HTTP error in place of a verdict, by status code.",
		}, []string{"code"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "hookfleet_agent_review_duration_seconds", Help: "Time from the arrival of a review to its verdict.",
			Buckets: []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .1, .5, 1, 2.5},
		}, []string{"hook"}),
		handshakeErrors: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "hookfleet_agent_tls_handshake_errors_total", Help: "Handshakes with the webhook that failed or were refused.",
		}),
		unmarked: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "hookfleet_agent_unmarked_reviews_total", Help: "Reviews that were answered but not recorded, as they did not come by a registered path.",
		}),
		readOnScrape: []prometheus.Collector{
			prometheus.NewCounterFunc(prometheus.CounterOpts{
				Name: "hookfleet_agent_evaluation_errors_total", Help: "Reviews in which a rule could not be evaluated.",
			}, func() float64 { return float64(s.activity.evaluationErrors.Load()) }),
			prometheus.NewCounterFunc(prometheus.CounterOpts{
				Name: "hookfleet_agent_denial_log_dropped_total", Help: "Violations left out of the log because its output could not keep up.",
			}, func() float64 { return float64(s.activity.log.dropped.Load()) }),
			stateCollector{s},
		},
	}
	for _, code := range []int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusServiceUnavailable} {
		m.refusals.WithLabelValues(strconv.Itoa(code))
	}
	return m
}

func (m *metrics) register(registry prometheus.Registerer) (err error) {
	for _, collector := range append([]prometheus.Collector{m.reviews, m.refusals, m.duration, m.handshakeErrors, m.unmarked}, m.readOnScrape...) {
		err = errors.Join(err, registry.Register(collector))
	}
	return err
}

func (m *metrics) forHook(hook string) hookMetrics {
	return hookMetrics{
		allowed: m.reviews.WithLabelValues(hook, "allow"), warned: m.reviews.WithLabelValues(hook, "warn"),
		denied: m.reviews.WithLabelValues(hook, "deny"), suspended: m.reviews.WithLabelValues(hook, "break_glass"),
		duration: m.duration.WithLabelValues(hook),
	}
}

func (m *metrics) countRefusal(code int) { m.refusals.WithLabelValues(strconv.Itoa(code)).Inc() }

var (
	policiesMetric = prometheus.NewDesc("hookfleet_agent_policies", "Revisions that the webhook serves, shadows included.", nil, nil)
	policyMetric   = prometheus.NewDesc("hookfleet_agent_policy_requests_total",
		"Requests that a policy's enforced revision has reviewed, denied, warned of, audited or erred on.", []string{"policy", "result"}, nil)
	expiryMetric = prometheus.NewDesc("hookfleet_agent_serving_certificate_expiry_timestamp_seconds", "When the serving certificate expires.", nil, nil)
)

// stateCollector exports what is loaded, and nothing until something is.
type stateCollector struct{ server *Server }

func (stateCollector) Describe(out chan<- *prometheus.Desc) {
	out <- policiesMetric
	out <- policyMetric
	out <- expiryMetric
}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	if certificate := c.server.certificate.Load(); certificate != nil {
		out <- prometheus.MustNewConstMetric(expiryMetric, prometheus.GaugeValue, float64(certificate.Leaf.NotAfter.Unix()))
	}
	current := c.server.snapshot.Load()
	if current == nil {
		return
	}
	out <- prometheus.MustNewConstMetric(policiesMetric, prometheus.GaugeValue, float64(len(current.revisions)))
	for _, t := range current.tallies {
		if t.shadow {
			continue
		}
		// A series that is born above zero hides its first requests from rate(). An idle policy has only that of its
		// denials, since a cluster has these for every policy and node.
		idle := t.counts() == nil
		for result, total := range map[string]uint64{
			"reviewed": t.reviewed.Load(), "denied": t.denied.Load(), "warned": t.warned.Load(), "audited": t.audited.Load(), "error": t.errors.Load(),
		} {
			if !idle || result == "denied" {
				out <- prometheus.MustNewConstMetric(policyMetric, prometheus.CounterValue, float64(total), t.policy, result)
			}
		}
	}
}
