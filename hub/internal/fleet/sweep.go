package fleet

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// keptRevisions is the number of a policy's latest revisions whose content is kept, besides those in use.
	keptRevisions = 100
	// abandonedSweeps is the age, in sweeps, at which a revision that was staged but never committed is removed.
	abandonedSweeps = 10
)

// sweep removes the records that nothing uses. It writes nothing when there are none.
func (f *Fleet) sweep(ctx context.Context) error {
	if err := f.follower.Sync(ctx); err != nil {
		return err
	}
	deletions := f.unusedRecords()
	_, err := f.store.Batch(ctx, len(deletions), func(tx *store.Tx, i int) { deletions[i](tx) })
	if err != nil && !errors.Is(err, store.ErrConflict) {
		return err
	}
	for more := true; more; {
		// As an edit, this makes any other that relies on what it removes start again.
		err := f.edit(ctx, automaticUser, "", func(d *draft) error {
			f.sweepRevisions(d)
			more = d.tx.Full()
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unusedRecords returns the deletions of sessions without a cluster, sets without a session and finished tallies.
func (f *Fleet) unusedRecords() (deletions []func(*store.Tx)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, revision := range f.sessionRevisions {
		if f.members[name] == nil {
			deletions = append(deletions, deletion(sessionTable, name, revision))
		}
	}
	used := map[string]bool{}
	for _, m := range f.members {
		used[m.session.GetRunning()] = true
	}
	for hash, stored := range f.storedSets {
		if stored.unused && !used[hash] {
			deletions = append(deletions, deletion(runningTable, hash, stored.revision))
		}
		stored.unused = !used[hash]
	}
	ledgerRevision := f.ledgerRevision
	for name := range f.tallies {
		if p := f.catalog.policy(name); p == nil || p.candidate == nil {
			deletions = append(deletions, func(tx *store.Tx) {
				ledgerTable.Expect(tx, only, ledgerRevision)
				tallyTable.Delete(tx, name)
			})
		}
	}
	return deletions
}

func deletion[T proto.Message](table store.Table[T], name string, revision int64) func(*store.Tx) {
	return func(tx *store.Tx) {
		table.Expect(tx, name, revision)
		table.Delete(tx, name)
	}
}

// sweepRevisions drops old bodies and abandoned revisions. The rest of an old revision stays, so that a cluster
// which still runs it is not taken for another hub's.
func (f *Fleet) sweepRevisions(d *draft) {
	f.mu.Lock()
	defer f.mu.Unlock()
	committed := make(map[string]bool, len(f.history))
	for _, p := range d.catalog.policies {
		for age, record := range f.lineage(p) {
			id := record.GetRevision().GetId()
			committed[id] = true
			inUse := id == p.record.GetStable() || id == p.record.GetPrevious() || id == p.record.GetCandidate()
			if age >= keptRevisions && !inUse && !record.GetPruned() && !d.tx.Full() {
				bodyTable.Delete(d.tx, id)
				revisionTable.Put(d.tx, id, &api.RevisionRecord{Revision: record.GetRevision(), Parent: record.GetParent(), Pruned: true})
				d.changed = true
			}
		}
	}
	for id, record := range f.history {
		age := time.Since(record.GetRevision().GetCreated().AsTime())
		if !committed[id] && age > abandonedSweeps*f.timing.Sweep && !d.tx.Full() {
			bodyTable.Delete(d.tx, id)
			revisionTable.Delete(d.tx, id)
			d.changed = true
		}
	}
}
