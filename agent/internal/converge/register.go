package converge

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
)

// rendering remembers the hooks for some inputs, since most passes have the same.
type rendering struct {
	from, to     *registration.Plan
	bundle, mark string
	hooks        registration.Hooks
}

// bridge sends the requests that are about to change class down both paths, before any pod loads the change.
func (c *Controller) bridge(ctx context.Context, p *pass) {
	complete := c.lastComplete(p)
	if c.accepted.policies == c.running.policies || c.bundle == nil || c.suspension(p) != nil || c.published.Report.GetProblem() != nil {
		return
	}
	if bridged := complete.Bridged(c.accepted.policies.plan); bridged.Moving() {
		// A refusal must not hold up the change, and the next registration reports it.
		if hooks := c.hooks(bridged); c.Registrar.Register(ctx, p.live, hooks) == nil {
			c.Prover.Await(ctx, hooks.Stamp)
		}
	}
}

// lastComplete starts from what an earlier leader registered for the running policies.
func (c *Controller) lastComplete(p *pass) *registration.Plan {
	if c.complete == nil {
		c.complete = c.Acceptor.Site.Adopt(p.live, c.running.policies.plan)
	}
	return c.complete
}

// suspension heeds the hub's break-glass even when it could not be saved.
func (c *Controller) suspension(p *pass) *api.BreakGlass {
	return breakglass.InForce(p.now, c.accepted.saved.BreakGlass, breakglass.Read(p.live))
}

// register reports whether it must look at the configuration again.
func (c *Controller) register(ctx context.Context, p *pass) (stale bool) {
	if c.certify(ctx, p); c.bundle == nil {
		return false
	}
	wanted := c.running.policies.plan
	from, to := c.lastComplete(p), wanted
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
	if last := c.rendered; last.from == from && last.to == to && last.bundle == string(c.bundle) && last.mark == c.mark {
		return last.hooks
	}
	plan := to
	if to == nil {
		plan = &registration.Plan{}
	} else if from != to {
		plan = from.Toward(to)
	}
	c.rendered = rendering{from: from, to: to, bundle: string(c.bundle), mark: c.mark, hooks: c.hooks(plan)}
	return c.rendered.hooks
}

func (c *Controller) hooks(plan *registration.Plan) registration.Hooks {
	return c.Acceptor.Site.Mark(c.Acceptor.Site.Render(plan, c.bundle), c.mark)
}

// certify keeps the serving certificate, and leaves in c.bundle and c.mark what the hooks must carry.
func (c *Controller) certify(ctx context.Context, p *pass) {
	var registered []byte
	if p.live != nil && len(p.live.Webhooks) > 0 {
		registered = p.live.Webhooks[0].ClientConfig.CABundle
	}
	status, err := c.Keeper.Reconcile(ctx, c.running.saved.GetTls().GetSettings().GetCertificate(), registered, p.servers)
	if err != nil {
		if p.fail(certificateFailed(err.Error())); c.bundle == nil && len(registered) > 0 {
			c.bundle, c.mark = slices.Clone(registered), c.Acceptor.Site.MarkOf(p.live.Webhooks[0])
		}
		return
	}
	if c.bundle, c.mark, p.expires = status.Bundle, status.Mark, status.Expires; status.Problem != "" && p.problem == nil {
		p.problem = certificateFailed(status.Problem)
	}
}

// renewMark comes after the proof, so that it delays no change. A new proof follows every outage that was noticed.
func (c *Controller) renewMark(ctx context.Context) {
	if c.published.Report.GetPhase() != api.Phase_PHASE_ENFORCED {
		return
	}
	if err := c.Keeper.RenewMark(ctx, c.provedAt); err != nil {
		slog.Warn("the old mark stays in use", "error", err)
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
