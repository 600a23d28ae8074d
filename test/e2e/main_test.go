// Package e2e tests the real binaries against real API servers.
package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
)

// patience bounds a wait for something that should happen. It is long because the machine may be busy.
const patience = 90 * time.Second

// bin holds the binaries under test.
var bin string

func TestMain(m *testing.M) {
	var err error
	if bin, err = devfleet.Build(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
}

// fleet is a development fleet that ends with its test.
type fleet struct{ *devfleet.Fleet }

// newFleet starts a hub and members with no policy.
func newFleet(t *testing.T, members int) fleet {
	t.Helper()
	return newFleetWith(t, devfleet.Options{Members: members})
}

func newFleetWith(t *testing.T, options devfleet.Options) fleet {
	t.Helper()
	options.Dir, options.Bin = t.TempDir(), cmp.Or(options.Bin, bin)
	f, err := devfleet.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() {
		f.Stop()
		if t.Failed() {
			for _, part := range f.Parts() {
				t.Log(part.LogTail())
			}
		}
	})
	return fleet{f}
}

// hubctl runs a command that must succeed, and returns its standard output.
func (f fleet) hubctl(t *testing.T, args ...string) string {
	t.Helper()
	result := f.Hubctl(t.Context(), "", args...)
	require.NoError(t, result.Err())
	return result.Stdout
}

// trySetPolicy runs set-policy on the text of a file.
func (f fleet) trySetPolicy(t *testing.T, text string, flags ...string) devfleet.Result {
	return f.Hubctl(t.Context(), text, append([]string{"set-policy", "-f", "-"}, flags...)...)
}

// setPolicy sets a policy and waits until it is enforced.
func (f fleet) setPolicy(t *testing.T, text string, flags ...string) {
	t.Helper()
	require.NoError(t, f.trySetPolicy(t, text, append([]string{"--wait", "--timeout", patience.String()}, flags...)...).Err())
}

// fleetPolicy returns a FleetPolicy file around the lines of a spec, which are indented by two spaces.
func fleetPolicy(name, spec string) string {
	return "apiVersion: hookfleet.dev/v1\nkind: FleetPolicy\nmetadata: {name: " + name + "}\nspec:" + spec + "\n"
}

// eventually waits until check's assertions hold.
func eventually(t *testing.T, check func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 50*time.Millisecond)
}

// awaitState waits until the hub shows a member in a state, and returns its status then.
func awaitState(t *testing.T, member *devfleet.Member, want api.State) (status *api.ClusterStatus) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		var err error
		status, err = member.Status(t.Context())
		require.NoError(c, err)
		require.Equal(c, want.String(), status.GetState().String(), status.GetProblem().GetMessage())
	})
	return status
}

// addNamespace creates a namespace as an administrator.
func addNamespace(t *testing.T, member *devfleet.Member, name string, labels map[string]string) {
	t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	_, err := member.Admin.CoreV1().Namespaces().Create(t.Context(), namespace, metav1.CreateOptions{})
	require.NoError(t, err)
}

// writeConfigMap creates a ConfigMap with a new name, and returns the API server's answer.
func writeConfigMap(t *testing.T, client kubernetes.Interface, namespace string, labels map[string]string) error {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-", Labels: labels}}
	_, err := client.CoreV1().ConfigMaps(namespace).Create(t.Context(), object, metav1.CreateOptions{})
	return err
}

// runKubectl runs kubectl as admin or dev, and returns all that it printed.
func runKubectl(t *testing.T, member *devfleet.Member, user string, args ...string) (string, error) {
	t.Helper()
	path, err := kube.Binary("kubectl")
	require.NoError(t, err)
	args = append([]string{"--kubeconfig", member.Kubeconfig(user), "--cache-dir", t.TempDir()}, args...)
	output, err := exec.CommandContext(t.Context(), path, args...).CombinedOutput()
	return string(output), err
}
