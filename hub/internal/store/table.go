package store

import (
	"context"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Tables that several packages use. The others are declared by their owners.
var (
	// Clusters holds the members by name. Labels may change only together with the fleet's Admit.
	Clusters = NewTable[*api.ClusterRecord]("fleet/clusters")
	// Audit holds what Tx.Audit wrote, under names that sort by time.
	Audit = NewTable[*api.AuditEntry]("audit")
)

// Table is the records of one type, by name.
type Table[T proto.Message] struct{ prefix string }

// NewTable names a table. No table's path may be a folder of another's.
func NewTable[T proto.Message](path string) Table[T] { return Table[T]{prefix: path + "/"} }

// Record is a value with its name and the store revision that last wrote it.
type Record[T proto.Message] struct {
	Name     string
	Value    T
	Revision int64
}

// Range chooses records of a table. The zero value chooses all, in order of name.
type Range struct {
	Prefix string
	// After continues a listing behind the record of this name.
	After      string
	Limit      int
	Descending bool
}

// Prefix is what the keys of the table's records start with.
func (t Table[T]) Prefix() string { return t.prefix }

func (t Table[T]) key(name string) string { return root + t.prefix + name }

// Get reads the latest value of a record, or nil if there is none.
func (t Table[T]) Get(ctx context.Context, s *Store, name string) (T, error) {
	return t.Read(s.Begin(ctx), name)
}

// Read is Get within a transaction, which then commits only if the record has not changed.
func (t Table[T]) Read(tx *Tx, name string) (value T, err error) {
	response, err := tx.store.get(tx.ctx, t.key(name))
	if err != nil {
		return value, fmt.Errorf("read %s%s: %w", t.prefix, name, err)
	}
	if len(response.Kvs) == 0 {
		t.Expect(tx, name, 0)
		return value, nil
	}
	t.Expect(tx, name, response.Kvs[0].ModRevision)
	return t.Decode(changeOf(response.Kvs[0]))
}

// Expect lets the transaction commit only if the record was last written at this revision; zero means absent.
func (t Table[T]) Expect(tx *Tx, name string, revision int64) { tx.expect(t.key(name), revision) }

// Put writes a record. A transaction may write each record once.
func (t Table[T]) Put(tx *Tx, name string, value T) { t.PutLeased(tx, name, value, 0) }

// PutLeased writes a record that is deleted when the lease ends.
func (t Table[T]) PutLeased(tx *Tx, name string, value T, lease Lease) {
	encoded, err := proto.Marshal(value)
	if err != nil {
		tx.err = fmt.Errorf("encode %s%s: %w", t.prefix, name, err)
	}
	tx.put(t.key(name), string(encoded), lease)
}

// Delete removes a record, if it exists.
func (t Table[T]) Delete(tx *Tx, name string) {
	tx.ops = append(tx.ops, clientv3.OpDelete(t.key(name)))
}

// DeleteRange removes the records from one name up to, but not including, another.
func (t Table[T]) DeleteRange(tx *Tx, from, to string) {
	tx.ops = append(tx.ops, clientv3.OpDelete(t.key(from), clientv3.WithRange(t.key(to))))
}

// List reads records as they were at one moment.
func (t Table[T]) List(ctx context.Context, s *Store, r Range) ([]Record[T], error) {
	from := t.key(r.Prefix)
	to := clientv3.GetPrefixRangeEnd(from)
	order := clientv3.SortNone
	if r.Descending {
		order = clientv3.SortDescend
		if r.After != "" {
			to = min(to, t.key(r.After))
		}
	} else if r.After != "" {
		from = max(from, t.key(r.After)+"\x00")
	}
	response, err := s.get(ctx, from, clientv3.WithRange(to), clientv3.WithLimit(int64(r.Limit)),
		clientv3.WithSort(clientv3.SortByKey, order))
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", t.prefix, err)
	}
	records := make([]Record[T], len(response.Kvs))
	for i, kv := range response.Kvs {
		change := changeOf(kv)
		records[i].Name, _ = t.Match(change)
		records[i].Revision = kv.ModRevision
		if records[i].Value, err = t.Decode(change); err != nil {
			return nil, err
		}
	}
	return records, nil
}

// Change is a write to, or the deletion of, one record.
type Change struct {
	// Key is the table's prefix and the record's name.
	Key      string
	Value    []byte
	Deleted  bool
	Revision int64
}

func changeOf(kv *mvccpb.KeyValue) Change {
	return Change{Key: string(kv.Key[len(root):]), Value: kv.Value, Revision: kv.ModRevision}
}

// Match returns the name of the changed record, if it is in this table.
func (t Table[T]) Match(c Change) (string, bool) { return strings.CutPrefix(c.Key, t.prefix) }

// Decode returns the new value of a changed record, or nil if it was deleted.
func (t Table[T]) Decode(c Change) (value T, err error) {
	if c.Deleted {
		return value, nil
	}
	decoded := value.ProtoReflect().New().Interface()
	if err := proto.Unmarshal(c.Value, decoded); err != nil {
		return value, fmt.Errorf("decode %s: %w", c.Key, err)
	}
	return decoded.(T), nil
}
