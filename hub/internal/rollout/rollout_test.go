package rollout

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// world is a fleet that follows one rollout.
type world struct {
	plan     *Plan
	record   *api.RolloutRecord
	complete bool
	now      time.Time

	clusters []labels.Set
	// states are enforced, offline, blocked or failed; a cluster without one is pending.
	states map[int]string
	counts *api.RevisionCounts
	erred  bool
}

func newWorld(t *testing.T, spec *api.RolloutSpec, clusters []labels.Set) *world {
	plan, err := NewPlan(&api.Policy{Name: "baseline", Spec: &api.PolicySpec{Rollout: spec}})
	require.NoError(t, err)
	w := &world{plan: plan, clusters: clusters, states: map[int]string{}, now: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	w.record = plan.Begin(clusters, w.now)
	return w
}

func (w *world) reached(i int) bool { return w.complete || w.plan.Reaches(w.record, w.clusters[i]) }

func (w *world) evidence() Evidence {
	e := Evidence{Waves: make([]Progress, w.plan.Waves()), Counts: w.counts}
	if w.erred {
		e.Failure = "a rule could not be evaluated"
	}
	for i, cluster := range w.clusters {
		progress := &e.Waves[w.plan.WaveOf(w.record, cluster)]
		switch state := w.states[i]; {
		case state == "offline":
			progress.Offline++
		case !w.reached(i) && !w.record.GetShadow() || state == "":
			progress.Pending++
		case state == "enforced":
			progress.Enforced++
		case state == "blocked":
			progress.Blocked++
		default:
			progress.Failed++
			e.Failure = "a cluster rejected it"
		}
	}
	return e
}

func (w *world) take(step Step) {
	if w.complete = step.Complete; step.Record == nil {
		return
	}
	if w.record.GetShadow() && !step.Record.GetShadow() {
		for i, state := range w.states {
			if state != "offline" {
				delete(w.states, i)
			}
		}
	}
	if w.record.GetShadow() != step.Record.GetShadow() || w.record.GetWave() != step.Record.GetWave() {
		w.counts = nil
	}
	w.record = step.Record
}

// settle takes every step that is due, and calls seen before each.
func (w *world) settle(t *testing.T, seen func(Evidence, Step)) {
	for steps := 0; !w.complete; steps++ {
		require.Less(t, steps, 50, "the rollout never comes to rest")
		e := w.evidence()
		step := w.plan.Next(w.record, e, w.now)
		if !step.Moves() {
			return
		}
		seen(e, step)
		w.take(step)
	}
}

func (w *world) steer(command string) error {
	step, err := w.plan.Steer(w.record, api.RolloutCommand(api.RolloutCommand_value["ROLLOUT_COMMAND_"+strings.ToUpper(command)]), "operator", w.now)
	w.take(step)
	return err
}

func (w *world) String() string {
	if w.complete {
		return "COMPLETE"
	}
	status := w.plan.Status(w.record, w.evidence(), w.now)
	var reached []string
	for i, cluster := range w.clusters {
		if w.reached(i) {
			reached = append(reached, cluster["hookfleet.dev/cluster"])
		}
	}
	state := strings.TrimPrefix(status.GetState().String(), "ROLLOUT_STATE_")
	return strings.TrimSpace(fmt.Sprintf("%s %v %s", state, reached, status.GetReason()))
}

// TestScenarios runs the scripts in testdata. After a line for the rollout and one for the clusters, each line is an
// event, and after "=>" the state, the clusters that enforce the candidate and the reason.
func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		for script := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
			lines := strings.Split(script, "\n")
			t.Run(strings.TrimPrefix(lines[0], "# "), func(t *testing.T) { runScript(t, lines[1:]) })
		}
	}
}

