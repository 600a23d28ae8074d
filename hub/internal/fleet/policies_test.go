package fleet

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

const (
	onlyX25519 = "tls: {curvePreferences: [X25519]}"
	onlyP256   = "tls: {curvePreferences: [23]}"
	gated      = "rollout: {waves: [{clusters: {matchLabels: {ring: canary}}, manual: true}]}"
)

func requireCode(t *testing.T, want codes.Code, err error, text string) {
	t.Helper()
	require.Equal(t, want, status.Code(err), "%v", err)
	require.ErrorContains(t, err, text)
}

func (h *hub) rollback(name string, to uint32) (uint32, error) {
	stable, err := h.Rollback(h.t.Context(), operator, &api.RollbackRequest{Name: name, To: to})
	return stable.GetNumber(), err
}

func TestHistoryOutlivesDeletionAndRepeatsMakeNoRevision(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	h.set("a", guarding("one"))
	_, err := h.rollback("a", 0)
	requireCode(t, codes.FailedPrecondition, err, "no stable revision before")
	second := h.set("a", guarding("two"))
	again := h.set("a", guarding("two"))
	assert.True(t, again.GetUnchanged())
	assert.Equal(t, second.GetRevision().GetId(), again.GetRevision().GetId())

	require.NoError(t, h.DeletePolicy(t.Context(), operator, "a"))
	east.awaits("")
	eventually(t, func(t *assert.CollectT) { assert.Empty(t, h.Policies()) })
	requireCode(t, codes.NotFound, h.DeletePolicy(t.Context(), operator, "a"), `no policy named "a"`)

	for _, c := range []struct{ to, want uint32 }{{0, 2}, {1, 1}, {0, 2}, {0, 1}} {
		number, err := h.rollback("a", c.to)
		require.NoError(t, err)
		assert.Equal(t, c.want, number)
		assert.NotEmpty(t, east.awaits(fmt.Sprint("a@", c.want)).GetAssignments()[0].GetBody())
	}
	_, err = h.rollback("a", 3)
	requireCode(t, codes.NotFound, err, "no revision 3")
	assert.False(t, h.set("a", guarding("two")).GetUnchanged())
	east.awaits("a@2")
	assert.Len(t, h.Revisions("a"), 2)

	entries, err := store.Audit.List(t.Context(), h.store, store.Range{})
	require.NoError(t, err)
	require.Len(t, entries, 8)
	assert.Equal(t, "operator delete-policy a", fmt.Sprint(entries[2].Value.GetUser(), " ", entries[2].Value.GetAction(), " ", entries[2].Value.GetSubject()))
}

func TestADryRunOrABadPolicyStoresNothing(t *testing.T) {
	h := newHub(t)
	h.set("kept", guarding("one"))
	before := h.saved()
	request := setRequest(fleetPolicy(t, "new", guarding("one")))
	request.DryRun, request.Prune = true, true
	response, err := h.SetPolicies(t.Context(), operator, request)
	require.NoError(t, err)
	assert.Equal(t, []string{"kept"}, response.GetPruned())
	assert.EqualValues(t, 1, response.GetOutcomes()[0].GetRevision().GetNumber())
	assert.Empty(t, response.GetOutcomes()[0].GetRevision().GetId())

	good, bad := fleetPolicy(t, "good", guarding("one")), fleetPolicy(t, "bad", onlyX25519)
	bad.Spec.Tls.MinVersion = "newest"
	requireCode(t, codes.InvalidArgument, h.trySet(good, bad), `policy "bad": spec.tls.minVersion`)
	requireCode(t, codes.InvalidArgument, h.trySet(good, good), "given twice")
	requireCode(t, codes.InvalidArgument, h.trySet(good, nil), "metadata.name")
	_, err = h.SetPolicies(t.Context(), operator, &api.SetPoliciesRequest{Prune: true})
	requireCode(t, codes.InvalidArgument, err, "no policy was given")
	assert.Equal(t, before, h.saved())
}

