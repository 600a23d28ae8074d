package fleet

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestAPolicyReachesTheClustersThatItSelectsAndFollowsLabels(t *testing.T) {
	h := newHub(t)
	east, west := h.join("east", "env=prod"), h.join("west", "env=dev")
	assert.EqualValues(t, 1, h.set("baseline", guarding("platform")).GetClusters())

	content, err := policy.Decode(east.awaits("baseline@1").GetAssignments()[0].GetBody())
	require.NoError(t, err)
	assert.True(t, proto.Equal(fleetPolicy(t, "baseline", guarding("platform")), content))
	assert.Equal(t, []string{""}, west.history())

	east.reacts(silently)
	require.NoError(t, h.label("east", "env=dev"))
	require.NoError(t, h.label("west", "env=prod"))
	west.awaits("baseline@1")
	h.await("west", api.State_STATE_ENFORCED)
	assert.EqualValues(t, 1, h.Policy("baseline").GetClusters())
	assert.EqualValues(t, 1, h.Policy("baseline").GetWithdrawing())
	east.sendReport(enforcing(east.awaits("")))
	h.await("east", api.State_STATE_ENFORCED)
	assert.Zero(t, h.Policy("baseline").GetWithdrawing())
}

func TestAnExceptionAppliesOnlyToTheClustersThatItSelects(t *testing.T) {
	h := newHub(t)
	east, west := h.join("east", "env=prod,old=yes"), h.join("west", "env=prod")
	h.set("baseline", guarding("platform"), `exceptions: [{guardRail: guard, namespaces: [platform], owner: team-a,
    reason: migrating, expires: 2099-01-01, clusters: {matchLabels: {old: "yes"}}}]`)
	assert.Empty(t, east.awaits("baseline@1").GetAssignments()[0].GetSkippedExceptions())
	assert.Equal(t, []uint32{0}, west.awaits("baseline@1").GetAssignments()[0].GetSkippedExceptions())
}

