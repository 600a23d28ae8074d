package audit

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/test/kube"
)

// revision returns policy p with some lines of a spec.
func revision(t *testing.T, spec string) *api.Assignment {
	text := "apiVersion: hookfleet.dev/v1\nkind: FleetPolicy\nmetadata: {name: p}\nspec:\n  clusters: {all: true}\n" + spec
	parsed, err := policy.Parse("p.yaml", []byte(text), policy.LoadOptions{})
	require.NoError(t, err)
	body, err := policy.Encode(parsed[0])
	require.NoError(t, err)
	return &api.Assignment{Policy: "p", RevisionId: spec, Body: body}
}

func rule(name, resource, operation, expression string) string {
	group, rest, _ := strings.Cut(resource, "/")
	version, plural, _ := strings.Cut(rest, "/")
	return fmt.Sprintf(`
  - name: %s
    validate:
      matchConstraints: {resourceRules: [{apiGroups: [%q], apiVersions: [%q], resources: [%q], operations: [%s]}]}
      validations: [{expression: %q, messageExpression: "'has ' + object.metadata.name"}, {expression: %[6]q}]`,
		name, group, version, plural, operation, expression)
}

func offline(context.Context, []*engine.Policy) (engine.Cluster, error) {
	return engine.Offline(nil), nil
}

// preview asks what candidate would do to a cluster that runs current, which may be empty.
func preview(t *testing.T, user *rest.Config, current, candidate string) *api.PlanAnswer {
	acceptor := converge.Acceptor{Compiler: &state.Compiler{}}
	policies, rejections := acceptor.Accept(nil, []*api.Assignment{revision(t, current)})
	require.Empty(t, rejections)
	planner := NewPlanner(Planner{
		Acceptor: acceptor, Policies: func() *converge.Policies { return policies },
		Scanner: &Scanner{Discovery: kube.Client(user).Discovery(), Cluster: offline},
		TLSBlocked: func(_ context.Context, wanted *api.EffectiveTLS) (string, error) {
			return "cannot meet " + wanted.Settings.MinVersion, nil
		},
	})
	return planner.answer(t.Context(), &api.PlanQuestion{JobId: "job", Candidate: revision(t, candidate)})
}

func gaps(report *api.ViolationReport) (subjects []string) {
	for _, gap := range report.Gaps {
		subjects = append(subjects, gap.Subject)
	}
	return subjects
}

