package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/grpc"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"hookfleet.dev/hookfleet/agent/internal/audit"
	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/agent/internal/hardening"
	"hookfleet.dev/hookfleet/agent/internal/identity"
	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/serving"
	"hookfleet.dev/hookfleet/agent/internal/tlsgate"
	"hookfleet.dev/hookfleet/agent/internal/uplink"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

// syncRole outlives the terms in which this process leads.
type syncRole struct {
	*agent
	hardening *hardening.Metrics
	// Both are nil while another process leads.
	uplink atomic.Pointer[uplink.Uplink]
	report atomic.Pointer[api.ClusterReport]
}

func newSyncRole(a *agent, registry prometheus.Registerer) *syncRole {
	s := &syncRole{agent: a, hardening: hardening.NewMetrics(registry)}
	gauge := func(name, help string, holds func() bool) {
		promauto.With(registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "hookfleet_agent_" + name, Help: help}, func() float64 {
			if holds() {
				return 1
			}
			return 0
		})
	}
	gauge("leader", "1 if this process runs the sync role now.", func() bool { return s.uplink.Load() != nil })
	gauge("hub_connected", "1 if this process leads and has a stream to the hub.", func() bool {
		link := s.uplink.Load()
		return link != nil && link.Connected()
	})
	gauge("enforced", "1 if this process leads and a probe has proved the saved policies.", func() bool {
		return s.report.Load().GetPhase() == api.Phase_PHASE_ENFORCED
	})
	gauge("break_glass", "1 if this process leads and enforcement is suspended.", func() bool { return s.report.Load().GetBreakGlass() != nil })
	return s
}

// lead wires the sync role anew for each term, so that nothing is remembered from before another leader's.
func (s *syncRole) lead(ctx context.Context) error {
	site, err := s.site(ctx)
	if err != nil {
		return err
	}
	ledger, err := uplink.LoadLedger(ctx, s.store)
	if err != nil {
		return err
	}
	gate, err := s.newGate()
	if err != nil {
		return err
	}
	loop := converge.NewLoop(s.store, s.ownerClusterRole)
	acceptor := converge.Acceptor{Compiler: s.compiler, Site: site}
	schedule, scanner := audit.NewSchedule(), s.newScanner()
	examinations, err := s.examinations(scanner)
	if err != nil {
		return err
	}
	planner := audit.NewPlanner(audit.Planner{Acceptor: acceptor, Scanner: scanner, Policies: schedule.Policies, TLSBlocked: gate.WouldBlock})
	controller := &converge.Controller{Options: converge.Options{
		Store: s.store, Acceptor: acceptor, Gate: gate, Wake: loop.Wake, Patience: s.probeInterval,
		Servers:   s.store.NewServers(ledger.Observe, loop.Wake),
		Keeper:    serving.NewKeeper(serving.Options{Store: s.store, Host: s.webhookHost, MountedDir: s.servingCertDir, Settle: s.settle}),
		Registrar: loop.Registrar,
		Prover:    registration.NewProver(s.store.Client.CoreV1().ConfigMaps(s.namespace), s.probeInterval),
	}}
	id := identity.New(identity.Options{
		Secrets: s.store.Client.CoreV1().Secrets(s.namespace), TokenFile: s.joinTokenFile,
		Dialer: hubclient.Dialer{Hubs: s.hubs, ApplyTLS: s.tls.Apply},
	})
	link := uplink.New(uplink.Options{
		// A new stream ends the real leader's.
		Connect: func(ctx context.Context, options ...grpc.DialOption) (*identity.Session, error) {
			if err := checkFence(ctx); err != nil {
				return nil, err
			}
			return id.Connect(ctx, options...)
		},
		KubernetesVersion: s.kubernetesVersion, Ledger: ledger,
		Want: controller.Want, Ask: planner.Ask,
	})
	controller.Publish = func(status converge.Status) {
		s.report.Store(status.Report)
		schedule.SetPolicies(status.Policies)
		link.SetReport(status.Report, status.Policies.Assignments())
	}
	s.uplink.Store(link)
	defer s.uplink.Store(nil)
	defer s.report.Store(nil)

	return loop.Run(ctx, controller,
		link.Run,
		func(ctx context.Context) { ledger.Run(ctx, controller.Servers.Instances) },
		func(ctx context.Context) { planner.Run(ctx, link.Answer) },
		func(ctx context.Context) { schedule.Run(ctx, link.SetFindings, examinations...) },
	)
}

// site asks the API server who the agent is, so that no flag can get it wrong.
func (s *syncRole) site(ctx context.Context) (registration.Site, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	self, err := s.store.Client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return registration.Site{}, fmt.Errorf("ask the API server for the agent's user name: %w", err)
	}
	users := []string{self.Status.UserInfo.Username}
	if s.serveServiceAccount != "" {
		users = slices.Compact(append(users, serviceaccount.MakeUsername(s.namespace, s.serveServiceAccount)))
	}
	return registration.Site{
		Floor: floor.Floor{AgentNamespace: s.namespace, AgentUsers: users, CriticalNamespaces: s.criticalNamespaces},
		URL:   s.webhookURL, Service: s.webhookService, ServicePort: s.webhookPort,
	}, nil
}

func (s *syncRole) newGate() (*tlsgate.Gate, error) {
	fresh, err := corev1client.NewForConfig(tlsgate.FreshConnections(s.config))
	if err != nil {
		return nil, fmt.Errorf("make a client for probes: %w", err)
	}
	return tlsgate.New(tlsgate.Options{
		Store: s.store, Address: net.JoinHostPort(s.webhookHost, strconv.Itoa(int(s.webhookPort))), Interval: s.tlsCheckInterval,
		Probe: func(ctx context.Context) (*api.ProbeAnswer, error) {
			return registration.Probe(ctx, fresh.ConfigMaps(s.namespace), registration.AnyStamp)
		},
	}), nil
}

// kubernetesVersion is only shown to people, so it may be missing.
func (s *syncRole) kubernetesVersion(ctx context.Context) string {
	var info version.Info
	body, err := s.store.Client.Discovery().RESTClient().Verb(http.MethodGet).AbsPath("/version").Timeout(2 * time.Second).DoRaw(ctx)
	if err != nil || json.Unmarshal(body, &info) != nil {
		return ""
	}
	return info.GitVersion
}
