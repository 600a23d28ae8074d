package server

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/cli"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/etcd"
	"hookfleet.dev/hookfleet/test/process"
)

const day = 24 * time.Hour

// testHub is a hub in this process, whose clock a test can move.
type testHub struct {
	*Hub
	settings Config
	offset   *atomic.Int64
}

// startHub starts a hub with an embedded store, unless change says otherwise.
func startHub(t testing.TB, change ...func(*testHub)) *testHub {
	t.Helper()
	h := prepareHub(t, change...)
	h.start(t)
	return h
}

func prepareHub(t testing.TB, change ...func(*testHub)) *testHub {
	h := &testHub{offset: &atomic.Int64{}}
	h.settings = Config{
		Storage: Storage{DataDir: t.TempDir(), Log: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError}))},
		Now:     h.now,
	}
	require.NoError(t, process.Reserve(&h.settings.Listen, &h.settings.HTTPListen))
	for _, apply := range change {
		apply(h)
	}
	return h
}

func (h *testHub) start(t testing.TB) {
	t.Helper()
	var err error
	h.Hub, err = Start(t.Context(), h.settings)
	require.NoError(t, err)
	t.Cleanup(h.Close)
}

// startReplicas starts two hubs on one external etcd, each with its own copy of the CA folder.
func startReplicas(t *testing.T) (replicas []*testHub) {
	external := externalEtcd(t)
	for i := range 2 {
		replicas = append(replicas, startHub(t, external, func(h *testHub) {
			if i > 0 {
				copyFolder(t, replicas[0].settings.caDir(), h.settings.caDir())
			}
		}))
	}
	return replicas
}

func externalEtcd(t *testing.T) func(*testHub) {
	server, err := etcd.Start(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return func(h *testHub) { h.settings.EtcdEndpoints = []string{server.URL} }
}

func copyFolder(t *testing.T, from, to string) {
	require.NoError(t, os.CopyFS(to, os.DirFS(from)))
}

func (h *testHub) now() time.Time { return time.Now().Add(time.Duration(h.offset.Load())) }

// restartAt starts the hub again with its clock this far from the real one.
func (h *testHub) restartAt(t testing.TB, offset time.Duration) {
	h.Close()
	h.offset.Store(int64(offset))
	h.start(t)
}

func (h *testHub) configPath() string { return AdminConfigPath(h.settings.DataDir) }

// dialer reaches this replica, by the hub's own clock.
func (h *testHub) dialer() hubclient.Dialer {
	return hubclient.Dialer{Hubs: []string{h.settings.Listen}, Now: h.now}
}

// dial presents exactly this credential, and never renews it.
func (h *testHub) dial(t testing.TB, credential *hubclient.Credential) *grpc.ClientConn {
	conn, err := h.dialer().Dial(func() *hubclient.Credential { return credential })
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func loadCredential(t testing.TB, path string) *hubclient.Credential {
	config, err := hubclient.LoadConfig(path)
	require.NoError(t, err)
	return config.Credential()
}

// admin connects as the first administrator.
func (h *testHub) admin(t testing.TB) *grpc.ClientConn {
	credential := loadCredential(t, h.configPath())
	conn := h.dial(t, credential)
	_, _, err := credential.Renew(t.Context(), conn)
	require.NoError(t, err)
	return conn
}

func (h *testHub) token(t testing.TB, request *api.CreateJoinTokenRequest) pki.JoinToken {
	conn := h.admin(t)
	defer conn.Close()
	reply, err := api.NewAccessServiceClient(conn).CreateJoinToken(t.Context(), request)
	require.NoError(t, err)
	token, err := pki.ParseJoinToken(reply.GetToken())
	require.NoError(t, err)
	return token
}

func (h *testHub) tryJoin(t testing.TB, token pki.JoinToken) (*hubclient.Credential, error) {
	key, err := pki.NewKey()
	require.NoError(t, err)
	return h.dialer().Join(t.Context(), token, key)
}

// join returns the credential of a new cluster.
func (h *testHub) join(t testing.TB, name string) *hubclient.Credential {
	credential, err := h.tryJoin(t, h.token(t, &api.CreateJoinTokenRequest{Cluster: name}))
	require.NoError(t, err)
	return credential
}

// newUser returns the config file of a new user.
func (h *testHub) newUser(t *testing.T, name, role string) string {
	path := filepath.Join(t.TempDir(), "hubctl.yaml")
	h.hubctl(t, "user", "create", name, "--role", role, "--out", path)
	return path
}

// tryHubctl runs hubctl in this process, as the first administrator unless args has a --config.
func (h *testHub) tryHubctl(t *testing.T, stdin string, args ...string) (code int, stdout, stderr string) {
	var out, notes bytes.Buffer
	code = cli.Run(t.Context(), append([]string{"--config", h.configPath()}, args...), strings.NewReader(stdin), &out, &notes)
	return code, out.String(), notes.String()
}

func (h *testHub) hubctl(t *testing.T, args ...string) string {
	t.Helper()
	code, stdout, stderr := h.tryHubctl(t, "", args...)
	require.Zero(t, code, stderr)
	return stdout
}

// hubctlRefuses returns what a command that must exit with 2 said.
func (h *testHub) hubctlRefuses(t *testing.T, args ...string) string {
	t.Helper()
	code, stdout, stderr := h.tryHubctl(t, "", args...)
	require.Equal(t, 2, code, stdout)
	return stderr
}

// openSync says hello as a cluster, and returns the stream once the hub has answered.
func openSync(t testing.TB, conn *grpc.ClientConn, cluster string) (api.SyncService_SyncClient, error) {
	stream, err := api.NewSyncServiceClient(conn).Sync(t.Context())
	if err != nil {
		return nil, err
	}
	// A refused stream tells why at Recv.
	_ = stream.Send(&api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: &api.Hello{Cluster: cluster, ProtocolVersion: 1}}})
	_, err = stream.Recv()
	return stream, err
}

func overview(t testing.TB, conn *grpc.ClientConn) error {
	_, err := api.NewStatusServiceClient(conn).GetOverview(t.Context(), &api.GetOverviewRequest{})
	return err
}

func assertRefused(t *testing.T, err error, code codes.Code, message string) {
	t.Helper()
	assert.Equal(t, code, status.Code(err), err)
	assert.ErrorContains(t, err, message)
}

func eventually(t testing.TB, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 20*time.Millisecond)
}
