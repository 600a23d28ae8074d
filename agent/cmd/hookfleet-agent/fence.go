package main

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

var errDeposed = errors.New("this process has not renewed its lease in time, so another may lead")

// fence ends a term before anyone else can begin one. The elector alone does not: after a pause, as of a frozen
// machine, it tries to renew for its whole deadline, while the old leader undoes its successor's work.
//
// A pause can also fall between the check and a write. That write then names a resource version from before the
// check, so it fails if a successor has written.
type fence struct {
	resourcelock.Interface
	// limit is less than the lease's duration.
	limit time.Duration
	end   func()

	mu sync.Mutex
	// renewed is when the last successful renewal began.
	renewed time.Time
	// lapsed stays set, since someone else may have led even if a later renewal succeeds.
	lapsed bool
}

// Get ends the term when it finds another holder.
func (f *fence) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := f.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != f.Identity() {
		f.mu.Lock()
		f.lapsed = f.lapsed || !f.renewed.IsZero()
		f.mu.Unlock()
		_ = f.check() // The elector's next write reports it.
	}
	return record, raw, err
}

func (f *fence) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.renew(func() error { return f.Interface.Create(ctx, record) })
}

func (f *fence) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return f.renew(func() error { return f.Interface.Update(ctx, record) })
}

// renew refuses a lapsed term's write. The elector would give up the lease on the strength of what it saw before a
// pause, and so take it from the successor (tryRelease in client-go's leaderelection.go).
func (f *fence) renew(write func() error) error {
	began := time.Now()
	if err := f.check(); err != nil {
		return err
	}
	err := write()
	if f.check() == nil && err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.renewed = began
	}
	return err
}

// check ends the term if the lease may have run out.
func (f *fence) check() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	// The monotonic clock stands still while a machine is suspended, and Round drops it.
	if !f.renewed.IsZero() && max(time.Since(f.renewed), time.Since(f.renewed.Round(0))) > f.limit {
		f.lapsed = true
	}
	if !f.lapsed {
		return nil
	}
	f.end()
	return errDeposed
}

type fenceKey struct{}

// checkFence does nothing outside a term, as for the serve role and the election itself.
func checkFence(ctx context.Context) error {
	if f, ok := ctx.Value(fenceKey{}).(*fence); ok {
		return f.check()
	}
	return nil
}

// fencedTransport refuses the requests of a term that has lapsed.
type fencedTransport struct{ next http.RoundTripper }

func (t fencedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := checkFence(request.Context()); err != nil {
		if request.Body != nil {
			_ = request.Body.Close()
		}
		return nil, err
	}
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t fencedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }
