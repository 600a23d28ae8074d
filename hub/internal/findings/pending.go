package findings

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

const (
	// maxChunkRecords is how many records of one cluster wait for one write; the newest are kept.
	maxChunkRecords = 200
	// maxCountedPolicies bounds a cluster's counters. Further policies are counted together, under no name.
	maxCountedPolicies = 1000

	maxFieldBytes   = 256
	maxMessageBytes = 1024
)

// pending is what waits to be written. It grows with the number of clusters, never with that of denials.
type pending struct {
	activity    map[string]*clusterActivity
	records     int
	reports     map[string]*api.StoredFindings
	reportBytes int
	forgotten   map[string]bool
}

// clusterActivity is what one cluster has added since its last write.
type clusterActivity struct {
	cluster string
	totals  *api.ActivityTotals
	denials []*api.Denial
}

func newPending() pending {
	return pending{
		activity: map[string]*clusterActivity{}, reports: map[string]*api.StoredFindings{}, forgotten: map[string]bool{},
	}
}

func (p *pending) empty() bool { return len(p.activity)+len(p.reports)+len(p.forgotten) == 0 }

// addActivity returns how many records the agent or this call dropped.
func (p *pending) addActivity(cluster string, activity *api.Activity, now time.Time) (dropped uint64) {
	a := p.activity[cluster]
	if a == nil {
		a = &clusterActivity{cluster: cluster, totals: &api.ActivityTotals{}}
	}
	for _, counts := range activity.GetCounts() {
		// A shadow stopped no request; its records are kept, marked, and its counts are the rollout's.
		if !counts.GetShadow() {
			addCounts(a.totals, clip.Text(counts.GetPolicy(), maxFieldBytes), counts)
		}
	}

	// However full the queue, a cluster may have one record in it.
	had := len(a.denials)
	room := max(1, min(maxChunkRecords, had+maxRecords-p.records))
	incoming := activity.GetDenials()
	for _, denial := range newest(incoming, room) {
		a.denials = append(a.denials, tidyDenial(cluster, denial, now))
	}
	a.denials = slices.Delete(a.denials, 0, max(0, len(a.denials)-room))
	p.records += len(a.denials) - had
	dropped = activity.GetDropped() + uint64(had+len(incoming)-len(a.denials))
	a.totals.Dropped += dropped

	// Requests that were only reviewed are no reason to write.
	if len(a.denials) > 0 || len(a.totals.Policies) > 0 || a.totals.Dropped > 0 {
		p.activity[cluster] = a
	}
	return dropped
}

func (p *pending) takeActivity(cluster string) *clusterActivity {
	a := p.activity[cluster]
	if a != nil {
		p.records -= len(a.denials)
		delete(p.activity, cluster)
	}
	return a
}

// setReport replaces a waiting report, or with nil removes it.
func (p *pending) setReport(key string, report *api.StoredFindings) {
	p.reportBytes += len(report.GetBody()) - len(p.reports[key].GetBody())
	setOrDelete(p.reports, key, report)
}

func (p *pending) forget(cluster string) {
	p.takeActivity(cluster)
	for _, kind := range kinds {
		p.setReport(reportKey(kind, cluster), nil)
	}
	p.forgotten[cluster] = true
}

// addCounts replaces the policy's entry rather than changing it, since entries are shared with readers.
func addCounts(totals *api.ActivityTotals, policy string, more counted) {
	if nothing(more) {
		return
	}
	if totals.Policies == nil {
		totals.Policies = map[string]*api.ActivityCounts{}
	}
	if totals.Policies[policy] == nil && len(totals.Policies) >= maxCountedPolicies {
		policy = ""
	}
	totals.Policies[policy] = plus(totals.Policies[policy], more)
}

// counted is whatever has the three counters.
type counted interface {
	GetDenied() uint64
	GetWarned() uint64
	GetAudited() uint64
}

func plus(a, b counted) *api.ActivityCounts {
	return &api.ActivityCounts{Denied: a.GetDenied() + b.GetDenied(), Warned: a.GetWarned() + b.GetWarned(), Audited: a.GetAudited() + b.GetAudited()}
}

func nothing(c counted) bool { return c.GetDenied()|c.GetWarned()|c.GetAudited() == 0 }

func sumTotals(a, b *api.ActivityTotals) *api.ActivityTotals {
	sum := &api.ActivityTotals{Policies: maps.Clone(a.GetPolicies()), Dropped: a.GetDropped() + b.GetDropped()}
	for policy, counts := range b.GetPolicies() {
		addCounts(sum, policy, counts)
	}
	return sum
}

// tidyDenial copies a record within bounds, and names the cluster that the stream proved.
func tidyDenial(cluster string, d *api.Denial, now time.Time) *api.Denial {
	field := func(text string) string { return clip.Text(text, maxFieldBytes) }
	when := now
	if d.GetTime().IsValid() {
		when = d.GetTime().AsTime()
	}
	return &api.Denial{
		Time: timestamppb.New(when), Cluster: cluster, Policy: field(d.GetPolicy()), Rule: field(d.GetRule()),
		RevisionId: field(d.GetRevisionId()), RevisionNumber: d.GetRevisionNumber(), Action: field(d.GetAction()),
		Shadow: d.GetShadow(), User: field(d.GetUser()), Operation: field(d.GetOperation()), Kind: field(d.GetKind()),
		Namespace: field(d.GetNamespace()), Name: field(d.GetName()), Message: clip.Text(d.GetMessage(), maxMessageBytes),
		DryRun: d.GetDryRun(), Error: d.GetError(),
	}
}

func newest[T any](items []T, n int) []T { return items[max(0, len(items)-n):] }

func setOrDelete[K comparable, V any](m map[K]*V, key K, value *V) {
	if value == nil {
		delete(m, key)
	} else {
		m[key] = value
	}
}
