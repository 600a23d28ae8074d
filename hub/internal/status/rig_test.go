package status

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/findings"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// rig is the service over a real store and fleet, reached over gRPC. Its agents say what a test tells them to.
type rig struct {
	*Service
	t      *testing.T
	ctx    context.Context
	store  *store.Store
	conn   *grpc.ClientConn
	client api.StatusServiceClient
}

type syncService struct {
	api.UnimplementedSyncServiceServer
	fleet *fleet.Fleet
}

func (s syncService) Sync(stream api.SyncService_SyncServer) error {
	return s.fleet.Serve(metadata.ValueFromIncomingContext(stream.Context(), "cluster")[0], stream)
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	s, err := store.Open(context.Background(), store.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(s.Close)
	found, err := findings.Start(t.Context(), s, findings.Options{})
	require.NoError(t, err)
	t.Cleanup(found.Close)
	f, err := fleet.Start(t.Context(), fleet.Options{Store: s, Findings: found, Timing: fleet.Timing{Silence: time.Hour, Lease: time.Hour}})
	require.NoError(t, err)
	t.Cleanup(f.Close)

	r := &rig{Service: New(f, found), t: t, ctx: t.Context(), store: s}
	server := grpc.NewServer(fleet.ServerOptions()...)
	api.RegisterStatusServiceServer(server, r.Service)
	api.RegisterSyncServiceServer(server, syncService{fleet: f})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	r.conn, err = grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = r.conn.Close() })
	r.client = api.NewStatusServiceClient(r.conn)
	return r
}

// join adds clusters that have never connected.
func (r *rig) join(records ...*api.ClusterRecord) {
	_, err := r.store.Batch(r.ctx, len(records), func(tx *store.Tx, i int) { store.Clusters.Put(tx, records[i].GetName(), records[i]) })
	require.NoError(r.t, err)
	require.NoError(r.t, r.fleet.Refresh(r.ctx))
}

func cluster(name, env string) *api.ClusterRecord {
	return &api.ClusterRecord{Name: name, Labels: map[string]string{"env": env}}
}

// connect runs an agent that enforces whatever it is sent, but for what change alters in its reports.
func (r *rig) connect(name string, change func(*api.ClusterReport)) {
	stream, err := api.NewSyncServiceClient(r.conn).Sync(metadata.AppendToOutgoingContext(r.ctx, "cluster", name))
	require.NoError(r.t, err)
	require.NoError(r.t, stream.Send(&api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: &api.Hello{Cluster: name, ProtocolVersion: fleet.ProtocolVersion}}}))
	go func() {
		for message, err := stream.Recv(); err == nil; message, err = stream.Recv() {
			desired := message.GetDesired()
			if desired == nil {
				continue
			}
			report := &api.ClusterReport{Digest: desired.GetDigest(), Phase: api.Phase_PHASE_ENFORCED, BreakGlass: desired.GetBreakGlass()}
			for _, assignment := range desired.GetAssignments() {
				assignment.Body = nil
				report.Running = append(report.Running, assignment)
			}
			if change != nil {
				change(report)
			}
			_ = stream.Send(&api.SyncRequest{Kind: &api.SyncRequest_Report{Report: report}}) // Recv tells of a failure.
		}
	}()
}

// setPolicy takes a spec in YAML's flow style, without its braces.
func (r *rig) setPolicy(name, spec string) {
	r.t.Helper()
	text := "{apiVersion: hookfleet.dev/v1, kind: FleetPolicy, metadata: {name: " + name + "}, spec: {" + spec + "}}"
	policies, err := policy.Parse("policy.yaml", []byte("---\n"+text), policy.LoadOptions{})
	require.NoError(r.t, err)
	_, err = r.fleet.SetPolicies(r.ctx, "operator", &api.SetPoliciesRequest{Changes: []*api.PolicyChange{{Policy: policies[0]}}})
	require.NoError(r.t, err)
}

func (r *rig) flush() { require.NoError(r.t, r.findings.Flush(r.ctx)) }

func (r *rig) awaitStates(want map[string]api.State) {
	r.t.Helper()
	require.EventuallyWithT(r.t, func(c *assert.CollectT) {
		for name, state := range want {
			assert.Equal(c, state.String(), r.fleet.Cluster(name).State.String(), name)
		}
	}, time.Minute, 5*time.Millisecond)
}

// call makes an RPC that must succeed.
func call[Request, Response any](r *rig, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) Response {
	r.t.Helper()
	response, err := rpc(r.ctx, request)
	require.NoError(r.t, err)
	return response
}

// refused makes an RPC that must fail.
func refused[Request, Response any](r *rig, rpc func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request, code codes.Code, message string) {
	r.t.Helper()
	_, err := rpc(r.ctx, request)
	assert.Equal(r.t, code, status.Code(err), err)
	assert.ErrorContains(r.t, err, message)
}

func each[T, U any](items []T, get func(T) U) (values []U) {
	for _, item := range items {
		values = append(values, get(item))
	}
	return values
}
