package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/hub/internal/dashboard"
)

const certificateReloadInterval = 5 * time.Second

func (h *Hub) serveHTTP(ctx context.Context, listener net.Listener) error {
	handler, err := dashboard.NewHub(ctx, dashboard.HubConfig{
		Status: h.status, Access: httpAccess{h}, Metrics: h.metrics, Flags: h.config.Dashboard, Log: h.config.Log,
	})
	if err != nil {
		return err
	}
	config, err := h.tlsConfig()
	if err != nil {
		return err
	}
	config.NextProtos = []string{"h2", "http/1.1"}
	if h.config.HTTPCertFile != "" {
		if config.GetCertificate, err = h.followCertificateFiles(ctx); err != nil {
			return err
		}
	}
	server := &http.Server{
		Handler: handler,
		TLSConfig: &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			current := config.Clone()
			current.ClientCAs = h.authority.ClientCAs()
			return current, nil
		}},
		// There is no write timeout, since watches stream.
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(h.config.Log.Handler(), slog.LevelDebug),
	}
	go func() {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			h.failed <- fmt.Errorf("serve HTTPS: %w", err)
		}
	}()
	// At worst a sign-in has to be repeated, so nothing is waited for.
	h.onClose(func() { _ = server.Close() })
	return nil
}

// followCertificateFiles serves the operator's certificate, and the last good one while the files are being replaced.
func (h *Hub) followCertificateFiles(ctx context.Context) (func(*tls.ClientHelloInfo) (*tls.Certificate, error), error) {
	var current atomic.Pointer[tls.Certificate]
	load := func() error {
		pair, err := tls.LoadX509KeyPair(h.config.HTTPCertFile, h.config.HTTPKeyFile)
		if err != nil {
			return fmt.Errorf("load --http-cert-file and --http-key-file: %w", err)
		}
		current.Store(&pair)
		return nil
	}
	if err := load(); err != nil {
		return nil, err
	}
	h.run(ctx, func(ctx context.Context) {
		wait.UntilWithContext(ctx, func(context.Context) {
			if err := load(); err != nil {
				h.config.Log.Warn("keeping the previous HTTPS certificate", "error", err)
			}
		}, certificateReloadInterval)
	})
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return current.Load(), nil }, nil
}
