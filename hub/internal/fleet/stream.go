package fleet

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/clip"
)

// ProtocolVersion is the newest version of the stream's protocol that this hub speaks.
const ProtocolVersion = 1

var (
	errRevoked = status.Error(codes.PermissionDenied, "the cluster was revoked or removed")
	errFenced  = status.Error(codes.Aborted, "a newer stream of this cluster has taken over")
	errSilent  = status.Error(codes.Unavailable, "the hub has heard nothing from the agent for too long")
)

// stream is one agent's open call to Sync.
type stream struct {
	wire api.SyncService_SyncServer
	// ended takes the first reason to end the call.
	ended chan error
	// heard is set by each message and cleared by tend.
	heard atomic.Bool

	// The rest is guarded by Fleet.mu.
	member                        *member
	over                          bool
	lastHeard, lastSent, lastBeat time.Time
	// proven is the latest set that the cluster enforced, if known.
	proven *assignmentSet
	// asked holds the plans that the agent owes an answer.
	asked []*job
	outbox
}

func (s *stream) end(reason error) {
	select {
	case s.ended <- reason:
	default:
	}
}

// Serve carries the stream of an authenticated cluster until either side ends it.
func (f *Fleet) Serve(cluster string, wire api.SyncService_SyncServer) error {
	s := &stream{wire: wire, ended: make(chan error, 1)}
	// Only returning from the handler unblocks Recv and Send, so both happen on other goroutines.
	go func() { s.end(f.receive(cluster, s)) }()
	defer f.closeStream(s)
	select {
	case err := <-s.ended:
		return err
	case <-wire.Context().Done():
		return context.Cause(wire.Context())
	}
}

