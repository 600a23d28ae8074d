package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// Two policies go to every cluster at once and serve as registers. The third rolls out in waves.
const stagedPolicy = "staged"

var (
	registers = []string{"left", "right"}
	policies  = []string{"left", "right", stagedPolicy}
)

// Every revision of a policy denies the ConfigMap named after it, with a message that tells the revision apart.
const policyText = `
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: %[1]s}
spec:
  clusters: {all: true}
  guardRails:
  - name: marker
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
      validations: [{expression: "object.metadata.name != '%[1]s'", message: "marker %[2]d"}]
`

const wavesText = "  rollout: {waves: [{clusters: {matchLabels: {ring: canary}}, soak: 1s}]}\n"

var markerPattern = regexp.MustCompile(`marker (\d+)`)

// callTimeout is shorter than many faults, so that some writes end with their outcome unknown.
const callTimeout = 4 * time.Second

// workload is the operators and tenants, and the record of all that they saw.
type workload struct {
	world *world
	// clients has one connection to each replica, and last one that fails over.
	clients []client
	markers atomic.Int64
	// quiet stops the writers while the fleet converges.
	quiet   sync.RWMutex
	running bool
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	history
}

type client struct {
	api.AdminServiceClient
	api.StatusServiceClient
}

func newWorkload(ctx context.Context, w *world, seed uint64) (*workload, error) {
	config, err := hubclient.LoadConfig(w.fleet.ConfigPath())
	if err != nil {
		return nil, err
	}
	l := &workload{world: w, history: history{rolledBack: map[uint32]bool{}}}
	addresses := w.hubAddresses()
	for _, hubs := range [][]string{addresses[0:1], addresses[1:2], addresses[2:3], addresses} {
		conn, err := hubclient.Dialer{Hubs: hubs}.Dial(config.Credential)
		if err != nil {
			return nil, err
		}
		l.clients = append(l.clients, client{api.NewAdminServiceClient(conn), api.NewStatusServiceClient(conn)})
	}
	// Until each policy is enforced once, an admitted request proves nothing.
	if err := l.converge(ctx); err != nil {
		return nil, fmt.Errorf("set the first policies: %w", err)
	}

	ctx, l.cancel = context.WithCancel(ctx)
	l.running = true
	repeat := func(interval time.Duration, step func(context.Context, *rand.Rand)) {
		seed++
		random := rand.New(rand.NewPCG(seed, 1))
		l.workers.Go(func() {
			for ; ctx.Err() == nil; pause(ctx, time.Duration(random.Int64N(int64(2*interval)))) {
				step(ctx, random)
			}
		})
	}
	for _, c := range l.clients {
		repeat(2*time.Second, func(ctx context.Context, random *rand.Rand) { l.writeRegister(ctx, c, random) })
		repeat(100*time.Millisecond, func(ctx context.Context, random *rand.Rand) { l.readRegister(ctx, c, pick(random, registers)) })
		repeat(200*time.Millisecond, func(ctx context.Context, _ *rand.Rand) { l.observe(ctx, c) })
	}
	repeat(time.Second, func(ctx context.Context, random *rand.Rand) { l.steer(ctx, pick(random, l.clients), random) })
	for _, m := range w.members {
		for _, name := range policies {
			repeat(100*time.Millisecond, func(ctx context.Context, _ *rand.Rand) { l.probe(ctx, m, name) })
		}
	}
	return l, nil
}

func (l *workload) stop() {
	l.cancel()
	l.workers.Wait()
}

func (l *workload) record(add func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	add()
}

// read makes a status call, and reports whether it gave an answer that is not marked stale.
func read[Request, Reply any](ctx context.Context, call func(context.Context, Request, ...grpc.CallOption) (Reply, error), request Request) (Reply, bool) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var header metadata.MD
	reply, err := call(ctx, request, grpc.Header(&header))
	return reply, err == nil && len(header.Get(hubclient.StaleHeader)) == 0
}

