// Package store keeps the hub's records in etcd, which is either embedded or an external cluster.
//
// Records are protobuf messages in a Table. They are changed by Store.Update, and cached by a Mirror or a Follower.
package store

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// FormatVersion is the newest layout of records that this build understands.
const FormatVersion = 1

const (
	root      = "/hookfleet/"
	formatKey = root + "format"
	// incompleteFormat stands in place of the version while Load is at work.
	incompleteFormat = "restoring"
)

var (
	// ErrUnavailable means that etcd did not answer. A write that returns it may still have been applied.
	ErrUnavailable = errors.New("the hub's store is unavailable (etcd is unreachable or has lost quorum)")
	// ErrFull means that a write was refused for lack of space.
	ErrFull = errors.New("the hub's store is full")
	// ErrLocked is returned by Open for a folder that another process has open.
	ErrLocked = errors.New("another hub is using the data folder")
	// ErrNewerFormat is returned by Open for data that a later release wrote.
	ErrNewerFormat = errors.New("the store was written by a newer hub")
	// ErrConflict is returned by Commit when something that the transaction relied on has changed.
	ErrConflict = errors.New("the store changed during the transaction")
)

// Config says where the store is.
type Config struct {
	// Dir is the hub's data folder; the embedded etcd lives in its subfolder "store".
	Dir string
	// Endpoints selects an external etcd cluster instead.
	Endpoints []string
	TLS       *tls.Config
	// QuotaBytes bounds the embedded database. The default is etcd's, 2 GiB.
	QuotaBytes int64
	// Timeout bounds each request. The default is 10 s.
	Timeout time.Duration
	// MaintenanceInterval is the time between compactions. The default is a minute.
	MaintenanceInterval time.Duration
	// ForLoad accepts a store that an interrupted Load left incomplete.
	ForLoad bool
	Logger  *slog.Logger
}

// Store is an open connection to the hub's records.
type Store struct {
	client   *clientv3.Client
	embedded *embedded // nil with an external cluster
	timeout  time.Duration
	log      *slog.Logger
	// full is set when etcd refuses a write for lack of space, until maintenance has made room.
	full atomic.Bool
	// incomplete is set if Open found what an interrupted Load left.
	incomplete bool

	lifetime context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
}

// Open connects to the store, creating it if it is empty, and maintains it until Close.
func Open(ctx context.Context, config Config) (*Store, error) {
	s := &Store{timeout: cmp.Or(config.Timeout, 10*time.Second), log: cmp.Or(config.Logger, slog.Default())}
	if err := s.connect(ctx, config); err != nil {
		return nil, err
	}
	s.lifetime, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	err := s.checkFormat(ctx)
	if errors.Is(err, ErrUnavailable) && s.embedded == nil {
		err = fmt.Errorf("%w; check the endpoints (%s) and the certificates for etcd", err, strings.Join(config.Endpoints, ", "))
	}
	if s.incomplete && !config.ForLoad {
		err = errors.New("a restore into this store did not finish; run the restore again")
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.workers.Go(func() { s.maintain(s.lifetime, cmp.Or(config.MaintenanceInterval, time.Minute)) })
	return s, nil
}

func (s *Store) connect(ctx context.Context, config Config) (err error) {
	if len(config.Endpoints) == 0 {
		if s.embedded, err = startEmbedded(ctx, config); err == nil {
			s.client = s.embedded.client()
		}
		return err
	}
	s.client, err = clientv3.New(clientv3.Config{
		Endpoints:            config.Endpoints,
		TLS:                  config.TLS,
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		Logger:               zap.NewNop(),
	})
	if err != nil {
		return fmt.Errorf("connect to etcd at %s: %w", strings.Join(config.Endpoints, ", "), err)
	}
	return nil
}

// Close stops every Follower and releases the store. It may be called more than once.
func (s *Store) Close() {
	s.stop()
	s.workers.Wait()
	_ = s.client.Close() // It only reports that its own context ended.
	if s.embedded != nil {
		s.embedded.close()
	}
}

// Exclusive reports whether no other hub can be using the store.
func (s *Store) Exclusive() bool { return s.embedded != nil }

// Revision returns the store's current revision, which every write raises. It fails without quorum.
func (s *Store) Revision(ctx context.Context) (int64, error) {
	response, err := s.get(ctx, formatKey, clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return response.Header.Revision, nil
}

func (s *Store) checkFormat(ctx context.Context) error {
	response, err := s.get(ctx, formatKey)
	if err != nil {
		return fmt.Errorf("read the store's format: %w", err)
	}
	if len(response.Kvs) > 0 {
		if s.incomplete = string(response.Kvs[0].Value) == incompleteFormat; s.incomplete {
			return nil
		}
		return supportedFormat(response.Kvs[0].Value)
	}
	tx := s.Begin(ctx)
	tx.expect(formatKey, 0)
	tx.put(formatKey, strconv.Itoa(FormatVersion), 0)
	if _, err = tx.Commit(); errors.Is(err, ErrConflict) {
		return s.checkFormat(ctx)
	}
	return err
}

func supportedFormat(text []byte) error {
	version, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return fmt.Errorf("read the store's format: %w", err)
	}
	if version > FormatVersion {
		return fmt.Errorf("%w: it has format %d and this hub reads up to %d; run the newer release",
			ErrNewerFormat, version, FormatVersion)
	}
	return nil
}

func (s *Store) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return request(ctx, s, func(ctx context.Context) (*clientv3.GetResponse, error) {
		return s.client.Get(ctx, key, options...)
	})
}

// request makes one call to etcd within the store's timeout and translates its error.
func request[T any](ctx context.Context, s *Store, call func(context.Context) (T, error)) (T, error) {
	bounded, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	result, err := call(bounded)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case errors.Is(err, rpctypes.ErrNoSpace):
		s.full.Store(true)
		err = fmt.Errorf("%w: etcd's quota is used up; the hub compacts it and tries again by itself, "+
			"and if that is not enough the quota must be raised", ErrFull)
	case errors.Is(err, rpctypes.ErrRequestTooLarge), errors.Is(err, rpctypes.ErrTooManyOps),
		errors.Is(err, rpctypes.ErrDuplicateKey), errors.Is(err, rpctypes.ErrLeaseNotFound),
		errors.Is(err, rpctypes.ErrCompacted):
	default:
		err = fmt.Errorf("%w: %v", ErrUnavailable, err) //nolint:errorlint // The store's own timeout is not the caller's.
	}
	return result, err
}

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
