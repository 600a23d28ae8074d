package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// Versions rise when what they name may have changed. A policy's counts of clusters change with Clusters too.
type Versions struct{ Clusters, Policies uint64 }

// Changes returns the versions now, and a channel that is closed when either rises.
func (f *Fleet) Changes() (Versions, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	return f.versions, f.changed
}

func (f *Fleet) touch(m *member) {
	m.view = nil
	f.versions.Clusters++
	f.announce()
}

func (f *Fleet) touchPolicies() {
	f.versions.Policies++
	f.announce()
}

func (f *Fleet) announce() {
	f.latest = nil
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// snapshot is the fleet at one moment. Whatever takes long is worked out from one, outside the lock.
type snapshot struct {
	clusters       []*Cluster
	catalog        *catalog
	ledger         *api.Ledger
	ledgerRevision int64
	joinRevision   int64
	tallies        map[string]*api.TallyRecord
	disrupted      time.Time

	spread   func() map[string]*spread
	observed sync.Map // of policy names to *observation
}

func (f *Fleet) snapshot() *snapshot {
	f.mu.Lock()
	defer f.mu.Unlock()
	if s := f.latest; s != nil && s.joinRevision == f.joinRevision && s.disrupted.Equal(f.disrupted) {
		return s
	}
	s := &snapshot{
		clusters: make([]*Cluster, len(f.members)), catalog: f.catalog, ledger: f.ledger,
		ledgerRevision: f.ledgerRevision, joinRevision: f.joinRevision, tallies: f.tallies, disrupted: f.disrupted,
	}
	for i, m := range f.sorted() {
		s.clusters[i] = f.view(m)
	}
	s.spread = sync.OnceValue(s.countStates)
	f.latest = s
	return s
}

func (c *cache) sorted() []*member {
	if c.byName == nil {
		c.byName = slices.SortedFunc(maps.Values(c.members), func(a, b *member) int {
			return strings.Compare(a.record.GetName(), b.record.GetName())
		})
	}
	return c.byName
}

// spread is how the clusters stand with one policy.
type spread struct {
	states      [api.State_STATE_REVOKED + 1]uint32
	withdrawing uint32
}

// countStates leaves revoked clusters out: they will never confirm anything.
func (s *snapshot) countStates() map[string]*spread {
	alike := map[standing]uint32{}
	for _, c := range s.clusters {
		if c.State != api.State_STATE_REVOKED {
			alike[c.standing]++
		}
	}
	spreads := make(map[string]*spread, len(s.catalog.policies))
	for _, p := range s.catalog.policies {
		spreads[p.name()] = &spread{}
	}
	for standing, clusters := range alike {
		for assignments := range standing.target.byPolicy() {
			spreads[assignments[0].policy].states[standing.withPolicy(assignments, s.catalog)] += clusters
		}
		if standing.running == standing.target {
			continue
		}
		for assignments := range standing.running.byPolicy() {
			if name := assignments[0].policy; spreads[name] != nil && len(standing.target.of(name)) == 0 {
				spreads[name].withdrawing += clusters
			}
		}
	}
	return spreads
}

// Clusters returns every member in order of name. The slice is shared.
func (f *Fleet) Clusters() []*Cluster { return f.snapshot().clusters }

// Cluster returns one member, or nil.
func (f *Fleet) Cluster(name string) *Cluster {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[name]; m != nil {
		return f.view(m)
	}
	return nil
}

// Policies returns the policies in order of name. A deleted one, which has neither a stable revision nor a
// candidate, is among them until every cluster has withdrawn it.
func (f *Fleet) Policies() []*api.PolicyStatus {
	s, now := f.snapshot(), time.Now()
	var policies []*api.PolicyStatus
	for _, p := range s.catalog.policies {
		if status := f.policyStatus(s, p, now); status != nil {
			policies = append(policies, status)
		}
	}
	return policies
}

// Policy returns one of Policies, or nil.
func (f *Fleet) Policy(name string) *api.PolicyStatus {
	s := f.snapshot()
	if p := s.catalog.policy(name); p != nil {
		return f.policyStatus(s, p, time.Now())
	}
	return nil
}

func (f *Fleet) policyStatus(s *snapshot, p *policyState, now time.Time) *api.PolicyStatus {
	counts := s.spread()[p.name()]
	if !p.exists() && counts.withdrawing == 0 {
		return nil
	}
	status := &api.PolicyStatus{
		Name: p.name(), Stable: p.stable.describe(), Candidate: p.candidate.describe(), Withdrawing: counts.withdrawing,
		Rollout: &api.RolloutStatus{State: api.RolloutState_ROLLOUT_STATE_COMPLETE},
	}
	if r := cmp.Or(p.current(), p.candidate); r != nil {
		status.Selector = policy.FormatSelector(r.content.GetSpec().GetClusters())
	}
	for state, clusters := range counts.states {
		if clusters > 0 {
			status.Clusters += clusters
			status.States = append(status.States, &api.StateCount{State: api.State(state), Clusters: clusters})
		}
	}
	if p.candidate != nil {
		status.Rollout = p.candidate.plan.Status(p.record.GetRollout(), f.evidence(s, p, now), now)
	}
	return status
}

// Revisions returns a policy's history, newest first, even after it was deleted.
func (f *Fleet) Revisions(name string) []*api.Revision {
	f.mu.Lock()
	defer f.mu.Unlock()
	var revisions []*api.Revision
	for _, record := range f.lineage(f.catalog.policy(name)) {
		revisions = append(revisions, record.GetRevision())
	}
	return revisions
}

// Current returns the revision that is rolling out, or else the stable one, or nil.
func (f *Fleet) Current(name string) *api.Revision {
	return f.currentCatalog().policy(name).current().describe()
}

// Content returns what a revision says. The message is shared.
func (f *Fleet) Content(ctx context.Context, name, revisionID string) (*api.Policy, error) {
	r, err := f.loadRevision(ctx, f.currentCatalog(), name, revisionID)
	if err != nil {
		return nil, err
	}
	if r == nil {
		return nil, errNoPolicy(name)
	}
	return r.content, nil
}

// Suspended reports whether the hub was restored and waits for Resume.
func (f *Fleet) Suspended() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ledger.GetSuspended()
}
