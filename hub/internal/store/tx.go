package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

// By default etcd takes 128 operations and 1.5 MiB in a transaction. These leave room for one more large record.
const (
	batchOps   = 120
	batchBytes = 512 << 10
)

// Tx collects conditions and writes, which Commit applies together or not at all. Reads do not see its own writes.
type Tx struct {
	ctx        context.Context
	store      *Store
	conditions []clientv3.Cmp
	ops        []clientv3.Op
	bytes      int
	err        error
}

// Begin starts a transaction. One that is never committed needs no cleaning up.
func (s *Store) Begin(ctx context.Context) *Tx { return &Tx{ctx: ctx, store: s} }

// Update runs change and commits what it wrote, starting again while other writers get in between.
// It returns the revision of the write, or zero if there was nothing to write.
func (s *Store) Update(ctx context.Context, change func(*Tx) error) (int64, error) {
	for attempt := 1; ; attempt++ {
		tx := s.Begin(ctx)
		if err := change(tx); err != nil {
			return 0, err
		}
		revision, err := tx.Commit()
		if !errors.Is(err, ErrConflict) {
			return revision, err
		}
		if !pause(ctx, rand.N(time.Duration(min(attempt, 25))*2*time.Millisecond)) {
			return 0, ctx.Err()
		}
	}
}

// Batch calls write for each of n items, committing whenever a transaction is full. It is not atomic: after an
// error, or a conflict, a first part of the items has been written.
func (s *Store) Batch(ctx context.Context, n int, write func(tx *Tx, i int)) (revision int64, err error) {
	for i := 0; i < n && err == nil; {
		tx := s.Begin(ctx)
		for ; i < n && !tx.Full(); i++ {
			write(tx, i)
		}
		var committed int64
		committed, err = tx.Commit()
		revision = max(revision, committed)
	}
	return revision, err
}

// Context returns the context that the transaction began with.
func (tx *Tx) Context() context.Context { return tx.ctx }

// Full reports whether a batch should be committed before more is added.
func (tx *Tx) Full() bool {
	return len(tx.ops) >= batchOps || len(tx.conditions) >= batchOps || tx.bytes >= batchBytes
}

// Audit records who made the transaction's change.
func (tx *Tx) Audit(user, action, subject, detail string) {
	now := time.Now()
	name := fmt.Sprintf("%019d-%08x", now.UnixNano(), rand.Uint32())
	Audit.Put(tx, name, &api.AuditEntry{
		Time: timestamppb.New(now), User: user, Action: action, Subject: subject, Detail: detail,
	})
}

func (tx *Tx) put(key, value string, lease Lease) {
	tx.bytes += len(key) + len(value)
	tx.ops = append(tx.ops, clientv3.OpPut(key, value, clientv3.WithLease(clientv3.LeaseID(lease))))
}

func (tx *Tx) expect(key string, revision int64) {
	tx.conditions = append(tx.conditions, clientv3.Compare(clientv3.ModRevision(key), "=", revision))
}

// Commit applies the writes and returns their revision, or zero if there are none. It returns ErrConflict if a
// record that was read or expected has changed.
func (tx *Tx) Commit() (int64, error) {
	if tx.err != nil || len(tx.ops) == 0 {
		return 0, tx.err
	}
	s := tx.store
	if s.embedded != nil {
		if err := s.embedded.checkSpace(0); err != nil {
			return 0, err
		}
	}
	response, err := request(tx.ctx, s, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return s.client.Txn(ctx).If(tx.conditions...).Then(tx.ops...).Commit()
	})
	if err != nil {
		return 0, err
	}
	if !response.Succeeded {
		return 0, ErrConflict
	}
	return response.Header.Revision, nil
}
