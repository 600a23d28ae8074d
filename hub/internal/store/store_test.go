package store

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"hookfleet.dev/hookfleet/pkg/api"
)

const patience, poll = time.Minute, 5 * time.Millisecond

var (
	notes = NewTable[*wrapperspb.StringValue]("notes")
	blobs = NewTable[*wrapperspb.BytesValue]("blobs")
)

func open(t *testing.T, config Config) *Store {
	t.Helper()
	if config.Dir == "" {
		config.Dir = t.TempDir()
	}
	config.Logger = slog.New(slog.DiscardHandler)
	s, err := Open(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return s
}

func tryPut(ctx context.Context, s *Store, name, value string) (int64, error) {
	return s.Update(ctx, func(tx *Tx) error {
		notes.Put(tx, name, wrapperspb.String(value))
		return nil
	})
}

func put(t *testing.T, s *Store, name, value string) int64 {
	t.Helper()
	revision, err := tryPut(t.Context(), s, name, value)
	require.NoError(t, err)
	return revision
}

func get(t *testing.T, s *Store, name string) string {
	t.Helper()
	value, err := notes.Get(t.Context(), s, name)
	require.NoError(t, err)
	return value.GetValue()
}

func putBlob(ctx context.Context, s *Store) error {
	blob := make([]byte, 256<<10)
	rand.Read(blob)
	tx := s.Begin(ctx)
	blobs.Put(tx, "blob", wrapperspb.Bytes(blob))
	_, err := tx.Commit()
	return err
}

func TestConcurrentUpdatesLoseNothingAndAuditOnce(t *testing.T) {
	t.Parallel()
	s := open(t, Config{})
	var writers sync.WaitGroup
	for range 8 {
		writers.Go(func() {
			for range 5 {
				_, err := s.Update(t.Context(), func(tx *Tx) error {
					value, err := notes.Read(tx, "marks")
					notes.Put(tx, "marks", wrapperspb.String(value.GetValue()+"x"))
					tx.Audit("operator", "mark", "marks", "")
					return err
				})
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	assert.Len(t, get(t, s, "marks"), 40)
	entries, err := Audit.List(t.Context(), s, Range{})
	require.NoError(t, err)
	assert.Len(t, entries, 40)

	require.NoError(t, s.trimAudit(t.Context(), 7))
	kept, err := Audit.List(t.Context(), s, Range{})
	require.NoError(t, err)
	require.Len(t, kept, 7)
	assert.Equal(t, entries[33].Name, kept[0].Name)
}

func TestListPagesBothWays(t *testing.T) {
	t.Parallel()
	s := open(t, Config{})
	for _, name := range []string{"a/1", "a/2", "a/3", "b/1"} {
		put(t, s, name, name)
	}
	for want, r := range map[string]Range{
		"a/1 a/2 a/3 b/1": {},
		"a/2 a/3":         {Prefix: "a/", After: "a/1"},
		"b/1 a/3":         {Descending: true, Limit: 2},
		"a/2 a/1":         {Descending: true, After: "a/3"},
		"":                {Prefix: "a/", After: "z"},
	} {
		records, err := notes.List(t.Context(), s, r)
		require.NoError(t, err)
		var names []string
		for _, record := range records {
			names = append(names, record.Name)
		}
		assert.Equal(t, want, strings.Join(names, " "))
	}
}

func TestMirrorLoadsEveryPageAndSyncsPastOtherTables(t *testing.T) {
	t.Parallel()
	s := open(t, Config{})
	_, err := s.Batch(t.Context(), 2*pageSize+1, func(tx *Tx, i int) { notes.Put(tx, strconv.Itoa(i), wrapperspb.String("old")) })
	require.NoError(t, err)
	mirror, err := notes.Mirror(t.Context(), s, nil)
	require.NoError(t, err)
	assert.Len(t, mirror.All(), 2*pageSize+1)

	for i := range 20 {
		put(t, s, "0", strconv.Itoa(i))
		require.NoError(t, putBlob(t.Context(), s))
		require.NoError(t, mirror.Sync(t.Context()))
		require.Equal(t, strconv.Itoa(i), mirror.Get("0").GetValue())
	}
}

func TestASecondHubOnTheFolderIsRefusedAndHarmsNothing(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := open(t, Config{Dir: dir})
	_, err := Open(t.Context(), Config{Dir: dir})
	require.ErrorIs(t, err, ErrLocked)
	assert.ErrorContains(t, err, dir)

	put(t, first, "a", "kept")
	first.Close()
	assert.Equal(t, "kept", get(t, open(t, Config{Dir: dir}), "a"))
}

func readTree(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		files[path] = fmt.Sprint(info.Size(), info.ModTime())
		return err
	}))
	return files
}

func TestANewerFolderIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	open(t, Config{Dir: dir}).Close()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "store", "format"), []byte("2\n"), 0o600))
	before := readTree(t, dir)
	_, err := Open(t.Context(), Config{Dir: dir})
	require.ErrorIs(t, err, ErrNewerFormat)
	assert.Equal(t, before, readTree(t, dir))
}

