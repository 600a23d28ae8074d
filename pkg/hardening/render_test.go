package hardening

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func render(t *testing.T, policy, target, existing string) *Rendering {
	rendering, err := Render(compile(t, policy), target, []byte(existing), 0)
	require.NoError(t, err)
	again, err := Render(compile(t, policy), target, map[bool][]byte{false: rendering.Text}[target == "flags"], 0)
	require.NoError(t, err)
	require.Equal(t, string(rendering.Text), string(again.Text), "rendering again must change nothing")
	return rendering
}

func TestKubeadmPresetsAreKubeadms(t *testing.T) {
	node, err := ReadNode(stockNode(t).root)
	require.NoError(t, err)
	for _, component := range controlPlane {
		for flag, value := range presetsOf(component) {
			assert.Equal(t, value, node.Processes[component].Flags[flag].Text, "%s --%s", component, flag)
		}
	}
}

func TestMergingKeepsTheUsersFile(t *testing.T) {
	rendering := render(t, `
hardening:
  settings:
    apiserver: {profiling: false, enable-admission-plugins: {contains: AlwaysPullImages}, token-auth-file: absent, insecure-port: 0}
    scheduler: {profiling: false}
    etcd: {max-wals: 0, snapshot-count: absent}
    kubelet: {read-only-port: 0, feature-gates: {B: true}, root-dir: /srv/kubelet, cluster-domain: "no"}
    kube-proxy: {metrics-bind-address: "127.0.0.1:10249"}`, "kubeadm", `# Our cluster.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer:
  extraArgs:
  # For the profiler.
  - name: profiling
    value: "true" # until Friday
  - {name: token-auth-file, value: /tokens}
controllerManager: &verbose
  extraArgs:
  - {name: v, value: "4"}
scheduler: *verbose
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  kubeletExtraArgs:
  - {name: read-only-port, value: "10255"}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {A: false}
`)
	assert.Equal(t, `# Our cluster.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
apiServer:
  extraArgs:
  # For the profiler.
  - name: profiling
    value: "false" # until Friday
  - name: enable-admission-plugins
    value: NodeRestriction,AlwaysPullImages
controllerManager:
  extraArgs:
  - {name: v, value: "4"}
scheduler:
  extraArgs:
  - {name: v, value: "4"}
  - name: profiling
    value: "false"
etcd:
  local:
    extraArgs:
    - name: max-wals
      value: "0"
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration:
  kubeletExtraArgs:
  - name: root-dir
    value: /srv/kubelet
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates:
  A: false
  B: true
clusterDomain: "no"
readOnlyPort: 0
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
metricsBindAddress: 127.0.0.1:10249
`, string(rendering.Text))
	assert.Equal(t, []string{"etcd/snapshot-count: etcd snapshot-count must not be set; " +
		"kubeadm always sets it: take it out with a patch, in the folder that patches.directory names"}, rendering.Unmet)
	assert.Contains(t, rendering.Advice, "kube-apiserver/insecure-port is left out: it is removed in Kubernetes 1.24")
}

func TestKubeadmsOlderFormat(t *testing.T) {
	const head = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\nkubernetesVersion: v1.30.3\n"
	rendering := render(t, "hardening: {settings: {scheduler: {profiling: false, emulated-version: '1.30'}}}", "kubeadm", head)
	assert.Equal(t, head+"scheduler:\n  extraArgs:\n    profiling: \"false\"\n", string(rendering.Text))
	require.Len(t, rendering.Unmet, 1)
	assert.Contains(t, rendering.Unmet[0], "this version may not have the flag")
}

func TestKops(t *testing.T) {
	rendering := render(t, formerlyUnreachable, "kops", `apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
spec:
  etcdClusters:
  - name: main
    manager: {env: [{name: ETCD_MAX_WALS, value: "0"}]}
  - name: events
  kubeAPIServer: {tokenAuthFile: /tokens} # old
  masterKubelet: {protectKernelDefaults: false, authorizationMode: Webhook}
`)
	text := string(rendering.Text)
	for part, times := range map[string]int{
		"enableProfiling: false": 3, "ETCD_MAX_WALS": 2, "ETCD_CLIENT_CERT_AUTH": 2, "protectKernelDefaults: true": 2,
		"eventQPS: 0": 1, "# old": 1, "tokenAuthFile": 0, "insecurePort": 0,
	} {
		assert.Equal(t, times, strings.Count(text, part), "%s in\n%s", part, text)
	}
	assert.Empty(t, rendering.Unmet)

	rendering = render(t, cis, "kops", "")
	assert.Contains(t, string(rendering.Text), "appendAdmissionPlugins:\n    - NodeRestriction")
	assert.Contains(t, string(rendering.Text), "authorizationMode: Node,RBAC")
	assert.Contains(t, strings.Join(rendering.Unmet, "\n"), "1.2.30: kube-apiserver service-account-extend-token-expiration must be false; kops has no field")
}

