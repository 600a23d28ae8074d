//go:build node

package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/node"
)

func TestChartsOnARealNode(t *testing.T) {
	in := startNode(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the hub installs", in.hubInstalls},
		{"the printed command joins, and a policy is enforced", in.agentJoinsAndEnforces},
		{"the agent's accounts are confined", in.accountsAreConfined},
		{"renders are identical and reapplying fails no request", in.reapplyingChangesNothing},
		{"a rolling upgrade fails no request, and scan reports", in.rollingUpgradeFailsNothing},
		{"an enforcer's selectors are not fought", in.enforcerIsNotFought},
		{"everything runs in the DaemonSet", in.allInOneEnforces},
		{"uninstalling leaves nothing that blocks", in.uninstallingLeavesNothing},
		{"the plain manifests install and uninstall", in.plainManifestsWork},
		{"the host network and a proxy work with an external etcd", in.optionsWork},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (in *installation) hubInstalls(t *testing.T) {
	restricted := map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}
	addNamespace(t, in.member, "hookfleet-hub", restricted)
	addNamespace(t, in.member, names.DefaultNamespace, restricted)
	in.run(t, `mkdir -p /var/lib/hub-volume
		kubectl apply -f test/e2e/testdata/hub-volume.yaml
		helm install hookfleet-hub `+hubChart+` -n hookfleet-hub --wait --timeout 3m \
			--set service.clusterIP=`+hubService+` --set 'advertise={`+hubService+`:7443}'
		kubectl -n hookfleet-hub exec hookfleet-hub-0 -- hookfleet-hub admin-config --data-dir /data/hub >"$HUBCTL_CONFIG"`)
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, in.Hubctl(t.Context(), "", "status").Err()) })
}

func (in *installation) agentJoinsAndEnforces(t *testing.T) {
	in.run(t, "hubctl token create --cluster "+in.member.Name+" --label env=prod | sh")
	in.awaitCluster(t, func(*assert.CollectT, *api.ClusterStatus) {})
	require.NoError(t, writeConfigMap(t, in.member.Dev, "default", nil))

	in.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
	require.NoError(t, deniesUnowned(t, in.member))
	require.NoError(t, writeOwned(t, in.member))
	in.run(t, "hubctl set-policy -f deploy/policies/baseline/policy.yaml --wait")

	for _, hook := range in.configuration(t).Webhooks {
		require.Equal(t, "hookfleet", hook.ClientConfig.Service.Name)
	}
	eventually(t, func(c *assert.CollectT) {
		assert.Contains(c, in.hubctl(t, "denials"), "owners/owner-label")
		assert.Regexp(c, `real +default +owners/owner-label`, in.hubctl(t, "violations"))
	})
	assert.NotRegexp(t, `Not scanned.*forbidden`, in.hubctl(t, "violations"))
	in.requireNothingForbidden(t)
}

// requireNothingForbidden checks that the chart's RBAC has been enough.
func (in *installation) requireNothingForbidden(t *testing.T) {
	logs := in.run(t, "kubectl -n hookfleet-system logs -l app.kubernetes.io/name=hookfleet-agent -c agent --tail -1")
	require.NotRegexp(t, `forbidden: User \\?"system:serviceaccount`, logs)
}

func (in *installation) configuration(t *testing.T) *admissionregistrationv1.ValidatingWebhookConfiguration {
	got, err := in.member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), names.WebhookConfiguration, metav1.GetOptions{})
	require.NoError(t, err)
	return got
}

func (in *installation) accountsAreConfined(t *testing.T) {
	sync, serve := kube.Client(in.as("hookfleet-sync")), kube.Client(in.as("hookfleet-serve"))
	dryRun := []string{metav1.DryRunAll}

	diverted := in.configuration(t)
	diverted.Webhooks[0].ClientConfig = admissionregistrationv1.WebhookClientConfig{URL: new("https://127.0.0.1:1/")}
	_, err := sync.AdmissionregistrationV1().ValidatingWebhookConfigurations().Update(t.Context(), diverted, metav1.UpdateOptions{DryRun: dryRun})
	require.ErrorContains(t, err, "the agent may register only the Service hookfleet-system/hookfleet")

	_, err = sync.CoreV1().Secrets(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
	require.True(t, apierrors.IsForbidden(err), "sync listed kube-system's Secrets: %v", err)
	_, err = sync.CoreV1().Secrets(names.DefaultNamespace).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "token", Annotations: map[string]string{corev1.ServiceAccountNameKey: "default"}},
		Type:       corev1.SecretTypeServiceAccountToken,
	}, metav1.CreateOptions{DryRun: dryRun})
	require.ErrorContains(t, err, "may not ask for service account tokens")

	for _, secret := range []string{names.IdentitySecret, names.ServingCASecret} {
		_, err = serve.CoreV1().Secrets(names.DefaultNamespace).List(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + secret})
		require.True(t, apierrors.IsForbidden(err), "serve read %s: %v", secret, err)
	}
	forged := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.TLSConfigMap}}
	_, err = serve.CoreV1().ConfigMaps(names.DefaultNamespace).Update(t.Context(), forged, metav1.UpdateOptions{DryRun: dryRun})
	require.ErrorContains(t, err, "a webhook pod may write only its own report")
}