func runScript(t *testing.T, lines []string) {
	encoded, err := yaml.YAMLToJSON([]byte(strings.TrimPrefix(lines[0], "rollout ")))
	require.NoError(t, err)
	spec := &api.RolloutSpec{}
	require.NoError(t, protojson.Unmarshal(encoded, spec))
	var clusters []labels.Set
	index := map[string]int{}
	for i, cluster := range strings.Fields(lines[1])[1:] {
		name, ring, _ := strings.Cut(cluster, ":")
		clusters, index[name] = append(clusters, policy.ClusterLabels(name, map[string]string{"ring": ring})), i
	}
	w := newWorld(t, spec, clusters)
	for _, line := range lines[2:] {
		event, want, _ := strings.Cut(line, "=>")
		got := ""
		switch words := strings.Fields(event); words[0] {
		case "start":
		case "enforced", "offline", "blocked", "failed":
			for _, name := range words[1:] {
				w.states[index[name]] = words[0]
			}
		case "pending":
			delete(w.states, index[words[1]])
		case "after":
			w.now = w.now.Add(policy.Duration(words[1]))
		case "denied":
			denied, _ := strconv.ParseUint(words[1], 10, 64)
			reviewed, _ := strconv.ParseUint(words[3], 10, 64)
			w.counts = &api.RevisionCounts{Denied: denied, Reviewed: reviewed}
		case "error":
			w.erred = true
		default:
			if err := w.steer(words[0]); err != nil {
				got = "refused: " + err.Error()
			}
		}
		if w.settle(t, func(Evidence, Step) {}); got == "" {
			got = w.String()
		}
		require.Equal(t, strings.TrimSpace(want), got, line)
	}
}

func numbered(n int) []labels.Set {
	clusters := make([]labels.Set, n)
	for i := range clusters {
		clusters[i] = policy.ClusterLabels(fmt.Sprintf("cluster-%d", i), map[string]string{"ring": strconv.Itoa(i % 5)})
	}
	return clusters
}

func TestWavesByPercentHaveThePromisedSizes(t *testing.T) {
	spec := &api.RolloutSpec{Waves: []*api.Wave{{Percent: 1}, {Percent: 10}, {Percent: 50}}}
	for n, want := range map[int][]int{1000: {10, 90, 400, 500}, 10: {1, 1, 3, 5}, 2: {1, 1, 0, 0}, 0: {0, 0, 0, 0}} {
		var got []int
		for _, wave := range newWorld(t, spec, numbered(n)).evidence().Waves {
			got = append(got, wave.total())
		}
		assert.Equal(t, want, got, "%d clusters", n)
	}
}

func randomSpec(random *rand.Rand) *api.RolloutSpec {
	spec := &api.RolloutSpec{Shadow: []string{"", "", "5m"}[random.IntN(3)], MaxDenialPercent: proto.Float64(20)}
	percent := uint32(0)
	for range random.IntN(4) {
		wave := &api.Wave{Soak: []string{"", "1m", "10m"}[random.IntN(3)], Manual: random.IntN(5) == 0}
		if random.IntN(2) == 0 {
			wave.Clusters = &api.ClusterSelector{MatchLabels: map[string]string{"ring": strconv.Itoa(random.IntN(6))}}
		} else {
			percent += 1 + random.Uint32N(33)
			wave.Percent = percent
		}
		spec.Waves = append(spec.Waves, wave)
	}
	return spec
}

// referee checks each automatic step against the rules, from its own account of the run.
type referee struct {
	*world
	t    *testing.T
	spec *api.RolloutSpec
	// provenSince is when the current stage first had a cluster enforcing and none pending.
	provenSince time.Time
	// passed counts the stages ended by a step or an operator.
	passed int
}

func (r *referee) current(e Evidence) (now Progress, later int, wave *api.Wave) {
	if r.record.GetShadow() {
		return sum(e.Waves), len(r.clusters), &api.Wave{Soak: r.spec.GetShadow()}
	}
	i := int(r.record.GetWave())
	if i < len(r.spec.GetWaves()) {
		wave = r.spec.GetWaves()[i]
	}
	return e.Waves[i], sum(e.Waves[i+1:]).total(), wave
}

