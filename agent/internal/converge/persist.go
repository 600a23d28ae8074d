package converge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
)

// content is a saved state with its compiled policies.
type content struct {
	saved    *api.SavedState
	policies *Policies
}

// stored is what was last known of the state's Secret.
type stored struct {
	// resourceVersion is empty when there is no Secret.
	resourceVersion string
	// Either saved, or why the Secret holds no usable state.
	saved *api.SavedState
	err   error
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
		c.bridge(ctx, p)
	}
	p.tls = c.Gate.Decide(c.accepted.policies.TLS, inForce)
	if err := c.persist(ctx, p.tls.InForce); err != nil {
		if p.fail(saveFailed(err)); apierrors.IsConflict(err) {
			c.Wake()
		}
	}
}

func (c *Controller) readSecret(ctx context.Context) (*stored, error) {
	secret, err := c.Store.Client.CoreV1().Secrets(c.Store.Namespace).Get(ctx, names.StateSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &stored{err: state.ErrMissing}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("read Secret %s: %w", names.StateSecret, err)
	}
	saved, err := state.FromSecret(secret)
	return &stored{resourceVersion: secret.ResourceVersion, saved: saved, err: err}, nil
}

// load brings c.secret up to date, and starts from it when this leader has nothing yet. A state that is lost or
// damaged is never replaced by an empty one: that would end enforcement in silence.
func (c *Controller) load(ctx context.Context, registered bool) (err error) {
	if seen := c.secretSeen.Swap(nil); seen != nil && c.secret != nil && *seen != c.secret.resourceVersion {
		c.secret = nil
	}
	if c.secret != nil {
		return nil
	}
	if c.secret, err = c.readSecret(ctx); err != nil || c.accepted != nil {
		return err
	}
	saved := c.secret.saved
	if errors.Is(c.secret.err, state.ErrMissing) && !registered {
		saved = &api.SavedState{}
	}
	if saved == nil {
		return nil
	}
	policies, rejections := c.Acceptor.Accept(nil, saved.Assignments)
	if len(rejections) > 0 {
		c.secret.saved, c.secret.err = nil, fmt.Errorf("the saved policy %s cannot be loaded: %s", rejections[0].Policy, rejections[0].Reason)
		return nil
	}
	c.accepted = &content{saved: saved, policies: policies}
	if c.secret.saved != nil {
		c.running = c.accepted
	}
	return nil
}

// accept takes the latest desired state, if there is a new one.
func (c *Controller) accept() {
	desired := c.desired.Swap(nil)
	if desired == nil {
		return
	}
	var current *Policies
	if c.running != nil {
		current = c.running.policies
	}
	policies, rejections := c.Acceptor.Accept(current, desired.Assignments)
	for _, rejection := range rejections {
		slog.Warn("rejected a revision", "policy", rejection.Policy, "revision", rejection.RevisionId, "reason", rejection.Reason)
	}
	c.accepted = &content{policies: policies, saved: &api.SavedState{
		DesiredDigest: desired.Digest, Assignments: policies.Assignments(), Rejections: rejections, BreakGlass: desired.BreakGlass,
	}}
}

// persist makes the Secret hold the accepted state with these TLS settings.
func (c *Controller) persist(ctx context.Context, tls *api.EffectiveTLS) error {
	from := c.accepted.saved
	next := &api.SavedState{
		DesiredDigest: from.DesiredDigest, Assignments: from.Assignments, Rejections: from.Rejections, BreakGlass: from.BreakGlass,
		Tls: tls, AgentUsers: c.Acceptor.Site.Floor.AgentUsers,
	}
	if old := c.secret.saved; old != nil {
		if next.FormatVersion, next.Digest = old.FormatVersion, old.Digest; proto.Equal(next, old) {
			c.running = &content{saved: old, policies: c.accepted.policies}
			return nil
		}
	}
	resourceVersion, err := c.Store.Save(ctx, next, c.secret.resourceVersion)
	if err != nil {
		c.secret = nil // The write may have happened, or someone else's has.
		return err
	}
	if c.running == nil || c.running.policies != c.accepted.policies {
		slog.Info("saved the policies", "policies", len(next.Assignments), "digest", next.Digest)
	}
	c.secret = &stored{resourceVersion: resourceVersion, saved: next}
	c.running = &content{saved: next, policies: c.accepted.policies}
	return nil
}
