package e2e

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hardening"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
)

const cisSpec = everywhere + `
  hardening:
    profile: cis-1.12
    requireTLS: [kube-apiserver, kube-controller-manager, kube-scheduler, etcd, kubelet]
    settings:
      kubelet: {protect-kernel-defaults: true}
      kube-apiserver: {insecure-port: 0}`

const kubeadmInput = `# The first control plane node.
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: cp1, criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
imageRepository: registry.example
`

// runKubeadm has the real kubeadm write a node's files under a new root. Its phases dial nothing.
func runKubeadm(t *testing.T, config string) (root string) {
	kubeadm, err := kube.Binary("kubeadm")
	require.NoError(t, err)
	root = t.TempDir()
	require.NoError(t, os.WriteFile(root+"/kubeadm.yaml", []byte(config), 0o600))
	for _, phase := range []string{"certs all", "kubeconfig all", "control-plane all", "etcd local", "kubelet-start"} {
		args := slices.Concat([]string{kubeadm, "--rootfs", root, "init", "phase"}, strings.Fields(phase), []string{"--config", "/kubeadm.yaml"})
		if os.Geteuid() != 0 { // --rootfs is a chroot.
			args = append([]string{"unshare", "--map-root-user"}, args...)
		}
		output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
		require.NoError(t, err, "kubeadm %s: %s", phase, output)
	}
	return root
}

func TestRenderedKubeadmConfigurationPasses(t *testing.T) {
	t.Parallel()
	offline := &devfleet.Fleet{Bin: bin}
	policy := fleetPolicy("cis", cisSpec)
	// settingsBy returns the checks of flags and config files that have a status.
	settingsBy := func(root string) map[hardening.Status][]string {
		result := offline.Hubctl(t.Context(), policy, "hardening", "check", "-p", "-", "--root", root, "-o", "json")
		var results []hardening.Result
		require.NoError(t, json.Unmarshal([]byte(result.Stdout), &results), result.Stderr)
		assert.Equal(t, 1, result.Code, "kubeadm leaves the kubelet's config file readable by all")
		byStatus := map[hardening.Status][]string{}
		for _, r := range results {
			if !strings.HasPrefix(r.ID, "1.1.") && !strings.HasPrefix(r.ID, "4.1.") {
				byStatus[r.Status] = append(byStatus[r.Status], r.ID)
			}
		}
		return byStatus
	}

	stock := settingsBy(runKubeadm(t, kubeadmInput))
	require.ElementsMatch(t, []string{
		"1.2.5", "1.2.15", "1.2.16", "1.2.17", "1.2.18", "1.2.19", "1.2.30", "1.3.2", "1.4.1", "kubelet/protect-kernel-defaults",
		"kube-apiserver/tls-cipher-suites", "kube-controller-manager/tls-cipher-suites", "kube-scheduler/tls-cipher-suites",
		"etcd/cipher-suites", "kubelet/tls-cipher-suites",
	}, stock[hardening.Fail])

	input := filepath.Join(t.TempDir(), "kubeadm.yaml")
	require.NoError(t, os.WriteFile(input, []byte(kubeadmInput), 0o600))
	rendered := offline.Hubctl(t.Context(), policy, "hardening", "render", "-p", "-", "--for", "kubeadm", "--merge", input)
	require.NoError(t, rendered.Err())
	assert.Contains(t, rendered.Stdout, "# The first control plane node.")
	assert.NotContains(t, rendered.Stderr, "not rendered")

	root := runKubeadm(t, rendered.Stdout)
	hardened := settingsBy(root)
	assert.Empty(t, hardened[hardening.Fail])
	assert.Equal(t, []string{"4.3.1"}, hardened[hardening.Unknown], "kube-proxy is not in a node's files")
	assert.Equal(t, []string{"kube-apiserver/insecure-port"}, hardened[hardening.NotApplicable])

	flags := renderedFlags(t, rendered.Stdout, root)
	require.Contains(t, flags, "--profiling=false")
	cluster := kube.StartForTest(t, kube.Options{Flags: flags})
	require.Error(t, kube.Client(cluster.Admin).Discovery().RESTClient().Get().AbsPath("/debug/pprof/cmdline").Do(t.Context()).Error())
}

// renderedFlags returns the API server's extra flags, with their paths under root.
func renderedFlags(t *testing.T, kubeadmFile, root string) (flags []string) {
	var cluster struct {
		APIServer struct {
			ExtraArgs []struct{ Name, Value string }
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(strings.Split(kubeadmFile, "---\n")[1]), &cluster))
	for _, arg := range cluster.APIServer.ExtraArgs {
		if filepath.IsAbs(arg.Value) {
			arg.Value = root + arg.Value
		}
		flags = append(flags, "--"+arg.Name+"="+arg.Value)
	}
	return flags
}

