package fleet

import (
	"context"
	"errors"
	"maps"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// prefix holds the tables that every replica caches, store.Clusters among them. A listing gives them in the order
// of their names, which puts clusters before the sessions that refer to them.
const prefix = "fleet/"

// only is the name of the record in a table that has one.
const only = "current"

var (
	ledgerTable   = store.NewTable[*api.Ledger](prefix + "ledger")
	catalogTable  = store.NewTable[*api.Catalog](prefix + "catalog")
	revisionTable = store.NewTable[*api.RevisionRecord](prefix + "revisions")
	sessionTable  = store.NewTable[*api.SessionBatch](prefix + "sessions")
	replicaTable  = store.NewTable[*api.ReplicaRecord](prefix + "replicas")
	tallyTable    = store.NewTable[*api.TallyRecord](prefix + "tallies")
	jobTable      = store.NewTable[*api.JobRecord](prefix + "jobs")
	// joinTable is written by each join, so that an edit can tell whether it has seen every cluster.
	joinTable = store.NewTable[*api.ClusterRecord](prefix + "joins")

	bodyTable   = store.NewTable[*api.RevisionBody]("bodies")
	answerTable = store.NewTable[*api.PlanAnswer]("answers")
)

// cache is the store's records under prefix. Messages in it are replaced, never changed.
type cache struct {
	ledger         *api.Ledger
	ledgerRevision int64
	joinRevision   int64
	catalog        *catalog
	history        map[string]*api.RevisionRecord

	members map[string]*member
	// byName is members in order, or nil after one has come or gone.
	byName   []*member
	batches  map[string]*batch
	replicas map[string]bool
	tallies  map[string]*api.TallyRecord
	jobs     map[string]*job
}

func newCache() cache {
	return cache{
		catalog: &catalog{}, history: map[string]*api.RevisionRecord{}, members: map[string]*member{},
		batches: map[string]*batch{}, replicas: map[string]bool{}, jobs: map[string]*job{},
	}
}

// member is one cluster. All of it is guarded by Fleet.mu.
type member struct {
	record         *api.ClusterRecord
	recordRevision int64
	labels         labels.Set

	// What the cluster should enforce; content identifies the other two.
	target     *assignmentSet
	breakGlass *api.BreakGlass
	content    string

	// What it last said. When this replica has the stream, these are ahead of the store.
	session *api.SessionRecord
	running *assignmentSet
	stream  *stream
	// stored is its latest session in the store, and home the batch that has it.
	stored sessionVersion
	home   *batch
	// lastActivity is the id of the latest Activity that this replica counted.
	lastActivity uint64

	view *Cluster
}

// apply takes a batch of changes into the cache as one step.
func (f *Fleet) apply(ctx context.Context, changes []store.Change) error {
	next, err := f.loadCatalog(ctx, changes)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()

	// Nothing is offered to a stream before the end, when the ledger and the rest agree.
	touched := map[*member]struct{}{}
	memo := &transitions{}
	everyone := next != nil && f.adopt(next)
	var failures []error
	for _, change := range changes {
		failures = append(failures, errors.Join(
			f.applyBatch(change),
			on(store.Clusters, change, func(name string, r *api.ClusterRecord) {
				if m := f.applyCluster(name, r, change.Revision, memo); m != nil {
					touched[m] = struct{}{}
				}
			}),
			on(ledgerTable, change, func(_ string, r *api.Ledger) { everyone = f.applyLedger(r, change) || everyone }),
			on(joinTable, change, func(string, *api.ClusterRecord) { f.joinRevision = revisionOf(change) }),
			on(revisionTable, change, func(id string, r *api.RevisionRecord) { setOrDelete(f.history, id, r) }),
			on(replicaTable, change, f.applyReplica),
			on(tallyTable, change, f.applyTally),
			on(jobTable, change, f.applyJob),
		))
	}
	now := time.Now()
	if everyone {
		for _, m := range f.members {
			f.reconcile(m, now)
		}
		f.touchPolicies()
		return errors.Join(failures...)
	}
	for m := range touched {
		f.reconcile(m, now)
	}
	return errors.Join(failures...)
}

// on calls handle if the change is to the table; a deleted record is nil.
func on[T proto.Message](table store.Table[T], change store.Change, handle func(name string, record T)) error {
	name, ok := table.Match(change)
	if !ok {
		return nil
	}
	record, err := table.Decode(change)
	if err == nil {
		handle(name, record)
	}
	return err
}

// revisionOf is what a transaction must expect of a record after the change.
func revisionOf(change store.Change) int64 {
	if change.Deleted {
		return 0
	}
	return change.Revision
}

func setOrDelete[V comparable](m map[string]V, key string, value V) {
	if value == *new(V) {
		delete(m, key)
	} else {
		m[key] = value
	}
}

// applyLedger reports whether the change may hold or release clusters.
func (f *Fleet) applyLedger(ledger *api.Ledger, change store.Change) bool {
	before := f.ledger
	f.ledger, f.ledgerRevision, f.latest = ledger, revisionOf(change), nil
	clear(f.frames)
	if before != nil && !knows(ledger, positionOf(before)) {
		// etcd was put back to a snapshot under a running hub. Every agent has to say again what it runs.
		f.log.Warn("the store has gone back to an earlier state; clusters that are ahead of it will be held")
		f.ownTerm = ""
		f.dropStreams("the hub's store has gone back to an earlier state")
	}
	return before.GetSuspended() != ledger.GetSuspended()
}

// applyCluster returns the member, unless it was removed.
func (f *Fleet) applyCluster(name string, record *api.ClusterRecord, revision int64, memo *transitions) *member {
	m := f.members[name]
	if record == nil {
		if m != nil {
			f.remove(m)
		}
		return nil
	}
	if m == nil {
		m = &member{running: f.sets.empty}
		f.members[name], f.byName = m, nil
	}
	if m.record == nil || !maps.Equal(m.record.GetLabels(), record.GetLabels()) {
		m.labels = policy.ClusterLabels(name, record.GetLabels())
		m.target = memo.apply(f.sets, f.sets.empty, f.catalog.policies, m.labels)
	}
	m.record, m.recordRevision = record, revision
	if record.GetRevoked() {
		f.endStream(m, errRevoked)
	}
	return m
}

func (f *Fleet) remove(m *member) {
	f.endStream(m, errRevoked)
	delete(f.members, m.record.GetName())
	delete(f.unsaved, m)
	m.moveTo(nil)
	f.byName = nil
	f.touch(m)
	if f.findings != nil {
		f.findings.Forget(m.record.GetName())
	}
}

func (f *Fleet) applyTally(name string, record *api.TallyRecord) {
	// Snapshots share the map.
	tallies := make(map[string]*api.TallyRecord, len(f.tallies)+1)
	maps.Copy(tallies, f.tallies)
	setOrDelete(tallies, name, record)
	f.tallies = tallies
	f.touchPolicies()
}

// adopt makes a catalog current and gives each cluster its new target. It reports whether any policy changed.
func (f *Fleet) adopt(next *catalog) bool {
	changed := next.changedSince(f.catalog)
	f.catalog = next
	memo := &transitions{}
	for _, m := range f.members {
		m.target = memo.apply(f.sets, m.target, changed, m.labels)
	}
	return len(changed) > 0
}
