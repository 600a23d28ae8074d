package findings

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"time"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// maxRecords is how many denial records the fleet keeps.
	maxRecords = 20_000
	// freshness is how long a quiet cluster's records are spared at the cost of a noisy one's.
	freshness = 24 * time.Hour
)

// Denials returns the number of the newest record, and the kept records up to it with their numbers, newest first.
// Numbers are the same on every replica.
func (v *view) Denials() (uint64, iter.Seq2[uint64, *api.Denial]) {
	v.lock.RLock()
	defer v.lock.RUnlock()
	chunks := v.orderedChunks()
	return v.head.GetSequence(), func(yield func(uint64, *api.Denial) bool) {
		for _, chunk := range chunks {
			for i, denial := range slices.Backward(chunk.GetDenials()) {
				if !yield(chunk.GetFirstSequence()+uint64(i), denial) {
					return
				}
			}
		}
	}
}

// Totals counts every result of a policy in a cluster; an empty name means all. Dropped records have no policy.
func (v *view) Totals(cluster, policy string) (counts *api.DenialPeriod, dropped uint64) {
	v.lock.RLock()
	defer v.lock.RUnlock()
	totals := v.fleetTotals
	if cluster != "" {
		totals = v.totals[cluster]
	}
	counts = &api.DenialPeriod{}
	for name, each := range totals.GetPolicies() {
		if policy == "" || name == policy {
			addToPeriod(counts, each)
		}
	}
	return counts, totals.GetDropped()
}

// replaceTotals sets a cluster's totals, or with nil removes them. The caller holds the lock.
func (v *view) replaceTotals(cluster string, totals *api.ActivityTotals) {
	before, fleet := v.totals[cluster], v.fleetTotals
	setOrDelete(v.totals, cluster, totals)
	fleet.Dropped += totals.GetDropped() - before.GetDropped()
	for policy, counts := range totals.GetPolicies() {
		fleet.Policies[policy] = plus(fleet.Policies[policy], counts)
	}
	for policy, counts := range before.GetPolicies() {
		// Unsigned numbers wrap, so adding the negation subtracts.
		rest := plus(fleet.Policies[policy], &api.ActivityCounts{Denied: -counts.GetDenied(), Warned: -counts.GetWarned(), Audited: -counts.GetAudited()})
		if fleet.Policies[policy] = rest; nothing(rest) {
			delete(fleet.Policies, policy)
		}
	}
}

// surplusChunks chooses what to delete to get within maxRecords: old records first, then the oldest of whichever
// cluster has most. So a flood in one cluster does not erase the one denial that someone seeks in another.
func (v *view) surplusChunks(now time.Time) []*api.DenialChunk {
	type ranked struct {
		chunk *api.DenialChunk
		// depth counts the cluster's records from its newest back to this chunk's first.
		depth int
	}
	chunks := v.allChunks()
	ranking, depths, records := make([]ranked, len(chunks)), map[string]int{}, 0
	for i, chunk := range chunks {
		records += len(chunk.GetDenials())
		depths[chunk.GetCluster()] += len(chunk.GetDenials())
		ranking[i] = ranked{chunk, depths[chunk.GetCluster()]}
		if now.Sub(time.Unix(chunk.GetReceived(), 0)) > freshness {
			ranking[i].depth = math.MaxInt
		}
	}
	if records <= maxRecords {
		return nil
	}
	slices.SortFunc(ranking, func(a, b ranked) int {
		return cmp.Or(cmp.Compare(b.depth, a.depth), cmp.Compare(a.chunk.GetFirstSequence(), b.chunk.GetFirstSequence()))
	})
	var surplus []*api.DenialChunk
	for i := 0; records > maxRecords; i++ {
		surplus = append(surplus, ranking[i].chunk)
		records -= len(ranking[i].chunk.GetDenials())
	}
	return surplus
}
