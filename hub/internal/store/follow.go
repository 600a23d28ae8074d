package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

const (
	relistDelay = 500 * time.Millisecond
	// etcd drops a request for progress while the watch is catching up, so it has to be repeated.
	progressInterval = 20 * time.Millisecond
)

// Follower hands the records under a prefix, and then every change to them, to a function.
type Follower struct {
	store  *Store
	prefix string
	apply  func([]Change) error
	// known has the revision of each record handed on, so that a new listing yields only differences.
	known map[string]int64
	done  chan struct{}

	mu       sync.Mutex
	revision int64
	advanced chan struct{}
	relist   context.CancelFunc
}

// Follow calls apply with the existing records and returns. Until ctx ends or the store closes it then calls apply,
// from one goroutine, with each batch of changes. A transaction is never split between batches. After an error from
// etcd or from apply, the next batch holds whatever differs from the batches that succeeded.
func (s *Store) Follow(ctx context.Context, prefix string, apply func([]Change) error) (*Follower, error) {
	f := &Follower{
		store: s, prefix: root + prefix, apply: apply, known: map[string]int64{},
		done: make(chan struct{}), advanced: make(chan struct{}), relist: func() {},
	}
	if err := f.list(ctx); err != nil {
		return nil, fmt.Errorf("list %s: %w", prefix, err)
	}
	s.workers.Go(func() {
		defer close(f.done)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.lifetime, cancel)()
		f.run(ctx)
	})
	return f, nil
}

// Done is closed once apply will not be called again.
func (f *Follower) Done() <-chan struct{} { return f.done }

func (f *Follower) run(ctx context.Context) {
	for {
		err := f.watch(ctx)
		if ctx.Err() != nil {
			return
		}
		f.store.log.Warn("lost the watch on the store; reading it again", "prefix", f.prefix, "error", err)
		for err != nil {
			if !pause(ctx, relistDelay) {
				return
			}
			err = f.list(ctx)
		}
	}
}

func (f *Follower) list(ctx context.Context) error {
	var changes []Change
	present := make(map[string]bool, len(f.known))
	revision, err := f.store.scan(ctx, f.prefix, func(kv *mvccpb.KeyValue, revision int64) error {
		change := changeOf(kv)
		present[change.Key] = true
		// An etcd that was restored from a snapshot uses revisions again, so they say nothing about the values.
		if revision < f.revision || f.known[change.Key] != change.Revision {
			changes = append(changes, change)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for key := range f.known {
		if !present[key] {
			changes = append(changes, Change{Key: key, Deleted: true, Revision: revision})
		}
	}
	return f.deliver(changes, revision)
}

func (f *Follower) watch(ctx context.Context) error {
	ctx, cancel := context.WithCancel(f.onOwnStream(ctx))
	defer cancel()
	f.mu.Lock()
	f.relist = cancel
	f.mu.Unlock()

	for response := range f.store.client.Watch(ctx, f.prefix, clientv3.WithPrefix(), clientv3.WithRev(f.revision+1)) {
		if err := response.Err(); err != nil {
			return err
		}
		revision := f.revision
		if response.IsProgressNotify() {
			revision = max(revision, response.Header.Revision)
		}
		changes := make([]Change, len(response.Events))
		for i, event := range response.Events {
			changes[i] = changeOf(event.Kv)
			changes[i].Deleted = event.Type == clientv3.EventTypeDelete
			revision = changes[i].Revision
		}
		if err := f.deliver(changes, revision); err != nil {
			return err
		}
	}
	return errors.New("the watch ended")
}

// onOwnStream gives the watch a stream to itself; etcd's client groups watches by their metadata. On a shared stream
// a slow follower would delay the others, and etcd reports progress only when all of them have caught up.
func (f *Follower) onOwnStream(ctx context.Context) context.Context {
	return clientv3.WithRequireLeader(metadata.NewOutgoingContext(ctx, metadata.Pairs("follower", fmt.Sprintf("%p", f))))
}

func (f *Follower) deliver(changes []Change, revision int64) error {
	if len(changes) > 0 {
		if err := f.apply(changes); err != nil {
			return err
		}
	}
	for _, change := range changes {
		if change.Deleted {
			delete(f.known, change.Key)
		} else {
			f.known[change.Key] = change.Revision
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.revision = revision
	close(f.advanced)
	f.advanced = make(chan struct{})
	return nil
}

func (f *Follower) position() (int64, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.revision, f.advanced
}

// Revision returns the revision up to which everything has been applied.
func (f *Follower) Revision() int64 {
	revision, _ := f.position()
	return revision
}

// Sync returns once everything that any replica committed before the call has been applied.
func (f *Follower) Sync(ctx context.Context) error {
	before := f.Revision()
	revision, err := f.store.Revision(ctx)
	if err != nil {
		return err
	}
	if revision < before {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.relist()
		return fmt.Errorf("%w: etcd went back from revision %d to %d", ErrUnavailable, before, revision)
	}
	return f.Wait(ctx, revision)
}

// Wait returns once everything up to a revision has been applied.
func (f *Follower) Wait(ctx context.Context, revision int64) error {
	if f.Revision() >= revision {
		return nil
	}
	_, err := request(ctx, f.store, func(ctx context.Context) (struct{}, error) {
		ask := time.NewTimer(0)
		defer ask.Stop()
		for {
			current, advanced := f.position()
			if current >= revision {
				return struct{}{}, nil
			}
			select {
			case <-advanced:
			case <-ask.C:
				// The revision may belong to a write under another prefix, which this watch never hears of.
				_ = f.store.client.RequestProgress(f.onOwnStream(ctx)) // Repeated below.
				ask.Reset(progressInterval)
			case <-f.done:
				return struct{}{}, errors.New("the hub is stopping")
			case <-ctx.Done():
				return struct{}{}, ctx.Err()
			}
		}
	})
	return err
}
