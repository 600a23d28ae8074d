package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/hub/internal/rollout"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// revision is a revision with its content, ready to be matched against clusters. It is immutable.
type revision struct {
	meta     *api.Revision
	body     []byte
	content  *api.Policy
	selector labels.Selector
	plan     *rollout.Plan
	// exceptions has, by index, the selectors of the exceptions that are only for some clusters.
	exceptions []exceptionSelector
}

type exceptionSelector struct {
	index    uint32
	selector labels.Selector
}

func newRevision(meta *api.Revision, content *api.Policy, body []byte) (r *revision, err error) {
	r = &revision{meta: meta, body: body, content: content}
	if r.selector, err = policy.Selector(content.GetSpec().GetClusters()); err != nil {
		return nil, err
	}
	for i, exception := range content.GetSpec().GetExceptions() {
		if exception.GetClusters() != nil {
			selector, err := policy.Selector(exception.GetClusters())
			if err != nil {
				return nil, err
			}
			r.exceptions = append(r.exceptions, exceptionSelector{uint32(i), selector})
		}
	}
	r.plan, err = rollout.NewPlan(content)
	return r, err
}

func decodeRevision(meta *api.Revision, body []byte) (*revision, error) {
	content, err := policy.Decode(body)
	if err != nil {
		return nil, fmt.Errorf("read revision %d of policy %s: %w", meta.GetNumber(), meta.GetPolicy(), err)
	}
	return newRevision(meta, content, body)
}

func (r *revision) id() string { return r.describe().GetId() }

func (r *revision) describe() *api.Revision {
	if r == nil {
		return nil
	}
	return r.meta
}

func (r *revision) selects(cluster labels.Set) bool { return r != nil && r.selector.Matches(cluster) }

func (r *revision) tls() *api.TLS {
	if r == nil {
		return nil
	}
	return r.content.GetSpec().GetTls()
}

func (r *revision) assignTo(cluster labels.Set, shadow bool) assignment {
	a := assignment{policy: r.meta.GetPolicy(), revision: r.meta.GetId(), shadow: shadow}
	for _, exception := range r.exceptions {
		if !exception.selector.Matches(cluster) {
			a.skipped = append(a.skipped, exception.index)
		}
	}
	return a
}

// policyState is a PolicyRecord with its revisions. It is immutable.
type policyState struct {
	record            *api.PolicyRecord
	stable, candidate *revision
}

func (p *policyState) name() string { return p.record.GetName() }

// exists is false for a policy that is unknown or deleted.
func (p *policyState) exists() bool { return p != nil && (p.stable != nil || p.candidate != nil) }

// rolling returns the candidate, unless it was rolled back.
func (p *policyState) rolling() *revision {
	if p == nil || p.record.GetRollout().GetRolledBack() {
		return nil
	}
	return p.candidate
}

// current returns the revision that the policy is heading for, or nil.
func (p *policyState) current() *revision {
	if r := p.rolling(); r != nil || p == nil {
		return r
	}
	return p.stable
}

// appendTarget adds what a cluster should run of the policy. A cluster that only the stable revision selects keeps
// it until the rollout is complete.
func (p *policyState) appendTarget(list []assignment, cluster labels.Set) []assignment {
	candidate, record := p.rolling(), p.record.GetRollout()
	selected := candidate.selects(cluster)
	if selected && candidate.plan.Reaches(record, cluster) {
		return append(list, candidate.assignTo(cluster, false))
	}
	if p.stable.selects(cluster) {
		list = append(list, p.stable.assignTo(cluster, false))
	}
	if selected && record.GetShadow() {
		list = append(list, candidate.assignTo(cluster, true))
	}
	return list
}

// catalog is every policy, in order of name. It is immutable.
type catalog struct{ policies []*policyState }

func (c *catalog) find(name string) (int, bool) {
	return slices.BinarySearchFunc(c.policies, name, func(p *policyState, name string) int { return strings.Compare(p.name(), name) })
}

func (c *catalog) policy(name string) *policyState {
	if i, found := c.find(name); found {
		return c.policies[i]
	}
	return nil
}

// live returns a stable or candidate revision, or nil for any other.
func (c *catalog) live(name, id string) *revision {
	switch p := c.policy(name); {
	case p == nil:
		return nil
	case p.stable.id() == id:
		return p.stable
	case p.candidate.id() == id:
		return p.candidate
	}
	return nil
}

// changedSince returns the policies that differ from an earlier catalog, with an empty one for each that is gone.
func (c *catalog) changedSince(earlier *catalog) []*policyState {
	var changed []*policyState
	for _, p := range c.policies {
		if earlier.policy(p.name()) != p {
			changed = append(changed, p)
		}
	}
	for _, p := range earlier.policies {
		if c.policy(p.name()) == nil {
			changed = append(changed, &policyState{record: &api.PolicyRecord{Name: p.name()}})
		}
	}
	return changed
}

// loadCatalog returns the last catalog among the changes, or nil. It reads only the revisions that are new.
func (f *Fleet) loadCatalog(ctx context.Context, changes []store.Change) (*catalog, error) {
	for _, change := range slices.Backward(changes) {
		if _, ok := catalogTable.Match(change); !ok {
			continue
		}
		stored, err := catalogTable.Decode(change)
		if err != nil {
			return nil, err
		}
		known, next := f.currentCatalog(), &catalog{}
		for _, record := range stored.GetPolicies() {
			p, err := f.loadPolicy(ctx, known, record)
			if err != nil {
				return nil, err
			}
			next.policies = append(next.policies, p)
		}
		return next, nil
	}
	return nil, nil
}

func (f *Fleet) loadPolicy(ctx context.Context, known *catalog, record *api.PolicyRecord) (p *policyState, err error) {
	if p = known.policy(record.GetName()); p != nil && proto.Equal(p.record, record) {
		return p, nil
	}
	p = &policyState{record: record}
	if p.stable, err = f.loadRevision(ctx, known, record.GetName(), record.GetStable()); err != nil {
		return nil, err
	}
	p.candidate, err = f.loadRevision(ctx, known, record.GetName(), record.GetCandidate())
	return p, err
}

// loadRevision returns nil for an empty ID.
func (f *Fleet) loadRevision(ctx context.Context, known *catalog, name, id string) (*revision, error) {
	if r := known.live(name, id); r != nil || id == "" {
		return r, nil
	}
	stored, err := bodyTable.Get(ctx, f.store, id)
	if err != nil {
		return nil, err
	}
	if stored == nil || stored.GetRevision().GetPolicy() != name {
		return nil, status.Errorf(codes.NotFound,
			"policy %s has no such revision; the hub keeps the content of the latest %d", name, keptRevisions)
	}
	return decodeRevision(stored.GetRevision(), stored.GetBody())
}

func (f *Fleet) currentCatalog() *catalog {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.catalog
}

// lineage returns a policy's revisions, newest first.
func (c *cache) lineage(p *policyState) []*api.RevisionRecord {
	if p == nil {
		return nil
	}
	var records []*api.RevisionRecord
	for r := c.history[p.record.GetNewest()]; r != nil; r = c.history[r.GetParent()] {
		records = append(records, r)
	}
	return records
}

// issued reports whether this store has committed the revision.
func (c *cache) issued(a assignment) bool {
	p, meta := c.catalog.policy(a.policy), c.history[a.revision].GetRevision()
	return p != nil && meta.GetPolicy() == a.policy &&
		meta.GetNumber() <= c.history[p.record.GetNewest()].GetRevision().GetNumber()
}
