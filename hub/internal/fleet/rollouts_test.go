package fleet

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	complete   = api.RolloutState_ROLLOUT_STATE_COMPLETE
	soaking    = api.RolloutState_ROLLOUT_STATE_SOAKING
	waiting    = api.RolloutState_ROLLOUT_STATE_WAITING
	paused     = api.RolloutState_ROLLOUT_STATE_PAUSED
	rolledBack = api.RolloutState_ROLLOUT_STATE_ROLLED_BACK

	quick = "rollout: {waves: [{clusters: {matchLabels: {ring: canary}}, soak: 20ms}], offlineTimeout: 50ms}"
	slow  = "rollout: {waves: [{clusters: {matchLabels: {ring: canary}}, soak: 1h}], maxDenialPercent: 10}"
)

func (h *hub) steer(name, command string) {
	h.t.Helper()
	require.NoError(h.t, h.SteerRollout(h.t.Context(), operator, name,
		api.RolloutCommand(api.RolloutCommand_value["ROLLOUT_COMMAND_"+strings.ToUpper(command)])))
}

func (a *agent) reviews(r *api.Revision, counts *api.RevisionCounts, denials ...*api.Denial) {
	counts.Policy, counts.RevisionId = r.GetPolicy(), r.GetId()
	a.send(&api.SyncRequest{Kind: &api.SyncRequest_Activity{Activity: &api.Activity{Counts: []*api.RevisionCounts{counts}, Denials: denials}}})
}

func TestAHealthyRolloutCompletesPastAnOfflineClusterWhichCatchesUp(t *testing.T) {
	a, b := newReplicas(t)
	a.set("p", guarding("one"))
	canary, away, rest := a.join("canary", "env=prod,ring=canary"), a.join("away", "env=prod,ring=canary"), b.join("rest", "env=prod")
	away.hangUp()
	b.await("away", api.State_STATE_STALE)
	canary.reacts(silently)

	a.set("p", guarding("two"), quick)
	desired := canary.awaits("p@2")
	assert.Equal(t, []string{"p@1"}, rest.history())
	canary.sendReport(enforcing(desired))
	b.awaitRollout("p", complete)
	rest.awaits("p@2")
	away.connect(b.address)
	away.awaits("p@2")

	entries, err := store.Audit.List(t.Context(), a.store, store.Range{})
	require.NoError(t, err)
	var steps []string
	for _, entry := range entries {
		if entry.Value.GetUser() == automaticUser {
			steps = append(steps, entry.Value.GetDetail())
		}
	}
	assert.Equal(t, []string{"revision 2 began wave 2 (everyone else)", "revision 2 completed"}, steps, "each step is taken by one replica")
}

func TestOfTwoRolloutsOnlyTheBadOneRollsBack(t *testing.T) {
	failures := map[string]func(h *hub, canary *agent){
		"cluster canary rejected it: unknown field": func(h *hub, canary *agent) {
			canary.reacts(rejecting("bad"))
			h.set("bad", guarding("two"), slow)
		},
		"cluster canary stopped enforcing (ProbeFailed): no answer": func(h *hub, canary *agent) {
			canary.reacts(func(report *api.ClusterReport) *api.ClusterReport {
				if report.GetRunning()[0].GetRevisionNumber() == 2 {
					report.Phase, report.Problem = api.Phase_PHASE_SERVING, &api.Problem{Reason: "ProbeFailed", Message: "no answer"}
				}
				return report
			})
			h.set("bad", guarding("two"), slow)
		},
		"a rule could not be evaluated on cluster canary: rule guard: no such key": func(h *hub, canary *agent) {
			candidate := h.set("bad", guarding("two"), slow).GetRevision()
			canary.awaits("bad@2 good@1")
			canary.reviews(candidate, &api.RevisionCounts{Reviewed: 1, Errors: 1},
				&api.Denial{RevisionId: candidate.GetId(), Rule: "guard", Message: "no such key", Error: true})
		},
	}
	for reason, fail := range failures {
		t.Run(reason, func(t *testing.T) {
			h := newHub(t)
			h.set("bad", guarding("one"))
			canary, rest := h.join("canary", "env=prod,ring=canary"), h.join("rest", "env=prod")
			h.set("good", guarding("one"), slow)
			h.awaitRollout("good", soaking)

			fail(h, canary)
			assert.Equal(t, reason, h.awaitRollout("bad", rolledBack).GetReason())
			canary.awaits("bad@1 good@1")
			h.awaitRollout("good", soaking)
			assert.Equal(t, []string{"bad@1"}, rest.history())

			again := h.set("bad", guarding("two"), slow)
			assert.True(t, again.GetUnchanged())
			assert.Contains(t, again.GetNote(), "rolled back")
			_, err := h.rollback("bad", 0)
			requireCode(t, codes.FailedPrecondition, err, "already rolled back")

			canary.reacts(nil)
			h.steer("bad", "resume")
			h.awaitRollout("bad", soaking)
		})
	}
}

