package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

func outcome(o observation) string {
	switch {
	case o.arrived && o.ended:
		return "arrived"
	case o.arrived:
		return "arrived but not ended"
	case o.ended:
		return "failed"
	case o.stalled != "":
		return "stalled"
	case o.scheduled:
		return "scheduled"
	default:
		return "waiting"
	}
}

func TestWaitJudgesARevision(t *testing.T) {
	older, ours, newer := &api.Revision{Id: "a", Number: 1}, &api.Revision{Id: "b", Number: 2}, &api.Revision{Id: "c", Number: 3}
	in := func(states ...api.State) *api.PolicyStatus {
		p := &api.PolicyStatus{Name: "baseline", Stable: ours, Clusters: uint32(len(states))}
		for _, state := range states {
			p.States = append(p.States, &api.StateCount{State: state, Clusters: 1})
		}
		return p
	}
	const enforced = api.State_STATE_ENFORCED
	rolling := func(stable, candidate *api.Revision, state api.RolloutState) *api.PolicyStatus {
		p := in(enforced)
		p.Stable, p.Candidate, p.Rollout = stable, candidate, &api.RolloutStatus{State: state}
		return p
	}
	soaking := rolling(older, ours, api.RolloutState_ROLLOUT_STATE_SOAKING)
	soaking.States = in(enforced, api.State_STATE_SERVING).GetStates() // One of a later wave is slow.
	shadowing := rolling(older, ours, api.RolloutState_ROLLOUT_STATE_SHADOW)
	shadowing.Rollout.SoakEnds = timestamppb.New(time.Now().Add(time.Hour))
	awaitingOffline := func(later uint32) *api.PolicyStatus {
		p := rolling(older, ours, api.RolloutState_ROLLOUT_STATE_PROGRESSING)
		p.Rollout.Reason, p.Rollout.Waves = "waiting until", []*api.WaveStatus{{Clusters: 2, Enforced: 1, Offline: 1}, {Clusters: later}}
		return p
	}
	withdrawing := in(enforced)
	withdrawing.Withdrawing = 1

	for _, c := range []struct {
		status         *api.PolicyStatus
		want, headline string
	}{
		{in(enforced, enforced), "arrived", "baseline revision 2 is enforced on 2 of 2 clusters"},
		{in(), "arrived", "0 of 0 clusters"},
		{in(enforced, api.State_STATE_SERVING), "waiting", "1 of 2"},
		{in(enforced, api.State_STATE_STALE), "stalled", "1 of 2"},
		{in(enforced, api.State_STATE_NOT_ENFORCED), "waiting", "1 of 2"},
		{in(enforced, api.State_STATE_REJECTED, api.State_STATE_TLS_BLOCKED), "failed", "1 of 3"},
		{in(api.State_STATE_HELD, api.State_STATE_BREAK_GLASS), "failed", "0 of 2"},
		{in(api.State_STATE_REJECTED, api.State_STATE_PENDING), "waiting", "0 of 2"},
		{withdrawing, "stalled", "still runs on 1 that it no longer selects"},
		{rolling(older, ours, api.RolloutState_ROLLOUT_STATE_SHADOW), "waiting", "Shadow"},
		{soaking, "scheduled", "Soaking"},
		{shadowing, "scheduled", "Shadow"},
		{awaitingOffline(1), "scheduled", "waiting until"},
		{awaitingOffline(0), "stalled", "waiting until"},
		{in(api.State_STATE_STALE, api.State_STATE_PENDING), "waiting", "0 of 2"},
		{rolling(older, ours, api.RolloutState_ROLLOUT_STATE_WAITING), "stalled", "Waiting"},
		{rolling(older, ours, api.RolloutState_ROLLOUT_STATE_PAUSED), "failed", "Paused; see `hubctl rollout status baseline`"},
		{rolling(older, ours, api.RolloutState_ROLLOUT_STATE_ROLLED_BACK), "failed", "RolledBack"},
		{rolling(ours, newer, api.RolloutState_ROLLOUT_STATE_ROLLED_BACK), "arrived", "1 of 1"},
		{rolling(ours, newer, api.RolloutState_ROLLOUT_STATE_PROGRESSING), "failed", "no longer the one to enforce"},
		{rolling(newer, nil, api.RolloutState_ROLLOUT_STATE_COMPLETE), "failed", "no longer the one to enforce"},
	} {
		o := judgeRevision(c.status, ours)
		assert.Equal(t, c.want, outcome(o), c.status)
		assert.Contains(t, o.headline, c.headline)
	}
}

// scriptedHub has one cluster, which takes the next of its states at each change that Watch announces.
type scriptedHub struct {
	api.StatusServiceClient
	api.AdminServiceClient
	grpc.ClientStream
	now    api.State
	coming []api.State
	ctx    context.Context
	// afterAnswer, if set, is the state that the cluster takes once it has been listed.
	afterAnswer api.State
}

func (s *scriptedHub) SetBreakGlass(context.Context, *api.SetBreakGlassRequest, ...grpc.CallOption) (*api.SetBreakGlassResponse, error) {
	return &api.SetBreakGlassResponse{Clusters: []string{"member-1"}}, nil
}

func (s *scriptedHub) Watch(ctx context.Context, _ *api.WatchRequest, _ ...grpc.CallOption) (api.StatusService_WatchClient, error) {
	s.ctx = ctx
	return s, nil
}

