package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"runtime/debug"
	"time"

	grpcprometheus "github.com/grpc-ecosystem/go-grpc-middleware/providers/prometheus"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
)

// drainTime is how long calls in progress may delay a shutdown.
const drainTime = 3 * time.Second

// tlsConfig asks for a client certificate and leaves judging it to enroll, which also accepts expired ones for renewal.
func (h *Hub) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{
		GetCertificate:         h.authority.GetCertificate,
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
		// Go would begin each connection with 1 KB records, and a system call for each.
		DynamicRecordSizingDisabled: true,
	}
	return config, h.config.TLS.Apply(config)
}

func (h *Hub) serveGRPC(listener net.Listener) error {
	config, err := h.tlsConfig()
	if err != nil {
		return err
	}
	config.GetConfigForClient = make(turnstile, 1).pass
	metrics := grpcprometheus.NewServerMetrics(grpcprometheus.WithServerHandlingTimeHistogram())
	h.metrics.MustRegister(metrics)
	logger := callLogger(h.config.Log)
	logOptions := []logging.Option{logging.WithLogOnEvents(logging.FinishCall), logging.WithLevels(logLevel)}
	recoverer := recovery.WithRecoveryHandler(h.recovered)

	server := grpc.NewServer(append(fleet.ServerOptions(),
		grpc.Creds(recognizingCredentials{credentials.NewTLS(config), h.authority, h.registry}),
		grpc.ConnectionTimeout(30*time.Second),
		grpc.MaxRecvMsgSize(maxUserMessage),
		grpc.MaxHeaderListSize(16<<10),
		grpc.MaxConcurrentStreams(100),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second, MaxConnectionIdle: 5 * time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.ChainUnaryInterceptor(
			metrics.UnaryServerInterceptor(), logging.UnaryServerInterceptor(logger, logOptions...), codeUnary,
			recovery.UnaryServerInterceptor(recoverer), auth.UnaryServerInterceptor(h.admit)),
		grpc.ChainStreamInterceptor(
			metrics.StreamServerInterceptor(), logging.StreamServerInterceptor(logger, logOptions...), codeStream,
			recovery.StreamServerInterceptor(recoverer), auth.StreamServerInterceptor(h.admit), h.guardStream),
	)...)
	healthServer := h.register(server)

	go func() {
		if err := server.Serve(listener); err != nil {
			h.failed <- fmt.Errorf("serve gRPC: %w", err)
		}
	}()
	h.onClose(func() {
		healthServer.Shutdown()
		defer time.AfterFunc(drainTime, server.Stop).Stop()
		server.GracefulStop()
	})
	return nil
}

func (h *Hub) register(server *grpc.Server) *health.Server {
	api.RegisterEnrollServiceServer(server, enrollService{registry: h.registry})
	api.RegisterAccessServiceServer(server, accessService{registry: h.registry, authority: h.authority, store: h.store})
	api.RegisterBackupServiceServer(server, backupService{store: h.store})
	api.RegisterStatusServiceServer(server, h.status)
	registerFleetServices(server, h.fleet)
	reflection.Register(server)
	healthServer := health.NewServer()
	healthpb.RegisterHealthServer(server, healthServer)
	return healthServer
}

func (h *Hub) recovered(cause any) error {
	h.config.Log.Error("a call panicked", "cause", cause, "stack", string(debug.Stack()))
	return status.Error(codes.Internal, "the hub hit a bug; its log has the details")
}

// logLevel keeps the log quiet: a caller's own mistake is the caller's to read.
func logLevel(code codes.Code) logging.Level {
	switch code {
	case codes.Internal, codes.Unknown, codes.DataLoss:
		return logging.LevelError
	case codes.Unauthenticated, codes.PermissionDenied, codes.ResourceExhausted:
		return logging.LevelWarn
	default:
		return logging.LevelDebug
	}
}

// callLogger logs finished calls, never their messages. Strangers can cause warnings, so those are rationed; the
// metrics count them all.
func callLogger(log *slog.Logger) logging.Logger {
	warnings := rate.NewLimiter(1, 20)
	return logging.LoggerFunc(func(ctx context.Context, level logging.Level, message string, fields ...any) {
		if level != logging.LevelWarn || warnings.Allow() {
			log.Log(ctx, slog.Level(level), message, fields...)
		}
	})
}
