package registration

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/kube"
)

// member is an API server whose webhook is down: nothing listens at the test site's address.
type member struct {
	*kube.Cluster
	client    client.Client
	registrar *Registrar
}

func (m *member) live(t *testing.T) *v1.ValidatingWebhookConfiguration {
	live, err := m.registrar.read(t.Context())
	require.NoError(t, err)
	return live
}

func (m *member) register(t *testing.T, hooks Hooks) error {
	return m.registrar.Register(t.Context(), m.live(t), hooks)
}

// settle registers the hooks, and checks that a new leader then finds nothing to write.
func (m *member) settle(t *testing.T, hooks Hooks) {
	t.Helper()
	require.NoError(t, m.register(t, hooks))
	written := m.live(t)
	wanted, _ := configuration(written, hooks, m.registrar.owner)
	require.Equal(t, encoded(wanted), encoded(written), "the API server stores something else than was sent")
}

func (m *member) edit(t *testing.T, change func(*v1.ValidatingWebhookConfiguration)) {
	live := m.live(t)
	change(live)
	require.NoError(t, m.client.Update(t.Context(), live))
}

func TestRegistrar(t *testing.T) {
	m := &member{Cluster: kube.StartForTest(t, kube.Options{})}
	var err error
	m.client, err = client.New(m.Admin, client.Options{})
	require.NoError(t, err)
	require.NoError(t, m.client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names.DefaultNamespace}}))
	for _, step := range []struct {
		name string
		run  func(*testing.T, *member)
	}{
		{"every plan is valid, by URL and by Service", everyPlanIsValid},
		{"500 policies fit in a few hooks", manyPoliciesFit},
		{"drift is undone in place", driftIsUndone},
		{"the enforcer's exclusions are kept and named", enforcerIsNotFought},
		{"a fight is slowed down and reported", fightIsReported},
		{"break-glass set meanwhile is not overwritten", suspensionIsNotOverwritten},
		{"a probe that no webhook answers proves nothing", probeNeedsAnAnswer},
		{"nothing is left or recreated once the owner is deleted", ownerEndsIt},
	} {
		m.registrar = NewRegistrar(kube.Client(m.Admin), names.DefaultNamespace, "", func() {})
		t.Run(step.name, func(t *testing.T) { step.run(t, m) })
	}
}

func podHooks() Hooks { return testSite.Render(planOf(scopeOn("pods", engine.HookClosed)), nil) }

func everyPlanIsValid(t *testing.T, m *member) {
	r, byService := rand.New(rand.NewPCG(4, 4)), testSite
	byService.URL, byService.Service, byService.ServicePort = "", "hookfleet", 443
	for range 40 {
		old, next := planOf(randomScopes(r)...), planOf(randomScopes(r)...)
		m.settle(t, pick(r, testSite, byService).Render(pick(r, old, old.Toward(next)), nil))
	}
}

func manyPoliciesFit(t *testing.T, m *member) {
	var members []engine.Member
	for i := range 500 {
		team := fmt.Sprint("team-", i)
		compiled, problems := engine.Compile(&api.Policy{Name: team, Spec: &api.PolicySpec{GuardRails: []*api.GuardRail{
			{Name: "own", Protect: &api.Protect{Namespaces: []string{team}, Allow: &api.Subjects{Groups: []string{team}}}},
			{Name: "pods", PodSecurity: &api.PodSecurity{Level: "baseline"}, ExcludeNamespaces: []string{team}},
		}}})
		require.Empty(t, problems)
		members = append(members, engine.Member{Policy: compiled})
	}
	plan := testSite.Plan(members)
	require.NoError(t, testSite.Fits(plan))
	hooks := testSite.Render(plan, nil)
	m.settle(t, hooks)
	assert.Less(t, len(hooks.Webhooks), 50)
	t.Logf("%d hooks, %d KiB", len(hooks.Webhooks), m.live(t).Size()>>10)

	require.NoError(t, m.client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team-499"}}))
	write := func(group, namespace string) error {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
		_, err := kube.Client(m.User("dev", kube.AllRights, group)).CoreV1().ConfigMaps(namespace).Create(t.Context(), object, metav1.CreateOptions{})
		return err
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, write("team-1", "team-499"), "failed calling webhook")
	}, time.Minute, 10*time.Millisecond)
	assert.NoError(t, write("team-499", "team-499"))
	assert.NoError(t, write("team-1", "default"))

	// The API server evaluates a hook's conditions only when its rules and selectors match.
	evaluated := func(namespace string) (hooks int) {
		for _, hook := range m.live(t).Webhooks {
			if create("configmaps", namespace).matches(t, hook.Rules, hook.NamespaceSelector, hook.ObjectSelector) {
				hooks++
			}
		}
		return hooks
	}
	assert.Equal(t, []int{0, 1}, []int{evaluated("default"), evaluated("team-499")})
}

