package fleet

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/test/etcd"
	"hookfleet.dev/hookfleet/test/proxy"
)

const (
	patience, poll = time.Minute, 5 * time.Millisecond
	operator       = "operator"
)

// hub is a Fleet on a real store behind a real gRPC server, which believes the cluster name that a caller gives.
type hub struct {
	api.UnimplementedSyncServiceServer
	*Fleet
	t       *testing.T
	address string
	stop    func()
}

func (h *hub) Sync(wire api.SyncService_SyncServer) error {
	return h.Serve(metadata.ValueFromIncomingContext(wire.Context(), "cluster")[0], wire)
}

func startHub(t *testing.T, config store.Config, timing Timing) *hub {
	t.Helper()
	config.Dir, config.Logger = cmp.Or(config.Dir, t.TempDir()), slog.New(slog.DiscardHandler)
	s, err := store.Open(t.Context(), config)
	require.NoError(t, err)
	timing.Tick, timing.Silence = cmp.Or(timing.Tick, 10*time.Millisecond), cmp.Or(timing.Silence, time.Hour)
	f, err := Start(t.Context(), Options{Store: s, Logger: config.Logger, Timing: timing})
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(append(ServerOptions(), grpc.WaitForHandlers(true))...)
	h := &hub{Fleet: f, t: t, address: listener.Addr().String(), stop: sync.OnceFunc(func() { f.Close(); server.Stop(); s.Close() })}
	api.RegisterSyncServiceServer(server, h)
	go server.Serve(listener) //nolint:errcheck // It ends with Stop.
	t.Cleanup(h.stop)
	return h
}

// newHub also makes the test parallel.
func newHub(t *testing.T) *hub {
	t.Parallel()
	return startHub(t, store.Config{}, Timing{})
}

func startEtcd(t *testing.T) string {
	server, err := etcd.Start(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return strings.TrimPrefix(server.URL, "http://")
}

func newReplicas(t *testing.T) (*hub, *hub) {
	t.Parallel()
	config := store.Config{Endpoints: []string{startEtcd(t)}}
	return startHub(t, config, Timing{}), startHub(t, config, Timing{})
}

func startLink(t *testing.T, target string) *proxy.Link {
	l, err := proxy.New(target)
	require.NoError(t, err)
	t.Cleanup(l.Close)
	return l
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, poll)
}

func parseLabels(t *testing.T, text string) map[string]string {
	parsed, err := labels.ConvertSelectorToLabelsMap(text)
	require.NoError(t, err)
	return parsed
}

func (h *hub) tryJoin(name, clusterLabels string) error {
	given := parseLabels(h.t, clusterLabels)
	_, err := h.store.Update(h.t.Context(), func(tx *store.Tx) error {
		store.Clusters.Put(tx, name, &api.ClusterRecord{Name: name, Labels: given})
		return h.Admit(tx, name, given)
	})
	return cmp.Or(err, h.Refresh(h.t.Context()))
}

// join registers a cluster and connects an agent that enforces whatever it is sent.
func (h *hub) join(name, clusterLabels string) *agent {
	h.t.Helper()
	require.NoError(h.t, h.tryJoin(name, clusterLabels))
	a := &agent{t: h.t, name: name, report: &api.ClusterReport{}}
	a.connect(h.address)
	h.await(name, api.State_STATE_ENFORCED)
	return a
}

// fleetPolicy has the lines of spec and chooses the clusters labelled env=prod, unless they say otherwise.
func fleetPolicy(t *testing.T, name string, spec ...string) *api.Policy {
	t.Helper()
	if !strings.Contains(strings.Join(spec, "\n"), "\nclusters:") && (len(spec) == 0 || !strings.HasPrefix(spec[0], "clusters:")) {
		spec = append(spec, "clusters: {matchLabels: {env: prod}}")
	}
	text := fmt.Sprintf("apiVersion: hookfleet.dev/v1\nkind: FleetPolicy\nmetadata: {name: %s}\nspec:\n  %s\n", name, strings.Join(spec, "\n  "))
	policies, err := policy.Parse(name+".yaml", []byte(text), policy.LoadOptions{})
	require.NoError(t, err)
	return policies[0]
}