func (in *installation) reapplyingChangesNothing(t *testing.T) {
	const render = "helm get values hookfleet -n hookfleet-system -o yaml | helm template hookfleet " + agentChart + " -n hookfleet-system -f -"
	first := in.run(t, render)
	require.Equal(t, first, in.run(t, render))
	// LS0tLS1CRUdJTi is how PEM begins in base64.
	require.NotRegexp(t, `BEGIN|LS0tLS1CRUdJTi|caBundle|kind: ValidatingWebhookConfiguration`, first)

	writes := steadyWrites(t, in.member)
	before := in.configuration(t)
	in.run(t, render+" | kubectl apply --server-side --field-manager helm -f -")
	in.upgradeAgent(t, "")
	writes.requireNoFailure()
	require.Equal(t, before.ResourceVersion, in.configuration(t).ResourceVersion)
}

func (in *installation) rollingUpgradeFailsNothing(t *testing.T) {
	const pods = "kubectl -n hookfleet-system get pods -l hookfleet.dev/serve -o name"
	before := in.run(t, pods)
	in.run(t, "kubectl label namespace hookfleet-system pod-security.kubernetes.io/enforce=privileged --overwrite")
	in.setPolicy(t, fleetPolicy("cis", everywhere+"\n  hardening: {profile: cis-1.12}"))

	writes := steadyWrites(t, in.member)
	in.upgradeAgent(t, "--set scan.enabled=true --set logLevel=warn")
	writes.requireNoFailure()
	require.NotEqual(t, before, in.run(t, pods))
	in.awaitEnforced(t)

	// Only the node's files tell the mode of the kubelet's configuration.
	awaitConfigMode := func(status string) {
		eventually(t, func(c *assert.CollectT) {
			reports := &api.ListHardeningReportsResponse{}
			result := in.Hubctl(t.Context(), "", "hardening", "report", "-o", "json")
			require.NoError(c, protojson.Unmarshal([]byte(result.Stdout), reports), result.Stderr)
			require.Len(c, reports.GetClusters(), 1)
			results := reports.GetClusters()[0].GetReport().GetResults()
			i := slices.IndexFunc(results, func(r *api.HardeningResult) bool { return r.GetId() == "4.1.9" })
			require.GreaterOrEqual(c, i, 0)
			require.Equal(c, status, results[i].GetStatus(), results[i])
			require.Equal(c, []string{node.Name}, results[i].GetNodes())
		})
	}
	awaitConfigMode("FAIL")
	require.NoError(t, os.Chmod("/var/lib/kubelet/config.yaml", 0o600))
	awaitConfigMode("PASS")
	in.requireNothingForbidden(t)
}

func (in *installation) enforcerIsNotFought(t *testing.T) {
	// AKS adds this to every hook whenever it is missing.
	edited := in.configuration(t)
	for _, hook := range edited.Webhooks {
		hook.NamespaceSelector.MatchExpressions = append(hook.NamespaceSelector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: "control-plane", Operator: metav1.LabelSelectorOpDoesNotExist})
	}
	edited, err := in.member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Update(t.Context(), edited, metav1.UpdateOptions{})
	require.NoError(t, err)

	in.awaitCluster(t, func(c *assert.CollectT, status *api.ClusterStatus) {
		assert.Regexp(c, "control-plane", status.GetReport().GetReducedCoverage())
	})
	steadyWrites(t, in.member).requireNoFailure()
	require.Equal(t, edited.ResourceVersion, in.configuration(t).ResourceVersion, "the agent wrote after the enforcer")
}

func (in *installation) allInOneEnforces(t *testing.T) {
	in.upgradeAgent(t, "--set allInOne=true --set scan.enabled=false --set logLevel=info")
	require.NotContains(t, in.run(t, "kubectl -n hookfleet-system get pods -o name"), "hookfleet-sync")
	in.awaitEnforced(t)
	in.setPolicy(t, fleetPolicy("all-in-one", everywhere+labelRule("all-in-one", "false")))
	require.ErrorContains(t, writeAbout(t, in.member, "all-in-one"), "refused by the rule")
	in.requireNothingForbidden(t)
}

func (in *installation) uninstallingLeavesNothing(t *testing.T) {
	in.setPolicy(t, fleetPolicy("wildcard", everywhere+`
  guardRails:
  - name: everything
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}
      validations:
      - {expression: "request.name != 'forbidden'"}`))

	for i, before := range []struct{ name, script string }{
		{"agents alive", ""},
		{"agents dead", `kubectl -n hookfleet-system delete daemonsets,deployments --all
			kubectl -n hookfleet-system wait --for delete pods --all --timeout 2m`},
		{"accounts deleted first", "kubectl -n hookfleet-system delete serviceaccounts hookfleet-sync hookfleet-serve"},
	} {
		if i > 0 {
			// The cluster keeps its identity, so no token is needed.
			in.run(t, "helm install hookfleet "+agentChart+" -n hookfleet-system --wait --timeout 3m --set serve.drainSeconds=0 --set 'hubs={"+hubService+":7443}'")
			in.awaitEnforced(t)
		}
		in.run(t, before.script)
		in.run(t, `helm uninstall hookfleet -n hookfleet-system
			kubectl -n hookfleet-system wait --for delete pods --all --timeout 2m`)
		in.awaitNothingBlocks(t, before.name)
	}
}

func (in *installation) awaitNothingBlocks(t *testing.T, after string) {
	eventually(t, func(c *assert.CollectT) {
		assert.Empty(c, in.run(t, "kubectl get validatingwebhookconfigurations,validatingadmissionpolicies -o name"), after)
		assert.NoError(c, writeConfigMap(t, in.member.Dev, "default", nil), after)
	})
}