func TestAChangeIsEncodedOnceAndCarriesOnlyTheNewBody(t *testing.T) {
	h := newHub(t)
	var agents []*agent
	for i := range 10 {
		agents = append(agents, h.join(fmt.Sprint("cluster-", i), "env=prod"))
	}
	require.NoError(t, h.trySet(bulky(t, "a", 8), fleetPolicy(t, "b", guarding("one"))))
	for _, a := range agents {
		a.awaits("a@1 b@1")
	}
	h.set("b", guarding("two"))
	for _, a := range agents {
		assignments := a.awaits("a@1 b@2").GetAssignments()
		assert.Empty(t, assignments[0].GetBody())
		assert.NotEmpty(t, assignments[1].GetBody())
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	assert.Len(t, h.frames, 1)
}

func TestFramesDecodeAsTheSchemaSays(t *testing.T) {
	for _, size := range []int{0, 1, 127, 128, sharedBodyBytes - 1, sharedBodyBytes, 20_000} {
		assignment := &api.Assignment{Policy: "a", RevisionId: "id", RevisionNumber: 3, Shadow: true, SkippedExceptions: []uint32{0, 300}}
		p := parcel{assignment, []byte(strings.Repeat("x", size))}
		whole := proto.CloneOf(assignment)
		whole.Body = p.body
		for f, want := range map[*frame]*api.SyncResponse{
			newFrame(desiredField, &api.DesiredState{Digest: "d"}, []parcel{p, p}): {
				Kind: &api.SyncResponse_Desired{Desired: &api.DesiredState{Digest: "d", Assignments: []*api.Assignment{whole, whole}}},
			},
			newFrame(planQuestionField, &api.PlanQuestion{JobId: "j"}, []parcel{p}): {
				Kind: &api.SyncResponse_PlanQuestion{PlanQuestion: &api.PlanQuestion{JobId: "j", Candidate: whole}},
			},
		} {
			got := &api.SyncResponse{}
			require.NoError(t, proto.Unmarshal(f.buffers.Materialize(), got))
			assert.True(t, proto.Equal(want, got), "a body of %d bytes", size)
		}
	}
}

func TestAClusterThatStopsReadingDelaysNoOtherAndSkipsToTheLatest(t *testing.T) {
	h := newHub(t)
	healthy := h.join("healthy", "env=prod")
	require.NoError(t, h.tryJoin("stalled", "env=prod"))
	stalled, _ := dial(t, h.address, "stalled")
	require.NoError(t, stalled.Send(hello("stalled", nil)))
	h.await("stalled", api.State_STATE_PENDING)

	const changes = 8
	for i := 1; i <= changes; i++ {
		require.NoError(t, h.trySet(bulky(t, "big", 200+i)))
		healthy.awaits(fmt.Sprint("big@", i))
	}
	for read := 1; ; read++ {
		message, err := stalled.Recv()
		require.NoError(t, err)
		if got := message.GetDesired().GetAssignments(); len(got) == 1 && got[0].GetRevisionNumber() == changes {
			assert.Less(t, read, changes)
			return
		}
	}
}

func TestStatusSaysEnforcedOnlyForWhatWasReportedSo(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	east.reacts(silently)
	h.set("a", guarding("one"))
	assert.Equal(t, api.State_STATE_PENDING, h.Cluster("east").State, "the call returned before its own effect")

	first := east.awaits("a@1")
	for _, step := range []struct {
		change func(*api.ClusterReport)
		want   api.State
	}{
		{func(r *api.ClusterReport) { r.Phase = api.Phase_PHASE_STORED }, api.State_STATE_STORED},
		{func(r *api.ClusterReport) { r.Running = nil }, api.State_STATE_PENDING},
		{func(r *api.ClusterReport) { r.Phase = api.Phase_PHASE_SERVING }, api.State_STATE_SERVING},
		{func(r *api.ClusterReport) { r.Running[0].Shadow = true }, api.State_STATE_PENDING},
		{func(r *api.ClusterReport) { r.Problem = &api.Problem{Reason: "ProbeFailed"} }, api.State_STATE_NOT_ENFORCED},
		{func(r *api.ClusterReport) { r.Digest = "another" }, api.State_STATE_PENDING},
		{func(*api.ClusterReport) {}, api.State_STATE_ENFORCED},
	} {
		report := enforcing(first)
		step.change(report)
		east.sendReport(report)
		h.await("east", step.want)
		assert.Equal(t, step.want, h.Policy("a").GetStates()[0].GetState())
	}

	// The agent may yet apply revision 2, so its old report of revision 1 does not count.
	h.set("a", guarding("two"))
	east.awaits("a@2")
	_, err := h.Rollback(t.Context(), operator, &api.RollbackRequest{Name: "a"})
	require.NoError(t, err)
	assert.Equal(t, api.State_STATE_PENDING, h.Cluster("east").State)
	east.sendReport(enforcing(east.awaits("a@1")))
	h.await("east", api.State_STATE_ENFORCED)
}

// rejecting refuses every revision of a policy.
func rejecting(name string) func(*api.ClusterReport) *api.ClusterReport {
	return func(report *api.ClusterReport) *api.ClusterReport {
		for i, a := range report.GetRunning() {
			if a.GetPolicy() == name {
				report.Rejections = []*api.Rejection{{Policy: name, RevisionId: a.GetRevisionId(), Reason: "unknown field"}}
				report.Running = append(report.Running[:i], report.Running[i+1:]...)
				break
			}
		}
		return report
	}
}

func TestARejectionOrBlockedTLSShowsOnItsOwnPolicyOnly(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	east.reacts(func(report *api.ClusterReport) *api.ClusterReport {
		report.Tls = &api.TLSStatus{BlockedReason: "no client certificate"}
		return rejecting("bad")(report)
	})
	require.NoError(t, h.trySet(fleetPolicy(t, "bad", guarding("one")), fleetPolicy(t, "good", guarding("two")),
		fleetPolicy(t, "tls", "tls: {minVersion: VersionTLS13}")))
	h.await("east", api.State_STATE_REJECTED)
	var states []api.State
	for _, p := range h.Cluster("east").Status().GetPolicies() {
		states = append(states, p.GetState())
	}
	assert.Equal(t, []api.State{api.State_STATE_REJECTED, api.State_STATE_ENFORCED, api.State_STATE_TLS_BLOCKED}, states)

	east.reacts(nil) // As after an upgrade.
	east.connect(h.address)
	h.await("east", api.State_STATE_ENFORCED)
}

func TestAShortReportCountsOnlyForAStateThatTheStreamRemembers(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	east.reacts(silently)
	var states []*api.DesiredState
	for i := range len(outbox{}.sent) + 1 {
		h.set("baseline", guarding(fmt.Sprint("n", i)))
		states = append(states, east.awaits(fmt.Sprint("baseline@", i+1)))
	}
	runs := func(number uint32) {
		t.Helper()
		eventually(t, func(t *assert.CollectT) {
			if running := h.Cluster("east").Status().GetReport().GetRunning(); assert.Len(t, running, 1) {
				assert.Equal(t, h.Revisions("baseline")[uint32(len(states))-number].GetId(), running[0].GetRevisionId())
			}
		})
	}
	answer := func(state *api.DesiredState) {
		request := hubclient.ReportRequest(enforcing(state), state)
		require.Empty(t, request.GetReport().GetRunning())
		east.send(request)
	}
	answer(states[1])
	runs(2)
	assert.Equal(t, api.State_STATE_PENDING, h.Cluster("east").State)

	step := h.Cluster("east").session.GetStep()
	answer(states[0])
	answer(states[4])
	runs(5)
	assert.Equal(t, step+1, h.Cluster("east").session.GetStep(), "the report on a forgotten state changed nothing")
	assert.Equal(t, api.State_STATE_ENFORCED, h.Cluster("east").State)
}

func TestBadOpeningsAreRefused(t *testing.T) {
	h := newHub(t)
	require.NoError(t, h.tryJoin("east", ""))
	newer := hello("east", nil)
	newer.GetHello().ProtocolVersion++
	for _, c := range []struct {
		caller string
		first  *api.SyncRequest
		want   codes.Code
	}{
		{"east", &api.SyncRequest{Kind: &api.SyncRequest_Heartbeat{}}, codes.InvalidArgument},
		{"east", hello("west", nil), codes.PermissionDenied},
		{"west", hello("west", nil), codes.PermissionDenied},
		{"east", newer, codes.FailedPrecondition},
	} {
		wire, _ := dial(t, h.address, c.caller)
		require.NoError(t, wire.Send(c.first))
		_, err := wire.Recv()
		assert.Equal(t, c.want, status.Code(err), "%v", err)
	}
}

func TestAStreamThatDiesQuietlyGoesStaleAndConvergesOnRedial(t *testing.T) {
	t.Parallel()
	defaults := Timing{}.withDefaults()
	require.Less(t, defaults.Silence+2*tendTicks*defaults.Tick, 45*time.Second)

	h := startHub(t, store.Config{}, Timing{Heartbeat: 20 * time.Millisecond, Silence: 3 * time.Second})
	link := startLink(t, h.address)
	var agents []*agent
	for _, name := range []string{"clean-end", "dropped-traffic", "only-pings", "healthy"} {
		agents = append(agents, h.join(name, "env=prod"))
	}
	agents[0].with(func() { require.NoError(t, agents[0].wire.CloseSend()) })

	direct := agents[1].ended
	agents[1].connect(link.Address)
	assert.Equal(t, codes.Aborted, status.Code(awaitEnd(t, direct)))
	link.Stall()

	// gRPC itself answers pings, whether or not anything reads the stream.
	mute, _ := dial(t, h.address, "only-pings")
	require.NoError(t, mute.Send(hello("only-pings", nil)))
	nameless, _ := dial(t, h.address, "healthy")

	for _, a := range agents[:3] {
		h.await(a.name, api.State_STATE_STALE)
	}
	_, err := nameless.Recv()
	assert.Equal(t, codes.Unavailable, status.Code(err), "a stream without Hello")
	assert.Equal(t, api.State_STATE_ENFORCED, h.Cluster("healthy").State)

	h.set("baseline", guarding("platform"))
	for _, a := range agents[:3] {
		a.connect(h.address)
		a.awaits("baseline@1")
		h.await(a.name, api.State_STATE_ENFORCED)
	}
}

func TestAnIdleFleetWritesNothing(t *testing.T) {
	t.Parallel()
	h := startHub(t, store.Config{MaintenanceInterval: 20 * time.Millisecond},
		Timing{Heartbeat: 10 * time.Millisecond, Sweep: 10 * time.Millisecond, Lease: 5 * time.Second})
	h.set("baseline", guarding("platform"))
	east := h.join("east", "env=prod")
	h.saved()
	eventually(t, func(t *assert.CollectT) {
		_, batches := h.storedSessions()
		assert.Equal(t, 1, batches)
	})
	before, report := h.saved(), enforcing(east.awaits("baseline@1"))
	east.with(func() { east.heartbeats = 0 })
	eventually(t, func(t *assert.CollectT) {
		east.sendReport(report)
		east.with(func() { assert.Greater(t, east.heartbeats, 20) })
	})
	assert.True(t, h.set("baseline", guarding("platform")).GetUnchanged())
	assert.Equal(t, before, h.saved())
}

func TestAnOversizedReportIsCutAndSaysSo(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	long := strings.Repeat("é", 100_000)
	east.reacts(func(report *api.ClusterReport) *api.ClusterReport {
		report.Problem = &api.Problem{Reason: long, Message: long, Remedy: long}
		report.Tls = &api.TLSStatus{Effective: &api.EffectiveTLS{Sources: map[string]string{"minVersion": long}}}
		for range 10_000 {
			report.ReducedCoverage = append(report.ReducedCoverage, long[:100])
			report.Rejections = append(report.Rejections, &api.Rejection{Policy: "baseline", Reason: long[:100]})
		}
		return report
	})
	h.set("baseline", guarding("one"))
	h.await("east", api.State_STATE_NOT_ENFORCED)
	h.saved()
	assert.True(t, h.Cluster("east").Report.GetTruncated())
	assert.Less(t, proto.Size(h.Cluster("east").Report), 64<<10)

	east.reacts(nil)
	h.set("baseline", guarding("two"))
	h.await("east", api.State_STATE_ENFORCED)
}

func TestRevokingOrRemovingAClusterEndsItsStream(t *testing.T) {
	h := newHub(t)
	h.set("baseline", guarding("platform"))
	revoked, removed := h.join("revoked", "env=prod"), h.join("removed", "env=prod")
	h.saved()
	_, err := h.store.Update(t.Context(), func(tx *store.Tx) error {
		store.Clusters.Put(tx, "revoked", &api.ClusterRecord{Name: "revoked", Labels: map[string]string{"env": "prod"}, Revoked: true})
		store.Clusters.Delete(tx, "removed")
		return nil
	})
	require.NoError(t, err)
	for _, a := range []*agent{revoked, removed} {
		assert.Equal(t, codes.PermissionDenied, status.Code(awaitEnd(t, a.ended)))
	}
	assert.Equal(t, api.State_STATE_REVOKED, h.Cluster("revoked").State)
	assert.Zero(t, h.Policy("baseline").GetClusters())
}

func TestBreakGlassReachesItsClustersAndEndsByItself(t *testing.T) {
	h := newHub(t)
	h.set("baseline", guarding("platform"))
	east, west := h.join("east", "env=prod,hurt=yes"), h.join("west", "env=prod")
	require.NoError(t, h.tryJoin("offline", "hurt=yes"))
	set := func(duration time.Duration, reason string) (*api.SetBreakGlassResponse, error) {
		return h.SetBreakGlass(t.Context(), operator, &api.SetBreakGlassRequest{
			Clusters: &api.ClusterSelector{MatchLabels: map[string]string{"hurt": "yes"}}, Duration: durationpb.New(duration), Reason: reason,
		})
	}
	for duration, reason := range map[time.Duration]string{time.Hour: " ", -time.Hour: "outage", MaxBreakGlass + 1: "outage"} {
		_, err := set(duration, reason)
		assert.Equal(t, codes.InvalidArgument, status.Code(err))
	}
	for _, end := range []time.Duration{0, 100 * time.Millisecond} {
		response, err := set(time.Hour, "outage")
		require.NoError(t, err)
		assert.Equal(t, []string{"east", "offline"}, response.GetClusters())
		assert.Equal(t, []string{"offline"}, response.GetUnreached())
		h.await("east", api.State_STATE_BREAK_GLASS)
		assert.Equal(t, operator, east.awaits("baseline@1").GetBreakGlass().GetUser())

		_, err = set(end, "outage")
		require.NoError(t, err)
		h.await("east", api.State_STATE_ENFORCED)
	}
	assert.Len(t, west.history(), 1)
}
