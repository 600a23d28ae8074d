package findings

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// rig is a store and a clock, which recorders share as replicas would.
type rig struct {
	*testing.T
	store   *store.Store
	elapsed atomic.Int64
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	s, err := store.Open(context.Background(), store.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return &rig{T: t, store: s}
}

func (r *rig) now() time.Time {
	return time.Date(2027, 1, 1, 12, 0, 30, 0, time.UTC).Add(time.Duration(r.elapsed.Load()))
}

// replica writes only when flushed, unless an interval is given.
func (r *rig) replica(interval ...time.Duration) *Recorder {
	recorder, err := Start(r.Context(), r.store, Options{Now: r.now, FlushInterval: append(interval, time.Hour)[0]})
	require.NoError(r, err)
	r.Cleanup(recorder.Close)
	return recorder
}

func (r *rig) flush(recorders ...*Recorder) {
	for _, recorder := range recorders {
		require.NoError(r, recorder.Flush(r.Context()))
	}
	for _, recorder := range recorders {
		require.NoError(r, recorder.follower.Sync(r.Context()))
	}
}

func (r *rig) revision() int64 {
	revision, err := r.store.Revision(r.Context())
	require.NoError(r, err)
	return revision
}

func (r *rig) stored() (keys, bytes int) {
	require.NoError(r, r.store.Dump(r.Context(), func(raw store.Raw) error {
		keys, bytes = keys+1, bytes+len(raw.Value)
		return nil
	}))
	return keys, bytes
}

func denied(policy string, n int) *api.Activity {
	activity := &api.Activity{Counts: []*api.RevisionCounts{{Policy: policy, Reviewed: uint64(n), Denied: uint64(n)}}}
	for i := range n {
		activity.Denials = append(activity.Denials, &api.Denial{Policy: policy, Action: "Deny", Name: fmt.Sprint(i)})
	}
	return activity
}

func recordsByCluster(r *Recorder) map[string]int {
	counts := map[string]int{}
	_, denials := r.Denials()
	for _, denial := range denials {
		counts[denial.GetCluster()]++
	}
	return counts
}

func deniedTotal(r *Recorder, cluster, policy string) int {
	totals, _ := r.Totals(cluster, policy)
	return int(totals.GetDenied())
}

func TestCountersAreExactAcrossReplicasAndRestarts(t *testing.T) {
	r := newRig(t)
	replicas := []*Recorder{r.replica(time.Millisecond), r.replica(time.Millisecond), r.replica(time.Millisecond)}
	var sent [5]atomic.Int64
	var streams sync.WaitGroup
	for i, replica := range replicas {
		streams.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for range 200 {
				cluster, n := random.IntN(len(sent)), random.IntN(10)
				sent[cluster].Add(int64(n))
				replica.RecordActivity(fmt.Sprint("member-", cluster), denied("baseline", n))
				if random.IntN(10) == 0 {
					assert.NoError(t, replica.Flush(t.Context()))
				}
			}
			replica.Close()
		})
	}
	streams.Wait()

	restarted, total := r.replica(), 0
	for cluster := range sent {
		name := fmt.Sprint("member-", cluster)
		totals, dropped := restarted.Totals(name, "baseline")
		assert.EqualValues(t, sent[cluster].Load(), totals.GetDenied())
		assert.EqualValues(t, sent[cluster].Load(), recordsByCluster(restarted)[name]+int(dropped), "each record is kept or counted as dropped")
		total += int(sent[cluster].Load())
	}
	assert.Equal(t, total, deniedTotal(restarted, "", ""))
	assert.Zero(t, deniedTotal(restarted, "", "other"))
	assert.EqualValues(t, total, restarted.Series(1)[seriesPeriods-1].GetDenied())

	want, denials := restarted.Denials()
	for sequence := range denials {
		require.Equal(t, want, sequence)
		want--
	}
	assert.Zero(t, want)
}

func TestWriteWithoutAnAnswerCountsOnce(t *testing.T) {
	for _, arrived := range []bool{true, false} {
		t.Run(fmt.Sprint("arrived=", arrived), func(t *testing.T) {
			r := newRig(t)
			a, b := r.replica(), r.replica()
			a.RecordActivity("member-1", denied("baseline", 3))
			a.unsettled = a.takeBatch()
			tx := r.store.Begin(t.Context())
			require.False(t, a.stage(tx, a.unsettled))
			if arrived {
				_, err := tx.Commit()
				require.NoError(t, err)
			}
			for range 2 * maxWriters {
				b.RecordActivity("member-1", denied("other", 1))
				r.flush(b)
			}
			r.flush(a, b)
			assert.Equal(t, 3, deniedTotal(b, "member-1", "baseline"))
		})
	}
}

