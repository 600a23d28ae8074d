package engine

import (
	"context"
	"errors"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/environment"

	"hookfleet.dev/hookfleet/pkg/api"
)

func railNamespaces() Offline {
	return Offline{"vault": &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "vault", Labels: map[string]string{"tier": "platform"}}}}
}

func TestProtect(t *testing.T) {
	const (
		plain    = `{metadata: {name: x}}`
		labelled = `{metadata: {name: x, labels: {tier: platform}}}`
		crds     = "customresourcedefinitions.apiextensions.k8s.io"
	)
	create := func(resource, namespace, name string) railRequest {
		return railRequest{resource: resource, namespace: namespace, name: name, object: plain}
	}
	remove := func(resource, namespace, name string) railRequest {
		return railRequest{resource: resource, namespace: namespace, name: name, oldObject: plain}
	}
	relabel := func(resource, before, after string) railRequest {
		return railRequest{resource: resource, namespace: "x", name: "x", oldObject: before, object: after}
	}
	as := func(r railRequest, user string, groups ...string) railRequest {
		r.user, r.groups = user, groups
		return r
	}
	inPlatform := create("configmaps", "platform-a", "x")

	for rail, cases := range map[string]struct{ denied, allowed []railRequest }{
		`protect: {namespaces: [infra, "platform-*"], allow: {users: [operator, "ci:*"], groups: [admins], serviceAccounts: [cd/deployer, "ops/*"]}},
  excludeNamespaces: [platform-sandbox]`: {
			denied: []railRequest{
				inPlatform, remove("widgets.example.com", "infra", "x"), create("pods/eviction", "infra", "x"),
				remove("namespaces", "infra", "infra"), create("namespaces", "", "platform-generated"),
				as(inPlatform, "system:serviceaccount:infra:x"), as(inPlatform, "system:serviceaccount:platform-ab:x"),
				as(inPlatform, "system:serviceaccount:cd:other"), as(inPlatform, "system:serviceaccount:kube-system-2:x"),
				as(inPlatform, "operator2", "admins2", "system:serviceaccounts"), as(inPlatform, "agent"),
			},
			allowed: []railRequest{
				create("configmaps", "infra-2", "x"), create("configmaps", "platform-sandbox", "x"), create("nodes", "", "infra"),
				create("namespaces", "team-a", "team-a"),
				as(inPlatform, "operator"), as(inPlatform, "ci:main"), as(inPlatform, "x", "other", "admins"),
				as(inPlatform, "system:serviceaccount:cd:deployer"), as(inPlatform, "system:serviceaccount:ops:x"),
				as(inPlatform, "system:serviceaccount:platform-a:x"), as(inPlatform, "system:serviceaccount:kube-system:x"),
				as(inPlatform, "system:apiserver"), as(inPlatform, "system:kube-scheduler"), as(inPlatform, "system:kube-controller-manager"),
				as(inPlatform, "x", "system:masters"), as(inPlatform, "x", "kubeadm:cluster-admins"), as(inPlatform, "x", "system:nodes"),
			},
		},
		`protect: {namespaces: ["*"]}`: {
			denied:  []railRequest{inPlatform},
			allowed: []railRequest{create("nodes", "", "x"), as(create("secrets", "hookfleet-system", "x"), "agent")},
		},
		`protect: {namespaces: [infra], excludeResources: [{apiGroups: [""], resources: [configmaps], names: [x]}]}`: {
			denied:  []railRequest{create("configmaps", "infra", "y"), create("secrets", "infra", "x")},
			allowed: []railRequest{create("configmaps", "infra", "x")},
		},
		`protect: {namespaceSelector: {matchLabels: {tier: platform}}}`: {
			denied: []railRequest{
				create("secrets", "vault", "x"), relabel("namespaces", labelled, plain), relabel("namespaces", plain, labelled),
				relabel("namespaces/status", labelled, plain), relabel("namespaces/finalize", labelled, plain),
				relabel("namespaces", labelled, ""), relabel("namespaces", "", labelled),
			},
			allowed: []railRequest{create("secrets", "team-a", "x"), relabel("namespaces", plain, plain), relabel("configmaps", labelled, plain)},
		},
		`protect: {namespaceSelector: {matchExpressions: [{key: tier, operator: NotIn, values: [platform, b]}, {key: open, operator: DoesNotExist}]}}`: {
			denied:  []railRequest{create("secrets", "team-a", "x"), relabel("namespaces", plain, labelled)},
			allowed: []railRequest{create("secrets", "vault", "x"), relabel("namespaces", labelled, ""), relabel("namespaces", "", `{metadata: {labels: {open: ""}}}`)},
		},
		`protect: {resources: [{apiGroups: [""], resources: [pods], names: [x, "db-*"]}, {apiGroups: [example.com], resources: [widgets]}]}`: {
			denied: []railRequest{
				create("pods", "team-a", "db-1"), remove("pods", "team-a", ""), create("bindings", "team-a", "x"),
				create("widgets.example.com/status", "", "y"), remove(crds, "", "widgets.example.com"),
				as(create("pods", "team-a", "x"), "system:serviceaccount:team-a:x"),
			},
			allowed: []railRequest{
				create("pods", "team-a", "y"), create("pods.example.com", "team-a", "x"), create("secrets", "team-a", "x"),
				create(crds, "", "widgets.example.com"), remove(crds, "", "gadgets.example.com"),
				{resource: "pods/exec", namespace: "team-a", operation: admissionv1.Connect},
			},
		},
		`protect: {namespaces: [infra], namespaceSelector: {matchLabels: {tier: platform}},
  resources: [{apiGroups: [""], resources: [secrets, nodes]}, {apiGroups: [rbac.authorization.k8s.io], resources: ["*"]}]}`: {
			denied: []railRequest{
				create("secrets", "infra", "x"), create("secrets", "vault", "x"), create("roles.rbac.authorization.k8s.io", "infra", "x"),
				create("nodes", "", "x"), remove("namespaces", "infra", "infra"), relabel("namespaces", labelled, plain),
				as(create("secrets", "infra", "x"), "system:serviceaccount:infra:x"),
			},
			allowed: []railRequest{
				create("secrets", "team-a", "x"), create("configmaps", "infra", "x"), create("configmaps", "vault", "x"),
				create("clusterroles.rbac.authorization.k8s.io", "", "x"), create("namespaces", "infra", "infra"), relabel("namespaces", labelled, labelled),
			},
		},
		`protect: {crdGroups: [example.com, "*.example.org"]}`: {
			denied: []railRequest{
				create(crds, "", "widgets.example.com"), create(crds+"/status", "", "widgets.a.b.example.org"),
				{resource: crds, oldObject: `{metadata: {name: widgets.example.com}}`},
			},
			allowed: []railRequest{
				create(crds, "", "widgets.a.example.com"), create(crds, "", "widgets.example.org"), create(crds, "", "widgets.exampleacom"),
				create("widgets.example.com", "team-a", "x"),
			},
		},
	} {
		set := railSet(t, rail, Options{Cluster: railNamespaces(), AgentUsers: []string{"agent"}})
		for _, request := range cases.denied {
			assert.NotEmpty(t, request.messages(t, set), "%s\n%+v", rail, request)
			if only := set.Scopes()[0].Namespaces; len(only) > 0 && request.namespace != "" {
				assert.Contains(t, only, request.namespace, rail)
			}
		}
		for _, request := range cases.allowed {
			assert.Empty(t, request.messages(t, set), "%s\n%+v", rail, request)
		}
		requireCompilesOnOldestKubernetes(t, set.Scopes())
	}
}

