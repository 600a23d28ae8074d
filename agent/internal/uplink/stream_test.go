package uplink

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
)

// scriptedHub hands each stream to the test.
type scriptedHub struct {
	api.UnimplementedSyncServiceServer
	streams chan api.SyncService_SyncServer
}

func (h *scriptedHub) Sync(stream api.SyncService_SyncServer) error {
	h.streams <- stream
	<-stream.Context().Done()
	return nil
}

// conversation is an uplink with the hub's end of its stream.
type conversation struct {
	*Uplink
	hub     api.SyncService_SyncServer
	hello   *api.Hello
	desired chan *api.DesiredState
	ended   chan error
}

func converse(t *testing.T, silence time.Duration, saved ...*api.Assignment) *conversation {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server, hub := grpc.NewServer(), &scriptedHub{streams: make(chan api.SyncService_SyncServer, 1)}
	api.RegisterSyncServiceServer(server, hub)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })

	c := &conversation{desired: make(chan *api.DesiredState, 4), ended: make(chan error, 1)}
	c.Uplink = New(Options{
		KubernetesVersion: func(context.Context) string { return "v1.30.0" }, Silence: silence,
		Ledger: newLedger(state.Store{}, &api.ActivityCursor{}), Want: func(desired *api.DesiredState) { c.desired <- desired },
	})
	c.SetReport(&api.ClusterReport{Digest: "saved"}, saved)
	c.SetFindings(&api.Findings{Kind: &api.Findings_Violations{Violations: &api.ViolationReport{Objects: 1}}})
	c.SetFindings(&api.Findings{Kind: &api.Findings_Violations{Violations: &api.ViolationReport{Objects: 2}}})
	go func() { c.ended <- c.converse(t.Context(), api.NewSyncServiceClient(conn), "member", func([]byte) {}) }()
	c.hub = <-hub.streams
	c.hello = c.next(t).GetHello()
	return c
}

func (c *conversation) next(t *testing.T) *api.SyncRequest {
	message, err := c.hub.Recv()
	require.NoError(t, err)
	return message
}

func (c *conversation) push(t *testing.T, assignments ...*api.Assignment) {
	require.NoError(t, c.hub.Send(&api.SyncResponse{Kind: &api.SyncResponse_Desired{Desired: &api.DesiredState{Assignments: assignments}}}))
}

func TestAStreamStartsWithTheLatestOfEverything(t *testing.T) {
	c := converse(t, time.Hour)
	assert.Equal(t, "member", c.hello.Cluster)
	assert.Equal(t, "saved", c.hello.Report.Digest)
	assert.EqualValues(t, 2, c.next(t).GetFindings().GetViolations().GetObjects())

	c.SetReport(&api.ClusterReport{Digest: "next", Phase: api.Phase_PHASE_STORED}, nil)
	assert.Equal(t, api.Phase_PHASE_STORED, c.next(t).GetReport().GetPhase(), "a step that lasts is reported")
}

func TestBodiesThatTheHubLeavesOutAreFilledIn(t *testing.T) {
	c := converse(t, time.Hour, &api.Assignment{RevisionId: "a", Body: []byte("A")})
	c.push(t, &api.Assignment{RevisionId: "a"}, &api.Assignment{RevisionId: "b", Body: []byte("B")})
	assert.Equal(t, "A", string((<-c.desired).Assignments[0].Body))
	c.push(t, &api.Assignment{RevisionId: "b"})
	assert.Equal(t, "B", string((<-c.desired).Assignments[0].Body))

	c.push(t, &api.Assignment{Policy: "p", RevisionId: "a", RevisionNumber: 1})
	assert.ErrorContains(t, <-c.ended, "left out revision 1 of policy p")
	assert.Empty(t, c.desired, "half a desired state is never applied")
}

func TestAHeartbeatIsAnswered(t *testing.T) {
	c := converse(t, time.Hour)
	require.NotNil(t, c.next(t).GetFindings())
	require.NoError(t, c.hub.Send(&api.SyncResponse{Kind: &api.SyncResponse_Heartbeat{Heartbeat: &api.Heartbeat{}}}))
	assert.NotNil(t, c.next(t).GetHeartbeat())
}

func TestAReportListsItsRevisionsUnlessTheyAreTheDesiredOnes(t *testing.T) {
	c := converse(t, time.Hour)
	require.NotNil(t, c.next(t).GetFindings())
	c.push(t, &api.Assignment{Policy: "p", RevisionId: "b", Body: []byte("B")})
	<-c.desired
	for _, report := range []struct {
		digest  string
		running *api.Assignment
		short   bool
	}{
		{"", &api.Assignment{Policy: "p", RevisionId: "b"}, true},
		{"earlier", &api.Assignment{Policy: "p", RevisionId: "b"}, false},
		{"", &api.Assignment{Policy: "p", RevisionId: "a"}, false},
		{"", &api.Assignment{Policy: "p", RevisionId: "b", Shadow: true}, false},
		{"", &api.Assignment{Policy: "p", RevisionId: "b", SkippedExceptions: []uint32{0}}, false},
	} {
		c.SetReport(&api.ClusterReport{Digest: report.digest, Phase: api.Phase_PHASE_ENFORCED, Running: []*api.Assignment{report.running}}, nil)
		sent := c.next(t)
		assert.Equal(t, report.short, sent.GetRunningAsDesired(), "%v", report)
		assert.Equal(t, report.short, len(sent.GetReport().GetRunning()) == 0, "%v", report)
	}
}

func TestAStreamOnWhichNothingArrivesIsEnded(t *testing.T) {
	c := converse(t, time.Second)
	assert.ErrorContains(t, <-c.ended, "the hub has said nothing")
}

func TestAnOversizedReportIsCutAndSaysSo(t *testing.T) {
	report := &api.ClusterReport{}
	for range 500 {
		report.Running = append(report.Running, &api.Assignment{Policy: strings.Repeat("p", 63), RevisionId: strings.Repeat("r", 26)})
		report.Rejections = append(report.Rejections, &api.Rejection{Policy: strings.Repeat("p", 63), Reason: strings.Repeat("é", 512)})
	}
	cut := fitReport(report)
	assert.True(t, cut.Truncated)
	assert.LessOrEqual(t, proto.Size(cut), maxReportBytes)
	assert.Len(t, cut.Running, 500)
	assert.Len(t, cut.Rejections, 500)
	_, err := proto.Marshal(cut)
	assert.NoError(t, err)
	assert.False(t, report.Truncated || fitReport(&api.ClusterReport{}).Truncated)
}
