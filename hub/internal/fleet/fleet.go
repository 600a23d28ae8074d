// Package fleet is the hub's picture of its clusters and policies: it caches the store, holds the agents' streams,
// answers for status and makes every change to what clusters enforce.
//
// Replicas have no leader. What a cluster should enforce is a pure function of the catalog and its own record, and
// each change to those is a compare-and-swap on the ledger. Errors are gRPC statuses or wrap one of the store's.
package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// Findings takes what agents observe. Its methods must not block.
type Findings interface {
	RecordActivity(cluster string, activity *api.Activity)
	RecordFindings(cluster string, findings *api.Findings)
	Forget(cluster string)
}

// Options are a Fleet's dependencies. Only Store is required.
type Options struct {
	Store    *store.Store
	Findings Findings
	// TrustBundle returns the CA certificates for agents, and a channel that is closed when they change.
	TrustBundle func() (pem []byte, changed <-chan struct{})
	Metrics     prometheus.Registerer
	Logger      *slog.Logger
	Timing      Timing
}

// Timing holds the fleet's intervals; zero means the default.
type Timing struct {
	// After Heartbeat without a message either way the hub sends one, and after Silence without hearing any it gives up.
	Heartbeat, Silence time.Duration
	// Lease is how long a dead replica's clusters still count as connected.
	Lease time.Duration
	// Tick is the time between looks at rollouts, and over which status writes are gathered.
	Tick time.Duration
	// Sweep is the time between removals of records that nothing uses.
	Sweep time.Duration
}

// tendTicks are between looks at every stream.
const tendTicks = 5

func (t Timing) withDefaults() Timing {
	return Timing{
		Heartbeat: cmp.Or(t.Heartbeat, 15*time.Second),
		Silence:   cmp.Or(t.Silence, 40*time.Second),
		Lease:     cmp.Or(t.Lease, 15*time.Second),
		Tick:      cmp.Or(t.Tick, 200*time.Millisecond),
		Sweep:     cmp.Or(t.Sweep, time.Minute),
	}
}

// Fleet is one replica's view of the fleet.
type Fleet struct {
	store    *store.Store
	follower *store.Follower
	findings Findings
	timing   Timing
	log      *slog.Logger
	metrics  *metrics
	sets     *setPool
	// process is random, and begins the name of each replica record that this process makes.
	process string

	stop    context.CancelFunc
	workers sync.WaitGroup
	// editing is held during an edit, so that this replica's edits do not make each other start again.
	editing chan struct{}
	// answering bounds the plan answers being written at once.
	answering chan struct{}

	mu sync.Mutex
	cache
	liveness
	// ownTerm is the term that this process began, if the store may still have it.
	ownTerm string
	// woken are the streams that have something to send and no goroutine for it yet.
	woken   []*stream
	unsaved map[*member]struct{}
	// writing holds the content of the batches on their way to the store, which spares decoding them.
	writing map[string][]savedSession
	// counted holds admission results that are not yet in the store's tallies.
	counted map[string]*api.TallyRecord
	frames  map[frameKey]*frame
	trust   *api.SyncResponse
	// lastDigest was made at lastPosition.
	lastDigest   string
	lastPosition position

	// waits are the rollouts' states and reasons when they were last announced.
	waits    []string
	latest   *snapshot
	versions Versions
	changed  chan struct{}
}

// Start loads the fleet from the store and keeps it current until Close.
func Start(ctx context.Context, options Options) (*Fleet, error) {
	f := &Fleet{
		store: options.Store, findings: options.Findings, timing: options.Timing.withDefaults(),
		log: cmp.Or(options.Logger, slog.Default()), sets: newSetPool(), process: newID(),
		editing: make(chan struct{}, 1), answering: make(chan struct{}, 16),
		cache: newCache(), unsaved: map[*member]struct{}{}, counted: map[string]*api.TallyRecord{},
		frames: map[frameKey]*frame{},
	}
	f.metrics = newMetrics(options.Metrics, func() int64 { return f.follower.Revision() })
	ctx, f.stop = context.WithCancel(context.WithoutCancel(ctx))
	var err error
	if f.follower, err = f.store.Follow(ctx, prefix, func(changes []store.Change) error { return f.apply(ctx, changes) }); err != nil {
		f.stop()
		return nil, err
	}
	// A store that is full must not keep the hub from starting, or nothing would make room in it.
	f.checkIn(ctx)

	if options.TrustBundle != nil {
		changed := f.loadTrust(options.TrustBundle)
		f.workers.Go(func() { f.followTrust(ctx, options.TrustBundle, changed) })
	}
	f.every(ctx, f.timing.Lease/5, f.checkIn)
	f.every(ctx, tendTicks*f.timing.Tick, func(context.Context) { f.tend(time.Now()) })
	f.every(ctx, f.timing.Tick, f.logged("save the clusters' status", f.saveSessions))
	f.every(ctx, f.timing.Tick, f.logged("advance rollouts", f.driveRollouts))
	f.every(ctx, f.timing.Sweep, f.logged("remove unused records", f.sweep))
	return f, nil
}

// Close ends every stream and tells the other replicas. It may be called more than once.
func (f *Fleet) Close() {
	f.stop()
	f.workers.Wait()
	<-f.follower.Done()
	f.checkOut("the hub is stopping")
}

func (f *Fleet) every(ctx context.Context, interval time.Duration, work func(context.Context)) {
	f.workers.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				work(ctx)
			}
		}
	})
}

// logged reports the first of a run of failures of repeated work.
func (f *Fleet) logged(action string, work func(context.Context) error) func(context.Context) {
	failing := false
	return func(ctx context.Context) {
		err := work(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			f.log.Warn("could not "+action+"; trying again", "error", err)
		}
		failing = err != nil
	}
}

// newID returns 80 random bits as text.
func newID() string { return strings.ToLower(rand.Text()[:16]) }