func driftIsUndone(t *testing.T, m *member) {
	m.settle(t, podHooks())
	before := m.live(t)
	m.edit(t, func(live *v1.ValidatingWebhookConfiguration) {
		foreign := *live.Webhooks[0].DeepCopy()
		foreign.Name = "foreign.example.com"
		live.Webhooks[0].FailurePolicy, live.Webhooks[1].ClientConfig.CABundle = new(v1.Ignore), []byte("stale")
		live.Webhooks, live.OwnerReferences, live.Labels = append(live.Webhooks, foreign), nil, map[string]string{"team": "a"}
	})
	m.settle(t, podHooks())
	after := m.live(t)
	assert.Equal(t, before.Webhooks, after.Webhooks)
	assert.Equal(t, before.OwnerReferences, after.OwnerReferences)
	assert.Equal(t, before.UID, after.UID)
	assert.Subset(t, after.Labels, map[string]string{"team": "a", enforcerLabel: "true"})

	require.NoError(t, m.client.Delete(t.Context(), after))
	m.settle(t, podHooks())
	assert.Equal(t, before.Webhooks, m.live(t).Webhooks)
}

func enforcerIsNotFought(t *testing.T, m *member) {
	m.settle(t, podHooks())
	m.edit(t, func(live *v1.ValidatingWebhookConfiguration) {
		for _, hook := range live.Webhooks {
			hook.NamespaceSelector.MatchExpressions = append(hook.NamespaceSelector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: "control-plane", Operator: "NotIn", Values: []string{"true"}},
				metav1.LabelSelectorRequirement{Key: "kubernetes.azure.com/managedby", Operator: "NotIn", Values: []string{"aks"}})
		}
	})
	enforced := m.live(t)
	m.settle(t, podHooks())
	assert.Equal(t, enforced.ResourceVersion, m.live(t).ResourceVersion)
	assert.Equal(t, []string{"control-plane", "kubernetes.azure.com/managedby"}, m.registrar.Excluded())

	m.settle(t, testSite.Render(planOf(scopeOn("services", engine.HookClosed)), nil))
	assert.Empty(t, m.registrar.Excluded(), "they may have been the last policy's own")
}

func fightIsReported(t *testing.T, m *member) {
	m.settle(t, podHooks())
	m.registrar.repairs.SetLimit(0)
	for round := range repairBurst + 1 {
		m.edit(t, func(live *v1.ValidatingWebhookConfiguration) { live.Webhooks = nil })
		if err := m.register(t, podHooks()); round < repairBurst {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, ErrContested)
		}
	}
	assert.NoError(t, m.register(t, testSite.Render(&Plan{}, nil)), "a change of policy is never held back")
}

func suspensionIsNotOverwritten(t *testing.T, m *member) {
	m.settle(t, podHooks())
	seen := m.live(t)
	m.edit(t, func(live *v1.ValidatingWebhookConfiguration) {
		live.Annotations, live.Webhooks = map[string]string{breakglass.Annotation: `{"until":"2100-01-01T00:00:00Z"}`}, nil
	})
	changed := testSite.Render(planOf(scopeOn("services", engine.HookClosed)), nil)
	require.ErrorIs(t, m.registrar.Register(t.Context(), seen, changed), ErrStale)
	assert.Empty(t, m.live(t).Webhooks)
}

func probeNeedsAnAnswer(t *testing.T, m *member) {
	hooks := podHooks()
	m.settle(t, hooks)
	configMaps := kube.Client(m.User(agentUser, kube.AllRights)).CoreV1().ConfigMaps(names.DefaultNamespace)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := Probe(t.Context(), configMaps, hooks.Stamp)
		assert.True(c, Unreachable(err), "got %v", err)
	}, time.Minute, 10*time.Millisecond)
	_, err := Probe(t.Context(), configMaps, "another")
	assert.ErrorIs(t, err, ErrNotCalled)
}

func ownerEndsIt(t *testing.T, m *member) {
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "hookfleet-sync"}}
	require.NoError(t, m.client.Create(t.Context(), role))
	m.registrar = NewRegistrar(kube.Client(m.Admin), names.DefaultNamespace, role.Name, func() {})
	m.settle(t, testSite.Render(planOf(scopeOn("*/*", engine.HookClosed)), nil))
	assert.Equal(t, role.UID, m.live(t).OwnerReferences[0].UID)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		other := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "other-"}}
		assert.ErrorContains(c, m.client.Create(t.Context(), other), "failed calling webhook")
	}, time.Minute, 10*time.Millisecond)

	require.NoError(t, m.client.Delete(t.Context(), role), "a wildcard rule must not block uninstalling")
	for range 2 {
		require.ErrorIs(t, m.register(t, podHooks()), ErrUninstalling)
		assert.Nil(t, m.live(t))
	}
}
