package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

// The agent's own pauses before it dials again.
const firstPause, lastPause = 200 * time.Millisecond, 10 * time.Second

// cluster speaks to the hub as an agent does, over its own mTLS connection, and enforces what it is sent at once.
type cluster struct {
	name       string
	dialer     hubclient.Dialer
	credential atomic.Pointer[hubclient.Credential]
	// report is what the cluster runs.
	report *api.ClusterReport
	// stalled makes the cluster stop reading while it is locked.
	stalled sync.RWMutex
	// send writes to the latest stream.
	send   atomic.Pointer[func(*api.SyncRequest)]
	totals *totals
}

// totals are what all clusters together have seen.
type totals struct {
	bodies, bodyBytes, renewals atomic.Int64
	// failure is the first breach of the protocol.
	failure atomic.Pointer[error]
}

func (c *cluster) run(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		if c.converse(ctx) {
			pause = firstPause
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait.Jitter(pause/2, 2)):
		}
	}
}

// converse holds one stream until it breaks, and reports whether the hub answered on it.
func (c *cluster) converse(ctx context.Context) (answered bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := c.dialer.Dial(c.credential.Load)
	if err != nil {
		return false
	}
	defer conn.Close()
	renewed, _, err := c.credential.Load().Renew(ctx, conn)
	if err != nil {
		return false
	}
	if before := c.credential.Swap(renewed); !before.Certificate.Equal(renewed.Certificate) {
		c.totals.renewals.Add(1)
	}
	stream, err := api.NewSyncServiceClient(conn).Sync(ctx)
	if err != nil {
		return false
	}
	var sending sync.Mutex
	send := func(request *api.SyncRequest) {
		sending.Lock()
		defer sending.Unlock()
		_ = stream.Send(request) // Recv fails too.
	}
	send(&api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: &api.Hello{
		Cluster: c.name, ProtocolVersion: 1, AgentVersion: "simulated", KubernetesVersion: "v1.34.3", Report: c.report,
	}}})
	c.send.Store(&send)

	for ; ; answered = true {
		message, err := stream.Recv()
		if err != nil {
			return answered
		}
		c.stalled.RLock()
		if message.GetHeartbeat() != nil {
			send(&api.SyncRequest{Kind: &api.SyncRequest_Heartbeat{Heartbeat: &api.Heartbeat{}}})
		}
		if desired := message.GetDesired(); desired != nil {
			c.enforce(desired)
			send(hubclient.ReportRequest(c.report, desired))
		}
		if question := message.GetPlanQuestion(); question != nil {
			send(&api.SyncRequest{Kind: &api.SyncRequest_PlanAnswer{PlanAnswer: &api.PlanAnswer{JobId: question.GetJobId(), Violations: scanReport()}}})
		}
		c.stalled.RUnlock()
	}
}

func (c *cluster) enforce(desired *api.DesiredState) {
	had := make(map[string]bool, len(c.report.GetRunning()))
	for _, a := range c.report.GetRunning() {
		had[a.GetRevisionId()] = true
	}
	var bodies, bytes int64
	for _, a := range desired.GetAssignments() {
		if len(a.GetBody()) > 0 {
			bodies, bytes, a.Body = bodies+1, bytes+int64(len(a.GetBody())), nil
		} else if !had[a.GetRevisionId()] {
			err := fmt.Errorf("%s was sent no body for revision %d of %s", c.name, a.GetRevisionNumber(), a.GetPolicy())
			c.totals.failure.CompareAndSwap(nil, &err)
		}
	}
	c.totals.bodies.Add(bodies)
	c.totals.bodyBytes.Add(bytes)
	c.report = &api.ClusterReport{
		Digest: desired.GetDigest(), Phase: api.Phase_PHASE_ENFORCED, Running: desired.GetAssignments(),
		PodsServing: 12, PodsTotal: 12, EnforcedSince: timestamppb.Now(), Tls: c.report.GetTls(),
	}
}
