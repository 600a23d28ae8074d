package findings

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// Each cluster takes two of a transaction's 128 operations.
	maxBatchClusters = 60
	maxBatchBytes    = 256 << 10
	maxWriters       = 64
)

// activityBatch is added to the store exactly once, however often it has to be tried.
type activityBatch struct {
	id       uint64
	clusters []*clusterActivity
}

func (r *Recorder) writeActivity(ctx context.Context) error {
	if r.unsettled == nil {
		if r.unsettled = r.takeBatch(); r.unsettled == nil {
			return nil
		}
	}
	for {
		if err := r.follower.Sync(ctx); err != nil {
			return err
		}
		tx := r.store.Begin(ctx)
		if stored := r.stage(tx, r.unsettled); stored {
			r.lastWrite, r.unsettled = r.unsettled.id, nil
			return r.deleteChunks(ctx, r.surplusChunks(r.now()))
		}
		if _, err := tx.Commit(); err != nil && !errors.Is(err, store.ErrConflict) {
			return fmt.Errorf("store admission results: %w", err)
		}
	}
}

func (r *Recorder) takeBatch() *activityBatch {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending.activity) == 0 {
		return nil
	}
	batch, size := &activityBatch{id: rand.Uint64()}, 0
	// A map's order is random, so no cluster is always last.
	for cluster := range r.pending.activity {
		a := r.pending.takeActivity(cluster)
		batch.clusters = append(batch.clusters, a)
		size += proto.Size(a.totals) + proto.Size(r.clusterTotals(cluster)) + proto.Size(&api.DenialChunk{Denials: a.denials})
		if len(batch.clusters) == maxBatchClusters || size >= maxBatchBytes {
			break
		}
	}
	return batch
}

// stage adds the batch to the records as this replica sees them, on condition that no other has written since. It
// reports true, and stages nothing, if the store already has the batch.
func (r *Recorder) stage(tx *store.Tx, batch *activityBatch) bool {
	v, now := r.view, r.now()
	v.lock.RLock()
	defer v.lock.RUnlock()
	if slices.Contains(v.head.GetWrites(), batch.id) {
		return true
	}
	sequence := v.head.GetSequence()
	added := &api.DenialPeriod{}
	for _, a := range batch.clusters {
		totalsTable.Put(tx, a.cluster, sumTotals(v.totals[a.cluster], a.totals))
		for _, counts := range a.totals.GetPolicies() {
			addToPeriod(added, counts)
		}
		if len(a.denials) > 0 {
			chunkTable.Put(tx, numberKey(sequence+1), &api.DenialChunk{
				Cluster: a.cluster, FirstSequence: sequence + 1, Denials: a.denials, Received: now.Unix(),
			})
			sequence += uint64(len(a.denials))
		}
	}
	v.stageSeries(tx, added, now)

	others := slices.DeleteFunc(slices.Clone(v.head.GetWrites()), func(id uint64) bool { return id == r.lastWrite })
	headTable.Expect(tx, headName, v.headRevision)
	headTable.Put(tx, headName, &api.ActivityHead{Sequence: sequence, Writes: append(newest(others, maxWriters-1), batch.id)})
	return false
}

func (r *Recorder) writeReports(ctx context.Context) error {
	tx, written := r.store.Begin(ctx), map[string]*api.StoredFindings{}
	r.mu.Lock()
	for key, report := range r.pending.reports {
		if tx.Full() {
			break
		}
		reportTable.Put(tx, key, report)
		written[key] = report
	}
	r.mu.Unlock()

	revision, err := tx.Commit()
	if err == nil {
		err = r.follower.Wait(ctx, revision)
	}
	if err != nil {
		return fmt.Errorf("store reports: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, report := range written {
		if r.pending.reports[key] == report {
			r.pending.setReport(key, nil)
		}
	}
	return nil
}

func (r *Recorder) writeForgotten(ctx context.Context) error {
	r.mu.Lock()
	forgotten := maps.Clone(r.pending.forgotten)
	r.mu.Unlock()
	if len(forgotten) == 0 {
		return nil
	}
	if r.unsettled != nil {
		r.unsettled.clusters = slices.DeleteFunc(r.unsettled.clusters, func(a *clusterActivity) bool { return forgotten[a.cluster] })
	}
	clusters := slices.Collect(maps.Keys(forgotten))
	err := r.batch(ctx, len(clusters), func(tx *store.Tx, i int) {
		totalsTable.Delete(tx, clusters[i])
		for _, kind := range kinds {
			reportTable.Delete(tx, reportKey(kind, clusters[i]))
		}
	})
	if err == nil {
		err = r.deleteChunks(ctx, slices.DeleteFunc(slices.Clone(r.allChunks()), func(c *api.DenialChunk) bool { return !forgotten[c.GetCluster()] }))
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.pending.forgotten, func(cluster string, _ bool) bool { return forgotten[cluster] })
	return nil
}

func (r *Recorder) deleteChunks(ctx context.Context, chunks []*api.DenialChunk) error {
	return r.batch(ctx, len(chunks), func(tx *store.Tx, i int) { chunkTable.Delete(tx, numberKey(chunks[i].GetFirstSequence())) })
}

// batch writes n items, and waits until this replica sees them.
func (r *Recorder) batch(ctx context.Context, n int, write func(tx *store.Tx, i int)) error {
	revision, err := r.store.Batch(ctx, n, write)
	if err != nil {
		return fmt.Errorf("delete old findings: %w", err)
	}
	return r.follower.Wait(ctx, revision)
}