func TestKopsKeepsItsAuthorizers(t *testing.T) {
	const cluster = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nspec:\n  authorization:\n    %s: {}\n"
	rendering := render(t, "hardening: {settings: {apiserver: {authorization-mode: {contains: Webhook}}}}", "kops", fmt.Sprintf(cluster, "rbac"))
	assert.Contains(t, string(rendering.Text), "authorizationMode: Node,RBAC,Webhook")
	assert.Contains(t, strings.Join(rendering.Advice, "\n"), "without authorization-webhook-config-file")

	text := string(render(t, cis, "kops", fmt.Sprintf(cluster, "alwaysAllow")).Text)
	assert.Contains(t, text, "rbac: {}")
	assert.NotContains(t, text, "alwaysAllow")
}

func TestCurvesAreRequiredWhereTheVersionHasThem(t *testing.T) {
	const policy = "tls: {minVersion: VersionTLS13, curvePreferences: [X25519MLKEM768, X25519]}\nhardening: {requireTLS: [kube-apiserver, kubelet, etcd]}"
	const id = "kube-apiserver/tls-curve-preferences"
	n := stockNode(t)
	assert.Equal(t, NotApplicable, n.judge(policy, 35)[id].Status)
	assert.Equal(t, Fail, n.judge(policy, 36)[id].Status)
	assert.NotContains(t, n.judge(policy, 36), "etcd/tls-curve-preferences")
	n.addArgs(APIServer, "--tls-curve-preferences=4588")
	assert.Equal(t, Pass, n.judge(policy, 36)[id].Status)
	n.addArgs(APIServer, "--tls-curve-preferences=23")
	assert.Equal(t, Fail, n.judge(policy, 36)[id].Status)

	for version, unmet := range map[Version]int{0: 2, 35: 0} {
		rendering, err := Render(compile(t, policy), "kubeadm", nil, version)
		require.NoError(t, err)
		assert.NotContains(t, strings.ToLower(string(rendering.Text)), "curve")
		assert.Len(t, rendering.Unmet, unmet)
	}
	rendering, err := Render(compile(t, policy), "kubeadm", nil, 36)
	require.NoError(t, err)
	assert.Empty(t, rendering.Unmet)
	assert.Contains(t, string(rendering.Text), "name: tls-curve-preferences\n    value: 4588,29\n")
	assert.Contains(t, string(rendering.Text), "tlsCurvePreferences:\n- 4588\n- 29\n")
	assert.Len(t, GuardedConfigMaps(compile(t, policy))[1].Regressions(compile(t, policy), "tlsCurvePreferences: [29]", "{}"), 1)
}

func TestFlags(t *testing.T) {
	rendering := render(t, `
tls: {minVersion: VersionTLS13}
hardening:
  requireTLS: [etcd, kubelet]
  settings:
    kubelet: {eviction-hard: {memory.available: 1Gi}, node-labels: "a=$(b)", containerLogMaxWorkers: 2}`, "flags", "")
	assert.Equal(t, `# etcd
--tls-min-version=TLS1.3
# kubelet
--eviction-hard='memory.available<1Gi'
--node-labels='a=$(b)'
--tls-min-version=VersionTLS13
`, string(rendering.Text))
	require.Len(t, rendering.Unmet, 1)
	assert.Contains(t, rendering.Unmet[0], "it has no flag")
}

func TestAFileOfAnotherKindIsRefused(t *testing.T) {
	for target, file := range map[string]string{"kubeadm": "kind: Cluster", "kops": "kind: ClusterConfiguration", "flags": "a: b", "helm": ""} {
		_, err := Render(compile(t, cis), target, []byte(file), 0)
		assert.Error(t, err, target)
	}
}

func TestFlagsInAnotherVersionsFormAreRefusedNotLost(t *testing.T) {
	for want, c := range map[string][2]string{
		"kubeadm config migrate": {"v1beta2", "{v: '2'}"},
		"line 3: apiServer.extraArgs: in kubeadm.k8s.io/v1beta3 this must be a mapping": {"v1beta3", "[{name: v, value: '2'}]"},
		"must be a list of {name, value}":                                               {"v1beta4", "{v: '2'}"},
	} {
		file := fmt.Sprintf("apiVersion: kubeadm.k8s.io/%s\nkind: ClusterConfiguration\napiServer: {extraArgs: %s}\n", c[0], c[1])
		_, err := Render(compile(t, cis), "kubeadm", []byte(file), 0)
		assert.ErrorContains(t, err, want)
	}
}