// guarding is a line of spec that differs for each namespace.
func guarding(namespace string) string {
	return "guardRails: [{name: guard, protect: {namespaces: [" + namespace + "]}}]"
}

// bulky returns a policy that compresses to a little over so many KiB.
func bulky(t *testing.T, name string, kib int, spec ...string) *api.Policy {
	p := fleetPolicy(t, name, append(spec, guarding("platform"),
		"exceptions: [{guardRail: guard, namespaces: [platform], owner: team-a, reason: migrating, expires: 2099-01-01}]")...)
	var seed [32]byte
	copy(seed[:], name)
	noise := make([]byte, kib<<10)
	_, _ = rand.NewChaCha8(seed).Read(noise)
	p.Spec.Exceptions[0].Reason = base64.StdEncoding.EncodeToString(noise)
	return p
}

func setRequest(policies ...*api.Policy) *api.SetPoliciesRequest {
	request := &api.SetPoliciesRequest{}
	for _, p := range policies {
		request.Changes = append(request.Changes, &api.PolicyChange{Policy: p})
	}
	return request
}

func (h *hub) trySet(policies ...*api.Policy) error {
	_, err := h.SetPolicies(h.t.Context(), operator, setRequest(policies...))
	return err
}

func (h *hub) set(name string, spec ...string) *api.PolicyOutcome {
	h.t.Helper()
	response, err := h.SetPolicies(h.t.Context(), operator, setRequest(fleetPolicy(h.t, name, spec...)))
	require.NoError(h.t, err)
	return response.GetOutcomes()[0]
}

func (h *hub) label(cluster, set string) error {
	_, err := h.LabelCluster(h.t.Context(), operator, &api.LabelClusterRequest{Cluster: cluster, Set: parseLabels(h.t, set)})
	return err
}

func (h *hub) await(cluster string, state api.State) {
	h.t.Helper()
	eventually(h.t, func(t *assert.CollectT) {
		if c := h.Cluster(cluster); assert.NotNil(t, c) {
			assert.Equal(t, state, c.State, "cluster %s", cluster)
		}
	})
}

func (h *hub) awaitRollout(name string, state api.RolloutState) *api.RolloutStatus {
	h.t.Helper()
	eventually(h.t, func(t *assert.CollectT) {
		rollout := h.Policy(name).GetRollout()
		assert.Equal(t, state, rollout.GetState(), "%v", rollout)
	})
	return h.Policy(name).GetRollout()
}

// storedSessions reads each cluster's latest session from the store, and counts the batches.
func (h *hub) storedSessions() (latest map[string]*api.SessionRecord, batches int) {
	records, err := sessionTable.List(h.t.Context(), h.store, store.Range{})
	assert.NoError(h.t, err)
	latest = map[string]*api.SessionRecord{}
	for _, record := range records {
		sessions, err := h.unpackSessions(record.Value)
		assert.NoError(h.t, err)
		for _, s := range sessions {
			if name := s.session.GetCluster(); versionOf(s.session).compare(versionOf(latest[name])) > 0 {
				latest[name] = s.session
			}
		}
	}
	return latest, len(records)
}

// saved waits until the store has every session, and returns its revision.
func (h *hub) saved() int64 {
	h.t.Helper()
	eventually(h.t, func(t *assert.CollectT) {
		stored, _ := h.storedSessions()
		for _, c := range h.Clusters() {
			assert.True(t, proto.Equal(c.session, stored[c.Name]), "cluster %s", c.Name)
		}
	})
	revision, err := h.store.Revision(h.t.Context())
	require.NoError(h.t, err)
	return revision
}

// agent speaks the stream's protocol, and keeps its state from one stream to the next.
type agent struct {
	t    *testing.T
	name string

	mu     sync.Mutex
	wire   api.SyncService_SyncClient
	hangUp func()
	ended  chan error
	report *api.ClusterReport
	// received is every desired state, as it was sent.
	received   []*api.DesiredState
	heartbeats int
	// alter changes the report with which the agent answers; a nil result sends none.
	alter  func(*api.ClusterReport) *api.ClusterReport
	answer func(*api.PlanQuestion) *api.PlanAnswer
}