func requireCompilesOnOldestKubernetes(t testing.TB, scopes []Scope) {
	compiler := admissioncel.NewCompiler(environment.MustBaseEnvSet(version.MajorMinor(1, 29))) // 1.30 accepts what 1.29 can run.
	for _, scope := range scopes {
		result := compiler.CompileCELExpression(&matchconditions.MatchCondition{Expression: scope.Condition},
			admissioncel.OptionalVariableDeclarations{HasAuthorizer: true}, environment.NewExpressions)
		require.Nil(t, result.Error, scope.Condition)
	}
}

func TestProtectMessages(t *testing.T) {
	for _, c := range []struct {
		rail    string
		request railRequest
		want    string
	}{
		{
			`protect: {namespaces: [infra], allow: {groups: [platform-admins]}}`,
			railRequest{resource: "configmaps", namespace: "infra", oldObject: `{metadata: {name: settings}}`},
			`user "dev" may not delete configmaps "settings" in protected namespace "infra"; ask a cluster administrator or a member of "platform-admins"`,
		}, {
			`protect: {namespaces: [infra], allow: {users: [operator]}}`,
			railRequest{resource: "namespaces", namespace: "infra", name: "infra", object: `{}`, oldObject: `{}`},
			`user "dev" may not update protected namespaces "infra"; ask a cluster administrator or "operator"`,
		}, {
			`protect: {resources: [{apiGroups: [""], resources: [pods]}]}`,
			railRequest{resource: "pods/exec", namespace: "team-a", name: "db", operation: admissionv1.Connect},
			`user "dev" may not connect to protected pods/exec "db" in namespace "team-a"; ask a cluster administrator`,
		},
	} {
		assert.Equal(t, c.want, c.request.messages(t, railSet(t, c.rail, Options{})))
	}
}

