// Package rollout decides how a candidate revision spreads over the fleet. It does no I/O and reads no clock:
// each function maps a stored record, what the clusters report and the time to the next record.
package rollout

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
)

const defaultOfflineTimeout = "5m"

// Plan is the rollout section of one revision.
type Plan struct {
	policy           string
	shadow           time.Duration
	waves            []wave // The last is everyone else.
	maxDenialPercent float64
	offlineTimeout   time.Duration
}

type wave struct {
	description string
	selector    labels.Selector // nil for a wave by percent
	percent     int
	soak        time.Duration
	manual      bool
}

// NewPlan reads the rollout section of a validated policy.
func NewPlan(p *api.Policy) (*Plan, error) {
	spec := p.GetSpec().GetRollout()
	plan := &Plan{
		policy:           p.GetName(),
		shadow:           policy.Duration(spec.GetShadow()),
		maxDenialPercent: 100,
		offlineTimeout:   policy.Duration(cmp.Or(spec.GetOfflineTimeout(), defaultOfflineTimeout)),
	}
	if spec != nil && spec.MaxDenialPercent != nil {
		plan.maxDenialPercent = spec.GetMaxDenialPercent()
	}
	for i, given := range spec.GetWaves() {
		w := wave{percent: int(given.GetPercent()), soak: policy.Duration(given.GetSoak()), manual: given.GetManual()}
		w.description = fmt.Sprintf("%d%%", w.percent)
		if given.GetClusters() != nil {
			selector, err := policy.Selector(given.GetClusters())
			if err != nil {
				return nil, fmt.Errorf("wave %d: %w", i+1, err)
			}
			w.selector, w.description = selector, policy.FormatSelector(given.GetClusters())
		}
		plan.waves = append(plan.waves, w)
	}
	plan.waves = append(plan.waves, wave{description: "everyone else", selector: labels.Everything()})
	return plan, nil
}

// Staged reports whether the revision needs a rollout, rather than going to every cluster at once.
func (p *Plan) Staged() bool { return p.shadow > 0 || len(p.waves) > 1 }

// Waves returns the number of waves, including the last one of everyone else.
func (p *Plan) Waves() int { return len(p.waves) }

// Begin starts a rollout to the given clusters. It turns percentages into ranks, so that the waves have the
// promised sizes and yet no cluster changes wave when another joins.
func (p *Plan) Begin(clusters []labels.Set, now time.Time) *api.RolloutRecord {
	r := &api.RolloutRecord{
		Shadow: p.shadow > 0, Cutoffs: make([]uint64, len(p.waves)),
		Started: timestamppb.New(now), StageStarted: timestamppb.New(now),
	}
	left := slices.SortedFunc(slices.Values(clusters), func(a, b labels.Set) int { return cmp.Compare(p.rank(a), p.rank(b)) })
	taken := 0
	for i, w := range p.waves {
		switch {
		case w.selector != nil:
			left = slices.DeleteFunc(left, func(cluster labels.Set) bool { return w.selector.Matches(cluster) })
		case w.percent >= 100:
			r.Cutoffs[i], left = math.MaxUint64, nil
		case len(left) > 0:
			// Each wave takes at least one cluster, since an empty one would prove nothing.
			size := min(max((len(clusters)*w.percent+99)/100-taken, 1), len(left))
			r.Cutoffs[i], left, taken = p.rank(left[size-1]), left[size:], taken+size
		}
	}
	return r
}

// rank orders clusters differently for each policy, so that the same few do not carry every risk.
func (p *Plan) rank(cluster labels.Set) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(cluster[names.ClusterLabel] + "/" + p.policy)) // A hash takes every write.
	return hash.Sum64()
}

// WaveOf returns the index of the first wave that takes a cluster.
func (p *Plan) WaveOf(r *api.RolloutRecord, cluster labels.Set) int {
	for i, w := range p.waves[:len(p.waves)-1] {
		if w.selector != nil && w.selector.Matches(cluster) || w.selector == nil && p.rank(cluster) <= r.GetCutoffs()[i] {
			return i
		}
	}
	return len(p.waves) - 1
}

// Reaches reports whether a cluster that the candidate selects should enforce it now.
func (p *Plan) Reaches(r *api.RolloutRecord, cluster labels.Set) bool {
	return !r.GetRolledBack() && !r.GetShadow() && p.WaveOf(r, cluster) <= int(r.GetWave())
}