func dial(t *testing.T, address, cluster string) (api.SyncService_SyncClient, func()) {
	t.Helper()
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(t.Context(), "cluster", cluster))
	wire, err := api.NewSyncServiceClient(conn).Sync(ctx)
	require.NoError(t, err)
	return wire, cancel
}

func hello(cluster string, report *api.ClusterReport) *api.SyncRequest {
	return &api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: &api.Hello{Cluster: cluster, ProtocolVersion: ProtocolVersion, Report: report}}}
}

// connect leaves an earlier stream open.
func (a *agent) connect(address string) {
	a.t.Helper()
	wire, hangUp := dial(a.t, address, a.name)
	ended := make(chan error, 1)
	a.with(func() {
		a.wire, a.hangUp, a.ended = wire, hangUp, ended
		_ = wire.Send(hello(a.name, a.report)) // Recv has the reason.
	})
	go func() {
		for {
			message, err := wire.Recv()
			if err != nil {
				ended <- err
				return
			}
			a.with(func() { a.handle(wire, message) })
		}
	}()
}

func (a *agent) with(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

func (a *agent) handle(wire api.SyncService_SyncClient, message *api.SyncResponse) {
	switch kind := message.GetKind().(type) {
	case *api.SyncResponse_Heartbeat:
		a.heartbeats++
		_ = wire.Send(&api.SyncRequest{Kind: &api.SyncRequest_Heartbeat{Heartbeat: &api.Heartbeat{}}})
	case *api.SyncResponse_PlanQuestion:
		if a.answer != nil {
			answer := a.answer(kind.PlanQuestion)
			answer.JobId = kind.PlanQuestion.GetJobId()
			_ = wire.Send(&api.SyncRequest{Kind: &api.SyncRequest_PlanAnswer{PlanAnswer: answer}})
		}
	case *api.SyncResponse_Desired:
		a.received = append(a.received, kind.Desired)
		report := enforcing(kind.Desired)
		if a.alter != nil {
			report = a.alter(report)
		}
		if report != nil {
			a.report = report
			_ = wire.Send(hubclient.ReportRequest(report, kind.Desired))
		}
	}
}

func enforcing(desired *api.DesiredState) *api.ClusterReport {
	desired = proto.CloneOf(desired)
	for _, assignment := range desired.GetAssignments() {
		assignment.Body = nil
	}
	return &api.ClusterReport{
		Digest: desired.GetDigest(), Phase: api.Phase_PHASE_ENFORCED, Running: desired.GetAssignments(), BreakGlass: desired.GetBreakGlass(),
	}
}

func (a *agent) reacts(alter func(*api.ClusterReport) *api.ClusterReport) {
	a.with(func() { a.alter = alter })
}

func silently(*api.ClusterReport) *api.ClusterReport { return nil }

func (a *agent) send(request *api.SyncRequest) {
	a.with(func() { require.NoError(a.t, a.wire.Send(request)) })
}

func (a *agent) sendReport(report *api.ClusterReport) {
	a.with(func() { a.report = report })
	a.send(&api.SyncRequest{Kind: &api.SyncRequest_Report{Report: report}})
}

// history words each desired state received, such as "a@1 b@2~", where ~ marks a shadow.
func (a *agent) history() (states []string) {
	a.with(func() {
		for _, desired := range a.received {
			var words []string
			for _, assignment := range desired.GetAssignments() {
				word := fmt.Sprintf("%s@%d", assignment.GetPolicy(), assignment.GetRevisionNumber())
				if assignment.GetShadow() {
					word += "~"
				}
				words = append(words, word)
			}
			states = append(states, strings.Join(words, " "))
		}
	})
	return states
}

// awaits returns the latest desired state once it is the one described.
func (a *agent) awaits(want string) (desired *api.DesiredState) {
	a.t.Helper()
	eventually(a.t, func(t *assert.CollectT) {
		if history := a.history(); assert.NotEmpty(t, history) {
			assert.Equal(t, want, history[len(history)-1], "cluster %s", a.name)
		}
	})
	a.with(func() { desired = a.received[len(a.received)-1] })
	return desired
}

func awaitEnd(t *testing.T, ended <-chan error) error {
	t.Helper()
	select {
	case err := <-ended:
		return err
	case <-time.After(patience):
		require.FailNow(t, "the stream is still open")
		return nil
	}
}
