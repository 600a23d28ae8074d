package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/devfleet"
)

const (
	// joinsPerSecond stays under the hub's limit.
	joinsPerSecond = 800
	pollInterval   = 20 * time.Millisecond
	patience       = 3 * time.Minute
)

// hub is the real hub's process with an administrator's connection.
type hub struct {
	*devfleet.Fleet
	conn   *grpc.ClientConn
	admin  api.AdminServiceClient
	status api.StatusServiceClient
}

func startHub(ctx context.Context, o options, members int) (*hub, error) {
	dir, err := os.MkdirTemp(o.dir, "fleet-")
	if err != nil {
		return nil, err
	}
	started, err := devfleet.Start(ctx, devfleet.Options{Dir: dir, Bin: o.bin, Members: members})
	if err != nil {
		return nil, err
	}
	h := &hub{Fleet: started}
	if err := h.dial(); err != nil {
		started.Stop()
		return nil, err
	}
	return h, nil
}

// dial replaces the connection, so that no back-off from an outage is counted against the hub.
func (h *hub) dial() error {
	config, err := hubclient.LoadConfig(h.ConfigPath())
	if err != nil {
		return err
	}
	if h.conn != nil {
		h.conn.Close()
	}
	if h.conn, err = config.Dial(grpc.WithDefaultCallOptions(grpc.WaitForReady(true))); err != nil {
		return err
	}
	h.admin, h.status = api.NewAdminServiceClient(h.conn), api.NewStatusServiceClient(h.conn)
	return nil
}

func (h *hub) stop() {
	h.conn.Close()
	h.Stop()
}

// simulation is the hub with simulated clusters.
type simulation struct {
	*hub
	clusters []*cluster
	totals   totals
	// version counts the bundles that were set.
	version int

	lifetime context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
}

// simulate starts a hub with the bundle and no clusters; grow adds them.
func simulate(ctx context.Context, o options) (*simulation, error) {
	h, err := startHub(ctx, o, 0)
	if err != nil {
		return nil, err
	}
	s := &simulation{hub: h}
	s.lifetime, s.cancel = context.WithCancel(ctx)
	if _, err := s.push(ctx, bundlePolicies, 0); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

func (s *simulation) stop() {
	s.cancel()
	s.running.Wait()
	s.hub.stop()
}

// grow joins clusters until there are n, and waits until all enforce the bundle.
func (s *simulation) grow(ctx context.Context, n int) error {
	log.Printf("joining %d clusters", n-len(s.clusters))
	group, joining := errgroup.WithContext(ctx)
	group.SetLimit(32)
	pace := rate.NewLimiter(joinsPerSecond, 1)
	for i := len(s.clusters); i < n && pace.Wait(joining) == nil; i++ {
		c := &cluster{name: fmt.Sprintf("cluster-%05d", i), dialer: hubclient.Dialer{Hubs: []string{s.HubAddress}}, totals: &s.totals}
		s.clusters = append(s.clusters, c)
		group.Go(func() error { return s.join(joining, c, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return s.awaitFleet(ctx)
}

func (s *simulation) join(ctx context.Context, c *cluster, i int) error {
	created, err := api.NewAccessServiceClient(s.conn).CreateJoinToken(ctx, &api.CreateJoinTokenRequest{
		Cluster: c.name, Labels: map[string]string{"env": []string{"prod", "staging", "dev"}[i%3], "region": "r" + strconv.Itoa(i%20)},
	})
	if err != nil {
		return err
	}
	token, err := pki.ParseJoinToken(created.GetToken())
	if err != nil {
		return err
	}
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	credential, err := c.dialer.Join(ctx, token, key)
	if err != nil {
		return err
	}
	c.credential.Store(credential)
	c.report = &api.ClusterReport{Tls: &api.TLSStatus{
		Effective: &api.EffectiveTLS{Settings: &api.TLS{}}, WebhookAddress: "hookfleet.hookfleet-system.svc:443",
		CertificateExpires: timestamppb.New(time.Now().Add(720 * time.Hour)),
	}}
	s.running.Go(func() { c.run(s.lifetime) })
	return nil
}

// ageCertificates gives each cluster a certificate that is near its end, signed with the hub's own CA key.
func (s *simulation) ageCertificates() error {
	text, err := os.ReadFile(filepath.Join(s.HubDataDir(), "ca", "ca.key"))
	if err != nil {
		return err
	}
	key, err := pki.ParseKey(text)
	if err != nil {
		return err
	}
	for _, c := range s.clusters {
		aged := *c.credential.Load()
		ca := &pki.CA{Certificate: aged.Trust[0], Key: key}
		leaf := pki.IdentityOf(aged.Certificate).Leaf(24 * time.Hour)
		if aged.Certificate, err = ca.Issue(leaf, aged.Key.Public(), time.Now().Add(-23*time.Hour)); err != nil {
			return err
		}
		c.credential.Store(&aged)
	}
	return nil
}

// push changes so many policies and returns the time until the status API shows that many clusters enforcing them.
func (s *simulation) push(ctx context.Context, policies, clusters int) (time.Duration, error) {
	s.version++
	request, err := bundle(policies, s.version)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	response, err := s.admin.SetPolicies(ctx, request)
	if err != nil {
		return 0, err
	}
	set := response.GetOutcomes()[0].GetRevision()
	err = s.poll(ctx, func(ctx context.Context) (bool, error) {
		got, err := s.status.GetPolicy(ctx, &api.GetPolicyRequest{Name: set.GetPolicy()})
		return got.GetPolicy().GetStable().GetId() == set.GetId() && enforced(got.GetPolicy().GetStates()) >= clusters, err
	})
	return time.Since(began), err
}

// awaitFleet waits until every cluster is enforced.
func (s *simulation) awaitFleet(ctx context.Context) error {
	return s.poll(ctx, func(ctx context.Context) (bool, error) {
		got, err := s.status.GetPolicy(ctx, &api.GetPolicyRequest{Name: "policy-00"})
		return enforced(got.GetPolicy().GetStates()) == len(s.clusters), err
	})
}

func enforced(states []*api.StateCount) int {
	for _, count := range states {
		if count.GetState() == api.State_STATE_ENFORCED {
			return int(count.GetClusters())
		}
	}
	return 0
}

func (s *simulation) poll(ctx context.Context, done func(context.Context) (bool, error)) error {
	if err := wait.PollUntilContextTimeout(ctx, pollInterval, patience, true, done); err != nil {
		return fmt.Errorf("wait for the fleet: %w\n%s", err, s.Hub.LogTail())
	}
	if failure := s.totals.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}
