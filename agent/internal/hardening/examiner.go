package hardening

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/agent/internal/audit"
	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

const (
	// examineInterval covers what is not watched: the list of nodes, configz and kube-proxy's ConfigMap.
	examineInterval = time.Minute
	// An unchanged report is sent again only to show that it is still being checked.
	resendInterval = time.Hour
)

// Metrics outlive a leader's term.
type Metrics struct {
	results *prometheus.GaugeVec
	drift   prometheus.Counter
}

// NewMetrics registers the metrics.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	return &Metrics{
		results: promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{
			Name: "hookfleet_agent_hardening_results", Help: "Hardening results by status, one for each check and node.",
		}, []string{"status"}),
		drift: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "hookfleet_agent_hardening_drift_total", Help: "Settings that passed on a node and then failed there.",
		}),
	}
}

// Options are what the examination needs of the sync role.
type Options struct {
	Store             state.Store
	Config            *rest.Config
	Metrics           *Metrics
	KubernetesVersion func(context.Context) string
}

// NewExamination returns the hardening checks of one term as leader.
func NewExamination(options Options) audit.Examination {
	changed := state.NewSignal()
	var current *examiner
	return audit.Examination{
		Name: "hardening", Interval: examineInterval, Again: changed,
		Examine: func(ctx context.Context, policies *converge.Policies) (*api.Findings, error) {
			// ctx lasts as long as these policies do, and so do the watches.
			if current == nil || current.policies != policies {
				current = newExaminer(ctx, options, policies, changed)
			}
			return current.examine(ctx)
		},
	}
}

// examiner checks the cluster against one set of policies.
type examiner struct {
	Options
	policies *converge.Policies
	checks   []hardening.Check
	sources  *sources
	pace     *rate.Limiter
	memory   *memory

	// These are read anew every examineInterval.
	refreshed  time.Time
	version    hardening.Version
	kubelets   map[string]kubelet
	configz    map[string]*hardening.Process
	nodesError error

	sent *api.HardeningReport
}

func newExaminer(ctx context.Context, options Options, policies *converge.Policies, changed state.Signal) *examiner {
	var enforced []*api.Policy
	for _, assigned := range policies.Assigned {
		if !assigned.GetShadow() {
			enforced = append(enforced, assigned.Source)
		}
	}
	e := &examiner{Options: options, policies: policies, checks: hardening.CompileAll(enforced), pace: rate.NewLimiter(1, 1)}
	if len(e.checks) > 0 {
		e.sources = watchSources(ctx, options.Store, changed)
	}
	context.AfterFunc(ctx, options.Metrics.results.Reset)
	return e
}

func (e *examiner) examine(ctx context.Context) (*api.Findings, error) {
	// Without checks, an empty report replaces the last one.
	report := &api.HardeningReport{}
	if len(e.checks) > 0 {
		if err := e.fill(ctx, report); err != nil {
			return nil, err
		}
	}
	if e.sent != nil {
		report.Checked = e.sent.GetChecked()
		if proto.Equal(report, e.sent) && (report.GetChecked() == nil || time.Since(report.GetChecked().AsTime()) < resendInterval) {
			return nil, nil
		}
	}
	if e.sent = report; len(e.checks) > 0 {
		report.Checked = timestamppb.Now()
	}
	return &api.Findings{Kind: &api.Findings_Hardening{Hardening: report}}, nil
}

func (e *examiner) fill(ctx context.Context, report *api.HardeningReport) (err error) {
	if err := e.pace.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*examineInterval)
	defer cancel()
	if e.memory == nil {
		if e.memory, err = loadMemory(ctx, e.Store); err != nil {
			return err
		}
	}
	found, missing := e.sources.read(ctx)
	if time.Since(e.refreshed) >= examineInterval {
		e.refresh(ctx, found)
	}
	for node, process := range e.configz {
		if found[hardening.Kubelet][node] == nil {
			found.add(hardening.Kubelet, node, process)
		}
	}

	outcomes := judge(e.checks, found, func(component hardening.Component, node string) hardening.Version {
		if component == hardening.Kubelet && e.kubelets[node].version != 0 {
			return e.kubelets[node].version
		}
		return e.version
	})
	e.Metrics.drift.Add(float64(e.memory.observe(outcomes, time.Now())))
	e.count(outcomes)
	report.Results, report.Drift = summarize(outcomes), slices.Clone(e.memory.GetDrift())
	if err := errors.Join(missing, e.nodesError, e.memory.save(ctx)); err != nil {
		report.Incomplete = clipped(err.Error())
	}
	return nil
}

// refresh reads the nodes, and the configz of those that have no scan.
func (e *examiner) refresh(ctx context.Context, found cluster) {
	e.version, _ = hardening.ParseVersion(e.KubernetesVersion(ctx)) // Zero stands for the newest.
	var listed []kubelet
	listed, e.nodesError = listKubelets(ctx, e.Store)
	e.kubelets, e.configz = map[string]kubelet{}, map[string]*hardening.Process{}
	var unscanned []kubelet
	for _, k := range listed {
		if e.kubelets[k.node] = k; found[hardening.Kubelet][k.node] == nil {
			unscanned = append(unscanned, k)
		} else {
			e.configz[k.node] = &hardening.Process{Unreadable: "the node's scan has stopped"}
		}
	}
	if slices.ContainsFunc(e.checks, func(c hardening.Check) bool { return c.Component == hardening.Kubelet }) {
		for i, process := range (configzReader{e.Store, e.Config}).read(ctx, unscanned) {
			e.configz[unscanned[i].node] = process
		}
	}
	if e.nodesError == nil {
		e.memory.forget(func(node string) bool { return e.kubelets[node].node != "" || found.has(node) }, e.checks)
	}
	e.refreshed = time.Now()
}

func (e *examiner) count(outcomes []outcome) {
	counts := map[hardening.Status]float64{hardening.Pass: 0, hardening.Fail: 0, hardening.NotApplicable: 0, hardening.Unknown: 0}
	for _, o := range outcomes {
		counts[o.Status]++
	}
	for status, count := range counts {
		e.Metrics.results.WithLabelValues(string(status)).Set(count)
	}
}
