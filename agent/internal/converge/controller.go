// Package converge is the sync role's one loop. It takes a desired state through its phases: accepted and saved,
// served by every ready pod, registered, and proved by a probe.
//
// Every step is started by an event, and a pass with nothing to do makes no request.
package converge

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/serving"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/agent/internal/tlsgate"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	passTimeout   = 15 * time.Second
	retryInterval = 500 * time.Millisecond
	// A stale look is usually followed sooner by the change that made it so.
	staleInterval = 50 * time.Millisecond
)

// Options are the parts that a Controller drives. Each of them must call Wake when it has news.
type Options struct {
	Store     state.Store
	Acceptor  Acceptor
	Servers   *state.Servers
	Keeper    *serving.Keeper
	Gate      *tlsgate.Gate
	Registrar *registration.Registrar
	Prover    *registration.Prover
	Wake      func()
	// Patience is how long a step may fail before the report calls it a problem.
	Patience time.Duration
	// Publish is called when the status changes, and must not block.
	Publish func(Status)
}

// Status is how far the cluster has come.
type Status struct {
	Report *api.ClusterReport
	// Policies are the saved ones, or nil when there are none to be had.
	Policies *Policies
}

// Controller is a reconciler of a single key. It lives for one term of leadership.
type Controller struct {
	Options

	desired    atomic.Pointer[api.DesiredState]
	secretSeen atomic.Pointer[string]

	secret *stored
	// accepted becomes running once it is saved.
	accepted, running *content
	// complete is the last plan that was registered while every ready pod served it.
	complete *registration.Plan
	// reachable means that widening will not hand requests to a webhook that the API server cannot call.
	reachable bool
	rendered  rendering
	bundle    []byte
	mark      string

	published     Status
	troubledSince time.Time
	provedDigest  string
	provedAt      time.Time
}

// pass is what one pass has found.
type pass struct {
	now        time.Time
	live       *v1.ValidatingWebhookConfiguration
	servers    []state.Server
	tls        tlsgate.Decision
	expires    time.Time
	suspension *api.BreakGlass
	// lagging holds the ready pods that serve something else than the saved state.
	lagging []state.Server
	serving int
	// lowestTLS is the lowest version that a ready pod accepts, or zero.
	lowestTLS uint32
	// registered means that the hooks are written, and whole that they are all that the policies need.
	registered, whole bool
	proof             registration.Proof
	// problem is the first step that failed. It is reported at once if certain, and otherwise if it lasts.
	problem *api.Problem
	certain bool
	retry   bool
}

func (p *pass) served() bool { return p.serving > 0 && len(p.lagging) == 0 }

func (p *pass) countPods(digest string) {
	for _, server := range p.servers {
		if !server.Ready {
			continue
		}
		if server.Report.GetDigest() == digest {
			p.serving++
		} else {
			p.lagging = append(p.lagging, server)
		}
		if version := server.Report.GetLowestTlsVersion(); version != 0 {
			p.lowestTLS = min(cmp.Or(p.lowestTLS, version), version)
		}
	}
}

// Want hands over a desired state whose assignments all have their bodies.
func (c *Controller) Want(desired *api.DesiredState) {
	c.desired.Store(desired)
	c.Wake()
}

// Reconcile makes one pass. Failures become part of the report rather than errors, which would be retried ever more slowly.
func (c *Controller) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	p := &pass{now: time.Now()}
	var known bool
	if p.servers, known = c.Servers.List(); !known {
		return reconcile.Result{}, nil
	}
	if p.live, known = c.Registrar.Live(); !known {
		return reconcile.Result{}, nil
	}
	c.save(ctx, p)
	if c.running != nil && (c.secret == nil || !errors.Is(c.secret.err, state.ErrNewerFormat)) {
		p.countPods(c.running.saved.Digest)
		if stale := c.register(ctx, p); stale {
			return reconcile.Result{RequeueAfter: staleInterval}, nil
		}
	}
	c.prove(p)
	c.publish(p)
	c.renewMark(ctx)
	return reconcile.Result{RequeueAfter: c.nextPass(p)}, nil
}

func (c *Controller) nextPass(p *pass) time.Duration {
	next := c.Patience
	if p.retry || p.problem != nil && c.published.Report.GetProblem() == nil {
		next = retryInterval
	}
	if p.suspension != nil {
		next = min(next, max(time.Until(p.suspension.Until.AsTime()), time.Millisecond))
	}
	return next
}

func (p *pass) fail(problem *api.Problem) {
	if p.retry = true; p.problem == nil {
		p.problem = problem
	}
}
