package server

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

func TestARestoreLetsNobodyBackInUnasked(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	gone, ci, viewer := h.newUser(t, "gone", "admin"), h.newUser(t, "ci", "policy-writer"), h.viewerToken(t)
	token, cookie := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member"}), h.signIn(t, viewer)
	file, restored := h.backup(t), h.successor(t)
	h.hubctl(t, "user", "revoke", "gone")
	_, err := h.tryJoin(t, token)
	require.NoError(t, err)
	h.Close()

	_, err = Restore(t.Context(), restored.settings.Storage, file)
	require.NoError(t, err)
	restored.start(t)
	_, err = restored.tryJoin(t, token)
	assertRefused(t, err, codes.Unauthenticated, "does not know this join token")
	code, _ := restored.get(t, "/api/v1/overview", viewer, nil)
	assert.Equal(t, http.StatusForbidden, code)
	for _, command := range []string{"status", "resume"} {
		assert.Contains(t, restored.hubctlRefuses(t, "--config", gone, command), "only the user admin")
	}

	assert.Contains(t, restored.hubctl(t, "resume", "--dry-run"), "gone (admin)")
	restored.hubctl(t, "user", "revoke", "gone")
	restored.hubctl(t, "resume")
	restored.hubctl(t, "--config", ci, "status")
	assert.Contains(t, restored.hubctlRefuses(t, "--config", gone, "status"), "is revoked")
	assert.False(t, restored.letsIn(t, cookie), "the browser may have signed out")
	assert.True(t, restored.letsIn(t, restored.signIn(t, viewer)))
}

// compactingStream is a download so slow that the store is compacted after each chunk.
type compactingStream struct {
	grpc.ServerStream
	t    *testing.T
	etcd *clientv3.Client
}

func (s compactingStream) Context() context.Context { return s.t.Context() }

func (s compactingStream) Send(*api.BackupResponse) error {
	put, err := s.etcd.Put(s.Context(), "other", "")
	require.NoError(s.t, err)
	_, err = s.etcd.Compact(s.Context(), put.Header.Revision)
	return err
}

func TestABackupThatIsTooSlowSaysSo(t *testing.T) {
	t.Parallel()
	h := startHub(t, externalEtcd(t))
	_, err := h.store.Batch(t.Context(), 1000, func(tx *store.Tx, _ int) { tx.Audit("ci", "set-policy", "baseline", strings.Repeat("x", 2000)) })
	require.NoError(t, err)
	client, err := clientv3.NewFromURLs(h.settings.EtcdEndpoints)
	require.NoError(t, err)
	defer client.Close()
	assertRefused(t, backupService{store: h.store}.Backup(nil, compactingStream{t: t, etcd: client}), codes.Aborted, "too slow")
}
