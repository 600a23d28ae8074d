package registration

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"hookfleet.dev/hookfleet/pkg/engine"
)

func planOf(scopes ...engine.Scope) *Plan { return newPlan(scopes, scopes) }

func scopeOn(resource string, hook engine.Hooks) engine.Scope {
	return engine.Scope{Policy: "p", Rule: resource, Hook: hook, Rules: []v1.RuleWithOperations{everyRequestFor(resource)}}
}

// readBack adopts a plan's hooks under another stamp, as when a leader died in the middle of a change.
func readBack(plan *Plan) *Plan {
	hooks := testSite.Render(plan, nil).Webhooks
	hooks[len(hooks)-1] = testSite.probeHook("other", nil)
	return testSite.Adopt(&v1.ValidatingWebhookConfiguration{Webhooks: hooks}, plan)
}

func create(resource, namespace string) request {
	return newRequest(admission.Create, corev1.SchemeGroupVersion.WithResource(resource), "", namespace, "app", users[0])
}

func TestEveryRuleJudgesItsRequestsOnceAndTheFloorHolds(t *testing.T) {
	r, needed := rand.New(rand.NewPCG(1, 1)), 0
	for range 80 {
		scopes := randomScopes(r)
		hooks := newRouter(planOf(scopes...))
		for range 150 {
			q := randomRequest(r)
			went := hooks.route(t, q)
			require.LessOrEqual(t, max(went.judged[engine.HookClosed], went.judged[engine.HookOpen]), 1, "%s is judged twice", q)
			require.False(t, q.unhooked() && len(went.judged) > 0, "%s reaches a hook", q)
			require.False(t, q.onFloor() && went.failClosed, "%s is blocked while the webhook is down", q)
			for _, scope := range scopes {
				if q.needs(t, scope) {
					needed++
					require.Equal(t, 1, went.judged[scope.Hook], "%s slips past %+v", q, scope)
					require.False(t, scope.Hook == engine.HookClosed && !q.onFloor() && !went.failClosed, "%s fails open", q)
				}
			}
		}
	}
	require.Greater(t, needed, 1000, "the generator has stopped producing matches")
}

func TestAChangeRelaxesAtOnceNeverWidensAndOpensNoGap(t *testing.T) {
	r, kept := rand.New(rand.NewPCG(2, 2)), 0
	for range 60 {
		old, next := randomScopes(r), randomScopes(r)
		next[0] = old[0]
		next[0].Hook, next[0].Rule = pick(r, engine.HookClosed, engine.HookOpen), pick(r, old[0].Rule, "renamed")
		oldPlan, nextPlan := planOf(old...), planOf(next...)
		if r.IntN(2) == 0 {
			oldPlan = readBack(oldPlan)
		}
		before, between, after := newRouter(oldPlan), newRouter(oldPlan.Toward(nextPlan)), newRouter(nextPlan)
		for range 150 {
			q := randomRequest(r)
			went := between.route(t, q)
			if went.failClosed {
				require.True(t, before.route(t, q).failClosed, "%s newly depends on the webhook", q)
				require.True(t, slices.ContainsFunc(next, func(scope engine.Scope) bool {
					return scope.Hook == engine.HookClosed && q.matches(t, scope.Rules, nil, nil)
				}) || after.route(t, q).failClosed, "%s is still blocked", q)
			}
			if q.needs(t, old[0]) {
				kept++
				require.NotZero(t, went.judged[next[0].Hook], "%s slips past pods with the new policy", q)
				require.NotZero(t, went.judged[old[0].Hook], "%s slips past pods with the old policy", q)
			}
		}
	}
	require.Greater(t, kept, 200, "the generator has stopped producing matches")
}

func TestAddingARuleChangesNothingUntilPodsServeIt(t *testing.T) {
	pods := scopeOn("pods", engine.HookClosed)
	pods.Condition = "has(request.name)"
	old, next := planOf(pods), planOf(pods, scopeOn("services", engine.HookClosed), scopeOn("secrets", engine.HookOpen))
	assert.Equal(t, testSite.Render(old, nil), testSite.Render(old.Toward(next), nil))
}

func TestANewLeaderKeepsWhatTheLastOneRegistered(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for range 200 {
		plan := planOf(randomScopes(r)...)
		hooks := testSite.Render(plan, nil)
		adopted := readBack(plan).Toward(plan)
		before, after := newRouter(plan), newRouter(adopted)
		if testSite.Render(adopted, nil).Stamp == hooks.Stamp {
			continue
		}
		for range 100 {
			q := randomRequest(r)
			require.Equal(t, before.route(t, q).failClosed, after.route(t, q).failClosed, "%s", q)
		}
	}
}

