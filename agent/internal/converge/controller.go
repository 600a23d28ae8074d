// Package converge is the sync role's one loop. It takes a desired state through its phases: accepted and saved,
// served by every ready pod, registered, and proved by a probe.
//
// Every step is started by an event, and a pass with nothing to do makes no request.
package converge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/serving"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/agent/internal/tlsgate"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/names"
)

const (
	passTimeout   = 15 * time.Second
	retryInterval = 500 * time.Millisecond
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

	published     Status
	troubledSince time.Time
	provedDigest  string
	provedAt      time.Time
}

// rendering remembers the hooks for some inputs, since most passes have the same.
type rendering struct {
	from, to *registration.Plan
	bundle   string
	hooks    registration.Hooks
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

// Want hands over a desired state whose assignments all have their bodies.
func (c *Controller) Want(desired *api.DesiredState) {
	c.desired.Store(desired)
	c.Wake()
}

// watchSecret notices others' changes to the saved state, so that they are undone. It returns when ctx ends.
func (c *Controller) watchSecret(ctx context.Context) {
	c.Store.WatchSecret(ctx, names.StateSecret, func(secret *corev1.Secret) {
		resourceVersion := ""
		if secret != nil {
			resourceVersion = secret.ResourceVersion
		}
		c.secretSeen.Store(&resourceVersion)
		c.Wake()
	})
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
		if stale := c.register(ctx, p); stale {
			return reconcile.Result{RequeueAfter: time.Millisecond}, nil
		}
	}
	c.prove(p)
	c.publish(p)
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

func (c *Controller) save(ctx context.Context, p *pass) {
	if err := c.load(ctx, p.live != nil); err != nil {
		p.fail(saveFailed(err))
		return
	}
	if errors.Is(c.secret.err, state.ErrNewerFormat) {
		p.problem, p.certain = newerState(c.secret.err), true
		return
	}
	if c.accept(); c.accepted == nil {
		p.problem = stateLost(c.secret.err)
		return
	}
	var inForce *api.EffectiveTLS
	if c.running != nil {
		inForce = c.running.saved.Tls
		if c.complete == nil {
			c.complete = c.Acceptor.Site.Adopt(p.live, c.running.policies.plan)
		}
		c.bridge(ctx, p)
	}
	p.tls = c.Gate.Decide(c.accepted.policies.TLS, inForce)
	if err := c.persist(ctx, p.tls.InForce); err != nil {
		if p.fail(saveFailed(err)); apierrors.IsConflict(err) {
			c.Wake()
		}
	}
}

// bridge sends the rules that are about to change class down both paths, before any pod loads the change.
func (c *Controller) bridge(ctx context.Context, p *pass) {
	if c.accepted.policies == c.running.policies || c.bundle == nil || c.suspension(p) != nil {
		return
	}
	if bridged := c.complete.Bridged(c.accepted.policies.plan); bridged.Moving() && c.published.Report.GetProblem() == nil {
		// A refusal must not hold up the change, and the next registration reports it.
		_ = c.Registrar.Register(ctx, p.live, c.Acceptor.Site.Render(bridged, c.bundle))
	}
}

// suspension heeds the hub's break-glass even when it could not be saved.
func (c *Controller) suspension(p *pass) *api.BreakGlass {
	return breakglass.InForce(p.now, c.accepted.saved.BreakGlass, breakglass.Read(p.live))
}

// register reports whether it must look at the configuration again.
func (c *Controller) register(ctx context.Context, p *pass) (stale bool) {
	for _, server := range p.servers {
		if server.Ready && server.Report.GetDigest() == c.running.saved.Digest {
			p.serving++
		} else if server.Ready {
			p.lagging = append(p.lagging, server)
		}
		if version := server.Report.GetLowestTlsVersion(); server.Ready && version != 0 {
			p.lowestTLS = min(cmp.Or(p.lowestTLS, version), version)
		}
	}
	if c.certify(ctx, p); c.bundle == nil {
		return false
	}
	wanted := c.running.policies.plan
	if c.complete == nil {
		c.complete = c.Acceptor.Site.Adopt(p.live, wanted)
	}
	from, to := c.complete, wanted
	suspension := c.suspension(p)
	switch {
	case suspension != nil:
		from, to = nil, nil
	case p.served() && c.reachable:
		from = wanted
	}
	switch err := c.Registrar.Register(ctx, p.live, c.render(from, to)); {
	case errors.Is(err, registration.ErrStale):
		return true
	case err != nil:
		p.fail(registrationRefused(err))
		return false
	}
	p.registered, p.whole, p.suspension = true, from == wanted, suspension
	if from != nil {
		c.complete = from
	}
	if !p.served() && p.problem == nil {
		p.problem = podsNotServing(p.lagging)
	}
	return false
}

// render returns the hooks on the way from one plan to another, or with neither, those of a suspension.
func (c *Controller) render(from, to *registration.Plan) registration.Hooks {
	if last := c.rendered; last.from == from && last.to == to && last.bundle == string(c.bundle) {
		return last.hooks
	}
	plan := to
	if to == nil {
		plan = &registration.Plan{}
	} else if from != to {
		plan = from.Toward(to)
	}
	c.rendered = rendering{from: from, to: to, bundle: string(c.bundle), hooks: c.Acceptor.Site.Render(plan, c.bundle)}
	return c.rendered.hooks
}

// certify keeps the serving certificate, and leaves in c.bundle what the hooks must trust.
func (c *Controller) certify(ctx context.Context, p *pass) {
	var registered []byte
	if p.live != nil && len(p.live.Webhooks) > 0 {
		registered = p.live.Webhooks[0].ClientConfig.CABundle
	}
	status, err := c.Keeper.Reconcile(ctx, c.running.saved.GetTls().GetSettings().GetCertificate(), registered, p.servers)
	if err != nil {
		if p.fail(certificateFailed(err.Error())); c.bundle == nil && len(registered) > 0 {
			c.bundle = slices.Clone(registered)
		}
		return
	}
	if c.bundle, p.expires = status.Bundle, status.Expires; status.Problem != "" && p.problem == nil {
		p.problem = certificateFailed(status.Problem)
	}
}

func (c *Controller) prove(p *pass) {
	var claim registration.Claim
	if p.registered && p.served() {
		claim = registration.Claim{Digest: c.running.saved.Digest, Stamp: c.rendered.hooks.Stamp}
	}
	if p.proof = c.Prover.Prove(claim); p.proof.Failure != nil && p.problem == nil {
		p.problem, p.certain = probeFailed(p.proof.Failure), true
	}
	// A probe that something else refuses, such as another webhook, must not keep the policies out of force.
	if reachable := !registration.Unreachable(p.proof.Failure); (p.proof.Holds || p.proof.Failure != nil) && reachable != c.reachable {
		c.reachable = reachable
		c.Wake()
	}
}

func (p *pass) fail(problem *api.Problem) {
	if p.retry = true; p.problem == nil {
		p.problem = problem
	}
}
