package registration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"

	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/names"
)

// This file generates scopes and requests, and routes the requests with the API server's own matchers.

const (
	agentUser = "agent"
	webhookAt = "https://127.0.0.1:1"
)

var (
	testSite = Site{URL: webhookAt, Floor: floor.Floor{
		AgentNamespace: names.DefaultNamespace, AgentUsers: []string{agentUser}, CriticalNamespaces: []string{"network"},
	}}
	conditionCompiler = plugincel.NewConditionCompiler(environment.MustBaseEnvSet(version.MajorMinor(1, 30)))

	namespaces = []string{"team-a", "team-b", "legacy", "kube-system", "network", names.DefaultNamespace}
	resources  = []struct {
		group, name string
		namespaced  bool
	}{
		{"", "pods", true}, {"", "services", true}, {"apps", "deployments", true}, {"", "events", true},
		{"coordination.k8s.io", "leases", true}, {"", "nodes", false}, {"rbac.authorization.k8s.io", "clusterroles", false},
	}
	users = []*user.DefaultInfo{
		{Name: "dev"}, {Name: "dev", Groups: []string{"team"}}, {}, {Name: agentUser},
		{Name: user.APIServerUser}, {Name: "system:node:a", Groups: []string{user.NodesGroup}},
	}
)

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func randomSelector(r *rand.Rand, keys map[string][]string, key string) *metav1.LabelSelector {
	selected := &metav1.LabelSelector{}
	for range r.IntN(3) {
		expression := metav1.LabelSelectorRequirement{Key: key, Operator: pick[metav1.LabelSelectorOperator](r, "In", "NotIn", "NotIn", "Exists", "DoesNotExist")}
		if strings.HasSuffix(string(expression.Operator), "In") {
			expression.Values = []string{pick(r, keys[key]...), pick(r, keys[key]...)}
		}
		selected.MatchExpressions = append(selected.MatchExpressions, expression)
	}
	return selected
}

func randomScopes(r *rand.Rand) []engine.Scope {
	values := map[string][]string{corev1.LabelMetadataName: namespaces, "tier": {"a", "b"}, "env": {"prod", "dev"}}
	scopes := make([]engine.Scope, 1+r.IntN(5))
	for i := range scopes {
		scope := engine.Scope{Policy: "p", Rule: fmt.Sprint(i), Hook: pick(r, engine.HookClosed, engine.HookClosed, engine.HookOpen)}
		for range 1 + r.IntN(2) {
			resource := pick(r, resources...)
			scope.Rules = append(scope.Rules, v1.RuleWithOperations{
				Operations: pick(r, []v1.OperationType{"*"}, []v1.OperationType{"CREATE"}, []v1.OperationType{"UPDATE", "CREATE"}, []v1.OperationType{"DELETE"}),
				Rule: v1.Rule{
					APIGroups: []string{pick(r, resource.group, resource.group, "*")}, APIVersions: []string{pick(r, "v1", "*")},
					Resources: []string{pick(r, resource.name, resource.name, resource.name, resource.name+"/*", resource.name+"/status", pick(r, "*", "*/*", "*/status"))},
					Scope:     pick(r, nil, nil, new(v1.NamespacedScope), new(v1.ClusterScope)),
				},
			})
		}
		if r.IntN(2) == 0 {
			scope.NamespaceSelector = randomSelector(r, values, pick(r, corev1.LabelMetadataName, "tier", "env"))
		}
		if r.IntN(4) == 0 {
			scope.ObjectSelector = randomSelector(r, values, "tier")
		}
		scopes[i] = scope
	}
	return scopes
}

type request struct {
	admission.Attributes
	objectLabels map[string]string
}

func (q request) String() string {
	return fmt.Sprint(q.GetOperation(), " ", q.GetResource(), " ", q.GetSubresource(), " in ", q.GetNamespace(), " by ", q.GetUserInfo(), " ", q.objectLabels)
}

func newRequest(operation admission.Operation, resource schema.GroupVersionResource, subresource, namespace, name string, by user.Info) request {
	return request{Attributes: admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{}, namespace, name, resource, subresource, operation, nil, false, by)}
}

