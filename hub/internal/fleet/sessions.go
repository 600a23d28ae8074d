package fleet

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// A cluster's session record belongs to the replica with its newest stream. Every write expects the revision that
// the writer last saw, and the watch shows all writes in order. A replica that sees another's write after its own
// has been replaced, and ends its stream; one that sees it before writes again.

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
	m.session = copySession(m.session)
	change(m.session)
	f.unsaved[m] = struct{}{}
	f.touch(m)
}

// copySession shares the report.
func copySession(s *api.SessionRecord) *api.SessionRecord {
	return &api.SessionRecord{
		Replica: s.GetReplica(), Closed: s.GetClosed(), ConnectionChanged: s.GetConnectionChanged(),
		AgentVersion: s.GetAgentVersion(), KubernetesVersion: s.GetKubernetesVersion(),
		Report: s.GetReport(), Running: s.GetRunning(),
		Foreign: s.GetForeign(), Overtaken: s.GetOvertaken(), Suspects: s.GetSuspects(),
	}
}

func (f *Fleet) isOwn(session *api.SessionRecord) bool {
	return strings.HasPrefix(session.GetReplica(), f.process)
}

func (f *Fleet) applySession(name string, stored *api.SessionRecord, revision int64) {
	if stored == nil {
		revision = 0
	}
	setOrDelete(f.sessionRevisions, name, revision)
	m := f.members[name]
	if m == nil {
		return
	}
	s := m.stream
	switch {
	case f.isOwn(stored) && f.isOwn(m.session):
		if s != nil && s.claiming && proto.Equal(stored.GetConnectionChanged(), m.session.GetConnectionChanged()) {
			s.claiming = false
		}
	case s != nil && (s.claiming || stored == nil):
		f.unsaved[m] = struct{}{}
	default:
		f.endStream(m, errFenced)
		delete(f.unsaved, m)
		m.session, m.running = stored, f.sets.empty
		if known := f.storedSets[stored.GetRunning()]; known != nil {
			m.running = known.set
		}
		f.touch(m)
	}
}

// sessionWrite is a session as it was when it was taken to be saved.
type sessionWrite struct {
	member   *member
	name     string
	session  *api.SessionRecord
	expected int64
	// running is set unless the store is sure to have the set.
	running *assignmentSet
}

const (
	// floodReports new reports in one tick mean that a change is still spreading.
	floodReports = 200
	// floodTicks is the longest that writing is put off for that.
	floodTicks = 5
)

// sessionSaver returns the work of each tick. It lets a flood of reports pass first: writing would take processor
// time from the push, and a cluster's steps on the way to enforced then become one write.
func (f *Fleet) sessionSaver() func(context.Context) error {
	waiting, ticks := 0, 0
	return func(ctx context.Context) error {
		f.mu.Lock()
		unsaved := len(f.unsaved)
		f.mu.Unlock()
		if unsaved-waiting >= floodReports && ticks < floodTicks {
			waiting, ticks = unsaved, ticks+1
			return nil
		}
		waiting, ticks = 0, 0
		return f.saveSessions(ctx)
	}
}

// saveSessions writes the sessions that have changed, many to a transaction.
func (f *Fleet) saveSessions(ctx context.Context) error {
	writes := f.takeUnsaved()
	if len(writes) == 0 {
		return nil
	}
	var failure error
	for len(writes) > 0 && failure == nil {
		tx := f.store.Begin(ctx)
		batch := fillWithSessions(tx, writes)
		writes = writes[len(batch):]
		_, err := tx.Commit()
		if err == nil {
			f.metrics.statusWrites.Add(float64(len(batch)))
			continue
		}
		f.saveAgain(batch)
		if !errors.Is(err, store.ErrConflict) {
			failure = err
		}
	}
	f.saveAgain(writes)
	f.noteWrite(failure)
	// The next round expects the revisions that the watch brings.
	return cmp.Or(failure, f.follower.Sync(ctx))
}

func (f *Fleet) takeUnsaved() []sessionWrite {
	f.mu.Lock()
	defer f.mu.Unlock()
	writes := make([]sessionWrite, 0, len(f.unsaved))
	for m := range f.unsaved {
		name := m.record.GetName()
		w := sessionWrite{member: m, name: name, session: m.session, expected: f.sessionRevisions[name]}
		if stored := f.storedSets[m.running.hash]; stored == nil || stored.unused {
			w.running = m.running
		}
		writes = append(writes, w)
	}
	clear(f.unsaved)
	return writes
}

// fillWithSessions returns the first writes, as many as it put into the transaction.
func fillWithSessions(tx *store.Tx, writes []sessionWrite) []sessionWrite {
	written := map[*assignmentSet]bool{nil: true}
	for i, w := range writes {
		if tx.Full() {
			return writes[:i]
		}
		if !written[w.running] {
			written[w.running] = true
			record := &api.RunningRecord{}
			for _, a := range w.running.list {
				record.Assignments = append(record.Assignments, a.message(0))
			}
			runningTable.Put(tx, w.running.hash, record)
		}
		sessionTable.Expect(tx, w.name, w.expected)
		sessionTable.Put(tx, w.name, w.session)
	}
	return writes
}

func (f *Fleet) saveAgain(writes []sessionWrite) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, w := range writes {
		if f.members[w.name] == w.member && f.isOwn(w.member.session) {
			f.unsaved[w.member] = struct{}{}
		}
	}
}
