package server

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/hub/internal/backup"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

// setBaseline stores a small policy whose content depends on the namespace.
func (h *testHub) setBaseline(t *testing.T, namespace string) {
	t.Helper()
	code, _, stderr := h.tryHubctl(t, fmt.Sprintf(`
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: baseline}
spec:
  clusters: {all: true}
  guardRails:
  - name: platform
    validate:
      matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
      validations: [{expression: "request.namespace != '%s'"}]`, namespace), "set-policy", "-f", "-")
	require.Zero(t, code, stderr)
}

func (h *testHub) backup(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "fleet.backup")
	h.hubctl(t, "backup", path)
	return path
}

// successor prepares a hub on a new machine at the same address, with only what an operator kept of the old one.
func (h *testHub) successor(t *testing.T, change ...func(*testHub)) *testHub {
	next := prepareHub(t, change...)
	next.settings.Listen = h.settings.Listen
	copyFolder(t, h.settings.caDir(), next.settings.caDir())
	require.NoError(t, os.Link(h.configPath(), next.configPath()))
	return next
}

func TestABackupMovesAHubToExternalEtcdAndBack(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	member, revoked := h.join(t, "member"), h.join(t, "revoked")
	h.hubctl(t, "cluster", "revoke", "revoked")
	h.hubctl(t, "tls", "rotate-ca")
	h.setBaseline(t, "first")
	h.setBaseline(t, "second")
	history := h.hubctl(t, "history", "baseline", "-o", "json")

	for _, kind := range [][]func(*testHub){{externalEtcd(t)}, nil} {
		file, next := h.backup(t), h.successor(t, kind...)
		h.Close()
		h = next
		_, err := Restore(t.Context(), h.settings.Storage, file)
		require.NoError(t, err)
		h.start(t)

		assert.JSONEq(t, history, h.hubctl(t, "history", "baseline", "-o", "json"))
		assert.Contains(t, h.hubctl(t, "get", "policies", "baseline", "-o", "yaml"), "second")
		assert.Contains(t, h.hubctl(t, "audit-log"), "restore")
		_, _, err = revoked.Renew(t.Context(), h.dial(t, revoked))
		assert.ErrorContains(t, err, "is revoked")
		member = h.reconnect(t, member)
		assert.True(t, h.fleet.Suspended())
		h.hubctl(t, "resume")
		assert.False(t, h.fleet.Suspended())

		_, err = Restore(t.Context(), h.settings.Storage, file)
		assert.Regexp(t, "not empty|another hub", err, "a live store is never overwritten")
	}
}

// contents returns every file under dir.
func contents(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		// A log segment is 64 MB of mostly nothing, so its time stands for its content.
		info, err := entry.Info()
		files[path] = fmt.Sprint(info.Size(), info.ModTime())
		return err
	}))
	return files
}

func TestARefusedRestoreWritesNothing(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	good, err := os.ReadFile(h.backup(t))
	require.NoError(t, err)
	assert.NotContains(t, string(good), "PRIVATE KEY")
	var newer bytes.Buffer
	require.NoError(t, backup.Write(&newer, &api.BackupHeader{StoreFormat: store.FormatVersion + 1, HubVersion: "v9.0.0"},
		func(func(*api.BackupRecord) error) error { return nil }))

	for _, c := range []struct {
		file    []byte
		storage Storage
		want    string
	}{
		{good[:len(good)-1], h.successor(t).settings.Storage, "its checksum is wrong"},
		{newer.Bytes(), h.successor(t).settings.Storage, "written by a newer hub (v9.0.0)"},
		{good, prepareHub(t).settings.Storage, "does not hold the key of the hub's CA"},
	} {
		path := filepath.Join(t.TempDir(), "file")
		require.NoError(t, os.WriteFile(path, c.file, 0o600))
		before := contents(t, c.storage.DataDir)
		_, err := Restore(t.Context(), c.storage, path)
		assert.ErrorContains(t, err, c.want)
		assert.Equal(t, before, contents(t, c.storage.DataDir))
	}
}

