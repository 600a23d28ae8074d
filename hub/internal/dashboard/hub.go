package dashboard

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"hookfleet.dev/hookfleet/pkg/api"
)

// HubConfig is what the hub's HTTPS listener serves.
type HubConfig struct {
	Status  api.StatusServiceServer
	Access  Access
	Metrics prometheus.Gatherer
	Flags   Flags
	Log     *slog.Logger
}

// Access judges credentials by the role table, and keeps the sessions of all replicas. Its errors are gRPC statuses.
type Access interface {
	// Authorize judges a request's bearer token or client certificate.
	Authorize(r *http.Request, fullMethod string) error
	// AuthorizeSession returns no grant for a session that began with a token.
	AuthorizeSession(ctx context.Context, secret, fullMethod string) (user, grant string, err error)
	SignInWithToken(ctx context.Context, token string) (secret string, err error)
	// SignInWithGrant takes the --oidc-allow entry that let the user in.
	SignInWithGrant(ctx context.Context, user, grant string) (secret string, err error)
	SignOut(ctx context.Context, secret string) error
}

// NewHub returns the handler of the hub's HTTPS listener: the JSON API, the dashboard, sign-in, health and metrics.
// It works until ctx ends.
func NewHub(ctx context.Context, config HubConfig) (http.Handler, error) {
	oidc, err := newOIDCSignIn(config)
	if err != nil {
		return nil, err
	}
	guard := &guard{config.Access, oidc}
	conn, err := serveInProcess(ctx, config.Status, guard.dialOptions()...)
	if err != nil {
		return nil, err
	}
	gateway, err := newGateway(ctx, api.NewStatusServiceClient(conn))
	if err != nil {
		return nil, err
	}

	site := newSite(guard.protect(gateway))
	guard.routeSignIn(site)
	// Probes and Prometheus need no credential, so these name no cluster, policy or user.
	site.Handle("GET /metrics", promhttp.HandlerFor(config.Metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	// Without its store a replica stays ready, so that someone is left to say that status is stale.
	for _, probe := range []string{"GET /healthz", "GET /readyz"} {
		site.HandleFunc(probe, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	}
	return harden(site), nil
}

// serveInProcess connects to the service through memory, since the gateway's direct calls cannot stream. No other
// service is behind the connection, so no HTTP request can reach one.
func serveInProcess(ctx context.Context, service api.StatusServiceServer, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	listener := bufconn.Listen(256 << 10)
	conn, err := grpc.NewClient("passthrough:///status", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)...)
	if err != nil {
		return nil, fmt.Errorf("connect the JSON API: %w", err)
	}
	server := grpc.NewServer()
	api.RegisterStatusServiceServer(server, service)
	go func() { _ = server.Serve(listener) }()
	context.AfterFunc(ctx, func() {
		server.Stop()
		_ = conn.Close()
	})
	return conn, nil
}
