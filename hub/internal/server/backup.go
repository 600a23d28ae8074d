package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/hub/internal/backup"
	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/version"
)

const backupChunk = 512 << 10

type backupService struct {
	api.UnimplementedBackupServiceServer
	store *store.Store
}

func (s backupService) Backup(_ *api.BackupRequest, stream grpc.ServerStreamingServer[api.BackupResponse]) error {
	header := &api.BackupHeader{StoreFormat: store.FormatVersion, HubVersion: version.Version(), Taken: timestamppb.Now()}
	chunks := bufio.NewWriterSize(chunkSender{stream}, backupChunk)
	err := backup.Write(chunks, header, func(visit func(*api.BackupRecord) error) error {
		return s.store.Dump(stream.Context(), func(raw store.Raw) error { return visit(&api.BackupRecord{Key: raw.Key, Value: raw.Value}) })
	})
	if errors.Is(err, rpctypes.ErrCompacted) {
		return status.Error(codes.Aborted, "the download was too slow, and the store no longer has the moment that it began with; "+
			"run `hubctl backup` nearer to the hub, and into a file rather than a pipe")
	} else if err != nil {
		return err
	}
	return chunks.Flush()
}

type chunkSender struct {
	stream grpc.ServerStreamingServer[api.BackupResponse]
}

func (c chunkSender) Write(chunk []byte) (int, error) {
	return len(chunk), c.stream.Send(&api.BackupResponse{Chunk: slices.Clone(chunk)})
}

// Restore fills an empty store from a backup file, and leaves it suspended. It checks the file and the CA key
// before it writes anything.
func Restore(ctx context.Context, storage Storage, path string) (*api.BackupHeader, error) {
	config, err := storage.storeConfig()
	if err != nil {
		return nil, err
	}
	header, records, err := readBackup(path)
	if err != nil {
		return nil, fmt.Errorf("cannot restore %s: %w", path, err)
	}
	if err := enroll.CheckKeyFor(storage.caDir(), records); err != nil {
		return nil, fmt.Errorf("cannot restore %s: %w", path, err)
	}

	config.ForLoad = true
	s, err := store.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	if err := s.Load(ctx, records); errors.Is(err, store.ErrNotEmpty) {
		return nil, fmt.Errorf("%w; a restore overwrites nothing, so move %s aside or name an empty etcd", err, filepath.Join(storage.DataDir, "store"))
	} else if err != nil {
		return nil, err
	}
	_, err = s.Update(ctx, func(tx *store.Tx) error {
		tx.FinishLoad()
		enroll.VoidJoinTokens(tx)
		tx.Audit(enroll.HubActor, "restore", filepath.Base(path), "taken "+header.GetTaken().AsTime().Format(time.RFC3339))
		return fleet.Suspend(tx)
	})
	return header, err
}

func readBackup(path string) (*api.BackupHeader, []store.Raw, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, errors.Unwrap(err)
	}
	defer file.Close()
	var records []store.Raw
	header, err := backup.Read(file, func(record *api.BackupRecord) {
		records = append(records, store.Raw{Key: record.GetKey(), Value: record.GetValue()})
	})
	if header.GetStoreFormat() > store.FormatVersion {
		return nil, nil, fmt.Errorf("%w (%s): it has format %d and this hub reads up to %d; use that release",
			store.ErrNewerFormat, header.GetHubVersion(), header.GetStoreFormat(), store.FormatVersion)
	}
	return header, records, err
}
