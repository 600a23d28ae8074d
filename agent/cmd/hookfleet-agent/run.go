package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"hookfleet.dev/hookfleet/agent/internal/hardening"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/agent/internal/webhook"
	"hookfleet.dev/hookfleet/pkg/version"
)

// agent is what the roles of one process share.
type agent struct {
	*options
	config   *rest.Config
	store    state.Store
	compiler *state.Compiler
}

// run returns when ctx has ended and the webhook has drained, or when a listener fails.
func run(ctx context.Context, o *options) error {
	if o.has(roleScan) {
		hardening.Scan(ctx, o.hostRoot, o.nodeScanFile)
		return nil
	}
	a, err := newAgent(o)
	if err != nil {
		return err
	}
	ready := func() error { return nil }
	var server *webhook.Server
	if o.has(roleServe) {
		if server, err = webhook.New(webhook.Options{
			Store: a.store, Process: o.process, Compiler: a.compiler, Config: a.config,
			Listen: o.listen, TLS: o.tls, DrainDelay: o.drainDelay, Metrics: metrics.Registry,
		}); err != nil {
			return err
		}
		ready = server.Ready
	}
	if o.healthListen != "" {
		// It outlives ctx, so that the kubelet finds a draining pod alive.
		stop, err := serveHealth(o.healthListen, ready)
		if err != nil {
			return err
		}
		defer stop()
	}
	slog.Info("starting", "version", version.Version(), "roles", o.roles, "process", o.process.Name)
	roles, ctx := errgroup.WithContext(ctx)
	if server != nil {
		roles.Go(func() error { return server.Run(ctx) })
	}
	if server != nil && o.nodeScanFile != "" {
		roles.Go(func() error {
			hardening.Publish(ctx, a.store, o.process, o.nodeName, o.nodeScanFile)
			return nil
		})
	}
	if o.has(roleSync) {
		roles.Go(func() error { return a.campaign(ctx, newSyncRole(a, metrics.Registry).lead) })
	}
	return roles.Wait()
}

func newAgent(o *options) (*agent, error) {
	config, err := loadConfig(o.kubeconfig)
	if err != nil {
		return nil, err
	}
	// The API server's own flow control protects it. A limiter here would only delay enforcement.
	config.QPS = -1
	config.UserAgent = "hookfleet-agent/" + version.Version()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fencedTransport{next} })
	builtIn := rest.CopyConfig(config)
	builtIn.ContentType, builtIn.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	client, err := kubernetes.NewForConfig(builtIn)
	if err != nil {
		return nil, fmt.Errorf("make a client for the cluster: %w", err)
	}
	return &agent{options: o, config: config, store: state.Store{Client: client, Namespace: o.namespace}, compiler: &state.Compiler{}}, nil
}

// loadConfig never falls back on $KUBECONFIG or the home folder: an agent must not take over a cluster by accident.
func loadConfig(kubeconfig string) (*rest.Config, error) {
	if kubeconfig != "" {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return nil, fmt.Errorf("--kubeconfig: %w", err)
		}
		return config, nil
	}
	config, err := rest.InClusterConfig()
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("this is not a pod, so --kubeconfig is required")
	}
	return config, err
}

func serveHealth(address string, ready func() error) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--health-listen: %w", err)
	}
	answer := func(check func() error) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			fmt.Fprintln(w, "ok")
		}
	}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", answer(func() error { return nil }))
	mux.Handle("GET /readyz", answer(ready))
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}))
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			slog.Error("the health listener failed", "error", err)
		}
	}()
	return func() { _ = server.Close() }, nil
}