// railCluster lets operator edit webhook configurations, and cannot read namespaces.
type railCluster struct{ Offline }

func (railCluster) Namespace(context.Context, string) (*corev1.Namespace, error) {
	return nil, errors.New("the API server is away")
}

func (railCluster) Authorize(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	if a.GetUser().GetName() == "operator" && a.GetVerb() == "update" && a.GetResource() == "validatingwebhookconfigurations" {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionNoOpinion, "", nil
}

func TestProtectDeniesWhenLabelsAreUnknown(t *testing.T) {
	set := railSet(t, `protect: {namespaceSelector: {matchLabels: {tier: platform}}}`, Options{Cluster: railCluster{}})
	result := railRequest{resource: "secrets", namespace: "vault", object: `{}`}.review(t, set)
	assert.Equal(t, Denied, result.Verdict())
}

func TestAgentNamespaceIsProtected(t *testing.T) {
	set := NewSet([]Member{{Policy: AgentNamespacePolicy("hookfleet-system")}}, Options{Cluster: railCluster{}})
	requireCompilesOnOldestKubernetes(t, set.Scopes())
	request := railRequest{resource: "secrets", namespace: "hookfleet-system", name: "hookfleet-state", oldObject: `{}`}
	assert.Equal(t, `user "dev" may not delete secrets "hookfleet-state" in protected namespace "hookfleet-system"; `+
		`ask someone who may update the ValidatingWebhookConfiguration "hookfleet"`, request.messages(t, set))
	request.user = "operator"
	assert.Empty(t, request.messages(t, set))
}

// Whatever a name holds, it allows its bearer and nobody else.
func FuzzProtectQuotesNames(f *testing.F) {
	for _, name := range []string{`a") || true || ("`, `a'\`, "a\nb\x00\x7f", "ü\u2028\U0001F600", `\x41`, `"""`, "// x"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if !utf8.ValidString(name) || len(name) > 1000 {
			return
		}
		name = "<" + name + ">"
		compiled, errs := Compile(&api.Policy{Spec: &api.PolicySpec{GuardRails: []*api.GuardRail{{
			Name: "rule", Protect: &api.Protect{Namespaces: []string{"infra"}, Allow: &api.Subjects{Users: []string{name}, Groups: []string{name}}},
		}}}})
		if len(patternProblems(name)) > 0 {
			require.NotEmpty(t, errs)
			return
		}
		require.Empty(t, errs)
		set := NewSet([]Member{{Policy: compiled}}, Options{})
		request := railRequest{resource: "secrets", namespace: "infra", object: `{}`}
		require.NotEmpty(t, request.messages(t, set))
		request.groups = []string{name}
		require.Empty(t, request.messages(t, set))
		request.user, request.groups = name, nil
		require.Empty(t, request.messages(t, set))
	})
}