// replaceMirrorPod does what a kubelet does when a static pod's manifest changes.
func replaceMirrorPod(t *testing.T, member *devfleet.Member, flags ...string) {
	pods := member.Admin.CoreV1().Pods(metav1.NamespaceSystem)
	const name = "kube-apiserver-cp1"
	_ = pods.Delete(t.Context(), name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}) // The first has none before it.
	_, err := pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}},
		Spec: corev1.PodSpec{NodeName: "cp1", Containers: []corev1.Container{{
			Name: "kube-apiserver", Image: "registry.example/kube-apiserver:v1.34.3", Command: append([]string{"kube-apiserver"}, flags...),
		}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func TestHardeningOnALiveMember(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	member := f.Members[0]
	f.setPolicy(t, fleetPolicy("cis", cisSpec))
	awaitReport := func(check func(*assert.CollectT, *api.HardeningReport)) {
		t.Helper()
		eventually(t, func(c *assert.CollectT) {
			list := &api.ListHardeningReportsResponse{}
			f.readJSON(c, t, list, "hardening", "report")
			require.NotEmpty(c, list.GetClusters()[0].GetReport().GetResults())
			check(c, list.GetClusters()[0].GetReport())
		})
	}
	awaitStatus := func(id string, want hardening.Status) {
		t.Helper()
		awaitReport(func(c *assert.CollectT, report *api.HardeningReport) {
			i := slices.IndexFunc(report.GetResults(), func(r *api.HardeningResult) bool { return r.GetId() == id })
			assert.EqualValues(c, want, report.GetResults()[i].GetStatus())
		})
	}

	t.Run("a control plane that cannot be seen passes nothing", func(t *testing.T) {
		awaitReport(func(_ *assert.CollectT, report *api.HardeningReport) {
			for _, result := range report.GetResults() {
				assert.Contains(t, []string{"UNKNOWN", "NOT_APPLICABLE"}, result.GetStatus(), result)
			}
		})
	})

	t.Run("a changed mirror pod is drift", func(t *testing.T) {
		replaceMirrorPod(t, member, "--profiling=false")
		awaitStatus("1.2.15", hardening.Pass)
		awaitStatus("1.1.1", hardening.Unknown)

		replaceMirrorPod(t, member, "--profiling=true")
		changed := time.Now()
		awaitReport(func(c *assert.CollectT, report *api.HardeningReport) {
			require.Len(c, report.GetDrift(), 1)
			drift := report.GetDrift()[0]
			assert.Equal(c, "1.2.15 cp1 false true", fmt.Sprint(drift.GetId(), " ", drift.GetNode(), " ", drift.GetOldValue(), " ", drift.GetNewValue()))
		})
		require.Less(t, time.Since(changed), 30*time.Second, "only the watch is this fast")
		t.Logf("drift showed after %s", time.Since(changed).Round(time.Millisecond))
		assert.Regexp(t, `member-1 +cp1 +1.2.15 +kube-apiserver +profiling +false +true`, f.hubctl(t, "hardening", "report"))
	})

	t.Run("so is one changed while the agent was dead", func(t *testing.T) {
		member.Agent.Kill()
		replaceMirrorPod(t, member, "--token-auth-file==HYPERLINK(1)\x1b[2J")
		require.NoError(t, member.StartAgent(t.Context()))
		awaitReport(func(c *assert.CollectT, report *api.HardeningReport) { assert.Len(c, report.GetDrift(), 2) })

		rows, err := csv.NewReader(strings.NewReader(f.hubctl(t, "hardening", "report", "-o", "csv"))).ReadAll()
		require.NoError(t, err)
		i := slices.IndexFunc(rows, func(row []string) bool { return row[5] == "DRIFT" && row[2] == "1.2.2" })
		assert.Equal(t, `'=HYPERLINK(1)\x1b[2J`, rows[i][6])
	})

	t.Run("an edit of kubeadm's ConfigMap that undoes a setting is denied", func(t *testing.T) {
		awaitState(t, member, api.State_STATE_ENFORCED)
		const stock = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
		const hardened = stock + "apiServer: {extraArgs: [{name: profiling, value: 'false'}]}\n"
		configMaps := member.Admin.CoreV1().ConfigMaps(metav1.NamespaceSystem)
		holding := func(text string) *corev1.ConfigMap {
			return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kubeadm-config"}, Data: map[string]string{"ClusterConfiguration": text}}
		}
		_, err := configMaps.Create(t.Context(), holding(hardened), metav1.CreateOptions{})
		require.NoError(t, err)

		_, err = configMaps.Update(t.Context(), holding(stock), metav1.UpdateOptions{})
		require.ErrorContains(t, err, `kubeadm would run kube-apiserver with profiling "true", which undoes hardening check 1.2.15`)
		_, err = configMaps.Update(t.Context(), holding(hardened+"kubernetesVersion: v1.35.0\n"), metav1.UpdateOptions{})
		require.NoError(t, err)
	})
}
