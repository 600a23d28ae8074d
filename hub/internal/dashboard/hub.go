package dashboard

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"hookfleet.dev/hookfleet/pkg/api"
)

// HubConfig is what the hub's HTTPS listener serves.
type HubConfig struct {
	Status api.StatusServiceServer
	// Authorize judges a request's client certificate or bearer token by the role table. It returns a gRPC status error.
	Authorize func(r *http.Request, fullMethod string) error
	// Ready says why this replica should get no traffic, or returns nil.
	Ready   func() error
	Metrics prometheus.Gatherer
	// SessionKey is 32 secret bytes that all replicas share. Without it, sessions end with the process.
	SessionKey []byte
	Flags      Flags

	// now and recheckInterval are replaced in tests.
	now             func() time.Time
	recheckInterval time.Duration
}

// NewHub returns the handler of the hub's HTTPS listener: the JSON API, the dashboard, sign-in, health and metrics.
// It works until ctx ends.
func NewHub(ctx context.Context, config HubConfig) (http.Handler, error) {
	guard, err := newGuard(config)
	if err != nil {
		return nil, err
	}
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
	site.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	site.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := config.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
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
