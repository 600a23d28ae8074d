// Package findings keeps what agents report beside their state: admission counters, recent denials, and each
// cluster's latest violation, TLS and hardening report. A replica gathers what its streams bring and writes it to
// the store in batches; every replica answers from its copy of the store.
package findings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	defaultFlushInterval = 250 * time.Millisecond
	// batchesPerFlush bounds the rate of writes. What is left waits, and merges with what follows.
	batchesPerFlush = 4
	closeTimeout    = 5 * time.Second
)

// Options are all optional.
type Options struct {
	Logger        *slog.Logger
	Metrics       prometheus.Registerer
	Now           func() time.Time
	FlushInterval time.Duration
}

// Recorder takes findings from streams and answers questions about them.
type Recorder struct {
	*view

	store    *store.Store
	follower *store.Follower
	log      *slog.Logger
	now      func() time.Time
	metrics  metrics
	// packing keeps a burst of reports from taking a compressor each.
	packing sync.Mutex
	stop    context.CancelFunc
	stopped chan struct{}

	mu      sync.Mutex
	pending pending

	// writing is held for a whole flush, and guards the two fields below.
	writing   sync.Mutex
	unsettled *activityBatch
	lastWrite uint64
}

// Start loads what the store holds. The recorder works until Close, which must come before the store's.
func Start(ctx context.Context, s *store.Store, options Options) (*Recorder, error) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	r := &Recorder{
		view: newView(), store: s, log: cmp.Or(options.Logger, slog.Default()), now: options.Now,
		metrics: newMetrics(options.Metrics), stop: stop, stopped: make(chan struct{}), pending: newPending(),
	}
	if r.now == nil {
		r.now = time.Now
	}
	var err error
	if r.follower, err = s.Follow(ctx, prefix, r.apply); err != nil {
		stop()
		return nil, fmt.Errorf("load denials and reports: %w", err)
	}
	go r.run(ctx, cmp.Or(options.FlushInterval, defaultFlushInterval))
	return r, nil
}

// Close writes what is still waiting, and stops.
func (r *Recorder) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, r.stop)()
	if err := r.Flush(ctx); err != nil {
		r.log.Warn("the latest denials and reports were not stored", "error", err)
	}
	r.stop()
	<-r.stopped
}

// RecordActivity adds a cluster's admission results. It never waits for the store.
func (r *Recorder) RecordActivity(cluster string, activity *api.Activity) {
	r.metrics.count(activity)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.metrics.dropped.Add(float64(r.pending.addActivity(cluster, activity, r.now())))
}

// RecordFindings replaces one of a cluster's reports. It never waits for the store.
func (r *Recorder) RecordFindings(cluster string, findings *api.Findings) {
	kind, ok := kindOf(findings)
	if !ok {
		return
	}
	key, digest, now := reportKey(kind, cluster), digestOf(findings), r.now()
	r.mu.Lock()
	latest := cmp.Or(r.pending.reports[key], r.storedReport(key))
	limit := reportLimit(r.pending.reportBytes + r.storedReportBytes())
	r.mu.Unlock()
	report := &api.StoredFindings{}
	if withdraws(findings) {
		if !exists(latest) {
			return
		}
	} else {
		if repeats(latest, digest, now) {
			return
		}
		r.packing.Lock()
		report.Body = pack(findings, limit)
		r.packing.Unlock()
		report.Digest, report.Received = digest, now.Unix()
		report.Problems, report.Incomplete = assess(findings)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending.setReport(key, report)
}

// Forget deletes everything about a cluster that was removed.
func (r *Recorder) Forget(cluster string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending.forget(cluster)
}

// Flush returns once everything recorded so far is stored and visible on this replica.
func (r *Recorder) Flush(ctx context.Context) error {
	for {
		if wrote, err := r.writeBatch(ctx); err != nil || !wrote {
			return err
		}
	}
}

func (r *Recorder) run(ctx context.Context, interval time.Duration) {
	defer close(r.stopped)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		var err error
		for i, wrote := 0, true; i < batchesPerFlush && wrote && err == nil; i++ {
			wrote, err = r.writeBatch(ctx)
		}
		if err != nil && !failing && ctx.Err() == nil {
			r.log.Warn("cannot store denials and reports; they wait in memory", "error", err)
		}
		failing = err != nil
	}
}

// writeBatch writes a part of what waits, and reports whether anything did.
func (r *Recorder) writeBatch(ctx context.Context) (bool, error) {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	idle := r.pending.empty() && r.unsettled == nil
	r.mu.Unlock()
	if idle {
		return false, nil
	}
	// Forgetting comes first, so that it spares what a new cluster of the same name has sent since.
	if err := r.writeForgotten(ctx); err != nil {
		return true, err
	}
	return true, errors.Join(r.writeActivity(ctx), r.writeReports(ctx))
}
