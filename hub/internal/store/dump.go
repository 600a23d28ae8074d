package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// pageSize is the number of records that one request reads.
const pageSize = 500

// ErrNotEmpty is returned by Load for a store that has records.
var ErrNotEmpty = errors.New("the store is not empty")

// Raw is a record of any table, as a backup holds it.
type Raw struct {
	Key   string
	Value []byte
}

// scan visits the keys under a prefix as they were at one revision, which it also returns.
func (s *Store) scan(ctx context.Context, prefix string, visit func(*mvccpb.KeyValue, int64) error) (int64, error) {
	var revision int64
	end := clientv3.GetPrefixRangeEnd(prefix)
	for from, more := prefix, true; more; {
		page, err := s.get(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return 0, err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		for _, kv := range page.Kvs {
			if err := visit(kv, revision); err != nil {
				return 0, err
			}
			from = string(kv.Key) + "\x00"
		}
		more = page.More
	}
	return revision, nil
}

// Dump visits every lasting record as it was at one moment. Their layout is that of FormatVersion.
func (s *Store) Dump(ctx context.Context, visit func(Raw) error) error {
	_, err := s.scan(ctx, root, func(kv *mvccpb.KeyValue, _ int64) error {
		if kv.Lease != 0 || string(kv.Key) == formatKey {
			return nil
		}
		return visit(Raw{Key: changeOf(kv).Key, Value: kv.Value})
	})
	return err
}

// Load fills an empty store with what Dump gave. It takes many transactions, so the store is marked incomplete, and
// Open refuses it, until a transaction with FinishLoad commits. An incomplete store may be loaded again.
func (s *Store) Load(ctx context.Context, records []Raw) error {
	existing, err := s.get(ctx, root, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	if existing.Count > 1 && !s.incomplete {
		return fmt.Errorf("%w: it has %d records", ErrNotEmpty, existing.Count-1)
	}
	start := s.Begin(ctx)
	start.put(formatKey, incompleteFormat, 0)
	start.ops = append(start.ops,
		clientv3.OpDelete(root, clientv3.WithRange(formatKey)),
		clientv3.OpDelete(formatKey+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(root))))
	if _, err := start.Commit(); err != nil {
		return err
	}
	_, err = s.Batch(ctx, len(records), func(tx *Tx, i int) { tx.put(root+records[i].Key, string(records[i].Value), 0) })
	return err
}

// FinishLoad marks a loaded store complete, together with the transaction's other writes.
func (tx *Tx) FinishLoad() { tx.put(formatKey, strconv.Itoa(FormatVersion), 0) }
