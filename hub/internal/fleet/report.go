package fleet

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

// Limits on what the hub keeps of a report. Past them it is cut and marked truncated.
const (
	nameLimit = 128
	textLimit = 2 << 10
	// listLimit is for the rejections' reasons, for the reduced coverage, and for the TLS settings.
	listLimit    = 16 << 10
	runningLimit = 400 << 10
	// maxRejections have their revisions named, if not their reasons.
	maxRejections = 500
)

// cutter clips texts and remembers whether it had to.
type cutter struct{ cut bool }

func (c *cutter) text(text string, limit int) string {
	c.cut = c.cut || len(text) > limit
	return clip.Text(text, limit)
}

// fitting returns the first elements whose sizes together are within the limit.
func fitting[T any](c *cutter, list []T, limit int, size func(T) int) []T {
	for i, element := range list {
		if limit -= size(element); limit < 0 {
			c.cut = true
			return slices.Clone(list[:i])
		}
	}
	return list
}

func encodedSize[T proto.Message](m T) int { return proto.Size(m) + 4 }

// boundReport copies the known fields of a report within the limits, and splits its running set off.
func (f *Fleet) boundReport(given *api.ClusterReport) (*api.ClusterReport, *assignmentSet) {
	var c cutter
	running := f.sets.intern(assignmentsOf(fitting(&c, given.GetRunning(), runningLimit, func(a *api.Assignment) int {
		return len(a.GetPolicy()) + len(a.GetRevisionId()) + 5*len(a.GetSkippedExceptions()) + 16
	})))
	report := &api.ClusterReport{
		Digest: c.text(given.GetDigest(), nameLimit), Phase: given.GetPhase(),
		PodsServing: given.GetPodsServing(), PodsTotal: given.GetPodsTotal(), EnforcedSince: plainTime(given.GetEnforcedSince()),
		Rejections: c.rejections(given.GetRejections()), Tls: c.tls(given.GetTls()),
		ReducedCoverage: fitting(&c, given.GetReducedCoverage(), listLimit, func(s string) int { return len(s) + 4 }),
	}
	if p := given.GetProblem(); p != nil {
		report.Problem = &api.Problem{
			Reason: c.text(p.GetReason(), nameLimit), Message: c.text(p.GetMessage(), textLimit), Remedy: c.text(p.GetRemedy(), textLimit),
		}
	}
	if b := given.GetBreakGlass(); b != nil {
		report.BreakGlass = &api.BreakGlass{
			Until: plainTime(b.GetUntil()), Reason: c.text(b.GetReason(), textLimit), User: c.text(b.GetUser(), nameLimit),
		}
	}
	report.Truncated = c.cut || given.GetTruncated()
	return report, running
}

func (c *cutter) rejections(given []*api.Rejection) []*api.Rejection {
	given = fitting(c, given, maxRejections, func(*api.Rejection) int { return 1 })
	var kept []*api.Rejection
	for _, r := range given {
		kept = append(kept, &api.Rejection{
			Policy: c.text(r.GetPolicy(), nameLimit), RevisionId: c.text(r.GetRevisionId(), nameLimit),
			Reason: c.text(r.GetReason(), min(textLimit, listLimit/len(given))),
		})
	}
	return kept
}

func (c *cutter) tls(given *api.TLSStatus) *api.TLSStatus {
	if given == nil {
		return nil
	}
	kept := &api.TLSStatus{
		Effective: given.GetEffective(), CertificateExpires: plainTime(given.GetCertificateExpires()),
		BlockedReason: c.text(given.GetBlockedReason(), textLimit), Remedy: c.text(given.GetRemedy(), textLimit),
		WebhookAddress: c.text(given.GetWebhookAddress(), textLimit), LowestVersion: c.text(given.GetLowestVersion(), nameLimit),
	}
	if proto.Size(kept.Effective) > listLimit {
		kept.Effective, c.cut = nil, true
	}
	return kept
}

// plainTime drops a time that could not be printed, and any unknown fields.
func plainTime(t *timestamppb.Timestamp) *timestamppb.Timestamp {
	if !t.IsValid() {
		return nil
	}
	return &timestamppb.Timestamp{Seconds: t.GetSeconds(), Nanos: t.GetNanos()}
}

func (f *Fleet) takeReport(s *stream, given *api.ClusterReport, asDesired bool) {
	report, running := f.boundReport(given)
	f.mu.Lock()
	defer f.mu.Unlock()
	if asDesired {
		if running = s.sentWith(report.GetDigest()); running == nil {
			return // It has later states to read, and will report on those.
		}
	}
	m := s.member
	if s.over || running == m.running && sameReport(report, m.session.GetReport()) {
		return
	}
	if report.GetPhase() == api.Phase_PHASE_ENFORCED && report.GetDigest() == s.digest && !s.offeredAt.IsZero() {
		f.metrics.convergence.Observe(time.Since(s.offeredAt).Seconds())
		s.offeredAt = time.Time{}
	}
	session := nextStep(m.session)
	session.Report, session.Running, session.Overtaken = report, running.hash, s.overtakes(report)
	f.record(m, session, running)
}

func sameReport(a, b *api.ClusterReport) bool {
	return a.GetDigest() == b.GetDigest() && a.GetPhase() == b.GetPhase() && proto.Equal(a, b)
}

// suspects returns the candidates to blame for a report's problem. A cluster that was broken before a candidate
// came says nothing about it, and when several policies roll out, those that it had already enforced are spared.
func (f *Fleet) suspects(m *member, report *api.ClusterReport, running *assignmentSet) []string {
	if report.GetProblem() == nil {
		return nil
	}
	if m.session.GetReport().GetProblem() != nil {
		return m.session.GetSuspects()
	}
	// What could not be saved is in the target but not running.
	tried := m.target
	if contentOf(report.GetDigest()) != m.content && report.GetProblem().GetReason() != "SaveFailed" {
		tried = running
	}
	proven := m.stream.proven
	var suspects []string
	for _, a := range tried.list {
		spared := proven != nil && proven != tried && slices.ContainsFunc(proven.of(a.policy), a.equal)
		if !spared && f.catalog.policy(a.policy).rolling().id() == a.revision {
			suspects = append(suspects, a.revision)
		}
	}
	return suspects
}