func TestPreview(t *testing.T) {
	const rails = "  guardRails:"
	cluster := kube.StartForTest(t, kube.Options{})
	admin := kube.Client(cluster.Admin)
	for _, name := range []string{"a1", "a2", "a3", "a4", "b1", "ok"} {
		_, err := admin.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = admin.AutoscalingV2().HorizontalPodAutoscalers("default").Create(t.Context(), &autoscalingv2.HorizontalPodAutoscaler{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       autoscalingv2.HorizontalPodAutoscalerSpec{MaxReplicas: 2, ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: name}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	const scalers = "autoscaling/*/horizontalpodautoscalers"

	t.Run("an object counts once for a rule, and what is new comes first", func(t *testing.T) {
		report := preview(t, cluster.Admin,
			rails+rule("names", scalers, "CREATE", "!object.metadata.name.startsWith('a')"),
			rails+rule("names", scalers, "CREATE", "object.metadata.name == 'ok' && object.kind == 'HorizontalPodAutoscaler'")).Violations
		assert.Equal(t, []uint64{6, 5, 1}, []uint64{report.Objects, report.Violations, report.NewViolations})
		require.Len(t, report.Groups, 1)
		group := report.Groups[0]
		assert.Equal(t, "p names Deny default 5 1", fmt.Sprint(group.Policy, " ", group.Rule, " ", group.Action, " ", group.Namespace, " ", group.Count, group.NewCount))
		require.Len(t, group.Examples, maxExamples)
		assert.Equal(t, "b1", group.Examples[0].Name)
		assert.Contains(t, group.Examples[0].Message, "has b1")
	})

	t.Run("each rule sees the version that it names", func(t *testing.T) {
		report := preview(t, cluster.Admin, "", rails+
			rule("old", "autoscaling/v1/horizontalpodautoscalers", "CREATE", "object.apiVersion != 'autoscaling/v1'")+
			rule("any", scalers, "CREATE", "false")).Violations
		assert.Equal(t, []uint64{6, 12}, []uint64{report.Objects, report.Violations})
	})

	t.Run("a message about a Secret stays in the cluster", func(t *testing.T) {
		report := preview(t, cluster.Admin, "", rails+rule("all", "/v1/secrets", "CREATE", "false")).Violations
		assert.EqualValues(t, 6, report.Violations)
		assert.NotContains(t, report.String(), "has a1")
	})

	t.Run("what cannot be read or previewed is named, never counted as zero", func(t *testing.T) {
		report := preview(t, cluster.User("nobody"), "", rails+
			rule("secrets", "/v1/secrets", "CREATE", "false")+
			rule("deletions", scalers, "DELETE", "false")+
			rule("callers", scalers, "CREATE", "request.userInfo.username == 'operator'")+
			"\n  - {name: platform, action: Warn, protect: {namespaces: [default]}}").Violations
		assert.Equal(t, []string{"rule p/callers", "rule p/deletions", "rule p/platform", "secrets"}, gaps(report))
		assert.Zero(t, report.Violations)
	})

	t.Run("a periodic scan leaves out what no object can violate, and the agent's own", func(t *testing.T) {
		for _, name := range []string{names.TLSConfigMap, "foreign"} {
			_, err := admin.CoreV1().ConfigMaps("kube-public").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			require.NoError(t, err)
		}
		policies, _ := converge.Acceptor{Compiler: &state.Compiler{}}.Accept(nil, []*api.Assignment{revision(t, rails+
			rule("maps", "/v1/configmaps", "CREATE", "request.namespace != 'kube-public'")+
			rule("scalers", scalers, "CREATE", "false")+"\n    action: Warn"+
			rule("deletions", scalers, "DELETE", "false")+
			rule("callers", scalers, "CREATE", "request.userInfo.username == 'operator'")+
			"\n  - {name: platform, action: Warn, protect: {namespaces: [default]}}")})
		found, err := (&Scanner{Discovery: admin.Discovery(), Cluster: offline, AgentNamespace: "kube-public"}).Examine(t.Context(), policies)
		require.NoError(t, err)
		report := found.GetViolations()
		assert.Equal(t, []string{"rule p/callers"}, gaps(report))
		require.Len(t, report.Groups, 2)
		assert.Equal(t, "Deny 1", fmt.Sprint(report.Groups[0].Action, " ", report.Groups[0].Count), "a denial comes before six warnings")
	})

	t.Run("a wildcard rule scans every resource that can be listed", func(t *testing.T) {
		report := preview(t, cluster.Admin, "", rails+rule("all", "*/*/*", "CREATE", "false")).Violations
		assert.Empty(t, report.Gaps)
		assert.Greater(t, report.Objects, uint64(100))
		assert.Equal(t, report.Objects, report.Violations)
	})

	t.Run("TLS settings are tried", func(t *testing.T) {
		assert.Equal(t, "cannot meet VersionTLS13", preview(t, cluster.Admin, "", "  tls: {minVersion: VersionTLS13}").TlsBlocked)
	})
}

func TestALargeReportIsCutButItsTotalsStay(t *testing.T) {
	counted := newTally()
	for i := range 3 * maxGroups {
		violation := &engine.Violation{Policy: "p", Rule: "r", Action: engine.Deny, Message: strings.Repeat("é", 1000)}
		counted.add(violation, &engine.Request{Namespace: fmt.Sprint("namespace-", max(i, 9)), Name: "object"}, i%2 == 0)
	}
	report := counted.finish()
	assert.True(t, report.Truncated)
	assert.Equal(t, []uint64{3 * maxGroups, 3 * maxGroups / 2}, []uint64{report.Violations, report.NewViolations})
	assert.EqualValues(t, 10, report.Groups[0].Count)
	encoded, err := proto.Marshal(report)
	require.NoError(t, err)
	assert.LessOrEqual(t, len(encoded), maxReportBytes+2)
}

func TestAnExaminationStartsAgainWhenThePoliciesChange(t *testing.T) {
	schedule, started := NewSchedule(), make(chan *converge.Policies)
	go schedule.Run(t.Context(), nil, Examination{Interval: time.Hour, Examine: func(ctx context.Context, policies *converge.Policies) (*api.Findings, error) {
		started <- policies
		<-ctx.Done()
		return nil, ctx.Err()
	}})
	first, second := &converge.Policies{}, &converge.Policies{Assigned: []converge.Assigned{{Assignment: &api.Assignment{RevisionId: "r"}}}}
	schedule.SetPolicies(first)
	assert.Same(t, first, <-started)
	schedule.SetPolicies(&converge.Policies{})
	assert.Same(t, first, schedule.Policies(), "the same revisions are no change")
	schedule.SetPolicies(second)
	assert.Same(t, second, <-started)
}
