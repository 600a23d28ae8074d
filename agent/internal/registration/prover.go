package registration

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	clientv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
)

const (
	// The API server loads a new configuration within milliseconds, so the first retries are quick.
	firstRetry = 2 * time.Millisecond
	lastRetry  = time.Second
	// inFlight is time for the other API servers to load a configuration, and for calls under the last one to arrive.
	inFlight = 100 * time.Millisecond
)

// Claim is what a probe must show: that these hooks reach a pod that serves this state. The zero value claims nothing.
type Claim struct{ Digest, Stamp string }

// Proof is what the probes have shown of a claim. It is empty until they have shown anything.
type Proof struct {
	Holds bool
	// Failure is set once probes have failed for longer than a pod's restart or a lost packet explains.
	Failure error
}

// Prover probes when the claim changes and periodically, apart from its caller, whom a hung webhook must not hold up.
type Prover struct {
	configMaps clientv1.ConfigMapInterface
	// interval is the time between probes that succeed, and how long they must fail before that is reported.
	interval time.Duration

	wake   state.Signal
	mu     sync.Mutex
	claim  Claim
	proof  Proof
	cancel context.CancelFunc
}

// NewProver returns a prover of no claim.
func NewProver(configMaps clientv1.ConfigMapInterface, interval time.Duration) *Prover {
	return &Prover{configMaps: configMaps, interval: interval, wake: state.NewSignal(), cancel: func() {}}
}

// Prove makes claim the one to probe, and returns what is known of it.
func (p *Prover) Prove(claim Claim) Proof {
	p.mu.Lock()
	defer p.mu.Unlock()
	if claim != p.claim {
		p.claim, p.proof = claim, Proof{}
		p.cancel()
		p.wake.Notify()
	}
	return p.proof
}

// Await returns when requests go by the hooks of this stamp, or after a second, since the webhook may be down.
func (p *Prover) Await(ctx context.Context, stamp string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = wait.PollUntilContextCancel(ctx, firstRetry, true, func(ctx context.Context) (bool, error) {
		_, err := Probe(ctx, p.configMaps, stamp)
		return !errors.Is(err, ErrNotCalled), nil
	})
	select {
	case <-ctx.Done():
	case <-time.After(inFlight):
	}
}

// Run probes until ctx ends, and calls changed when the proof has.
func (p *Prover) Run(ctx context.Context, changed func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		}
		claimCtx, cancel := context.WithCancel(ctx)
		p.mu.Lock()
		claim := p.claim
		p.cancel = cancel
		p.mu.Unlock()
		if claim != (Claim{}) {
			p.follow(claimCtx, claim, changed)
		}
		cancel()
	}
}

func (p *Prover) follow(ctx context.Context, claim Claim, changed func()) {
	retry, failingSince := firstRetry, time.Time{}
	for {
		started, pause := time.Now(), p.interval
		err := p.probe(ctx, claim)
		if err == nil {
			retry, failingSince = firstRetry, time.Time{}
		} else {
			pause, retry = retry, min(retry*3/2, lastRetry)
			if failingSince.IsZero() {
				failingSince = started
			}
		}
		if (err == nil || time.Since(failingSince) >= p.interval) && p.record(ctx, Proof{Holds: err == nil, Failure: err}) {
			changed()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (p *Prover) probe(ctx context.Context, claim Claim) error {
	answer, err := Probe(ctx, p.configMaps, claim.Stamp)
	if err == nil && answer.Digest != claim.Digest {
		return fmt.Errorf("%s answered with older policies", answer.Pod)
	}
	return err
}

// record keeps the first failure of a series, since errors that name a port would change the report every time.
func (p *Prover) record(ctx context.Context, proof Proof) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil || proof.Holds == p.proof.Holds && (proof.Holds || p.proof.Failure != nil) {
		return false
	}
	p.proof = proof
	return true
}
