// Package server is the hub: it wires the parts together, and serves them over gRPC and HTTPS to those whom the
// role table allows.
package server

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/findings"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/hub/internal/status"
	"hookfleet.dev/hookfleet/hub/internal/store"
)

// Hub is one running replica.
type Hub struct {
	// Address and HTTPAddress are where this machine reaches the listeners.
	Address, HTTPAddress string

	config    Config
	metrics   *prometheus.Registry
	store     *store.Store
	authority *enroll.Authority
	registry  *enroll.Registry
	fleet     *fleet.Fleet
	status    *status.Service

	failed chan error
	// closers run last to first.
	closers []func()
	closed  sync.Once
}

// Start returns a hub that serves until Close. The context bounds only the start.
func Start(ctx context.Context, config Config) (*Hub, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	h := &Hub{config: config, metrics: prometheus.NewRegistry(), failed: make(chan error, 2)}
	lifetime, stop := context.WithCancel(context.WithoutCancel(ctx))
	h.onClose(stop)
	defer context.AfterFunc(ctx, stop)()
	if err := h.start(lifetime); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (h *Hub) start(ctx context.Context) error {
	storeConfig, err := h.config.storeConfig()
	if err != nil {
		return err
	}
	// The store comes first: it locks the folder, and refuses one that a newer hub wrote.
	if h.store, err = store.Open(ctx, storeConfig); err != nil {
		return err
	}
	h.onClose(h.store.Close)

	grpcListener, err := h.listen("--listen", h.config.Listen, &h.Address)
	if err != nil {
		return err
	}
	var httpListener net.Listener
	if h.config.HTTPListen != Off {
		if httpListener, err = h.listen("--http-listen", h.config.HTTPListen, &h.HTTPAddress); err != nil {
			return err
		}
	}
	if len(h.config.Advertise) == 0 {
		h.config.Advertise = []string{h.Address}
	}
	if err := h.startParts(ctx); err != nil {
		return err
	}
	if httpListener != nil {
		if err := h.serveHTTP(ctx, httpListener); err != nil {
			return err
		}
	}
	if err := h.serveGRPC(grpcListener); err != nil {
		return err
	}
	// Streams never end by themselves, so they are ended before the servers wait for their calls.
	h.onClose(h.fleet.Close)
	h.onClose(h.status.Close)
	// Last, since scripts take the config's appearance to mean that the hub is up.
	return h.startAdminConfig(ctx)
}

func (h *Hub) listen(flag, address string, bound *string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	h.onClose(func() { _ = listener.Close() }) // Its server may have closed it already.
	*bound = reachable(listener)
	return listener, nil
}

func (h *Hub) startParts(ctx context.Context) (err error) {
	log := h.config.Log
	h.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if err := h.openAuthority(ctx); err != nil {
		return err
	}
	h.run(ctx, h.authority.Run)
	h.metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "hookfleet_hub_ca_expiry_timestamp_seconds", Help: "When the CA that signs expires.",
	}, func() float64 { return float64(h.authority.Signer().NotAfter.Unix()) }))

	found, err := findings.Start(ctx, h.store, findings.Options{Logger: log, Metrics: h.metrics})
	if err != nil {
		return err
	}
	h.onClose(found.Close)
	h.fleet, err = fleet.Start(ctx, fleet.Options{
		Store: h.store, Logger: log, Findings: found, TrustBundle: h.authority.TrustBundle, Metrics: h.metrics,
	})
	if err != nil {
		return err
	}
	h.onClose(h.fleet.Close)
	if h.registry, err = enroll.OpenRegistry(ctx, h.store, h.authority, h.fleet.Admit); err != nil {
		return err
	}
	h.run(ctx, h.registry.Run)
	h.status = status.New(h.fleet, found)
	h.metrics.MustRegister(h.status.Collector())
	return nil
}

// run keeps a loop going until the hub closes.
func (h *Hub) run(ctx context.Context, loop func(context.Context)) {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	h.onClose(func() {
		stop()
		running.Wait()
	})
}

func (h *Hub) onClose(closer func()) { h.closers = append(h.closers, closer) }

// Failed delivers the error of a listener that has stopped by itself.
func (h *Hub) Failed() <-chan error { return h.failed }

// Close ends streams, lets calls in progress finish for a few seconds, and releases the store.
func (h *Hub) Close() {
	h.closed.Do(func() {
		for _, closer := range slices.Backward(h.closers) {
			closer()
		}
	})
}
