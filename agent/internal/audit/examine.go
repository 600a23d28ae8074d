// Package audit examines a cluster from the sync role: it scans existing objects for violations, periodically and to
// preview a revision, and gives other examinations their schedule.
package audit

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// An examination waits this long after a change, so that it does not compete with enforcing it.
	settleTime = 500 * time.Millisecond
	firstRetry = 2 * time.Second
)

// Examination is something that the leader finds out when the policies change, and periodically.
type Examination struct {
	Name     string
	Interval time.Duration
	// Examine returns findings for the hub, which replace the earlier ones of their kind, or nil. Its context ends
	// when the policies change.
	Examine func(context.Context, *converge.Policies) (*api.Findings, error)
	// Again, if set, starts an examination early.
	Again state.Signal
}

// Schedule runs examinations with the saved policies.
type Schedule struct {
	current atomic.Pointer[period]
}

// period is the time during which some policies are the saved ones.
type period struct {
	policies *converge.Policies
	ended    chan struct{}
}

// NewSchedule returns a schedule that waits for policies.
func NewSchedule() *Schedule {
	s := &Schedule{}
	s.current.Store(&period{ended: make(chan struct{})})
	return s
}

// SetPolicies starts every examination again if the revisions have changed. Calls must not overlap.
func (s *Schedule) SetPolicies(policies *converge.Policies) {
	if old := s.current.Load(); policies != nil && !policies.Same(old.policies) {
		s.current.Store(&period{policies: policies, ended: make(chan struct{})})
		close(old.ended)
	}
}

// Policies returns the saved policies, or nil.
func (s *Schedule) Policies() *converge.Policies { return s.current.Load().policies }

// Run examines until ctx ends. The examinations do not wait for each other.
func (s *Schedule) Run(ctx context.Context, found func(*api.Findings), examinations ...Examination) {
	var running sync.WaitGroup
	defer running.Wait()
	for ctx.Err() == nil {
		now := s.current.Load()
		periodCtx, cancel := context.WithCancel(ctx)
		for _, examination := range examinations {
			if now.policies != nil {
				running.Go(func() { examination.repeat(periodCtx, now.policies, found) })
			}
		}
		select {
		case <-ctx.Done():
		case <-now.ended:
		}
		cancel()
		running.Wait()
	}
}

func (e Examination) repeat(ctx context.Context, policies *converge.Policies, found func(*api.Findings)) {
	for pause, retry := settleTime, firstRetry; ; {
		select {
		case <-ctx.Done():
			return
		case <-e.Again:
		case <-time.After(pause):
		}
		findings, err := e.Examine(ctx, policies)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			slog.Warn("an examination failed", "examination", e.Name, "error", err)
			pause, retry = retry, min(2*retry, e.Interval)
			continue
		case findings != nil:
			found(findings)
		}
		pause, retry = wait.Jitter(e.Interval, 0.1), firstRetry
	}
}
