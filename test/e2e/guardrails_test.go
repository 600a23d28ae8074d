package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	psaapi "k8s.io/pod-security-admission/api"

	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/podfixtures"
)

// Each subtest replaces the policy of the one before.
func TestGuardRails(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	for _, subtest := range []struct {
		name string
		run  func(*testing.T, fleet, *devfleet.Member)
	}{
		{"Pod Security agrees with the API server", podSecurityAgreesWithTheAPIServer},
		{"every kind of container is checked", everyKindOfContainerIsChecked},
		{"old violations do not hold up deletion", oldViolationsDoNotHoldUpDeletion},
		{"unsafe destinations are denied", unsafeDestinationsAreDenied},
		{"a rule judges other API versions, converted", otherVersionsAreConverted},
		{"a look-up follows the cluster", lookupFollowsTheCluster},
		{"the kubefleet policy guards a fleet hub", kubefleetPolicyGuardsAFleetHub},
		{"there is no way round protect", thereIsNoWayRoundProtect},
		{"overlapping selectors judge once, and block only what they choose", selectorsAreExact},
		{"exceptions expire with the hub down", exceptionsExpireWithTheHubDown},
	} {
		t.Run(subtest.name, func(t *testing.T) { subtest.run(t, f, f.Members[0]) })
	}
}

func guardRails(rails string) string { return fleetPolicy("rails", everywhere+"\n  guardRails:"+rails) }

func simplePod(name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.com/app:1"}}},
	}
}

func podSecurityAgreesWithTheAPIServer(t *testing.T, f fleet, member *devfleet.Member) {
	server, err := member.Admin.Discovery().ServerVersion()
	require.NoError(t, err)
	nameOf := strings.NewReplacer(":", "-", ".", "-").Replace
	var fixtures []podfixtures.Fixture
	var rails string
	for _, version := range []string{"v1.18", "v1.24", "v1." + server.Minor} {
		fixtures = append(fixtures, podfixtures.Load(t, version)...)
		for _, level := range []string{"baseline", "restricted"} {
			name := nameOf(level + ":" + version)
			addNamespace(t, member, "native-"+name, map[string]string{psaapi.EnforceLevelLabel: level, psaapi.EnforceVersionLabel: version})
			rails += fmt.Sprintf("\n  - {name: %s, podSecurity: {level: %s, version: %s}, excludeNamespaces: [native-*]}", name, level, version)
		}
	}
	f.setPolicy(t, guardRails(rails))

	quiet := rest.CopyConfig(member.Cluster.Dev)
	quiet.WarningHandlerWithContext = rest.NoWarnings{}
	dev := kube.Client(quiet)
	// judge returns what the answer says the pod violates of its own standard.
	judge := func(fixture podfixtures.Fixture, namespace string) (violations string, err error) {
		_, err = dev.CoreV1().Pods(namespace).Create(t.Context(), fixture.Pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsForbidden(err) {
			return "", err
		}
		require.ErrorContains(t, err, "violates PodSecurity")
		_, violations, _ = strings.Cut(err.Error(), "violates PodSecurity "+strconv.Quote(fixture.Standard.String())+": ")
		violations, _, _ = strings.Cut(violations, "; change that")
		return violations, nil
	}
	counts := map[string]int{}
	for _, fixture := range fixtures {
		fixture.Pod.Name = "fixture" // Some have names that no Pod may have.
		want, err := judge(fixture, "native-"+nameOf(fixture.Standard.String()))
		if apierrors.IsInvalid(err) { // An older API server refuses some fields before either admission sees them.
			counts["invalid"]++
			continue
		}
		require.NoError(t, err, fixture.Name)
		got, err := judge(fixture, "default")
		require.NoError(t, err, fixture.Name)
		assert.Equal(t, want, got, fixture.Name)
		counts[map[bool]string{true: "admitted", false: "denied"}[want == ""]]++
	}
	t.Logf("of %d fixtures: %v", len(fixtures), counts)
	assert.Greater(t, counts["admitted"], 50)
	assert.Greater(t, counts["denied"], 200)
}

const baselinePods = "\n  - {name: baseline-pods, podSecurity: {level: baseline}}"

func everyKindOfContainerIsChecked(t *testing.T, f fleet, member *devfleet.Member) {
	f.setPolicy(t, guardRails(baselinePods))
	const denial = `policy "rails", rule "baseline-pods": the pod violates PodSecurity "baseline:latest": ` +
		`privileged (container "shell" must not set securityContext.privileged=true); change that or ask for an exception`
	pods := member.Dev.CoreV1().Pods("default")
	bad := corev1.Container{Name: "shell", Image: "example.com/app:1", SecurityContext: &corev1.SecurityContext{Privileged: new(true)}}

	regular, init := simplePod("regular"), simplePod("init")
	regular.Spec.Containers, init.Spec.InitContainers = append(regular.Spec.Containers, bad), []corev1.Container{bad}
	for _, pod := range []*corev1.Pod{regular, init} {
		_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
		assert.ErrorContains(t, err, denial)
	}

	pod, err := pods.Create(t.Context(), simplePod("ephemeral"), metav1.CreateOptions{})
	require.NoError(t, err)
	pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon(bad)}}
	_, err = pods.UpdateEphemeralContainers(t.Context(), pod.Name, pod, metav1.UpdateOptions{})
	assert.ErrorContains(t, err, `container "shell" must not set securityContext.privileged=true`)

	output, err := runKubectl(t, member, "dev", "create", "deployment", "web", "--image=example.com/app:1")
	require.NoError(t, err, output)
	output, err = runKubectl(t, member, "dev", "patch", "deployment", "web", "-p", `{"spec":{"template":{"spec":{"hostPID":true}}}}`)
	require.NoError(t, err, output)
	assert.Contains(t, output, `Warning: policy "rails", rule "baseline-pods": spec.template violates PodSecurity "baseline:latest": host namespaces (hostPID=true)`)
}

