// Package uplink holds the cluster's stream to the hub: desired state and questions down; status, activity and
// findings up. Nothing else in the agent waits for it.
package uplink

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/agent/internal/identity"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// The pause before redialling doubles between these, with jitter so that a fleet does not return all at once.
	firstPause = 200 * time.Millisecond
	lastPause  = 10 * time.Second
	// A stream that ends sooner does not reset the pause.
	steadyAfter = 5 * time.Second

	// A static window spares the pings by which gRPC would size it, and holds a whole desired state.
	window            = 1 << 20
	maxPendingAnswers = 8
)

// Options are what an Uplink connects.
type Options struct {
	// Connect makes one attempt to reach the hub.
	Connect           func(context.Context, ...grpc.DialOption) (*identity.Session, error)
	KubernetesVersion func(context.Context) string
	Ledger            *Ledger
	// Silence is how long the hub may say nothing; zero means the default.
	Silence time.Duration
	// Want is given each desired state, with all its bodies, and Ask each question. Neither may block.
	Want func(*api.DesiredState)
	Ask  func(*api.PlanQuestion)
}

// Uplink keeps the latest of everything that the hub should know, and sends it whenever there is a stream.
type Uplink struct {
	options   Options
	connected atomic.Bool
	wake      state.Signal
	answers   chan *api.PlanAnswer

	mu       sync.Mutex
	report   *api.ClusterReport
	saved    []*api.Assignment
	findings map[reflect.Type]*api.Findings
}

// New returns an uplink that dials once it has a report.
func New(options Options) *Uplink {
	return &Uplink{
		options: options, wake: state.NewSignal(),
		answers: make(chan *api.PlanAnswer, maxPendingAnswers), findings: map[reflect.Type]*api.Findings{},
	}
}

// Connected reports whether the hub has answered on the present stream.
func (u *Uplink) Connected() bool { return u.connected.Load() }

// SetReport replaces the cluster's report. Saved holds the running revisions with their bodies.
func (u *Uplink) SetReport(report *api.ClusterReport, saved []*api.Assignment) {
	report = fitReport(report)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.report, u.saved = report, saved
	u.wake.Notify()
}

// SetFindings replaces the findings of the same kind.
func (u *Uplink) SetFindings(findings *api.Findings) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.findings[reflect.TypeOf(findings.Kind)] = findings
	u.wake.Notify()
}

// Answer queues the answer to a question. When many wait it is dropped, and the hub names the cluster as silent.
func (u *Uplink) Answer(answer *api.PlanAnswer) {
	select {
	case u.answers <- answer:
	default:
	}
}

func (u *Uplink) latest() (*api.ClusterReport, []*api.Assignment) {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.report, u.saved
}

// Run keeps a stream open until ctx ends.
func (u *Uplink) Run(ctx context.Context) {
	for report, _ := u.latest(); report == nil; report, _ = u.latest() {
		select {
		case <-ctx.Done():
			return
		case <-u.wake:
		}
	}
	pause, lastError := firstPause, ""
	for {
		started := time.Now()
		err := u.attempt(ctx)
		wasConnected := u.connected.Swap(false)
		if ctx.Err() != nil {
			return
		}
		if wasConnected && time.Since(started) > steadyAfter {
			pause = firstPause
		}
		if wasConnected || err.Error() != lastError {
			slog.Warn("no stream to the hub; the saved policies stay in force", "error", err)
		}
		lastError = err.Error()
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause/2, 2)):
		}
		pause = min(2*pause, lastPause)
	}
}

func (u *Uplink) attempt(ctx context.Context) error {
	session, err := u.options.Connect(ctx, grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	if err != nil {
		return err
	}
	defer session.Close()
	return fmt.Errorf("the stream ended: %w", u.converse(ctx, api.NewSyncServiceClient(session.Conn), session.Cluster, session.Trust))
}
