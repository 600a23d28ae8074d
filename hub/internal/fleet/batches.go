package fleet

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/packed"
)

// Sessions are stored in batches, because etcd's cost is for each key and one change makes the whole fleet report.
// Which batch is a cluster's home depends only on what the store holds, so any replica may delete one that is nobody's.

const (
	// batchBytes, before compression, ends a batch. maxBatchBytes leaves room for the largest session after that.
	batchBytes    = 256 << 10
	maxBatchBytes = 1 << 20
	// keptThinBatches may stay as they are. More are merged, so the store grows with the fleet and not with its changes.
	keptThinBatches = 16
)

// batch is a SessionBatch in the store.
type batch struct {
	name     string
	revision int64
	full     bool
	// Of its sessions, latest have no later one.
	sessions, latest int
}

// compare chooses between two batches with the same session.
func (b *batch) compare(other *batch) int {
	return cmp.Or(cmp.Compare(b.revision, other.revision), strings.Compare(b.name, other.name))
}

func (b *batch) thin() bool { return !b.full || b.latest < b.sessions/4 }

func (m *member) moveTo(home *batch) {
	if m.home != nil {
		m.home.latest--
	}
	if m.home = home; home != nil {
		home.latest++
	}
}

type savedSession struct {
	session *api.SessionRecord
	running *assignmentSet
}

// applyBatch ignores a change to any other table.
func (f *Fleet) applyBatch(change store.Change) error {
	name, ok := sessionTable.Match(change)
	if !ok {
		return nil
	}
	f.dropBatch(name)
	record, err := sessionTable.Decode(change)
	if record == nil {
		return err
	}
	sessions := f.writing[name]
	if sessions == nil {
		if sessions, err = f.unpackSessions(record); err != nil {
			return fmt.Errorf("decode %s: %w", change.Key, err)
		}
	}
	b := &batch{name: name, revision: change.Revision, full: record.GetFull(), sessions: len(sessions)}
	f.batches[name] = b
	for _, s := range sessions {
		f.applySession(s, b)
	}
	return nil
}

func (f *Fleet) dropBatch(name string) {
	b := f.batches[name]
	delete(f.batches, name)
	if b == nil || b.latest == 0 {
		return
	}
	// etcd was put back to a snapshot, and the cache knows better.
	for _, m := range f.members {
		if m.home == b {
			m.moveTo(nil)
			f.unsaved[m] = struct{}{}
		}
	}
}

func (f *Fleet) unpackSessions(record *api.SessionBatch) ([]savedSession, error) {
	list := &api.SessionList{}
	if err := packed.Unmarshal(record.GetList(), list, maxBatchBytes); err != nil {
		return nil, err
	}
	sets := make(map[string]*assignmentSet, len(list.GetRunning()))
	for hash, running := range list.GetRunning() {
		sets[hash] = f.sets.intern(assignmentsOf(running.GetAssignments()))
	}
	sessions := make([]savedSession, len(list.GetSessions()))
	for i, session := range list.GetSessions() {
		sessions[i] = savedSession{session, cmp.Or(sets[session.GetRunning()], f.sets.empty)}
	}
	return sessions, nil
}

// packSessions returns a batch of the first sessions, and how many those are.
func packSessions(sessions []savedSession) (*api.SessionBatch, int, error) {
	list, size := &api.SessionList{Running: map[string]*api.RunningRecord{}}, 0
	for _, s := range sessions {
		if size >= batchBytes {
			break
		}
		list.Sessions, size = append(list.Sessions, s.session), size+encodedSize(s.session)
		if list.Running[s.running.hash] == nil {
			running := &api.RunningRecord{}
			for _, a := range s.running.list {
				running.Assignments = append(running.Assignments, a.message(0))
			}
			list.Running[s.running.hash], size = running, size+len(s.running.hash)+proto.Size(running)
		}
	}
	data, err := packed.Marshal(list, maxBatchBytes)
	return &api.SessionBatch{List: data, Full: size >= batchBytes}, len(list.Sessions), err
}

// saveSessions writes the sessions that have changed, and deletes the batches that this leaves unused.
func (f *Fleet) saveSessions(ctx context.Context) error {
	var err error
	if sessions := f.takeUnsaved(); len(sessions) > 0 {
		err = f.writeSessions(ctx, sessions)
		f.noteWrite(err)
		if err != nil {
			f.saveAgain(sessions)
		}
	}
	unused := f.unusedBatches()
	revision, deleteErr := f.store.Batch(ctx, len(unused), func(tx *store.Tx, i int) { sessionTable.Delete(tx, unused[i]) })
	return cmp.Or(err, deleteErr, f.follower.Wait(ctx, revision))
}

func (f *Fleet) writeSessions(ctx context.Context, sessions []savedSession) error {
	var names []string
	var records []*api.SessionBatch
	writing := map[string][]savedSession{}
	for rest := sessions; len(rest) > 0; {
		record, n, err := packSessions(rest)
		if err != nil {
			return err
		}
		name := newID()
		names, records = append(names, name), append(records, record)
		writing[name], rest = rest[:n], rest[n:]
	}
	f.setWriting(writing)
	defer f.setWriting(nil)
	revision, err := f.store.Batch(ctx, len(names), func(tx *store.Tx, i int) { sessionTable.Put(tx, names[i], records[i]) })
	if err != nil {
		return err
	}
	f.metrics.statusWrites.Add(float64(len(sessions)))
	return f.follower.Wait(ctx, revision)
}

func (f *Fleet) setWriting(writing map[string][]savedSession) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writing = writing
}

func (f *Fleet) takeUnsaved() []savedSession {
	f.mu.Lock()
	defer f.mu.Unlock()
	sessions := make([]savedSession, 0, len(f.unsaved))
	for m := range f.unsaved {
		sessions = append(sessions, savedSession{m.session, m.running})
	}
	clear(f.unsaved)
	return sessions
}

func (f *Fleet) saveAgain(sessions []savedSession) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range sessions {
		if m := f.members[s.session.GetCluster()]; m != nil && m.session == s.session {
			f.unsaved[m] = struct{}{}
		}
	}
}

func (f *Fleet) unusedBatches() (names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, b := range f.batches {
		if b.latest == 0 {
			names = append(names, name)
		}
	}
	return names
}

// mergeThinBatches has their sessions saved again, together.
func (f *Fleet) mergeThinBatches() {
	f.mu.Lock()
	defer f.mu.Unlock()
	thin := 0
	for _, b := range f.batches {
		if b.thin() {
			thin++
		}
	}
	if thin <= keptThinBatches {
		return
	}
	for _, m := range f.members {
		if m.home != nil && m.home.thin() {
			f.unsaved[m] = struct{}{}
		}
	}
}