// write sets a new revision. With a base, it does so only if that is the policy's present one.
func (l *workload) write(ctx context.Context, c client, name string, base *api.Revision, waves bool) (*api.Revision, error) {
	op := operation{policy: name, marker: l.markers.Add(1), kind: opWrite}
	text := fmt.Sprintf(policyText, name, op.marker)
	if waves {
		text += wavesText
	}
	parsed, err := policy.Parse("campaign", []byte(text), policy.LoadOptions{})
	if err != nil {
		return nil, err
	}
	change := &api.PolicyChange{Policy: parsed[0]}
	if base != nil {
		op.base, change.BaseRevisionId = markerOf(base), &base.Id
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	op.start = time.Now()
	reply, err := c.SetPolicies(ctx, &api.SetPoliciesRequest{Changes: []*api.PolicyChange{change}, Message: strconv.FormatInt(op.marker, 10)})
	op.end = time.Now()
	var revision *api.Revision
	switch {
	case err == nil:
		revision = reply.GetOutcomes()[0].GetRevision()
	case status.Code(err) == codes.Aborted:
		op.kind = opRefused
	default:
		op.kind = opUnknown
	}
	l.record(func() { l.operations = append(l.operations, op) })
	return revision, err
}

// markerOf reads the marker that write put into a revision's message.
func markerOf(revision *api.Revision) int64 {
	marker, _ := strconv.ParseInt(revision.GetMessage(), 10, 64) // Zero is no marker, which fails the checks.
	return marker
}

func (l *workload) writeRegister(ctx context.Context, c client, random *rand.Rand) {
	l.quiet.RLock()
	defer l.quiet.RUnlock()
	name := pick(random, registers)
	var base *api.Revision
	if random.IntN(2) == 0 {
		base = l.readRegister(ctx, c, name)
		pause(ctx, time.Duration(random.IntN(300))*time.Millisecond) // Time for another writer to get in between.
	}
	_, _ = l.write(ctx, c, name, base, false) // The history has the outcome.
}

func (l *workload) readRegister(ctx context.Context, c client, name string) *api.Revision {
	start := time.Now()
	reply, fresh := read(ctx, c.GetPolicy, &api.GetPolicyRequest{Name: name})
	if !fresh {
		return nil
	}
	op := operation{policy: name, kind: opRead, marker: markerOf(reply.GetPolicy().GetStable()), start: start, end: time.Now()}
	l.record(func() { l.operations = append(l.operations, op) })
	return reply.GetPolicy().GetStable()
}

// steer begins a rollout whenever the last has ended, and aborts some.
func (l *workload) steer(ctx context.Context, c client, random *rand.Rand) {
	l.quiet.RLock()
	defer l.quiet.RUnlock()
	reply, fresh := read(ctx, c.GetPolicy, &api.GetPolicyRequest{Name: stagedPolicy})
	if !fresh {
		return
	}
	staged := reply.GetPolicy()
	state := staged.GetRollout().GetState()
	if state == api.RolloutState_ROLLOUT_STATE_ROLLED_BACK {
		l.allowRollback(staged.GetCandidate())
	}
	if staged.GetCandidate() == nil || state == api.RolloutState_ROLLOUT_STATE_ROLLED_BACK {
		_, _ = l.write(ctx, c, stagedPolicy, staged.GetStable(), true) // The history has the outcome.
	} else if random.IntN(15) == 0 {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		// Whether it worked shows in the next read.
		_, _ = c.SteerRollout(ctx, &api.SteerRolloutRequest{Name: stagedPolicy, Command: api.RolloutCommand_ROLLOUT_COMMAND_ABORT})
	}
}

func (l *workload) allowRollback(candidate *api.Revision) {
	l.record(func() { l.rolledBack[candidate.GetNumber()] = true })
}

// observe notes what a replica says is enforced, stale or not: an old answer may only understate.
func (l *workload) observe(ctx context.Context, c client) (clusters []*api.ClusterStatus, fresh bool) {
	reply, fresh := read(ctx, c.ListClusters, &api.ListClustersRequest{})
	now := time.Now()
	for _, cluster := range reply.GetClusters() {
		for _, p := range cluster.GetPolicies() {
			if p.GetState() == api.State_STATE_ENFORCED {
				seen := sighting{subject: subject{cluster.GetName(), p.GetPolicy()}, claimed: p.GetRevisionNumber(), end: now}
				l.record(func() { l.sightings = append(l.sightings, seen) })
			}
		}
	}
	return reply.GetClusters(), fresh
}

// probe sends a request that every revision of the policy denies, and returns the marker of the one that did.
func (l *workload) probe(ctx context.Context, m *member, name string) int64 {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	seen := sighting{subject: subject{m.Name, name}, start: time.Now()}
	_, err := m.Dev.CoreV1().ConfigMaps(metav1.NamespaceDefault).Create(ctx,
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	seen.end, seen.admitted = time.Now(), err == nil
	if found := markerPattern.FindStringSubmatch(fmt.Sprint(err)); found != nil {
		seen.marker, _ = strconv.ParseInt(found[1], 10, 64) // The pattern allows only digits.
	}
	l.record(func() { l.sightings = append(l.sightings, seen) })
	return seen.marker
}
