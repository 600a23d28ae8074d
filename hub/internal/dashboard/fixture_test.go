package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

const viewerToken = "viewer-token"

// quietFleet is a status service with no cluster in it.
type quietFleet struct {
	api.UnimplementedStatusServiceServer
	metadata atomic.Pointer[metadata.MD]
}

func (q *quietFleet) GetOverview(ctx context.Context, _ *api.GetOverviewRequest) (*api.GetOverviewResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	q.metadata.Store(&md)
	return &api.GetOverviewResponse{}, nil
}

func (*quietFleet) Watch(_ *api.WatchRequest, stream grpc.ServerStreamingServer[api.WatchResponse]) error {
	if err := stream.Send(&api.WatchResponse{Clusters: true}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

// testHub is the hub's HTTPS listener, with a role table of one token.
type testHub struct {
	*httptest.Server
	revoked        atomic.Bool
	refusedMethods sync.Map
	// sessions holds a user and a grant for each secret.
	sessions *sync.Map
}

func startHub(t *testing.T, change ...func(*HubConfig)) *testHub {
	t.Helper()
	hub := &testHub{Server: httptest.NewUnstartedServer(nil), sessions: &sync.Map{}}
	config := HubConfig{
		Status: &quietFleet{}, Access: hub, Metrics: prometheus.NewRegistry(),
		Flags: Flags{RedirectURL: "https://" + hub.Listener.Addr().String() + callbackPath},
	}
	for _, apply := range change {
		apply(&config)
	}
	var err error
	hub.Config.Handler, err = NewHub(t.Context(), config)
	require.NoError(t, err)
	hub.StartTLS()
	t.Cleanup(hub.Close)
	return hub
}

func (h *testHub) Authorize(r *http.Request, method string) error {
	return h.authorize(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), method)
}

func (h *testHub) AuthorizeSession(_ context.Context, secret, method string) (user, grant string, err error) {
	found, ok := h.sessions.Load(secret)
	if !ok {
		return "", "", status.Error(codes.Unauthenticated, "your session has ended")
	}
	session := found.([2]string)
	return session[0], session[1], h.authorize(viewerToken, method)
}

func (h *testHub) SignInWithToken(ctx context.Context, token string) (string, error) {
	if err := h.authorize(token, entryMethod); err != nil {
		return "", err
	}
	return h.SignInWithGrant(ctx, "wallboard", "")
}

func (h *testHub) SignInWithGrant(_ context.Context, user, grant string) (string, error) {
	secret := rand.Text()
	h.sessions.Store(secret, [2]string{user, grant})
	return secret, nil
}

func (h *testHub) SignOut(_ context.Context, secret string) error {
	h.sessions.Delete(secret)
	return nil
}

// replica shares the hub's sessions.
func (h *testHub) replica(config *HubConfig) { config.Access.(*testHub).sessions = h.sessions }

func (h *testHub) authorize(token, method string) error {
	if token != viewerToken || h.revoked.Load() {
		return status.Error(codes.Unauthenticated, "the token is not valid")
	}
	if _, refused := h.refusedMethods.Load(method); refused {
		return status.Error(codes.PermissionDenied, "not for this role")
	}
	return nil
}

// visitor is a client with cookies of its own.
type visitor struct {
	t      *testing.T
	base   string
	client *http.Client
}

func (h *testHub) visitor(t *testing.T) visitor {
	return newVisitor(t, h.URL, h.Client().Transport.(*http.Transport).TLSClientConfig)
}

func newVisitor(t *testing.T, base string, config *tls.Config) visitor {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	return visitor{t, base, &http.Client{Jar: jar, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}}
}

type answer struct {
	code   int
	header http.Header
	body   string
	// fragment is that of the address after redirects.
	fragment string
}

// open sends a request with headers given as pairs.
func (v visitor) open(method, path, body string, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(v.t.Context(), method, v.base+path, strings.NewReader(body))
	require.NoError(v.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	return v.client.Do(request)
}

func (v visitor) send(method, path, body string, headers ...string) answer {
	v.t.Helper()
	response, err := v.open(method, path, body, headers...)
	require.NoError(v.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	return answer{response.StatusCode, response.Header, string(text), response.Request.URL.Fragment}
}

func (v visitor) get(path string, headers ...string) answer {
	v.t.Helper()
	return v.send(http.MethodGet, path, "", headers...)
}

// startLocal runs hubctl's server in front of a gRPC server.
func startLocal(t *testing.T, server *grpc.Server) *Local {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	local, err := ListenLocal("127.0.0.1:0", api.NewStatusServiceClient(conn))
	require.NoError(t, err)
	stopped := make(chan error)
	go func() { stopped <- local.Serve(t.Context()) }()
	t.Cleanup(func() {
		require.NoError(t, <-stopped)
		require.NoError(t, conn.Close())
		server.Stop()
	})
	return local
}
