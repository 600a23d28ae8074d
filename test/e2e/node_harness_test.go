//go:build node

package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/node"
)

const (
	agentChart = "deploy/charts/hookfleet-agent"
	hubChart   = "deploy/charts/hookfleet-hub"
	// hubService is a fixed address, as the node has no DNS.
	hubService = "10.96.0.10"
)

// installation is a real node with both charts on it. The shell commands are those of the manual.
type installation struct {
	fleet
	node   *node.Node
	member *devfleet.Member
	root   string
}

func startNode(t *testing.T) *installation {
	dir := t.TempDir()
	// Endpoints reach the proxy late, as they do in a large cluster.
	n, err := node.Start(t.Context(), dir, "--endpointslice-updates-batch-period=5s")
	require.NoError(t, err)
	root, err := devfleet.RepositoryRoot()
	require.NoError(t, err)
	in := &installation{
		fleet: fleet{&devfleet.Fleet{Dir: dir, Bin: bin}}, node: n, root: root,
		member: &devfleet.Member{Name: "real", Cluster: n.Cluster, Admin: kube.Client(n.Admin), Dev: kube.Client(n.Dev)},
	}

	kubectl, err := kube.Binary("kubectl")
	require.NoError(t, err)
	kubeconfig := filepath.Join(dir, "admin.kubeconfig")
	require.NoError(t, kube.WriteKubeconfig(n.Admin, kubeconfig))
	require.NoError(t, os.MkdirAll(in.HubDataDir(), 0o700))
	t.Setenv("PATH", strings.Join([]string{bin, filepath.Dir(kubectl), os.Getenv("PATH")}, ":"))
	t.Setenv("KUBECONFIG", kubeconfig)
	t.Setenv("KUBECACHEDIR", filepath.Join(dir, "cache"))
	t.Setenv("HUBCTL_CONFIG", in.ConfigPath())
	// After Setenv, so that it runs while the variables still hold.
	t.Cleanup(func() {
		if t.Failed() {
			in.logState(t)
		}
		for _, part := range n.Parts {
			part.Kill()
		}
		n.Stop()
	})

	images, err := filepath.Glob(filepath.Join(os.Getenv("NODE_IMAGES"), "*.image.tar"))
	require.NoError(t, err)
	require.Len(t, images, 2, "make test-node builds the images")
	for _, image := range images {
		require.NoError(t, node.ImportImage(t.Context(), image))
	}
	return in
}

// try runs a shell script at the top of the checkout.
func (in *installation) try(script string) (string, error) {
	var output bytes.Buffer
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Stdout, cmd.Stderr = in.root, &output, &output
	err := cmd.Run()
	return output.String(), err
}

func (in *installation) run(t *testing.T, script string) string {
	t.Helper()
	output, err := in.try(script)
	require.NoError(t, err, "%s\n%s", script, output)
	return output
}

// upgradeAgent changes the agent's values, and waits until the new pods are all that is left.
func (in *installation) upgradeAgent(t *testing.T, flags string) {
	t.Helper()
	in.run(t, "helm upgrade hookfleet "+agentChart+" -n hookfleet-system --reuse-values --wait --timeout 3m "+flags)
	in.run(t, "kubectl -n hookfleet-system rollout status daemonset/hookfleet-serve --timeout 3m")
	eventually(t, func(c *assert.CollectT) {
		ending, err := in.try("kubectl -n hookfleet-system get pods -o jsonpath='{..deletionTimestamp}'")
		require.NoError(c, err)
		require.Empty(c, ending)
	})
}

func (in *installation) awaitCluster(t *testing.T, check func(*assert.CollectT, *api.ClusterStatus)) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		status := &api.ClusterStatus{}
		in.readJSON(c, t, status, "get", "clusters", in.member.Name)
		check(c, status)
	})
}

func (in *installation) awaitEnforced(t *testing.T) {
	t.Helper()
	in.awaitCluster(t, func(c *assert.CollectT, status *api.ClusterStatus) {
		require.Equal(c, api.State_STATE_ENFORCED.String(), status.GetState().String(), status.GetProblem().GetMessage())
		require.NoError(c, deniesUnowned(t, in.member))
	})
}

// as returns the credentials of one of the agent's service accounts.
func (in *installation) as(account string) *rest.Config {
	return in.node.User("system:serviceaccount:" + names.DefaultNamespace + ":" + account)
}

func (in *installation) logState(t *testing.T) {
	state, _ := in.try(`set +e; kubectl get pods -A -o wide; kubectl get events -A --field-selector type=Warning
		tail -n 20 /var/log/pods/*/*/*.log`)
	t.Log(state)
	for _, part := range in.node.Parts {
		t.Log(part.LogTail())
	}
}
