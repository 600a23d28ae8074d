package serving

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	marksKey = "marks"
	// markLifetime ends a mark that leaked in an outage too short for a probe to see.
	markLifetime = 24 * time.Hour
	// markSettles times Settle is a mark's shortest life. For each new path an API server makes a transport, which
	// older ones never free: see tlsTransportCache in k8s.io/client-go's transport.
	markSettles = 20
)

// markPattern is valid in a Service's path, whose segments must be DNS names.
var markPattern = regexp.MustCompile(`^[a-z0-9]{26,63}$`)

// Marks tell the API server's reviews from made-up ones. The registered paths hold a mark, which only readers of the
// webhook configuration know. A review without one gets its verdict all the same, so no mark can lock anybody out.
type Marks struct {
	// Current is the one to register. Pods learn Next long before that, and accept Previous while calls are under way.
	Current  string    `json:"current"`
	Next     string    `json:"next"`
	Previous string    `json:"previous,omitempty"`
	Since    time.Time `json:"since"`
}

// LoadMarks returns those that the serving Secret holds, or none.
func LoadMarks(secret *corev1.Secret) Marks { return parseMarks(secret.Data[marksKey]) }

func parseMarks(text []byte) (m Marks) {
	if json.Unmarshal(text, &m) != nil || !markPattern.MatchString(m.Current) || !markPattern.MatchString(m.Next) {
		return Marks{}
	}
	return m
}

func newMark() string { return strings.ToLower(rand.Text()) }

func (m Marks) encode() []byte {
	text, _ := json.Marshal(m) // Fails only for a year past 9999.
	return text
}

// Accept reports whether a review that came with this mark is the API server's. While there are no marks, the
// registered paths hold none either.
func (m *Marks) Accept(mark string) bool {
	is := func(own string) bool { return own != "" && subtle.ConstantTimeCompare([]byte(own), []byte(mark)) == 1 }
	return is(m.Current) || is(m.Next) || is(m.Previous) || m.Current == ""
}

// renewed returns the marks after their next step, if one is due.
func (m Marks) renewed(now, exposed time.Time, settle time.Duration) Marks {
	switch age := now.Sub(m.Since).Abs(); {
	case m.Previous != "" && age >= settle:
		m.Previous = ""
	case age >= markLifetime, exposed.After(m.Since) && age >= markSettles*settle:
		return Marks{Previous: m.Current, Current: m.Next, Next: newMark(), Since: now}
	}
	return m
}

// RenewMark replaces a mark that is old or was in use before exposed: when a call fails, the API server tells its
// client the path. Call it only while the mark of the last Reconcile is registered.
func (k *Keeper) RenewMark(ctx context.Context, exposed time.Time) error {
	if k.stale.Load() {
		return nil
	}
	old := LoadMarks(k.serving)
	next := old.renewed(k.Now(), exposed, k.Settle)
	if next == old || old.Current == "" {
		return nil
	}
	data := maps.Clone(k.serving.Data)
	data[marksKey] = next.encode()
	k.stale.Store(true)
	if _, err := k.write(ctx, k.serving, data); err != nil {
		return fmt.Errorf("replace the mark in the webhook's paths: %w", err)
	}
	slog.Debug("renewed the marks of the webhook's paths", "since", next.Since)
	return nil
}
