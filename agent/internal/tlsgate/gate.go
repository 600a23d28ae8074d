// Package tlsgate decides which TLS settings a cluster's webhook serves, so that no policy locks its API server out.
//
// Settings that could refuse someone come into force only after the API servers' own handshakes, which probes bring
// back, have been judged against them. If a probe's handshake is refused later, the setting at fault is suspended.
// Nothing that another caller does can block or suspend anything.
package tlsgate

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	defaultInterval = 5 * time.Second
	firstRetry      = 50 * time.Millisecond
)

// Options configures a Gate.
type Options struct {
	Store state.Store
	// Address is the host and port that the API server dials.
	Address string
	// Probe sends one probe through the API server, with a client made from FreshConnections. Its error must keep the
	// API server's text.
	Probe func(context.Context) (*api.ProbeAnswer, error)
	// Interval is how often the gate rereads a client CA, retries blocked settings and checks for a lock-out.
	// Zero means 5 s.
	Interval time.Duration
}

// Decision is what to save and report.
type Decision struct {
	InForce *api.EffectiveTLS
	// Pending means that the wanted settings are neither in force nor known to be blocked.
	Pending bool
	Status  *api.TLSStatus
}

// Gate judges in the background, so that guard rails never wait for it.
type Gate struct {
	Options
	wake, republish state.Signal

	mu            sync.Mutex
	wanted, saved *api.EffectiveTLS
	standing      standing
	published     *corev1.ConfigMap
}

// standing is where the wanted settings stand.
type standing struct {
	inForce *api.EffectiveTLS
	pending bool
	block   block
}

// block says why settings cannot come into force. The zero value blocks nothing.
type block struct{ reason, remedy string }

// New returns a gate that wants nothing until Decide is called.
func New(options Options) *Gate {
	options.Interval = cmp.Or(options.Interval, defaultInterval)
	return &Gate{Options: options, wake: state.NewSignal(), republish: state.NewSignal()}
}

// Decide tells the gate what the policies want and what is saved, and returns where that stands. It never waits.
func (g *Gate) Decide(wanted, saved *api.EffectiveTLS) Decision {
	wanted, saved = orDefaults(wanted), orDefaults(saved)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !proto.Equal(saved, g.saved) {
		g.saved = saved
		g.republish.Notify()
	}
	if !proto.Equal(wanted, g.wanted) {
		g.wanted, g.standing = wanted, standing{inForce: saved, pending: true}
		// Relaxing needs no proof, so it works while admission is failing.
		if covers(wanted, saved) {
			g.standing = standing{inForce: wanted}
		}
		g.wake.Notify()
	}
	s := g.standing
	status := &api.TLSStatus{Effective: proto.CloneOf(s.inForce), BlockedReason: s.block.reason, Remedy: s.block.remedy, WebhookAddress: g.Address}
	if auth := status.Effective.Settings.GetClientAuth(); auth != nil {
		auth.CaBundle = "" // The hub stores a status for every cluster.
	}
	return Decision{InForce: s.inForce, Pending: s.pending, Status: status}
}

func orDefaults(effective *api.EffectiveTLS) *api.EffectiveTLS {
	if effective.GetSettings() == nil {
		return &api.EffectiveTLS{Settings: &api.TLS{}}
	}
	return effective
}

// covers reports whether going from old to next can lock nobody out. It is false while a CA has not been read.
func covers(next, old *api.EffectiveTLS) bool {
	nextProfile, nextErr := tlspolicy.NewProfile(next.GetSettings(), tlspolicy.Flags{})
	oldProfile, oldErr := tlspolicy.NewProfile(old.GetSettings(), tlspolicy.Flags{})
	return nextErr == nil && oldErr == nil && nextProfile.Covers(oldProfile)
}

// Run judges until ctx ends, and calls changed whenever Decide would answer differently.
func (g *Gate) Run(ctx context.Context, changed func()) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { g.keepPublished(ctx) })
	running.Go(func() {
		g.Store.WatchConfigMap(ctx, names.TLSConfigMap, func(published *corev1.ConfigMap) {
			g.mu.Lock()
			g.published = cmp.Or(published, &corev1.ConfigMap{})
			g.mu.Unlock()
			g.republish.Notify()
		})
	})
	g.repeat(ctx, g.wake, func() error { return g.advance(ctx, changed) })
}

// repeat calls work at every signal and interval, and sooner after an error.
func (g *Gate) repeat(ctx context.Context, wake state.Signal, work func() error) {
	for retry := firstRetry; ; {
		wait := g.Interval
		if err := work(); err != nil {
			slog.Debug("TLS gate will retry", "error", err)
			wait, retry = min(retry, wait), min(2*retry, wait)
		} else {
			retry = firstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
			retry = firstRetry
		case <-time.After(wait):
		}
	}
}

func (g *Gate) advance(ctx context.Context, changed func()) error {
	g.mu.Lock()
	wanted, old := g.wanted, g.standing
	g.mu.Unlock()
	if wanted == nil {
		return nil
	}
	next, err := g.examine(ctx, wanted, old)

	g.mu.Lock()
	news := g.wanted == wanted && (next.pending != old.pending || next.block != old.block || !proto.Equal(next.inForce, old.inForce))
	if news {
		g.standing = next
	}
	g.mu.Unlock()
	if news {
		if next.block.reason != "" {
			slog.Warn("TLS settings are blocked", "reason", next.block.reason, "remedy", next.block.remedy)
		}
		changed()
	}
	return err
}

// keepPublished keeps the saved settings in the ConfigMap that other webhooks follow.
func (g *Gate) keepPublished(ctx context.Context) {
	failing := false
	g.repeat(ctx, g.republish, func() error {
		g.mu.Lock()
		saved, published := g.saved, g.published
		g.mu.Unlock()
		if saved == nil || published == nil {
			return nil
		}
		data, err := tlspolicy.Publish(saved.Settings)
		if err == nil && !maps.Equal(data, published.Data) {
			err = g.Store.PutConfigMap(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.TLSConfigMap}, Data: data})
		}
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("cannot publish the TLS settings for other webhooks; retrying", "error", err)
		}
		failing = err != nil
		return err
	})
}