func TestAFailedBackupKeepsThePreviousFile(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	path := h.backup(t)
	before := contents(t, filepath.Dir(path))
	h.Close()
	assert.Contains(t, h.hubctlRefuses(t, "backup", path), "not answering")
	assert.Equal(t, before, contents(t, filepath.Dir(path)))
}

func TestANewerHubsFolderIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.Close()
	require.NoError(t, os.WriteFile(filepath.Join(h.settings.DataDir, "store", "format"), fmt.Append(nil, store.FormatVersion+1), 0o600))
	before := contents(t, h.settings.DataDir)
	_, err := Start(t.Context(), h.settings)
	assert.ErrorIs(t, err, store.ErrNewerFormat)
	assert.Equal(t, before, contents(t, h.settings.DataDir))
}

func TestASecondHubOnTheFolderIsRefusedAndHarmsNothing(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.setBaseline(t, "first")
	_, err := Start(t.Context(), h.settings)
	assert.ErrorContains(t, err, "another hub is using the data folder "+h.settings.DataDir)
	h.setBaseline(t, "second")
	h.restartAt(t, 0)
	assert.Len(t, h.fleet.Revisions("baseline"), 2)
}

func TestALostAdministratorIsReplacedFromTheDisk(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	lost := loadCredential(t, h.configPath())
	require.NoError(t, os.Remove(h.configPath()))
	h.restartAt(t, 0)
	require.NoFileExists(t, h.configPath(), "an operator may have moved it to a safer place")

	written, err := RecoverAdmin(t.Context(), h.settings.DataDir)
	require.NoError(t, err)
	require.True(t, written)
	assert.Contains(t, h.hubctl(t, "audit-log", "--limit", "1"), "from the hub's disk")
	assert.ErrorContains(t, overview(t, h.dial(t, lost)), "has been replaced")

	h.Close()
	require.NoError(t, os.Remove(h.configPath()))
	brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	written, err = RecoverAdmin(brief, h.settings.DataDir)
	require.NoError(t, err)
	require.False(t, written)
	h.start(t)
	h.hubctl(t, "status")

	mistyped := t.TempDir()
	_, err = RecoverAdmin(brief, mistyped)
	assert.ErrorContains(t, err, "check --data-dir")
	assert.Empty(t, contents(t, mistyped))
}

func TestBadFlagsAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*Config){
		"--data-dir is required": func(c *Config) { c.DataDir = "" },
		"--listen":               func(c *Config) { c.Listen = "7443" },
		"--advertise":            func(c *Config) { c.Advertise = []string{"https://hub.example.com"} },
		"--tls-min-version":      func(c *Config) { c.TLS.MinVersion = "VersionTLS10" },
		"is not a URL":           func(c *Config) { c.EtcdEndpoints = []string{"127.0.0.1:1"} },
		"mixes http and https":   func(c *Config) { c.EtcdEndpoints = []string{"http://127.0.0.1:1", "https://127.0.0.1:2"} },
		"need https URLs":        func(c *Config) { c.EtcdEndpoints, c.EtcdCAFile = []string{"http://127.0.0.1:1"}, "ca.crt" },
		"go together":            func(c *Config) { c.HTTPCertFile = "tls.crt" },
	} {
		dir := t.TempDir()
		config := Config{Storage: Storage{DataDir: dir}, Listen: "127.0.0.1:0"}
		change(&config)
		_, err := Start(t.Context(), config)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, contents(t, dir))
	}
}

func TestAHubRestoredToARetiredCATakesItsClustersBackByToken(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	member, file := h.join(t, "member"), h.backup(t)
	h.hubctl(t, "tls", "rotate-ca")
	member = h.reconnect(t, member)
	restored := h.successor(t)
	h.Close()
	_, err := Restore(t.Context(), restored.settings.Storage, file)
	require.NoError(t, err)
	require.NoError(t, requestAdmin(restored.settings.DataDir))
	restored.start(t)

	_, _, err = member.Renew(t.Context(), restored.dial(t, member))
	assert.ErrorContains(t, err, "the server is not the hub")
	member, err = restored.tryJoin(t, restored.token(t, &api.CreateJoinTokenRequest{Cluster: "member", Replace: true}))
	require.NoError(t, err)
	restored.reconnect(t, member)
}