func TestAMillionDenialsStayBoundedAndSpareQuietClusters(t *testing.T) {
	r := newRig(t)
	recorder := r.replica()
	recorder.RecordActivity("quiet", denied("baseline", 2))
	flood := denied("baseline", 5000)
	for range 200 {
		recorder.RecordActivity("noisy", flood)
		require.LessOrEqual(t, recorder.pending.records, maxChunkRecords+2)
		r.flush(recorder)
	}
	totals, dropped := recorder.Totals("noisy", "")
	assert.EqualValues(t, 1_000_000, totals.GetDenied())
	assert.EqualValues(t, 1_000_000-200*maxChunkRecords, dropped)
	assert.Equal(t, map[string]int{"quiet": 2, "noisy": maxRecords - maxChunkRecords}, recordsByCluster(recorder))
	keys, bytes := r.stored()
	assert.Less(t, keys, 110)
	assert.Less(t, bytes, 2<<20)

	r.elapsed.Add(int64(freshness + time.Minute))
	recorder.RecordActivity("noisy", flood)
	r.flush(recorder)
	assert.Equal(t, map[string]int{"noisy": maxRecords}, recordsByCluster(recorder), "old records go first")
}

func TestWhatWaitsForTheStoreIsBounded(t *testing.T) {
	p, activity := newPending(), denied("baseline", 300)
	var dropped uint64
	for range 3 {
		for cluster := range 500 {
			dropped += p.addActivity(fmt.Sprint(cluster), activity, time.Now())
		}
	}
	assert.LessOrEqual(t, p.records, maxRecords+500)
	assert.EqualValues(t, 3*500*300, int(dropped)+p.records)
	assert.Len(t, p.activity["499"].denials, 1, "a full queue still has room for one record of each cluster")
}

func TestAnAgentCannotInflateOrMisattribute(t *testing.T) {
	r := newRig(t)
	recorder, long := r.replica(), strings.Repeat("€", 10_000)
	activity := &api.Activity{}
	for i := range 3 * maxCountedPolicies {
		activity.Counts = append(activity.Counts, &api.RevisionCounts{Policy: fmt.Sprint(i, long), Denied: 1})
		activity.Denials = append(activity.Denials, &api.Denial{
			Cluster: "other", Policy: long, Rule: long, RevisionId: long, Action: long, User: long,
			Operation: long, Kind: long, Namespace: long, Name: long, Message: long,
		})
	}
	for _, cluster := range []string{"a", "b", "c"} {
		recorder.RecordActivity(cluster, activity)
	}
	r.flush(recorder)
	assert.Equal(t, map[string]int{"a": maxChunkRecords, "b": maxChunkRecords, "c": maxChunkRecords}, recordsByCluster(recorder))
	assert.Equal(t, 3*maxCountedPolicies, deniedTotal(recorder, "a", ""))
	assert.LessOrEqual(t, len(recorder.clusterTotals("a").GetPolicies()), maxCountedPolicies+1)
}

func TestShadowIsRecordedButNotCounted(t *testing.T) {
	r := newRig(t)
	recorder, activity := r.replica(), denied("baseline", 1)
	activity.Counts[0].Shadow, activity.Denials[0].Shadow = true, true
	recorder.RecordActivity("member-1", activity)
	r.flush(recorder)
	assert.Zero(t, deniedTotal(recorder, "", ""))
	assert.Equal(t, map[string]int{"member-1": 1}, recordsByCluster(recorder))
}

func TestSeries(t *testing.T) {
	r := newRig(t)
	recorder := r.replica()
	for range 60 {
		r.elapsed.Add(int64(30 * time.Minute))
		for range 2 {
			recorder.RecordActivity("member-1", denied("baseline", 1))
			r.flush(recorder)
		}
	}
	nonZero := func(hours int) map[int]uint64 {
		found := map[int]uint64{}
		for i, period := range recorder.Series(hours) {
			if period.GetDenied() > 0 {
				found[i] = period.GetDenied()
			}
		}
		return found
	}
	assert.Equal(t, map[int]uint64{29: 2, 59: 2}, nonZero(1))
	assert.Len(t, nonZero(24), 48)
	assert.Len(t, recorder.hours, SeriesHours+1)
	assert.Equal(t, r.now().Truncate(time.Minute), recorder.Series(1)[59].GetStart().AsTime())
}

func TestForget(t *testing.T) {
	r := newRig(t)
	a, b := r.replica(), r.replica()
	for _, cluster := range []string{"gone", "kept"} {
		a.RecordActivity(cluster, denied("baseline", 2))
		a.RecordFindings(cluster, violations(r.now(), 1))
	}
	r.flush(a, b)
	b.RecordActivity("gone", denied("baseline", 1))
	b.Forget("gone")
	r.flush(b, a)
	assert.Equal(t, map[string]int{"kept": 2}, recordsByCluster(a))
	assert.Equal(t, 2, deniedTotal(a, "", ""))
	assert.Nil(t, r.report(a, Violations, "gone"))
	assert.NotNil(t, r.report(a, Violations, "kept"))
}