// Whatever is required, and whatever the file said before, it passes afterwards or is listed.
func TestRenderingMeetsOrListsEveryRequirement(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	values := map[kind][]string{
		kindBool: {"true", "false", "{not: true}"}, kindNumber: {"7", "{atLeast: 900}", "absent"}, kindDuration: {"90s", "{atMost: 1s}"},
		kindText: {"x", "absent", "{only: [u, v]}"}, kindList: {"[a, b]", "{contains: c}", "{lacks: a}"}, kindPairs: {"{A: true}", "{lacks: A=true}"},
	}
	var file []byte
	met := 0
	for range 200 {
		component := components[random.IntN(len(components))]
		s := catalog()[component][random.IntN(len(catalog()[component]))]
		value := values[s.kind][random.IntN(len(values[s.kind]))]
		checks := compile(t, fmt.Sprintf("hardening: {settings: {%s: {%q: %s}}}", component, s.name(), value))
		rendering, err := Render(checks, "kubeadm", file, 0)
		require.NoError(t, err)

		file = rendering.Text
		parsed, err := parseYAMLFile(file)
		require.NoError(t, err)
		config, _, err := newKubeadm(parsed)
		require.NoError(t, err)
		status := checks[0].Judge(config.process(component), 0).Status
		require.Equal(t, status == Pass || status == NotApplicable, len(rendering.Unmet) == 0, "%s %s: %s", s.name(), value, rendering.Unmet)
		if status == Pass {
			met++
		}
	}
	assert.Greater(t, met, 150)
}

func TestGuard(t *testing.T) {
	checks := compile(t, cis)
	guarded := GuardedConfigMaps(checks)
	cluster, kubelet := guarded[0], guarded[1]
	const stock = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
	const quiet = stock + "scheduler: {extraArgs: [{name: profiling, value: 'false'}]}\n"

	assert.Equal(t, []string{`data.ClusterConfiguration: kubeadm would run kube-scheduler with profiling "true", which undoes hardening check 1.4.1; ` +
		"--profiling or enableProfiling in its config file must be false: profiles leak internals and can be used to load the process",
	}, cluster.Regressions(checks, quiet, stock))
	assert.Len(t, cluster.Regressions(checks, quiet, ""), 1, "removing the key")
	assert.Len(t, cluster.Regressions(checks, stock, stock+"etcd: {local: {extraEnvs: [{name: ETCD_AUTO_TLS, value: 'true'}]}}"), 1)
	assert.Empty(t, cluster.Regressions(checks, stock, stock+"kubernetesVersion: v1.35.0"), "what failed before may go on failing")
	assert.Empty(t, cluster.Regressions(checks, quiet, "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\nscheduler: {extraArgs: {profiling: 'false'}}"))

	text, err := os.ReadFile("testdata/kubeadm/kubelet-config.yaml")
	require.NoError(t, err)
	before := string(text)
	assert.Len(t, kubelet.Regressions(checks, before, strings.Replace(before, "rotateCertificates: true", "", 1)), 1)
	assert.Empty(t, kubelet.Regressions(checks, before, before+"maxPods: 50\n"))
	assert.Empty(t, GuardedConfigMaps(compile(t, "hardening: {settings: {kube-proxy: {profiling: false}}}")))
}

func FuzzInstallerFile(f *testing.F) {
	f.Add("kind: ClusterConfiguration\nx: &a {extraArgs: [{name: profiling}]}\napiServer: {<<: *a}\nscheduler: 3\n---\n")
	f.Add("apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nspec: {etcdClusters: [1, {manager: {env: x}}]}")
	checks := append(compile(f, cis), compile(f, formerlyUnreachable)...)
	f.Fuzz(func(t *testing.T, text string) {
		for _, guarded := range GuardedConfigMaps(checks) {
			guarded.Regressions(checks, "", text)
		}
		for _, target := range []string{"kubeadm", "kops"} {
			if rendering, err := Render(checks, target, []byte(text), 0); err == nil {
				_, err = parseYAMLFile(rendering.Text)
				require.NoError(t, err, "%s", rendering.Text)
			}
		}
	})
}
