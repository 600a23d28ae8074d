package fleet

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func (h *hub) plan(p *api.Policy, timeout time.Duration) (summary *api.PlanSummary, clusters map[string]*api.ClusterPlan) {
	clusters = map[string]*api.ClusterPlan{}
	require.NoError(h.t, h.Plan(h.t.Context(), &api.PlanRequest{Policy: p, Timeout: durationpb.New(timeout)}, func(r *api.PlanResponse) error {
		if r.GetSummary() != nil {
			summary = r.GetSummary()
		} else {
			clusters[r.GetCluster().GetCluster()] = r.GetCluster()
		}
		return nil
	}))
	return summary, clusters
}

func TestAPlanAsksTheClustersOfEveryReplicaAndLeavesNothing(t *testing.T) {
	a, b := newReplicas(t)
	a.set("p", "clusters: {matchLabels: {old: chosen}}", guarding("one"))
	a.set("tls", "clusters: {matchLabels: {hookfleet.dev/cluster: far}}", onlyP256)
	proposed := fleetPolicy(t, "p", guarding("two"), onlyX25519)
	agents := []*agent{a.join("near", "env=prod,old=chosen"), b.join("far", "env=prod"), b.join("lost", "old=chosen")}
	for i, each := range agents {
		each.with(func() {
			each.answer = func(question *api.PlanQuestion) *api.PlanAnswer {
				asked, err := policy.Decode(question.GetCandidate().GetBody())
				assert.NoError(t, err)
				assert.True(t, proto.Equal(proposed, asked))
				return &api.PlanAnswer{Violations: &api.ViolationReport{Violations: uint64(i + 1)}}
			}
		})
	}
	require.NoError(t, a.tryJoin("offline", "env=prod"))
	a.await("far", api.State_STATE_ENFORCED)

	summary, clusters := a.plan(proposed, patience)
	assert.Equal(t, []string{"far", "near", "offline"}, summary.GetSelected())
	assert.Equal(t, []string{"far", "offline"}, summary.GetGained())
	assert.Equal(t, []string{"lost"}, summary.GetLost())
	require.Len(t, summary.GetConflicts(), 1)
	assert.Contains(t, summary.GetConflicts()[0], "on cluster far")
	assert.Len(t, clusters, 3)
	assert.EqualValues(t, 1, clusters["near"].GetAnswer().GetViolations().GetViolations())
	assert.EqualValues(t, 2, clusters["far"].GetAnswer().GetViolations().GetViolations())
	assert.Equal(t, "offline", clusters["offline"].GetUnanswered())

	agents[1].with(func() { agents[1].answer = nil })
	_, clusters = a.plan(proposed, 50*time.Millisecond)
	assert.Equal(t, "no answer within 50ms", clusters["far"].GetUnanswered())

	assert.Len(t, a.Revisions("p"), 1)
	jobs, err := jobTable.List(t.Context(), a.store, store.Range{})
	require.NoError(t, err)
	answers, err := answerTable.List(t.Context(), a.store, store.Range{})
	require.NoError(t, err)
	assert.Zero(t, len(jobs)+len(answers))
}

func TestAnOversizedAnswerKeepsItsTotalsAndSaysSo(t *testing.T) {
	report := &api.ViolationReport{Violations: 5000, NewViolations: 4000}
	for i := range 5000 {
		report.Groups = append(report.Groups, &api.ViolationGroup{Namespace: fmt.Sprint("n", i), Count: 1, Examples: []*api.ViolationExample{{Name: "app"}}})
		report.Gaps = append(report.Gaps, &api.ScanGap{Subject: fmt.Sprint("resource-", i)})
	}
	bounded := boundAnswer(&api.PlanAnswer{JobId: newID(), Violations: report}, minAnswerBytes)
	assert.LessOrEqual(t, proto.Size(bounded), minAnswerBytes)
	assert.True(t, bounded.GetViolations().GetTruncated())
	assert.EqualValues(t, 5000, bounded.GetViolations().GetViolations())
	assert.EqualValues(t, 4000, bounded.GetViolations().GetNewViolations())
	assert.NotEmpty(t, bounded.GetViolations().GetGroups())
}
