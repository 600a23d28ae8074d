package fleet

import (
	"cmp"
	"strings"

	"hookfleet.dev/hookfleet/pkg/api"
)

// A cluster's session belongs to its newest stream. Sessions carry their own order, so replicas write them without
// conditions and agree on the latest however the writes arrive. A replica that sees a later one ends its stream.

type sessionVersion struct {
	claim   int64
	replica string
	step    uint64
}

func versionOf(s *api.SessionRecord) sessionVersion {
	return sessionVersion{s.GetClaim(), s.GetReplica(), s.GetStep()}
}

func (v sessionVersion) compare(other sessionVersion) int {
	return cmp.Or(cmp.Compare(v.claim, other.claim), strings.Compare(v.replica, other.replica), cmp.Compare(v.step, other.step))
}

// record takes a new session from a member's own stream.
func (f *Fleet) record(m *member, session *api.SessionRecord, running *assignmentSet) {
	report := session.GetReport()
	session.Suspects = f.suspects(m, report, running)
	if report.GetPhase() == api.Phase_PHASE_ENFORCED && report.GetProblem() == nil {
		m.stream.proven = running
	}
	m.session, m.running = session, running
	f.unsaved[m] = struct{}{}
	f.touch(m)
}

func (f *Fleet) amend(m *member, change func(*api.SessionRecord)) {
	m.session = nextStep(m.session)
	change(m.session)
	f.unsaved[m] = struct{}{}
	f.touch(m)
}

// nextStep returns a copy to change, which shares the report.
func nextStep(s *api.SessionRecord) *api.SessionRecord {
	return &api.SessionRecord{
		Cluster: s.GetCluster(), Claim: s.GetClaim(), Step: s.GetStep() + 1,
		Replica: s.GetReplica(), Closed: s.GetClosed(), ConnectionChanged: s.GetConnectionChanged(),
		AgentVersion: s.GetAgentVersion(), KubernetesVersion: s.GetKubernetesVersion(),
		Report: s.GetReport(), Running: s.GetRunning(),
		Foreign: s.GetForeign(), Overtaken: s.GetOvertaken(), Suspects: s.GetSuspects(),
	}
}

func (f *Fleet) isOwn(session *api.SessionRecord) bool {
	return strings.HasPrefix(session.GetReplica(), f.process)
}

func (f *Fleet) applySession(stored savedSession, from *batch) {
	m, version := f.members[stored.session.GetCluster()], versionOf(stored.session)
	if m == nil || m.home != nil && cmp.Or(version.compare(m.stored), from.compare(m.home)) < 0 {
		return
	}
	m.stored = version
	m.moveTo(from)
	if version.compare(versionOf(m.session)) > 0 {
		f.endStream(m, errFenced)
		delete(f.unsaved, m)
		m.session, m.running = stored.session, stored.running
		f.touch(m)
	}
}