func TestANewLeaderWritesNothingWhenAllIsRegistered(t *testing.T) {
	r := rand.New(rand.NewPCG(6, 6))
	for range 50 {
		plan := planOf(randomScopes(r)...)
		live := &v1.ValidatingWebhookConfiguration{Webhooks: testSite.Render(plan, []byte("bundle")).Webhooks}
		require.Same(t, plan, testSite.Adopt(live, plan))
	}
}

func TestOneRulesReachDoesNotWidenAnothers(t *testing.T) {
	pods, services, secrets := scopeOn("pods", engine.HookClosed), scopeOn("services", engine.HookClosed), scopeOn("secrets", engine.HookClosed)
	pods.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"tier": "a"}}
	secrets.Condition = `!has(request.namespace) || !request.namespace.startsWith("team-")`
	hooks := newRouter(planOf(pods, services, secrets))
	for q, blocked := range map[*request]bool{
		new(create("pods", "team-a")): true, new(create("pods", "team-b")): false,
		new(create("services", "team-b")): true, new(create("configmaps", "team-a")): false,
		new(create("secrets", "legacy")): true, new(create("secrets", "team-a")): false,
	} {
		assert.Equal(t, blocked, hooks.route(t, *q).failClosed, "%s", q)
	}
}

func TestAnOutageRefusesOnlyWhatSomeSelectorChooses(t *testing.T) {
	r, spared := rand.New(rand.NewPCG(5, 5)), 0
	values := map[string][]string{corev1.LabelMetadataName: namespaces, "tier": {"a", "b"}, "env": {"prod", "dev"}}
	for range 60 {
		scopes := []engine.Scope{scopeOn("pods", engine.HookClosed), scopeOn("pods", engine.HookClosed)}
		for i := range scopes {
			scopes[i].NamespaceSelector = randomSelector(r, values, pick(r, corev1.LabelMetadataName, "tier", "env"))
			scopes[i].ObjectSelector = pick(r, nil, randomSelector(r, values, "tier"))
		}
		hooks := newRouter(planOf(scopes...))
		for range 30 {
			q := create("pods", pick(r, "team-a", "team-b", "legacy", "other"))
			q.objectLabels = pick(r, nil, map[string]string{"tier": "a"}, map[string]string{"tier": "b"})
			needed := q.needs(t, scopes[0]) || q.needs(t, scopes[1])
			require.Equal(t, needed, hooks.route(t, q).failClosed, "%s under %+v", q, scopes)
			if !needed {
				spared++
			}
		}
	}
	require.Greater(t, spared, 100, "the generator has stopped producing misses")
}

func TestProtectIsExactAndJudgesOnce(t *testing.T) {
	protect := func(condition string, selected map[string]string) engine.Scope {
		scope := scopeOn("*/*", engine.HookProtect)
		scope.Condition = "has(request.namespace) && " + condition
		if selected != nil {
			scope.NamespaceSelector = &metav1.LabelSelector{MatchLabels: selected}
		}
		return scope
	}
	named := func(namespace string) engine.Scope {
		scope := protect(`request.namespace == "`+namespace+`"`, nil)
		scope.Namespaces = []string{namespace}
		return scope
	}
	hooks := newRouter(planOf(
		named("kube-system"), named("network"), named("team-b"),
		protect(`request.namespace in ["kube-system", "team-a"]`, nil),
		protect("true", map[string]string{"tier": "a"}),
		protect("true", map[string]string{"tier": "c"}),
		protect("true", map[string]string{corev1.LabelMetadataName: "team-c"}),
	))
	for namespace, want := range map[string]int{"kube-system": 1, "network": 1, "team-a": 1, "team-b": 1, "team-c": 1, "team-d": 0, "legacy": 0} {
		went := hooks.route(t, create("pods", namespace))
		assert.Equal(t, want, went.judged[engine.HookProtect], namespace)
		assert.Equal(t, want == 1, went.failClosed, namespace)
	}
	assert.Empty(t, hooks.route(t, create("events", "kube-system")).judged)
}

func TestEachConversionHasAHookOfItsOwn(t *testing.T) {
	plain, converted := scopeOn("horizontalpodautoscalers", engine.HookClosed), scopeOn("horizontalpodautoscalers", engine.HookClosed)
	converted.ConvertTo, converted.Condition = "autoscaling/v1", `request.resource.version != "v1"`
	plan := planOf(plain, converted)
	hooks := testSite.Render(plan, nil)

	var equivalent []v1.FailurePolicyType
	for _, hook := range hooks.Webhooks {
		if *hook.MatchPolicy == v1.Equivalent {
			equivalent = append(equivalent, *hook.FailurePolicy)
			assert.Contains(t, hook.MatchConditions, v1.MatchCondition{Name: scopeCondition, Expression: converted.Condition})
		}
	}
	assert.Equal(t, []v1.FailurePolicyType{v1.Fail, v1.Ignore}, equivalent, "one above the floor and one on it")
	assert.Equal(t, hooks, testSite.Render(readBack(plan).Toward(plan), nil))
}