func randomRequest(r *rand.Rand) request {
	resource, namespace := pick(r, resources...), ""
	if resource.namespaced {
		namespace = pick(r, namespaces...)
	}
	q := newRequest(pick(r, admission.Create, admission.Update, admission.Delete),
		schema.GroupVersionResource{Group: resource.group, Version: "v1", Resource: resource.name},
		pick(r, "", "", "status"), namespace, pick(r, "", "app", "hookfleet-sync"), pick(r, users...))
	q.objectLabels = pick(r, nil, map[string]string{"tier": "a"}, map[string]string{"tier": "b"})
	return q
}

func (q request) unhooked() bool {
	return floor.Unhooked(q.GetResource().Group, q.GetResource().Resource, string(q.GetOperation())) ||
		q.GetUserInfo().GetName() == agentUser && q.GetNamespace() == names.DefaultNamespace
}

func (q request) onFloor() bool {
	by := q.GetUserInfo()
	return slices.Contains([]string{"kube-system", "network", names.DefaultNamespace}, q.GetNamespace()) || q.GetResource().Resource == "nodes" ||
		by.GetName() == user.APIServerUser || slices.Contains(by.GetGroups(), user.NodesGroup) ||
		q.GetResource().Resource == "clusterroles" && q.GetOperation() == admission.Delete && q.GetName() == "hookfleet-sync"
}

func (q request) matches(t *testing.T, matched []v1.RuleWithOperations, inNamespace, onObject *metav1.LabelSelector) bool {
	selects := func(selected *metav1.LabelSelector, set labels.Set) bool {
		parsed, err := metav1.LabelSelectorAsSelector(selected)
		require.NoError(t, err)
		return selected == nil || parsed.Matches(set)
	}
	namespaceLabels := labels.Set{corev1.LabelMetadataName: q.GetNamespace()}
	if tier, ok := strings.CutPrefix(q.GetNamespace(), "team-"); ok {
		namespaceLabels["tier"] = tier
	}
	if q.GetNamespace() == "team-a" || q.GetNamespace() == "legacy" {
		namespaceLabels["env"] = "prod"
	}
	return slices.ContainsFunc(matched, func(rule v1.RuleWithOperations) bool { return (&rules.Matcher{Rule: rule, Attr: q}).Matches() }) &&
		(q.GetNamespace() == "" || selects(inNamespace, namespaceLabels)) && selects(onObject, q.objectLabels)
}

func (q request) needs(t *testing.T, scope engine.Scope) bool {
	return !q.unhooked() && q.matches(t, scope.Rules, scope.NamespaceSelector, scope.ObjectSelector)
}

// router is an API server that has some hooks.
type router []webhook.WebhookAccessor

func newRouter(plan *Plan) (hooks router) {
	for _, hook := range testSite.Render(plan, nil).Webhooks {
		hooks = append(hooks, webhook.NewValidatingWebhookAccessor(hook.Name, "test", &hook))
	}
	return hooks
}

// calls is where a request went.
type calls struct {
	// judged counts, for each class, the calls that evaluate it.
	judged     map[engine.Hooks]int
	failClosed bool
}

func (hooks router) route(t *testing.T, q request) calls {
	classes := map[string]engine.Hooks{
		names.PathClosed: engine.HookClosed, names.PathOpen: engine.HookOpen, names.PathProtect: engine.HookProtect,
		names.PathFloor: engine.HookClosed | engine.HookOpen, names.PathAll: engine.AllHooks,
	}
	went := calls{judged: map[engine.Hooks]int{}}
	for _, hook := range hooks {
		if !q.matches(t, hook.GetRules(), hook.GetNamespaceSelector(), hook.GetObjectSelector()) {
			continue
		}
		object, versioned := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: q.objectLabels}}, &admission.VersionedAttributes{Attributes: q}
		if q.GetOperation() == admission.Delete {
			versioned.VersionedOldObject.Set(object)
		} else {
			versioned.VersionedObject.Set(object)
		}
		result := hook.GetCompiledMatcher(conditionCompiler).Match(t.Context(), versioned, nil, nil)
		require.NoError(t, result.Error, "a condition of %s is not total for %s", hook.GetName(), q)
		if !result.Matches {
			continue
		}
		went.failClosed = went.failClosed || *hook.GetFailurePolicy() == v1.Fail
		for _, class := range []engine.Hooks{engine.HookClosed, engine.HookOpen, engine.HookProtect} {
			if classes[strings.TrimPrefix(*hook.GetClientConfig().URL, webhookAt)]&class != 0 {
				went.judged[class]++
			}
		}
	}
	return went
}