func (f *Fleet) receive(cluster string, s *stream) error {
	timeout := time.AfterFunc(f.timing.Silence, func() { s.end(errSilent) })
	request, err := s.wire.Recv()
	timeout.Stop()
	if err == nil {
		err = f.open(cluster, s, request.GetHello())
	}
	for err == nil {
		if request, err = s.wire.Recv(); err == nil {
			s.heard.Store(true)
			f.handle(cluster, s, request)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// handle ignores kinds of message that only a newer agent knows.
func (f *Fleet) handle(cluster string, s *stream, request *api.SyncRequest) {
	switch message := request.GetKind().(type) {
	case *api.SyncRequest_Report:
		f.takeReport(s, message.Report, request.GetRunningAsDesired())
	case *api.SyncRequest_Activity:
		if !f.acknowledge(s, message.Activity.GetId()) {
			return
		}
		f.count(s, message.Activity)
		if f.findings != nil {
			f.findings.RecordActivity(cluster, message.Activity)
		}
	case *api.SyncRequest_Findings:
		if f.findings != nil {
			f.findings.RecordFindings(cluster, message.Findings)
		}
	case *api.SyncRequest_PlanAnswer:
		f.takeAnswer(cluster, s, message.PlanAnswer)
	}
}

// acknowledge answers an Activity, and reports whether to count it: the agent repeats one whose answer was lost.
func (f *Fleet) acknowledge(s *stream, id uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.over {
		return false
	}
	fresh := id == 0 || id != s.member.lastActivity
	s.taken, s.member.lastActivity = id, id
	f.wake(s)
	return fresh
}

func (f *Fleet) open(cluster string, s *stream, hello *api.Hello) error {
	switch {
	case hello == nil:
		return status.Error(codes.InvalidArgument, "a stream must begin with Hello")
	case hello.GetCluster() != cluster:
		return status.Errorf(codes.PermissionDenied, "the certificate is for cluster %s, not %q", cluster, clip.Text(hello.GetCluster(), nameLimit))
	case hello.GetProtocolVersion() > ProtocolVersion:
		return status.Errorf(codes.FailedPrecondition,
			"the agent speaks protocol %d and this hub only %d; upgrade the hub first", hello.GetProtocolVersion(), ProtocolVersion)
	}
	report, running := f.boundReport(hello.GetReport())
	session := &api.SessionRecord{
		AgentVersion: clip.Text(hello.GetAgentVersion(), nameLimit), KubernetesVersion: clip.Text(hello.GetKubernetesVersion(), nameLimit),
		Cluster: cluster, Report: report, Running: running.hash,
	}
	err := f.attach(cluster, s, session, running, false)
	if !errors.Is(err, errCacheBehind) {
		return err
	}
	if err := f.follower.Sync(s.wire.Context()); err != nil {
		return err
	}
	return f.attach(cluster, s, session, running, true)
}

// errCacheBehind means that the agent knows of something that another replica may have only just written.
var errCacheBehind = errors.New("the cache may be behind")

func (f *Fleet) attach(cluster string, s *stream, session *api.SessionRecord, running *assignmentSet, caughtUp bool) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	m := f.members[cluster]
	ahead := !knows(f.ledger, positionIn(session.GetReport().GetDigest())) ||
		slices.ContainsFunc(running.list, func(a assignment) bool { return !f.issued(a) })
	switch {
	case s.over:
		return context.Canceled
	case f.replica == "":
		return status.Error(codes.Unavailable, "this hub takes no agents now: "+f.trouble)
	case !caughtUp && (ahead || m == nil || m.record.GetRevoked()):
		return errCacheBehind
	case m == nil || m.record.GetRevoked():
		return errRevoked
	}
	f.endStream(m, errFenced)

	now := time.Now()
	session.Replica, session.ConnectionChanged = f.replica, timestamppb.New(now)
	session.Claim = max(now.UnixNano(), m.session.GetClaim()+1)
	// A cluster that runs nothing has nothing to lose.
	session.Foreign = ahead && len(running.list) > 0
	s.member, s.lastHeard, s.lastSent = m, now, now
	s.outbox = outbox{digest: session.GetReport().GetDigest(), has: running}
	// An agent that was upgraded may accept what it rejected, and one that is ahead needs a position that we know.
	s.resend = ahead || len(session.GetReport().GetRejections()) > 0
	m.stream = s
	f.metrics.streams.Inc()
	f.record(m, session, running)
	f.reconcile(m, now)
	for _, j := range f.jobs {
		f.ask(m, j)
	}
	f.wake(s)
	return nil
}

// closeStream runs when the call returns.
func (f *Fleet) closeStream(s *stream) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s.over = true
	if m := s.member; m != nil && m.stream == s {
		f.endStream(m, nil)
		f.amend(m, func(session *api.SessionRecord) { session.Closed, session.ConnectionChanged = true, timestamppb.Now() })
	}
}

// endStream takes a member's stream from it, if it has one.
func (f *Fleet) endStream(m *member, reason error) {
	if s := m.stream; s != nil {
		s.over, m.stream = true, nil
		s.end(reason)
		f.metrics.streams.Dec()
		f.touch(m)
	}
}

// dropStreams sends every agent to find a hub again.
func (f *Fleet) dropStreams(reason string) {
	err := status.Error(codes.Unavailable, reason)
	for _, m := range f.members {
		f.endStream(m, err)
	}
	f.disrupted = time.Now()
}

// tend does what only the passing of time calls for.
func (f *Fleet) tend(now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.sorted() {
		if m.breakGlass != nil && !breakglass.Active(m.breakGlass, now) {
			f.reconcile(m, now)
		}
		s := m.stream
		if s == nil {
			continue
		}
		if s.heard.Swap(false) {
			s.lastHeard = now
		}
		if s.spoke {
			s.spoke, s.lastSent = false, now
		}
		quiet := max(now.Sub(s.lastHeard), now.Sub(s.lastSent))
		if now.Sub(s.lastHeard) > f.timing.Silence {
			s.end(errSilent)
		} else if min(quiet, now.Sub(s.lastBeat)) >= f.timing.Heartbeat {
			s.lastBeat, s.beat = now, true
			f.wake(s)
		}
	}
}