func TestAFullStoreRefusesWritesAndRecoversByItself(t *testing.T) {
	t.Parallel()
	s := open(t, Config{QuotaBytes: 4 << 20, MaintenanceInterval: time.Hour})
	put(t, s, "a", "kept")
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		err = putBlob(t.Context(), s)
	}
	require.ErrorIs(t, err, ErrFull)
	_, err = tryPut(t.Context(), s, "a", "refused")
	require.ErrorIs(t, err, ErrFull)
	assert.Equal(t, "kept", get(t, s, "a"))

	require.NoError(t, s.maintainOnce(t.Context(), &compaction{}))
	put(t, s, "a", "written")
	assert.Less(t, s.embedded.etcd.Server.Backend().Size(), int64(2<<20))
}

func TestANearlyFullDiskRefusesWrites(t *testing.T) {
	t.Parallel()
	s := open(t, Config{})
	put(t, s, "a", "kept")
	s.embedded.reserve = 1 << 60
	_, err := tryPut(t.Context(), s, "a", "refused")
	require.ErrorIs(t, err, ErrFull)
	assert.ErrorContains(t, err, "free some space")
	assert.Equal(t, "kept", get(t, s, "a"))
}

func TestHistoryIsCompactedWithoutWriting(t *testing.T) {
	t.Parallel()
	s := open(t, Config{MaintenanceInterval: 20 * time.Millisecond})
	first := put(t, s, "a", "1")
	last := put(t, s, "a", "2")
	require.Eventually(t, func() bool {
		_, err := s.get(t.Context(), notes.key("a"), clientv3.WithRev(first))
		return err != nil && strings.Contains(err.Error(), "compacted")
	}, patience, poll)
	current, err := s.Revision(t.Context())
	require.NoError(t, err)
	assert.Equal(t, last, current)
}

func TestDumpAndLoad(t *testing.T) {
	t.Parallel()
	from := open(t, Config{})
	put(t, from, "a", "kept")
	lease, err := from.Grant(t.Context(), time.Minute)
	require.NoError(t, err)
	_, err = from.Update(t.Context(), func(tx *Tx) error {
		notes.PutLeased(tx, "passing", wrapperspb.String("dropped"), lease)
		Clusters.Put(tx, "east", &api.ClusterRecord{Name: "east"})
		return nil
	})
	require.NoError(t, err)
	var records []Raw
	require.NoError(t, from.Dump(t.Context(), func(r Raw) error { records = append(records, r); return nil }))
	require.Len(t, records, 2)
	require.ErrorIs(t, from.Load(t.Context(), records), ErrNotEmpty)

	dir := t.TempDir()
	interrupted := open(t, Config{Dir: dir})
	require.NoError(t, interrupted.Load(t.Context(), []Raw{{Key: notes.Prefix() + "half"}}))
	interrupted.Close()
	_, err = Open(t.Context(), Config{Dir: dir})
	require.ErrorContains(t, err, "did not finish")

	to := open(t, Config{Dir: dir, ForLoad: true})
	require.NoError(t, to.Load(t.Context(), records))
	_, err = to.Update(t.Context(), func(tx *Tx) error { tx.FinishLoad(); return nil })
	require.NoError(t, err)
	to.Close()
	loaded, err := notes.List(t.Context(), open(t, Config{Dir: dir}), Range{})
	require.NoError(t, err)
	require.Len(t, loaded, 1)
	assert.Equal(t, "kept", loaded[0].Value.GetValue())
}