func TestASetFarLargerThanATransactionArrivesInOneStep(t *testing.T) {
	h := newHub(t)
	h.set("old", guarding("one"))
	east := h.join("east", "env=prod")
	var policies []*api.Policy
	for i := range 500 {
		policies = append(policies, fleetPolicy(t, fmt.Sprint("small-", i), guarding("one")))
	}
	for i := range 6 {
		policies = append(policies, bulky(t, fmt.Sprint("big-", i), 400, fmt.Sprintf("clusters: {matchLabels: {size: s%d}}", i)))
	}
	request := setRequest(policies...)
	request.Prune = true
	_, err := h.SetPolicies(t.Context(), operator, request)
	require.NoError(t, err)
	h.await("east", api.State_STATE_ENFORCED)
	assert.Len(t, east.history(), 2)
	assert.EqualValues(t, 500, h.Cluster("east").PolicyCount())
	assert.Len(t, h.Policies(), 506)
}

func TestRevisionsOfAnInterruptedWriteNeverCountAndAreSwept(t *testing.T) {
	t.Parallel()
	h := startHub(t, store.Config{}, Timing{Sweep: 20 * time.Millisecond})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	proposals, err := h.prepare(ctx, setRequest(fleetPolicy(t, "a", guarding("one"))).GetChanges())
	require.NoError(t, err)
	d, _, err := h.newDraft(h.store.Begin(ctx))
	require.NoError(t, err)
	_, err = h.setPolicy(d, proposals[0], nil, operator, &api.SetPoliciesRequest{})
	require.NoError(t, err)
	require.NoError(t, h.write(d))
	require.NoError(t, h.Refresh(ctx))
	assert.Empty(t, h.Policies())
	assert.Empty(t, h.Revisions("a"))

	eventually(t, func(t *assert.CollectT) {
		bodies, err := bodyTable.List(ctx, h.store, store.Range{})
		assert.NoError(t, err)
		assert.Empty(t, bodies)
	})
	_, err = d.tx.Commit()
	require.ErrorIs(t, err, store.ErrConflict, "a late commit would name a revision that is gone")
}

func TestOldContentIsDroppedButItsClustersAreNotHeld(t *testing.T) {
	h := newHub(t)
	first := h.set("a", guarding("first")).GetRevision()
	east := h.join("east", "env=prod")
	east.hangUp()
	for i := range keptRevisions {
		h.set("a", guarding(fmt.Sprint("n", i)))
	}
	require.NoError(t, h.sweep(t.Context()))
	_, err := h.Content(t.Context(), "a", first.GetId())
	requireCode(t, codes.NotFound, err, "latest 100")
	_, err = h.rollback("a", 2)
	require.NoError(t, err)
	east.connect(h.address)
	east.awaits("a@2")
}

func TestPoliciesJustUnderTheLimitsArriveAndJustOverAreRefused(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	h.join("west", "env=dev")
	// sized searches for the largest policy within so many bytes.
	sized := func(name string, limit int, spec ...string) *api.Policy {
		p := bulky(t, name, limit>>10+1, spec...)
		for {
			body, err := policy.Encode(p)
			if err == nil && len(body) <= limit {
				return p
			}
			reason := &p.Spec.Exceptions[0].Reason
			*reason = (*reason)[:len(*reason)-700]
		}
	}
	requireCode(t, codes.InvalidArgument, h.trySet(bulky(t, "a", policy.MaxEncodedBytes>>10)), "the limit is 512 KiB")
	rest := policy.MaxClusterBytes - policy.MaxEncodedBytes
	require.NoError(t, h.trySet(sized("a", policy.MaxEncodedBytes), sized("b", rest)))
	east.awaits("a@1 b@1")
	h.await("east", api.State_STATE_ENFORCED)

	before := h.saved()
	requireCode(t, codes.FailedPrecondition, h.trySet(bulky(t, "c", 2)), "on cluster east: the policies together compress to 90")
	requireCode(t, codes.FailedPrecondition, h.trySet(bulky(t, "b", 2, "rollout: {shadow: 1h}")), "a cluster holds 900 KiB")
	assert.Equal(t, before, h.saved())

	require.NoError(t, h.trySet(bulky(t, "c", 2, "clusters: {matchLabels: {extra: more}}")))
	require.NoError(t, h.label("west", "extra=more"))
	requireCode(t, codes.FailedPrecondition, h.label("east", "extra=more"), "900 KiB")
	requireCode(t, codes.FailedPrecondition, h.tryJoin("north", "env=prod,extra=more"), "900 KiB")
}

