package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// AuditLimit is the number of audit entries kept.
	AuditLimit = 100_000
	// Defragmenting stops a member for a moment, so it has to free this much, and half of the file.
	defragmentBytes = 64 << 20
	maintenanceTime = 5 * time.Minute
)

// maintain keeps the store small. Every replica does so; each step is harmless when repeated.
func (s *Store) maintain(ctx context.Context, interval time.Duration) {
	var history compaction
	// The jitter keeps replicas from defragmenting different members at once.
	for pause(ctx, interval/2+rand.N(interval)) {
		round, cancel := context.WithTimeout(ctx, maintenanceTime)
		err := s.maintainOnce(round, &history)
		cancel()
		if err != nil && ctx.Err() == nil {
			s.log.Warn("could not compact the store", "error", err)
		}
	}
}

// compaction keeps one round of history, for watches that are behind.
type compaction struct{ done, next int64 }

func (s *Store) maintainOnce(ctx context.Context, history *compaction) error {
	current, err := s.Revision(ctx)
	if err != nil {
		return err
	}
	if s.full.Load() {
		return s.recoverSpace(ctx, current)
	}
	if current == history.done {
		return nil
	}
	if history.next > history.done {
		if err := s.compact(ctx, min(history.next, current)); err != nil {
			return err
		}
	}
	history.done, history.next = history.next, current
	return errors.Join(s.trimAudit(ctx, AuditLimit), s.defragment(ctx, defragmentBytes))
}

func (s *Store) compact(ctx context.Context, revision int64) error {
	_, err := s.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return fmt.Errorf("compact: %w", err)
	}
	return nil
}

// recoverSpace lifts etcd's alarm, which refuses all writes until somebody does. If the store is still too large,
// the next write raises it again.
func (s *Store) recoverSpace(ctx context.Context, current int64) error {
	if err := errors.Join(s.compact(ctx, current), s.defragment(ctx, 0)); err != nil {
		return err
	}
	list, err := s.client.AlarmList(ctx)
	if err != nil {
		return fmt.Errorf("list alarms: %w", err)
	}
	for _, alarm := range list.Alarms {
		if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
			continue
		}
		if _, err := s.client.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
			return fmt.Errorf("lift the space alarm: %w", err)
		}
	}
	s.full.Store(false)
	return nil
}

// defragment returns free pages to the disk, one member at a time. With a zero threshold it always does.
func (s *Store) defragment(ctx context.Context, threshold int64) error {
	worthwhile := func(size, used int64) bool { return threshold == 0 || size-used >= max(threshold, used) }
	if e := s.embedded; e != nil {
		backend := e.etcd.Server.Backend()
		if !worthwhile(backend.Size(), backend.SizeInUse()) {
			return nil
		}
		if err := e.checkSpace(backend.SizeInUse()); err != nil {
			return err
		}
		// The in-process client's Defragment panics.
		return e.etcd.Server.Defragment()
	}
	var failures []error
	for _, endpoint := range s.client.Endpoints() {
		status, err := request(ctx, s, func(ctx context.Context) (*clientv3.StatusResponse, error) {
			return s.client.Status(ctx, endpoint)
		})
		if err == nil && worthwhile(status.DbSize, status.DbSizeInUse) {
			_, err = s.client.Defragment(ctx, endpoint)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("defragment %s: %w", endpoint, err))
		}
	}
	return errors.Join(failures...)
}

func (s *Store) trimAudit(ctx context.Context, keep int64) error {
	counted, err := s.get(ctx, Audit.key(""), clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil || counted.Count <= keep {
		return err
	}
	oldest, err := s.get(ctx, Audit.key(""), clientv3.WithPrefix(), clientv3.WithKeysOnly(),
		clientv3.WithLimit(counted.Count-keep), clientv3.WithRev(counted.Header.Revision))
	if err != nil {
		return err
	}
	last, _ := Audit.Match(changeOf(oldest.Kvs[len(oldest.Kvs)-1]))
	tx := s.Begin(ctx)
	Audit.DeleteRange(tx, "", last+"\x00")
	_, err = tx.Commit()
	return err
}
