package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// diskReserve is the free space below which writes are refused. etcd exits when it cannot write, and it allocates
// its log 64 MB at a time, one segment ahead.
const diskReserve = 192 << 20

// embedded is an etcd server in this process, with no sockets.
type embedded struct {
	dir     string
	reserve int64
	etcd    *embed.Etcd
	close   func()
}

func startEmbedded(ctx context.Context, config Config) (*embedded, error) {
	if config.Dir == "" {
		return nil, errors.New("the store needs a data folder or etcd endpoints")
	}
	e := &embedded{dir: filepath.Join(config.Dir, "store"), reserve: diskReserve}
	if err := os.MkdirAll(e.dir, 0o700); err != nil {
		return nil, fmt.Errorf("create the data folder: %w", err)
	}
	// etcd would wait for its own lock without end.
	lock, err := fileutil.TryLockFile(filepath.Join(e.dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("%w %s; stop it, or give several hubs an external etcd", ErrLocked, config.Dir)
	}
	if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	}
	e.close = sync.OnceFunc(func() {
		if e.etcd != nil {
			e.etcd.Close()
		}
		_ = lock.Close() // Nothing was written to it.
	})
	if err := e.start(ctx, config.QuotaBytes); err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *embedded) start(ctx context.Context, quota int64) error {
	if err := errors.Join(e.checkSpace(0), e.checkFormatFile()); err != nil {
		return err
	}
	config := embed.NewConfig()
	config.Dir = filepath.Join(e.dir, "etcd")
	config.ListenClientUrls, config.ListenPeerUrls, config.AdvertiseClientUrls = nil, nil, nil
	config.QuotaBackendBytes = quota
	// A lone member elects itself, so a short election only makes starting faster.
	config.TickMs, config.ElectionMs = 20, 100
	// Raft holds entries in memory until a snapshot, and there is no follower to keep them for.
	config.SnapshotCount, config.SnapshotCatchUpEntries = 100, 10
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(
		zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.Lock(os.Stderr), zapcore.DPanicLevel)))

	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return fmt.Errorf("open the store in %s: %w", e.dir, err)
	}
	e.etcd = etcd
	select {
	case <-etcd.Server.ReadyNotify():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *embedded) client() *clientv3.Client { return v3client.New(e.etcd.Server) }

// checkFormatFile refuses a newer hub's folder before etcd, which writes as it starts, has touched it.
func (e *embedded) checkFormatFile() error {
	path := filepath.Join(e.dir, "format")
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(text) == 0 {
		return os.WriteFile(path, []byte(strconv.Itoa(FormatVersion)+"\n"), 0o600)
	}
	if err != nil {
		return err
	}
	return supportedFormat(text)
}

// checkSpace fails unless the disk has room for so many more bytes.
func (e *embedded) checkSpace(bytes int64) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(e.dir, &disk); err != nil {
		return fmt.Errorf("measure the disk of %s: %w", e.dir, err)
	}
	free := int64(disk.Bavail) * int64(disk.Bsize) //nolint:unconvert // The types differ between systems.
	if free < e.reserve+bytes {
		return fmt.Errorf("%w: the disk of %s has %d MiB free and the hub needs %d; free some space",
			ErrFull, e.dir, free>>20, (e.reserve+bytes)>>20)
	}
	return nil
}
