package fleet

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// putSessions writes a batch as another replica would, and waits until this one has it.
func (h *hub) putSessions(sessions ...*api.SessionRecord) {
	h.t.Helper()
	var saved []savedSession
	for _, session := range sessions {
		session.Running = h.sets.empty.hash
		saved = append(saved, savedSession{session, h.sets.empty})
	}
	record, n, err := packSessions(saved)
	require.NoError(h.t, err)
	require.Len(h.t, sessions, n)
	tx := h.store.Begin(h.t.Context())
	sessionTable.Put(tx, newID(), record)
	_, err = tx.Commit()
	require.NoError(h.t, err)
	require.NoError(h.t, h.Refresh(h.t.Context()))
}

func TestTheLatestSessionsSurviveAnyOrderOfWritesInFewBatches(t *testing.T) {
	t.Parallel()
	config, timing := store.Config{Endpoints: []string{startEtcd(t)}}, Timing{Tick: time.Millisecond, Sweep: 20 * time.Millisecond}
	hubs := []*hub{startHub(t, config, timing), startHub(t, config, timing)}
	const clusters = 4 * keptThinBatches
	for i := range clusters {
		require.NoError(t, hubs[0].tryJoin(fmt.Sprint("cluster-", i), ""))
	}
	random, want := rand.New(rand.NewPCG(1, 2)), map[string]*api.SessionRecord{}
	for range 300 {
		var sessions []*api.SessionRecord
		for range 1 + random.IntN(3) {
			s := &api.SessionRecord{
				Cluster: fmt.Sprint("cluster-", random.IntN(clusters)),
				Claim:   1 + random.Int64N(3), Replica: fmt.Sprint("replica-", random.IntN(2)), Step: random.Uint64N(3),
			}
			rank := func(s *api.SessionRecord) string {
				return fmt.Sprint(s.GetClaim(), " ", s.GetReplica(), " ", s.GetStep())
			}
			if rank(s) > rank(want[s.Cluster]) {
				want[s.Cluster] = s
			}
			sessions = append(sessions, s)
		}
		hubs[random.IntN(2)].putSessions(sessions...)
	}
	eventually(t, func(t *assert.CollectT) {
		_, batches := hubs[0].storedSessions()
		assert.LessOrEqual(t, batches, keptThinBatches)
	})
	for _, h := range append(hubs, startHub(t, config, timing)) {
		require.NoError(t, h.Refresh(t.Context()))
		for _, c := range h.Clusters() {
			assert.True(t, proto.Equal(want[c.Name], c.session), "want %v, got %v", want[c.Name], c.session)
		}
	}
}

func TestAStreamOutranksTheClaimOfAReplicaWhoseClockIsAhead(t *testing.T) {
	h := newHub(t)
	east := h.join("east", "env=prod")
	ahead := time.Now().Add(time.Hour).UnixNano()
	h.putSessions(&api.SessionRecord{Cluster: "east", Replica: "ahead", Claim: ahead})
	assert.Equal(t, codes.Aborted, status.Code(awaitEnd(t, east.ended)))

	east.connect(h.address)
	h.await("east", api.State_STATE_ENFORCED)
	h.putSessions(&api.SessionRecord{Cluster: "east", Replica: "ahead", Claim: ahead, Step: 1, Closed: true})
	assert.Equal(t, api.State_STATE_ENFORCED, h.Cluster("east").State)
	h.saved()
}

func TestSessionsThatTheStoreLostAreSavedAgain(t *testing.T) {
	h := newHub(t)
	h.join("east", "env=prod").hangUp()
	h.await("east", api.State_STATE_STALE)
	h.saved()
	tx := h.store.Begin(t.Context())
	sessionTable.DeleteRange(tx, "", "\xff")
	_, err := tx.Commit()
	require.NoError(t, err)
	h.saved()
}

func TestTheLargestReportsOfManyClustersOutliveARestart(t *testing.T) {
	t.Parallel()
	config := store.Config{Dir: t.TempDir()}
	h, long := startHub(t, config, Timing{Tick: 500 * time.Millisecond}), strings.Repeat("x", textLimit)
	const clusters = 8
	for i := range clusters {
		report := &api.ClusterReport{Problem: &api.Problem{Reason: long, Message: long, Remedy: long}}
		for j := range 20_000 {
			report.Running = append(report.Running, &api.Assignment{Policy: fmt.Sprint(i, "-", j), RevisionId: newID()})
		}
		for range maxRejections {
			report.Rejections = append(report.Rejections, &api.Rejection{Policy: long, RevisionId: long, Reason: long})
		}
		h.join(fmt.Sprint("cluster-", i), "").sendReport(report)
		h.await(fmt.Sprint("cluster-", i), api.State_STATE_NOT_ENFORCED)
	}
	h.saved()
	before := h.Clusters()
	h.stop()
	after := startHub(t, config, Timing{}).Clusters()
	require.Len(t, after, clusters)
	for i, c := range after {
		assert.True(t, proto.Equal(before[i].Report, c.Report))
		assert.Equal(t, before[i].standing.running.hash, c.standing.running.hash)
	}
}