func (r *referee) judge(e Evidence, step Step) {
	require.Equal(r.t, e.Failure != "", step.Record.GetRolledBack(), "failures, and nothing else, roll back")
	now, later, wave := r.current(e)
	if r.provenSince.IsZero() && now.Enforced > 0 && now.Pending == 0 {
		r.provenSince = r.now
	}
	if !step.Complete && step.Record.GetWave() == r.record.GetWave() && step.Record.GetShadow() == r.record.GetShadow() {
		return
	}
	require.False(r.t, r.record.GetPaused() || r.record.GetRolledBack() || wave.GetManual(), "it went past a stop")
	require.Zero(r.t, now.Pending+now.Blocked+now.Failed, "it left clusters behind")
	require.True(r.t, now.Enforced > 0 || later == 0, "an empty stage proved something")
	if now.Enforced > 0 {
		require.GreaterOrEqual(r.t, r.now.Sub(r.provenSince), policy.Duration(wave.GetSoak()), "it cut the soak short")
	}
	r.passed, r.provenSince = r.passed+1, time.Time{}
}

func (r *referee) command(command string) {
	if r.steer(command) == nil && command == "promote" {
		r.passed, r.provenSince = r.passed+1, time.Time{}
	}
}

func (r *referee) happen(random *rand.Rand) {
	cluster := random.IntN(max(len(r.clusters), 1))
	switch n := random.IntN(200); {
	case n < 110:
		r.states[cluster] = "enforced"
	case n < 135:
		r.states[cluster] = []string{"offline", "offline", "", "blocked"}[random.IntN(4)]
	case n < 180:
		r.now = r.now.Add(time.Duration(random.IntN(400)) * time.Second)
	case n < 186:
		r.counts = &api.RevisionCounts{Reviewed: 10, Denied: random.Uint64N(5)}
	case n < 197:
		r.command([]string{"pause", "resume", "resume", "promote"}[random.IntN(4)])
	case n == 197:
		r.command("abort")
	case n == 198:
		r.states[cluster] = "failed"
	default:
		r.erred = true
	}
}

func TestRandomRunsKeepTheRulesAndEnd(t *testing.T) {
	ends := map[string]int{}
	for seed := range uint64(1500) {
		random := rand.New(rand.NewPCG(seed, 0))
		spec := randomSpec(random)
		r := &referee{world: newWorld(t, spec, numbered(random.IntN(12))), t: t, spec: spec}
		firstWave := 0
		if spec.GetShadow() != "" {
			firstWave = 1
		}
		for event := 0; event < 80 && !r.complete; event++ {
			r.happen(random)
			r.settle(t, r.judge)
			for i, cluster := range r.clusters {
				due := r.passed >= firstWave+r.plan.WaveOf(r.record, cluster) && !r.record.GetRolledBack()
				require.Equal(t, due, r.reached(i), "seed %d: cluster %d after %d stages", seed, i, r.passed)
			}
		}
		// Once the fleet is healthy, time and an operator at each stop bring every rollout to an end.
		for round := 0; !r.complete && !r.record.GetRolledBack(); round++ {
			require.Less(t, round, 30, "seed %d is stuck at %s", seed, r.world)
			for i := range r.clusters {
				r.states[i] = "enforced"
			}
			r.now = r.now.Add(time.Hour)
			if r.settle(t, r.judge); r.complete {
				break
			}
			switch state, _, _ := strings.Cut(r.String(), " "); state {
			case "PAUSED":
				r.command("resume")
			case "WAITING":
				r.command("promote")
			}
		}
		state, _, _ := strings.Cut(r.String(), " ")
		ends[state]++
	}
	assert.Len(t, ends, 2)
	assert.Greater(t, ends["COMPLETE"], 300)
	assert.Greater(t, ends["ROLLED_BACK"], 300)
}