func (s *scriptedHub) Recv() (*api.WatchResponse, error) {
	if len(s.coming) == 0 {
		<-s.ctx.Done()
		return nil, s.ctx.Err()
	}
	s.now, s.coming = s.coming[0], s.coming[1:]
	return &api.WatchResponse{}, nil
}

func (s *scriptedHub) ListClusters(_ context.Context, filter *api.ListClustersRequest, _ ...grpc.CallOption) (*api.ListClustersResponse, error) {
	defer func() { s.now = cmp.Or(s.afterAnswer, s.now) }()
	if !slices.Contains(filter.GetStates(), s.now) {
		return &api.ListClustersResponse{}, nil
	}
	return &api.ListClustersResponse{Total: 1, Clusters: []*api.ClusterStatus{{Name: "member-1", State: s.now}}}, nil
}

func TestWaitFollowsBreakGlass(t *testing.T) {
	const glass, enforced = api.State_STATE_BREAK_GLASS, api.State_STATE_ENFORCED
	for _, c := range []struct {
		end    bool
		states []api.State
		want   error
		said   string
	}{
		{false, []api.State{enforced, glass}, nil, "break-glass is in force"},
		{false, []api.State{api.State_STATE_REJECTED, glass}, nil, "break-glass is in force"},
		{false, []api.State{api.State_STATE_HELD, glass}, errNegative, "member-1: Held"},
		{false, []api.State{api.State_STATE_STALE}, errNegative, "gets the change when it returns"},
		{false, []api.State{api.State_STATE_SERVING}, errNegative, "gave up waiting"},
		{true, []api.State{glass, api.State_STATE_STORED, enforced}, nil, "enforcement is in force"},
		{true, []api.State{glass, api.State_STATE_REJECTED, enforced}, errNegative, "member-1: Rejected"},
	} {
		var out strings.Builder
		a, script := &app{stdout: &out, stderr: &out, now: time.Now, output: outputTable}, &scriptedHub{coming: c.states}
		flags := breakGlassFlags{end: c.end, clusters: clusterFlags{all: true}, wait: waitFlags{enabled: true, timeout: 20 * time.Millisecond}}
		require.Equal(t, c.want, a.breakGlassThroughHub(t.Context(), hub{script, script}, flags), out.String())
		assert.Contains(t, out.String(), c.said)
	}
}

// tickingHub announces a change every 15 seconds, as an idle hub does.
type tickingHub struct{ scriptedHub }

func (s *tickingHub) Watch(ctx context.Context, _ *api.WatchRequest, _ ...grpc.CallOption) (api.StatusService_WatchClient, error) {
	s.ctx = ctx
	return s, nil
}

func (s *tickingHub) Recv() (*api.WatchResponse, error) {
	select {
	case <-s.ctx.Done():
		return nil, s.ctx.Err()
	case <-time.After(15 * time.Second):
		return &api.WatchResponse{}, nil
	}
}

func TestHowLongAWaitLasts(t *testing.T) {
	const first = 15 * time.Second
	soak, stuck, offline := observation{headline: "soak", scheduled: true}, observation{headline: "stuck"}, observation{headline: "offline", stalled: "later"}
	for name, c := range map[string]struct {
		// Each change stays as it is for three hours, and then arrives.
		changes       []observation
		timeout, took time.Duration
		want          error
	}{
		"through any soak":                {[]observation{soak}, 0, 3 * time.Hour, nil},
		"not without progress":            {[]observation{stuck}, 0, first + movingPatience, errNegative},
		"briefly for offline clusters":    {[]observation{offline, offline, offline}, 0, first + stalledPatience, errNegative},
		"not at a gate":                   {[]observation{{headline: "gate", stalled: "promote", atGate: true}}, 0, first, errNegative},
		"for a soak behind a stalled one": {[]observation{offline, soak}, 0, 3 * time.Hour, nil},
		"a timeout cuts a soak short":     {[]observation{soak}, time.Hour, time.Hour, errNegative},
		"a timeout waits for a return":    {[]observation{offline}, 4 * time.Hour, 3 * time.Hour, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			a, started := &app{stdout: &out, stderr: &out, now: time.Now, output: outputTable}, time.Now()
			var observers []observer
			for _, change := range c.changes {
				observers = append(observers, func(context.Context) (observation, error) {
					if time.Since(started) >= 3*time.Hour {
						return observation{ended: true, arrived: true}, nil
					}
					return change, nil
				})
			}
			assert.Equal(t, c.want, a.wait(t.Context(), hub{nil, &tickingHub{}}, waitFlags{true, c.timeout}, observers...), name)
			assert.Equal(t, c.took, time.Since(started), name)
		})
	}
}

func TestAClusterThatArrivesWhileObservedIsNotStuck(t *testing.T) {
	script := &scriptedHub{now: api.State_STATE_SERVING, afterAnswer: api.State_STATE_ENFORCED}
	o, err := observeClusters(hub{script, script}, "the change", "", api.State_STATE_ENFORCED, stuckStates...)(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "arrived", outcome(o))
}

func TestWaitConcludesNothingFromAStaleHub(t *testing.T) {
	a := &app{stderr: &strings.Builder{}}
	o, err := a.observe(t.Context(), func(context.Context) (observation, error) {
		a.markStale("no store")
		return observation{ended: true, arrived: true}, nil
	})
	require.NoError(t, err)
	assert.Equal(t, "waiting", outcome(o))
}