func TestTLSConflictsAreRefusedWhereverTheyWouldArise(t *testing.T) {
	h := newHub(t)
	h.join("east", "env=prod")
	h.set("a", onlyX25519)
	requireCode(t, codes.FailedPrecondition, h.trySet(fleetPolicy(t, "b", onlyP256)), "on cluster east")

	h.set("b", "clusters: {matchLabels: {fips: required}}", onlyP256)
	requireCode(t, codes.FailedPrecondition, h.label("east", "fips=required"), "curvePreferences")
	requireCode(t, codes.FailedPrecondition, h.tryJoin("west", "env=prod,fips=required"), "curvePreferences")
	requireCode(t, codes.InvalidArgument, h.label("east", "hookfleet.dev/cluster=west"), "cannot be set")

	// Either revision of a rollout may end up on the cluster.
	h.set("a", onlyP256, gated)
	requireCode(t, codes.FailedPrecondition, h.label("east", "fips=required"), "during a rollout")
	requireCode(t, codes.FailedPrecondition, h.trySet(fleetPolicy(t, "c", onlyX25519)), "during a rollout")
	_, err := h.rollback("a", 2)
	require.NoError(t, err)
	require.NoError(t, h.label("east", "fips=required"))
	_, err = h.rollback("a", 1)
	requireCode(t, codes.FailedPrecondition, err, "curvePreferences")
}

func race(work ...func() error) (failures []error) {
	var (
		group sync.WaitGroup
		mu    sync.Mutex
	)
	for _, do := range work {
		group.Go(func() {
			if err := do(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures = append(failures, err)
			}
		})
	}
	group.Wait()
	return failures
}

func TestWritersOnTwoReplicasCannotTogetherMakeAConflict(t *testing.T) {
	a, b := newReplicas(t)
	a.set("base", "clusters: {all: true}", onlyX25519)
	for i := range 30 {
		name, chosen := fmt.Sprint("n", i), fmt.Sprint("case=n", i)
		conflicting := fleetPolicy(t, name, "clusters: {matchLabels: {case: "+name+"}}", onlyP256)
		other := func() error { return b.tryJoin(name, chosen) }
		if i%2 == 1 {
			require.NoError(t, b.tryJoin(name, ""))
			other = func() error { return b.label(name, chosen) }
		}
		failures := race(func() error { return a.trySet(conflicting) }, other)
		require.Len(t, failures, 1)
		requireCode(t, codes.FailedPrecondition, failures[0], "curvePreferences")
	}
}

func TestOfTwoEditsFromOneRevisionOneIsRefused(t *testing.T) {
	a, b := newReplicas(t)
	base := ""
	for i := range 10 {
		edit := func(h *hub, namespace string) func() error {
			request := setRequest(fleetPolicy(t, "shared", guarding(fmt.Sprint(namespace, i))))
			request.Changes[0].BaseRevisionId = proto.String(base)
			return func() error { _, err := h.SetPolicies(t.Context(), operator, request); return err }
		}
		failures := race(edit(a, "left"), edit(b, "right"))
		require.Len(t, failures, 1)
		requireCode(t, codes.Aborted, failures[0], fmt.Sprintf("now at revision %d, by operator", i+1))
		base = a.Current("shared").GetId()
	}
	assert.Len(t, b.Revisions("shared"), 10)
}