func oldViolationsDoNotHoldUpDeletion(t *testing.T, f fleet, member *devfleet.Member) {
	f.setPolicy(t, guardRails(baselinePods+"\n  exceptions:"+
		"\n  - {guardRail: baseline-pods, namespaces: [old], owner: team-a, reason: set-up, expires: 2999-01-01}"))
	addNamespace(t, member, "old", nil)
	pods, pod := member.Dev.CoreV1().Pods("old"), simplePod("old")
	pod.Finalizers, pod.Spec.HostPID = []string{"example.com/hold"}, true
	pod.Spec.HostAliases = []corev1.HostAlias{{IP: "169.254.169.254", Hostnames: []string{"example.com"}}}
	pod, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
	require.NoError(t, err)

	f.setPolicy(t, guardRails(baselinePods+`
  - {name: safe-addresses, destinations: {}}
  - name: owner-label
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}]
      validations: [{expression: has(object.metadata.labels)}]`))
	pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{
		Name: "shell", Image: "example.com/app:1", SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
	}}}
	_, err = pods.UpdateEphemeralContainers(t.Context(), pod.Name, pod, metav1.UpdateOptions{})
	require.ErrorContains(t, err, `container "shell" must not set securityContext.privileged=true`)
	_, err = pods.Patch(t.Context(), pod.Name, types.StrategicMergePatchType, []byte(`{"spec":{"containers":[{"name":"app","image":"example.com/other:1"}]}}`), metav1.PatchOptions{})
	require.ErrorContains(t, err, "would run a new image or container, and violates PodSecurity")

	// These are the namespace controller's steps; not every set of test binaries has a controller manager.
	controller := kube.Client(member.Cluster.User("system:serviceaccount:kube-system:namespace-controller"))
	for _, step := range []struct {
		client kubernetes.Interface
		call   apiCall
	}{
		{member.Dev, `DELETE namespaces/old`},
		{controller, `DELETE namespaces/old/pods`},
		{member.Dev, `PATCH namespaces/old/pods/old {"metadata":{"finalizers":null}}`},
		{controller, `PUT namespaces/old/finalize {"metadata":{"name":"old"}}`},
	} {
		require.NoError(t, step.call.send(t, step.client, false), step.call)
	}
	for _, call := range []apiCall{`GET namespaces/old/pods/old`, `GET namespaces/old`} {
		assert.True(t, apierrors.IsNotFound(call.send(t, member.Dev, false)), call)
	}
}