func TestAClusterThatWasBrokenBeforeIsNoEvidence(t *testing.T) {
	h := newHub(t)
	h.join("canary", "env=prod,ring=canary")
	h.join("broken", "env=prod").reacts(func(report *api.ClusterReport) *api.ClusterReport {
		report.Problem = &api.Problem{Reason: "RegistrationRefused"}
		return report
	})
	h.set("p", guarding("one"))
	h.await("broken", api.State_STATE_NOT_ENFORCED)
	h.set("p", guarding("two"), quick)
	h.awaitRollout("p", complete)
}

func TestDenialsFromEveryReplicaAddUpToAPause(t *testing.T) {
	a, b := newReplicas(t)
	first, second := a.join("first", "env=prod,ring=canary"), b.join("second", "env=prod,ring=canary")
	unreached := a.join("rest", "env=prod")
	candidate := a.set("p", guarding("one"), slow).GetRevision()
	a.awaitRollout("p", soaking)

	unreached.reviews(candidate, &api.RevisionCounts{Reviewed: 5, Errors: 5})
	first.reviews(candidate, &api.RevisionCounts{Reviewed: 90, Denied: 1})
	eventually(t, func(t *assert.CollectT) {
		assert.EqualValues(t, 90, b.Policy("p").GetRollout().GetCounts().GetReviewed())
	})
	second.reviews(candidate, &api.RevisionCounts{Reviewed: 10, Denied: 10})
	assert.Contains(t, a.awaitRollout("p", paused).GetReason(), "denied 11 of 100 requests")
	first.awaits("p@1")

	b.steer("p", "resume")
	b.awaitRollout("p", soaking)
	b.steer("p", "promote")
	b.awaitRollout("p", complete)
}

func TestAShadowRunsBesideTheStableRevision(t *testing.T) {
	h := newHub(t)
	h.set("p", guarding("one"))
	east := h.join("east", "env=prod")
	h.set("p", guarding("two"), "rollout: {shadow: 1h}")
	east.awaits("p@1 p@2~")
	h.awaitRollout("p", api.RolloutState_ROLLOUT_STATE_SHADOW)
	h.steer("p", "promote")
	assert.Empty(t, east.awaits("p@2").GetAssignments()[0].GetBody())
	h.awaitRollout("p", complete)
}

func TestAClusterThatTheCandidateDropsKeepsThePolicyUntilTheEnd(t *testing.T) {
	h := newHub(t)
	h.set("p", "clusters: {all: true}", guarding("one"))
	canary, dropped := h.join("canary", "env=prod,ring=canary"), h.join("dropped", "env=dev,ring=canary")
	h.set("p", guarding("two"), gated)
	h.awaitRollout("p", waiting)
	assert.Contains(t, h.set("p", guarding("three"), gated).GetNote(), "ends the rollout of revision 2")
	canary.awaits("p@3")

	stable, err := h.rollback("p", 0)
	require.NoError(t, err)
	assert.EqualValues(t, 1, stable)
	canary.awaits("p@1")
	h.steer("p", "resume")
	h.awaitRollout("p", waiting)
	assert.Equal(t, []string{"p@1"}, dropped.history())
	h.steer("p", "promote")
	dropped.awaits("")
}

func TestARestartKeepsTheSoakAndWaitsForReconnectingClusters(t *testing.T) {
	t.Parallel()
	config := store.Config{Dir: t.TempDir()}
	h := startHub(t, config, Timing{})
	canary, rest := h.join("canary", "env=prod,ring=canary"), h.join("rest", "env=prod")
	h.set("p", guarding("one"), slow)
	before := h.awaitRollout("p", soaking)
	h.saved()
	h.stop()

	h = startHub(t, config, Timing{})
	rest.connect(h.address)
	h.await("rest", api.State_STATE_ENFORCED)
	require.NoError(t, h.driveRollouts(t.Context()))
	canary.connect(h.address)
	assert.True(t, proto.Equal(before, h.awaitRollout("p", soaking)))
	assert.Equal(t, []string{""}, rest.history())
}

func TestWatchersHearOfASoakThatEndsAtAGate(t *testing.T) {
	h := newHub(t)
	h.join("canary", "env=prod,ring=canary")
	h.set("p", guarding("one"), "rollout: {waves: [{clusters: {matchLabels: {ring: canary}}, soak: 1s, manual: true}]}")
	for {
		_, changed := h.Changes()
		if h.Policy("p").GetRollout().GetState() == waiting {
			return
		}
		select {
		case <-changed:
		case <-time.After(patience):
			require.FailNow(t, "nothing was announced", "%v", h.Policy("p").GetRollout())
		}
	}
}
