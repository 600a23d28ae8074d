// Package webhook is the agent's serve role: it answers admission reviews by the state that sync has saved, and
// depends on nothing else.
package webhook

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/agent/internal/clustercache"
	"hookfleet.dev/hookfleet/agent/internal/serving"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	// The API server retries no broken connection, so it must be the one to close an idle one, which it does after
	// 90 s. That holds too for a connection that it dialled and has not used yet.
	idleTimeout = 2 * time.Minute
	// callTimeout is the longest that the API server waits for any of our hooks.
	callTimeout = 10 * time.Second
	// firstLoadTimeout is how long a starting server keeps callers waiting for the saved state.
	firstLoadTimeout = 2 * time.Second
	maxHeaderBytes   = 64 << 10
)

// Options configures a Server.
type Options struct {
	Store    state.Store
	Process  state.Process
	Compiler *state.Compiler
	// Config reaches the member's API server, for rules that ask about the cluster.
	Config *rest.Config
	Listen string
	TLS    tlspolicy.Flags
	// DrainDelay is how long the server goes on answering after it is told to stop, while endpoints catch up.
	DrainDelay time.Duration
	// Metrics may be nil.
	Metrics prometheus.Registerer
	// DenialLog gets a line of JSON for each violation. Nil means standard output.
	DenialLog io.Writer
}

// Server serves admission reviews.
type Server struct {
	options  Options
	instance string
	tls      *tlspolicy.Live
	cluster  *clustercache.Cache
	reporter *state.Reporter
	activity *activity
	metrics  *metrics
	routes   []route
	// builtIn protects the agent's namespace. It is no revision, so the hub gets its denials but not its counts.
	builtIn      *engine.Policy
	builtInTally *tally
	receiver     receiver

	snapshot    atomic.Pointer[snapshot]
	certificate atomic.Pointer[tls.Certificate]
	marks       atomic.Pointer[serving.Marks]
	draining    atomic.Bool

	mu                       sync.Mutex
	stateErr, certificateErr error
}

// New returns a server that has not started.
func New(options Options) (*Server, error) {
	live, err := tlspolicy.NewLive(options.TLS, tlspolicy.DefaultGrace)
	if err != nil {
		return nil, err
	}
	s := &Server{
		options: options, instance: rand.Text(), tls: live,
		activity: newActivity(cmp.Or[io.Writer](options.DenialLog, os.Stdout)),
		receiver: newReceiver(),
	}
	s.marks.Store(&serving.Marks{})
	s.builtIn = engine.AgentNamespacePolicy(options.Store.Namespace)
	s.builtInTally = &tally{revisionKey: revisionKey{policy: s.builtIn.Name()}}
	s.reporter = options.Store.NewReporter(options.Process, s.report)
	s.metrics = newMetrics(s)
	s.routes = newRoutes(s.metrics)
	if options.Metrics != nil {
		if err := s.metrics.register(options.Metrics); err != nil {
			return nil, fmt.Errorf("register the webhook's metrics: %w", err)
		}
	}
	return s, nil
}

// Ready returns why requests should not be sent here, or nil.
func (s *Server) Ready() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.draining.Load():
		return errors.New("the webhook is shutting down")
	case s.snapshot.Load() == nil:
		return cmp.Or(s.stateErr, errors.New("the saved state has not been read yet"))
	case s.certificate.Load() == nil:
		return cmp.Or(s.certificateErr, errors.New("the serving certificate has not been read yet"))
	}
	return nil
}

// Run serves until ctx ends, and returns when it has drained.
func (s *Server) Run(ctx context.Context) error {
	listener, err := net.Listen("tcp", s.options.Listen)
	if err != nil {
		return fmt.Errorf("listen for admission reviews: %w", err)
	}
	defer listener.Close()

	// Everything else outlives ctx: a draining server still follows the policy, and reports its last requests.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	if s.cluster, err = clustercache.New(background, s.options.Config); err != nil {
		return err
	}
	loaded := s.follow(background, &running)
	running.Go(func() { s.reporter.Run(background) })
	running.Go(func() { s.activity.log.run(background) })

	// Until then callers wait in the socket's queue, and get a verdict in place of an error.
	select {
	case <-loaded:
	case <-time.After(firstLoadTimeout):
	}
	return s.serve(ctx, listener)
}

func (s *Server) serve(ctx context.Context, listener net.Listener) error {
	config := &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: s.getCertificate}
	s.tls.Configure(config)
	server := &http.Server{
		Handler: s.tls.Wrap(http.HandlerFunc(s.handle)), TLSConfig: config, HTTP2: new(http2Limits),
		ReadHeaderTimeout: idleTimeout, WriteTimeout: idleTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: log.New(newErrorLog(s.metrics.handshakeErrors), "", 0),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(lingeringListener{listener}, "", "") }()
	select {
	case err := <-failed:
		return fmt.Errorf("serve admission reviews: %w", err)
	case <-ctx.Done():
	}

	// From now on each reply ends its connection, which would otherwise stay with this pod after its endpoint is gone.
	s.draining.Store(true)
	time.Sleep(s.options.DrainDelay)
	finish, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if server.Shutdown(finish) != nil {
		return server.Close() // Nobody waits for those requests any more.
	}
	return nil
}

func (s *Server) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if certificate := s.certificate.Load(); certificate != nil {
		return certificate, nil
	}
	return nil, errors.New("there is no serving certificate yet")
}
