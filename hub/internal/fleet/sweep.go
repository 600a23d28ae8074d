package fleet

import (
	"context"
	"errors"
	"time"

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
	f.mergeThinBatches()
	finished, ledgerRevision := f.finishedTallies()
	_, err := f.store.Batch(ctx, len(finished), func(tx *store.Tx, i int) {
		ledgerTable.Expect(tx, only, ledgerRevision)
		tallyTable.Delete(tx, finished[i])
	})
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

func (f *Fleet) finishedTallies() (names []string, ledgerRevision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name := range f.tallies {
		if p := f.catalog.policy(name); p == nil || p.candidate == nil {
			names = append(names, name)
		}
	}
	return names, f.ledgerRevision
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