func unsafeDestinationsAreDenied(t *testing.T, f fleet, member *devfleet.Member) {
	core, dryRun := member.Dev.CoreV1(), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
	f.setPolicy(t, guardRails(baselinePods))
	_, err := core.Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node-1"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = core.Pods("default").Create(t.Context(), simplePod("addressed"), metav1.CreateOptions{})
	require.NoError(t, err)
	kubelet := kube.Client(member.Cluster.User("system:node:node-1", "system:nodes"))

	writes := map[string]func(host string) error{
		"status.addresses[0].address": func(host string) error {
			patch := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"InternalIP","address":%q}]}}`, host)
			_, err := kubelet.CoreV1().Nodes().Patch(t.Context(), "node-1", types.MergePatchType, patch, dryRun, "status")
			return err
		},
		"status.podIP": func(host string) error {
			patch := fmt.Appendf(nil, `{"status":{"podIP":%q}}`, host)
			_, err := core.Pods("default").Patch(t.Context(), "addressed", types.MergePatchType, patch, dryRun, "status")
			return err
		},
		"spec.externalName": func(host string) error {
			_, err := core.Services("default").Create(t.Context(), &corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Name: "external"}, Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: host},
			}, metav1.CreateOptions{DryRun: dryRun.DryRun})
			return err
		},
	}
	for field, write := range writes {
		require.NoError(t, write("0.0.0.0"), "the API server alone accepts it in %s", field)
	}
	f.setPolicy(t, guardRails("\n  - {name: safe-addresses, destinations: {}}"))
	for field, write := range writes {
		assert.ErrorContains(t, write("0.0.0.0"),
			`policy "rails", rule "safe-addresses": `+field+`: "0.0.0.0" is the unspecified address; use a routable address or ask for an exception`)
		assert.ErrorContains(t, write("169.254.169.254"), "is a cloud metadata address")
		assert.NoError(t, write("10.0.0.7"))
	}
}

func lookupFollowsTheCluster(t *testing.T, f fleet, member *devfleet.Member) {
	f.setPolicy(t, guardRails(`
  - name: quota-first
    lookups: [{name: quotas, apiVersion: v1, resource: resourcequotas}]
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {metered: "true"}}
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
      validations:
      - {expression: "lookups.quotas.exists(q, q.metadata.namespace == request.namespace)", message: needs a quota first}`))
	addNamespace(t, member, "metered", map[string]string{"metered": "true"})
	require.Error(t, writeConfigMap(t, member.Dev, "metered", nil), "admitted while the cache was filling")

	quotas := member.Admin.CoreV1().ResourceQuotas("metered")
	_, err := quotas.Create(t.Context(), &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, writeConfigMap(t, member.Dev, "metered", nil)) })

	require.NoError(t, quotas.Delete(t.Context(), "quota", metav1.DeleteOptions{}))
	eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, writeConfigMap(t, member.Dev, "metered", nil), "needs a quota first")
	})
}

const exceptedRules = `
  - {name: locked, protect: {namespaces: [excepted]}}
  exceptions:
  - {guardRail: locked, subjects: {users: [dev]}, owner: team-a, reason: migrating, expires: "%[1]s"}
  - {guardRail: no-configmaps, namespaces: [excepted], owner: team-a, reason: migrating, expires: "%[1]s"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-configmaps}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
  validations: [{expression: "false", message: no ConfigMaps here}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-configmaps}
spec: {policyName: no-configmaps, validationActions: [Deny]}`

func exceptionsExpireWithTheHubDown(t *testing.T, f fleet, member *devfleet.Member) {
	addNamespace(t, member, "excepted", nil)
	admin := func() error { return writeConfigMap(t, member.Admin, "excepted", nil) }
	dev := func() error {
		_, err := member.Dev.CoreV1().Pods("excepted").Create(t.Context(), simplePod("app"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	// A busy machine may not get there in time; then the exceptions are given longer.
	for lifetime := 4 * time.Second; ; lifetime *= 2 {
		end := time.Now().Add(lifetime).Truncate(time.Second)
		f.setPolicy(t, guardRails(fmt.Sprintf(exceptedRules, end.Format(time.RFC3339))))
		f.Hub.Kill()
		if adminErr, devErr := admin(), dev(); time.Now().Before(end) {
			require.NoError(t, adminErr)
			require.NoError(t, devErr)
			break
		}
		require.NoError(t, f.StartHub(t.Context()))
	}
	require.ErrorContains(t, writeConfigMap(t, member.Admin, "default", nil), "no ConfigMaps here")
	eventually(t, func(c *assert.CollectT) {
		assert.ErrorContains(c, admin(), "no ConfigMaps here")
		assert.ErrorContains(c, dev(), `user "dev" may not create pods "app" in protected namespace "excepted"`)
	})
}
