package fleet

import (
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

func (h *hub) resume(dryRun bool) map[string][]string {
	h.t.Helper()
	response, err := h.Resume(h.t.Context(), operator, dryRun)
	require.NoError(h.t, err)
	changes := map[string][]string{}
	for _, difference := range response.GetDifferences() {
		changes[difference.GetCluster()] = difference.GetChanges()
	}
	return changes
}

func TestAnOldCopyOfTheDataFolderTakesNoProtectionAway(t *testing.T) {
	t.Parallel()
	dir, copied := t.TempDir(), t.TempDir()
	h := startHub(t, store.Config{Dir: dir}, Timing{})
	h.set("baseline", guarding("one"))
	h.set("edge", "clusters: {matchLabels: {env: edge}}", guarding("one"))
	revised, relabelled, same := h.join("revised", "env=edge"), h.join("relabelled", "env=dev"), h.join("same", "env=prod")
	late := h.join("late", "env=edge")
	h.stop()
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir)))

	h = startHub(t, store.Config{Dir: dir}, Timing{})
	assert.Equal(t, api.State_STATE_STALE, h.Cluster("same").State)
	h.set("edge", "clusters: {matchLabels: {env: edge}}", guarding("two"))
	require.NoError(t, h.label("relabelled", "env=prod")) // The copy knows every revision that this one then runs.
	for _, a := range []*agent{revised, relabelled, same, late} {
		a.connect(h.address)
		h.await(a.name, api.State_STATE_ENFORCED)
	}
	h.stop()

	old := startHub(t, store.Config{Dir: copied}, Timing{})
	for i := range 5 { // The copy's count of changes passes the original's.
		old.set("other", "clusters: {matchLabels: {env: none}}", guarding(fmt.Sprint("n", i)))
	}
	for _, a := range []*agent{revised, relabelled, same} {
		a.connect(old.address)
	}
	old.await("revised", api.State_STATE_HELD)
	old.await("relabelled", api.State_STATE_HELD)
	old.await("same", api.State_STATE_ENFORCED)
	want := map[string][]string{
		"revised":    {"policy edge goes from a revision that this hub does not have to revision 1"},
		"relabelled": {"loses policy baseline (revision 1)"},
	}
	assert.Equal(t, want, old.resume(true))
	old.set("baseline", guarding("two"))
	same.awaits("baseline@2")
	revised.awaits("edge@2")
	relabelled.awaits("baseline@1")

	assert.Equal(t, want, old.resume(false))
	revised.awaits("edge@1")
	relabelled.awaits("")
	late.connect(old.address)
	old.await("late", api.State_STATE_HELD)
}

func TestAMemberWithAPolicyThatThisStoreNeverHeardOfIsHeld(t *testing.T) {
	a, b := newReplicas(t)
	require.NoError(t, a.tryJoin("east", "env=prod"))
	east := &agent{t: t, name: "east", report: &api.ClusterReport{
		Phase: api.Phase_PHASE_ENFORCED, Running: []*api.Assignment{{Policy: "elsewhere", RevisionId: "unknown"}},
	}}
	east.connect(a.address)
	a.set("baseline", guarding("one"))
	b.await("east", api.State_STATE_HELD)
	assert.Empty(t, east.history())
	assert.Equal(t, map[string][]string{"east": {
		"loses policy elsewhere (a revision that this hub does not have)", "gains policy baseline (revision 1)",
	}}, b.resume(false))
	east.awaits("baseline@1")
	b.await("east", api.State_STATE_ENFORCED)
}

func TestARestoredHubPushesNothingUntilResumed(t *testing.T) {
	h := newHub(t)
	h.set("baseline", guarding("one"))
	east, west := h.join("east", "env=prod"), h.join("west", "env=prod")
	h.saved()
	var backup []store.Raw
	require.NoError(t, h.store.Dump(t.Context(), func(r store.Raw) error { backup = append(backup, r); return nil }))
	h.set("newer", "clusters: {matchLabels: {hookfleet.dev/cluster: east}}", guarding("one"))
	east.awaits("baseline@1 newer@1")
	h.stop()

	config := store.Config{Endpoints: []string{startEtcd(t)}, Logger: slog.New(slog.DiscardHandler)}
	s, err := store.Open(t.Context(), config)
	require.NoError(t, err)
	require.NoError(t, s.Load(t.Context(), backup))
	_, err = s.Update(t.Context(), func(tx *store.Tx) error { tx.FinishLoad(); return Suspend(tx) })
	require.NoError(t, err)
	s.Close()

	restored := startHub(t, config, Timing{})
	assert.True(t, restored.Suspended())
	east.connect(restored.address)
	west.connect(restored.address)
	restored.await("east", api.State_STATE_HELD)
	restored.await("west", api.State_STATE_ENFORCED)
	restored.set("baseline", guarding("two"))
	assert.Equal(t, api.State_STATE_HELD, restored.Cluster("west").State)
	assert.Len(t, restored.resume(true), 2)
	assert.Len(t, east.history(), 2)
	assert.Len(t, west.history(), 1)

	restored.resume(false)
	assert.False(t, restored.Suspended())
	east.awaits("baseline@2")
	west.awaits("baseline@2")
}

func TestResumingSaysWhereABreakGlassWouldBegin(t *testing.T) {
	h := newHub(t)
	h.join("east", "env=prod")
	_, err := h.store.Update(t.Context(), Suspend)
	require.NoError(t, err)
	_, err = h.SetBreakGlass(t.Context(), operator, &api.SetBreakGlassRequest{
		Clusters: &api.ClusterSelector{All: true}, Duration: durationpb.New(time.Hour), Reason: "outage",
	})
	require.NoError(t, err)
	changes := h.resume(true)["east"]
	require.Len(t, changes, 1)
	assert.Contains(t, changes[0], "stops enforcing, by break-glass until")
}

func TestAStoreThatGoesBackUnderARunningHubTakesNoProtectionAway(t *testing.T) {
	h := newHub(t)
	h.set("baseline", guarding("one"))
	east := h.join("east", "env=prod")
	ledger, err := ledgerTable.Get(t.Context(), h.store, only)
	require.NoError(t, err)
	catalog, err := catalogTable.Get(t.Context(), h.store, only)
	require.NoError(t, err)
	h.set("newer", guarding("one"))
	east.awaits("baseline@1 newer@1")

	tx := h.store.Begin(t.Context())
	ledgerTable.Put(tx, only, ledger)
	catalogTable.Put(tx, only, catalog)
	_, err = tx.Commit()
	require.NoError(t, err)
	require.ErrorContains(t, awaitEnd(t, east.ended), "gone back")
	east.connect(h.address)
	h.await("east", api.State_STATE_HELD)
	east.awaits("baseline@1 newer@1")
}

func TestALedgerKnowsOnlyItsOwnHistory(t *testing.T) {
	shared, term := advanced(nil, "")
	original, _ := advanced(shared, term)
	fork, _ := advanced(shared, "")
	fork, _ = advanced(fork, term)
	assert.True(t, knows(original, position{}))
	assert.True(t, knows(fork, positionIn(digestOf("content", positionOf(shared)))))
	assert.False(t, knows(shared, positionOf(original)))
	assert.False(t, knows(fork, positionOf(original)))
	assert.False(t, knows(original, positionOf(fork)))

	for range keptTerms + 5 {
		fork, _ = advanced(fork, "")
	}
	assert.Len(t, fork.GetTerms(), keptTerms)
}
