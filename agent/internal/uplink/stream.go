package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/version"
)

const (
	protocolVersion = 1
	// A step on the way to "enforced" is reported only if it lasts, which saves the hub most reports of a change.
	progressDelay    = 250 * time.Millisecond
	activityInterval = time.Second
	hubSilence       = 40 * time.Second
	maxReportBytes   = 192 << 10
)

// stream is one conversation with the hub.
type stream struct {
	*Uplink
	client api.SyncService_SyncClient

	// desired is the latest that came on this stream.
	desired   atomic.Pointer[api.DesiredState]
	heartbeat state.Signal

	sentReport   *api.ClusterReport
	sentActivity *api.Activity
	sentFindings map[any]*api.Findings
}

// converse returns why the stream ended.
func (u *Uplink) converse(ctx context.Context, hub api.SyncServiceClient, cluster string, trust func([]byte)) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// A proxy may answer HTTP/2 pings while it drops data, so only the hub's own messages count.
	limit := cmp.Or(u.options.Silence, hubSilence)
	silence := time.AfterFunc(limit, func() { cancel(fmt.Errorf("the hub has said nothing for %s", limit)) })
	defer silence.Stop()

	hello := &api.Hello{Cluster: cluster, ProtocolVersion: protocolVersion, AgentVersion: version.Version(), KubernetesVersion: u.options.KubernetesVersion(ctx)}
	client, err := hub.Sync(ctx)
	if err != nil {
		return err
	}
	report, known := u.latest()
	hello.Report = report
	s := &stream{Uplink: u, client: client, heartbeat: state.NewSignal(), sentReport: report, sentFindings: map[any]*api.Findings{}}
	running.Go(func() {
		// A failed Send says only EOF, and Recv has the reason.
		if err := s.send(ctx, hello); !errors.Is(err, io.EOF) {
			cancel(err)
		}
	})
	for {
		message, err := client.Recv()
		if err != nil {
			cancel(err)
			return context.Cause(ctx)
		}
		silence.Reset(limit)
		if !u.connected.Swap(true) {
			slog.Info("connected to the hub", "cluster", cluster)
		}
		switch kind := message.Kind.(type) {
		case *api.SyncResponse_Desired:
			if err := fillBodies(kind.Desired.Assignments, known); err != nil {
				return err
			}
			known = kind.Desired.Assignments
			s.desired.Store(kind.Desired)
			u.options.Want(kind.Desired)
		case *api.SyncResponse_Heartbeat:
			s.heartbeat.Notify()
		case *api.SyncResponse_PlanQuestion:
			u.options.Ask(kind.PlanQuestion)
		case *api.SyncResponse_ActivityTaken:
			u.options.Ledger.taken(kind.ActivityTaken)
		case *api.SyncResponse_Trust:
			trust(kind.Trust.CertificatesPem)
		}
	}
}

// fillBodies adds the bodies that the hub left out because its previous message, or Hello, had those revisions.
func fillBodies(assignments, known []*api.Assignment) error {
	bodies := make(map[string][]byte, len(known))
	for _, assignment := range known {
		bodies[assignment.RevisionId] = assignment.Body
	}
	for _, assignment := range assignments {
		if len(assignment.Body) > 0 {
			bodies[assignment.RevisionId] = assignment.Body
		} else if assignment.Body = bodies[assignment.RevisionId]; assignment.Body == nil {
			return fmt.Errorf("the hub left out revision %d of policy %s, which this agent does not have", assignment.RevisionNumber, assignment.Policy)
		}
	}
	return nil
}

func (s *stream) send(ctx context.Context, hello *api.Hello) error {
	activity := time.NewTicker(activityInterval)
	defer activity.Stop()
	var progress <-chan time.Time
	s.wake.Notify()
	err := s.client.Send(&api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: hello}})
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.wake:
			if report, _ := s.latest(); settled(report) {
				err = s.sendReport()
			} else if report != s.sentReport && progress == nil {
				progress = time.After(progressDelay)
			}
			err = errors.Join(err, s.sendFindings())
		case <-progress:
			progress, err = nil, s.sendReport()
		case <-s.heartbeat:
			err = s.client.Send(&api.SyncRequest{Kind: &api.SyncRequest_Heartbeat{Heartbeat: &api.Heartbeat{}}})
		case <-activity.C:
			err = s.sendActivity()
		case answer := <-s.answers:
			err = s.client.Send(&api.SyncRequest{Kind: &api.SyncRequest_PlanAnswer{PlanAnswer: answer}})
		}
	}
	return err
}

func settled(report *api.ClusterReport) bool {
	return report.Phase == api.Phase_PHASE_ENFORCED || report.Problem != nil || report.BreakGlass != nil
}

func (s *stream) sendReport() error {
	report, _ := s.latest()
	if report == s.sentReport {
		return nil
	}
	s.sentReport = report
	return s.client.Send(hubclient.ReportRequest(report, s.desired.Load()))
}

func (s *stream) sendFindings() error {
	var unsent []*api.Findings
	s.mu.Lock()
	for kind, findings := range s.findings {
		if s.sentFindings[kind] != findings {
			s.sentFindings[kind], unsent = findings, append(unsent, findings)
		}
	}
	s.mu.Unlock()
	for _, findings := range unsent {
		if err := s.client.Send(&api.SyncRequest{Kind: &api.SyncRequest_Findings{Findings: findings}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) sendActivity() error {
	activity := s.options.Ledger.next()
	if activity == nil || activity == s.sentActivity {
		return nil
	}
	s.sentActivity = activity
	return s.client.Send(&api.SyncRequest{Kind: &api.SyncRequest_Activity{Activity: activity}})
}

// fitReport shortens the texts of a report that is too large. Which revisions run or were rejected always stays.
func fitReport(report *api.ClusterReport) *api.ClusterReport {
	for limit := 512; proto.Size(report) > maxReportBytes && limit >= 16; limit /= 2 {
		report = proto.CloneOf(report)
		report.Truncated = true
		for _, rejection := range report.Rejections {
			rejection.Reason = clip.Text(rejection.Reason, limit)
		}
		for i, note := range report.ReducedCoverage {
			report.ReducedCoverage[i] = clip.Text(note, limit)
		}
	}
	return report
}
