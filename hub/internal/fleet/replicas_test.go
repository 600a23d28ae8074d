package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

func TestAnyReplicaAnswersForEveryClusterAndWrite(t *testing.T) {
	a, b := newReplicas(t)
	east := a.join("east", "env=prod")
	for i := range 20 {
		written := b.set("baseline", guarding(fmt.Sprint("n", i))).GetRevision()
		require.NoError(t, a.Refresh(t.Context()))
		require.Equal(t, written.GetId(), a.Current("baseline").GetId())
	}
	east.awaits("baseline@20")
	b.await("east", api.State_STATE_ENFORCED)
	assert.EqualValues(t, 20, b.Cluster("east").Status().GetReport().GetRunning()[0].GetRevisionNumber())

	east.hangUp()
	b.await("east", api.State_STATE_STALE)
}

func TestANewerStreamFencesTheOlderOnAnyReplica(t *testing.T) {
	a, b := newReplicas(t)
	east := a.join("east", "env=prod")
	a.saved()
	for i, next := range []*hub{b, a, a, b, b, a} {
		older := east.ended
		east.connect(next.address)
		assert.Equal(t, codes.Aborted, status.Code(awaitEnd(t, older)))
		a.set("baseline", guarding(fmt.Sprint("n", i)))
		east.awaits(fmt.Sprint("baseline@", i+1))
		a.await("east", api.State_STATE_ENFORCED)
		b.await("east", api.State_STATE_ENFORCED)
		assert.Empty(t, east.ended, "the older stream's end took the newer with it")
	}
}

func TestAStoppedReplicasClustersAreStaleUntilTheyMove(t *testing.T) {
	a, b := newReplicas(t)
	east := a.join("east", "env=prod")
	b.await("east", api.State_STATE_ENFORCED)
	a.stop()
	b.await("east", api.State_STATE_STALE)
	east.connect(b.address)
	b.await("east", api.State_STATE_ENFORCED)
	assert.Len(t, east.history(), 1, "nothing had changed, so nothing is sent")
}

func TestAReplicaCutOffFromTheStoreSaysSoAndSendsItsAgentsAway(t *testing.T) {
	t.Parallel()
	address := startEtcd(t)
	link := startLink(t, address)
	healthy := startHub(t, store.Config{Endpoints: []string{address}}, Timing{})
	cutOff := startHub(t, store.Config{Endpoints: []string{link.Address}, Timeout: 4 * time.Second}, Timing{Lease: 5 * time.Second})
	healthy.set("baseline", guarding("one"))
	east := cutOff.join("east", "env=prod")
	healthy.await("east", api.State_STATE_ENFORCED)

	link.Stall()
	require.ErrorIs(t, cutOff.trySet(fleetPolicy(t, "baseline", guarding("lost"))), store.ErrUnavailable)
	require.Error(t, cutOff.Refresh(t.Context()))
	assert.Contains(t, cutOff.Stale(), "unavailable")
	assert.NotNil(t, cutOff.Policy("baseline"), "it still answers from its cache")
	assert.Equal(t, codes.Unavailable, status.Code(awaitEnd(t, east.ended)))
	healthy.await("east", api.State_STATE_STALE)
	east.connect(cutOff.address)
	assert.Equal(t, codes.Unavailable, status.Code(awaitEnd(t, east.ended)))

	healthy.set("baseline", guarding("two"))
	east.connect(healthy.address)
	east.awaits("baseline@2")
	link.Heal()
	eventually(t, func(t *assert.CollectT) { assert.Empty(t, cutOff.Stale()) })
	cutOff.await("east", api.State_STATE_ENFORCED)
	older := east.ended
	east.connect(cutOff.address)
	assert.Equal(t, codes.Aborted, status.Code(awaitEnd(t, older)))
	cutOff.set("baseline", guarding("three"))
	east.awaits("baseline@3")
	assert.Equal(t, []string{"baseline@1", "baseline@2", "baseline@3"}, east.history())
}

func TestAFullStoreRefusesChangesUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	h := startHub(t, store.Config{QuotaBytes: 2 << 20, MaintenanceInterval: 100 * time.Millisecond}, Timing{})
	h.set("baseline", guarding("one"))
	east := h.join("east", "env=prod")
	// Live records cannot be compacted away, so in the end every write fails.
	eventually(t, func(c *assert.CollectT) {
		tx := h.store.Begin(t.Context())
		bodyTable.Put(tx, "filler/"+newID(), &api.RevisionBody{Body: make([]byte, 200<<10)})
		_, _ = tx.Commit()
		assert.ErrorIs(c, h.label("east", "try="+newID()), store.ErrFull)
		assert.Contains(c, h.Stale(), "full")
	})
	assert.Equal(t, api.State_STATE_ENFORCED, h.Cluster("east").State)
	assert.Equal(t, []string{"baseline@1"}, east.history())

	eventually(t, func(c *assert.CollectT) {
		tx := h.store.Begin(t.Context())
		bodyTable.DeleteRange(tx, "filler/", "filler0")
		_, err := tx.Commit()
		assert.NoError(c, err)
		assert.Empty(c, h.Stale())
	})
}
