package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"hookfleet.dev/hookfleet/test/devfleet"
)

// ownerRule is the guardRails section of a spec that denies ConfigMaps in default without an owner label.
const ownerRule = `
  guardRails:
  - name: owner-label
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}
      validations:
      - expression: has(object.metadata.labels) && 'owner' in object.metadata.labels
        message: needs an owner label`

// everywhere is the clusters section of a spec for the whole fleet.
const everywhere = "\n  clusters: {all: true}"

// writeOwned sends a request that ownerRule admits.
func writeOwned(t *testing.T, member *devfleet.Member) error {
	return writeConfigMap(t, member.Dev, "default", map[string]string{"owner": "team-a"})
}

// deniesUnowned sends a request that violates ownerRule, and fails unless that rule denied it.
func deniesUnowned(t *testing.T, member *devfleet.Member) error {
	switch err := writeConfigMap(t, member.Dev, "default", nil); {
	case err == nil:
		return errors.New(member.Name + " admitted a violation")
	case !strings.Contains(err.Error(), "needs an owner label"):
		return fmt.Errorf("%s gave another answer than the rule's: %w", member.Name, err)
	default:
		return nil
	}
}

// traffic is a steady stream of requests, none of which may go wrong.
type traffic struct {
	t        *testing.T
	sent     atomic.Int64
	cancel   context.CancelFunc
	clients  sync.WaitGroup
	mu       sync.Mutex
	failures []error
}

// steadyWrites sends admitted and denied writes, in turn, to a member that enforces ownerRule.
func steadyWrites(t *testing.T, member *devfleet.Member) *traffic {
	return steadily(t, func() error { return errors.Join(writeOwned(t, member), deniesUnowned(t, member)) })
}

// steadily calls request from a few clients until the traffic is stopped.
func steadily(t *testing.T, request func() error) *traffic {
	ctx, cancel := context.WithCancel(t.Context())
	tr := &traffic{t: t, cancel: cancel}
	pace := rate.NewLimiter(40, 1)
	for range 3 {
		tr.clients.Go(func() {
			for pace.Wait(ctx) == nil {
				if err := request(); err != nil {
					tr.mu.Lock()
					tr.failures = append(tr.failures, err)
					tr.mu.Unlock()
				}
				tr.sent.Add(1)
			}
		})
	}
	t.Cleanup(tr.clients.Wait)
	tr.await(10)
	return tr
}

// await waits until more requests have been answered.
func (tr *traffic) await(more int64) {
	tr.t.Helper()
	want := tr.sent.Load() + more
	eventually(tr.t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, tr.sent.Load(), want) })
}

// requireNoFailure lets some more requests through, stops the traffic and checks every answer.
func (tr *traffic) requireNoFailure() {
	tr.t.Helper()
	tr.await(20)
	tr.cancel()
	tr.clients.Wait()
	require.NoError(tr.t, errors.Join(tr.failures...), "%d of %d rounds went wrong", len(tr.failures), tr.sent.Load())
	tr.t.Logf("%d rounds of requests, none failed", tr.sent.Load())
}
