package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// refreshTimeout is how long a reader waits for the store before it is given the cache as it is.
const refreshTimeout = 3 * time.Second

// liveness is this replica's standing with the store. One lease vouches for all of its streams.
type liveness struct {
	// replica names this replica's record. It is empty while there is none, and then no agent is taken.
	replica string
	lease   store.Lease
	renewed time.Time
	// trouble is why the cache may be behind, and full why it cannot be saved.
	trouble, full string
	// disrupted is when a replica last started or ended, after which agents need a while to connect again.
	disrupted time.Time
}

// checkIn renews this replica's lease, or takes one, provided that the cache is keeping up.
func (f *Fleet) checkIn(ctx context.Context) {
	began := time.Now()
	f.mu.Lock()
	before := f.liveness
	f.mu.Unlock()

	bounded, cancel := context.WithTimeout(ctx, max(f.timing.Lease/3, refreshTimeout))
	defer cancel()
	err := f.follower.Sync(bounded)
	if err == nil && before.replica != "" {
		err = f.store.Renew(bounded, before.lease)
	} else if err == nil {
		err = f.register(ctx)
	}
	if err == nil && before.full != "" && before.replica != "" {
		// Only a write shows that there is room again.
		tx := f.store.Begin(bounded)
		replicaTable.PutLeased(tx, before.replica, &api.ReplicaRecord{}, before.lease)
		_, writeErr := tx.Commit()
		f.noteWrite(writeErr)
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil && before.replica != "" && (store.LeaseEnded(err) || time.Since(before.renewed) > f.timing.Lease) {
		// Another replica may still reach the store, and the agents should get their changes from it.
		f.checkOut(troubleOf(err))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil {
		f.renewed = began
	}
	f.setTrouble(&f.trouble, troubleOf(err))
}

func troubleOf(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, context.DeadlineExceeded):
		return store.ErrUnavailable.Error()
	case store.LeaseEnded(err):
		return "this replica was out of touch with the store for too long"
	}
	return err.Error()
}

func (f *Fleet) setTrouble(field *string, text string) {
	if (*field == "") != (text == "") {
		if text == "" {
			f.log.Info("the store works again")
		} else {
			f.log.Warn("status may be out of date", "reason", text)
		}
		f.versions.Clusters++
		f.touchPolicies()
	}
	*field = text
}

func (f *Fleet) register(ctx context.Context) error {
	lease, err := f.store.Grant(ctx, f.timing.Lease)
	if err != nil {
		return err
	}
	name := f.process + "-" + newID()[:4]
	tx := f.store.Begin(ctx)
	if f.store.Exclusive() {
		// The others are dead, and etcd has just given their leases a new life.
		replicaTable.DeleteRange(tx, "", name)
		replicaTable.DeleteRange(tx, name+"\x00", "\xff")
	}
	replicaTable.PutLeased(tx, name, &api.ReplicaRecord{}, lease)
	revision, err := tx.Commit()
	if err != nil {
		return err
	}
	if err := f.follower.Wait(ctx, revision); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.replica, f.lease, f.disrupted = name, lease, time.Now()
	return nil
}

// checkOut ends the streams and the lease. Their sessions are not rewritten: they lapse with the replica's record.
func (f *Fleet) checkOut(reason string) {
	f.mu.Lock()
	registered, lease := f.replica != "", f.lease
	f.replica = ""
	f.trouble = reason
	f.dropStreams(reason)
	f.mu.Unlock()
	if registered {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = f.store.Revoke(ctx, lease) // Otherwise it expires.
	}
}

func (f *Fleet) applyReplica(name string, record *api.ReplicaRecord) {
	setOrDelete(f.replicas, name, record != nil)
	if record == nil {
		f.disrupted = time.Now()
	}
	for _, m := range f.members {
		if m.session.GetReplica() == name {
			f.touch(m)
		}
	}
}

func (f *Fleet) connected(m *member) bool {
	return m.stream != nil || !m.session.GetClosed() && !f.isOwn(m.session) && f.replicas[m.session.GetReplica()]
}

// noteWrite keeps track of whether the store has room.
func (f *Fleet) noteWrite(err error) {
	if err == nil || errors.Is(err, store.ErrFull) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.setTrouble(&f.full, troubleOf(err))
	}
}

// Refresh returns once reads show every change that any replica had committed before the call. After an error they
// still answer, from what this replica last knew, and Stale says why.
func (f *Fleet) Refresh(ctx context.Context) error {
	f.mu.Lock()
	trouble := f.trouble
	f.mu.Unlock()
	if trouble != "" {
		return status.Error(codes.Unavailable, trouble)
	}
	bounded, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	err := f.follower.Sync(bounded)
	if err == nil || ctx.Err() != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setTrouble(&f.trouble, troubleOf(err))
	return status.Error(codes.Unavailable, f.trouble)
}

// Stale returns why this replica's view may be out of date, or nothing.
func (f *Fleet) Stale() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return cmp.Or(f.trouble, f.full)
}
