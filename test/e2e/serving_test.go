package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

const webhookServiceHost = "hookfleet." + names.DefaultNamespace + ".svc"

// serviceFlags creates a Service that leads to a loopback address, and returns the flags that register the webhook
// behind it. The API server speaks only HTTP/1.1 to a Service.
func serviceFlags(t *testing.T, member *devfleet.Member, address string) []string {
	_, err := member.Admin.CoreV1().Services(names.DefaultNamespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "hookfleet"},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "127.0.0.1"},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, port, _ := net.SplitHostPort(address)
	return []string{"--webhook-url=", "--webhook-service=hookfleet:" + port}
}

// webhookPod is a serve process with a Pod object, whose kubelet the test plays.
type webhookPod struct {
	*process.Process
	pod             *corev1.Pod
	address, health string
}

func startWebhookPod(t *testing.T, member *devfleet.Member, flags ...string) *webhookPod {
	pod, err := member.Admin.CoreV1().Pods(names.DefaultNamespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "hookfleet-", Labels: map[string]string{"hookfleet.dev/serve": "true"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "agent", Image: "example.com/agent:1"}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	p := &webhookPod{pod: pod}
	require.NoError(t, process.Reserve(&p.address, &p.health))
	p.Process = member.NewAgent(append([]string{"--roles=serve", "--listen", p.address, "--health-listen", p.health}, flags...)...)
	p.Env = []string{"POD_NAME=" + pod.Name, "POD_UID=" + string(pod.UID)}
	require.NoError(t, p.Start())
	require.NoError(t, p.WaitUntil(t.Context(), func(ctx context.Context) error { return devfleet.AgentReady(ctx, p.health) }))
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	_, err = member.Admin.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	require.NoError(t, err)
	return p
}

func readBundle(t *testing.T, member *devfleet.Member) ([]byte, error) {
	configuration, err := member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), names.WebhookConfiguration, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return configuration.Webhooks[0].ClientConfig.CABundle, nil
}

func registeredBundle(c require.TestingT, t *testing.T, member *devfleet.Member) []byte {
	bundle, err := readBundle(t, member)
	require.NoError(c, err)
	return bundle
}

func countCAs(bundle []byte) int { return strings.Count(string(bundle), "BEGIN") }

// verifyServing handshakes as the API server would with this bundle.
func verifyServing(address, host string, bundle []byte) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	conn, err := tls.Dial("tcp", address, &tls.Config{RootCAs: roots, ServerName: host})
	if err != nil {
		return err
	}
	return conn.Close()
}

func TestTwentyAgentsShareOneCA(t *testing.T) {
	t.Parallel()
	member := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{NoAgent: true}}).Members[0]
	addresses := []string{member.WebhookAddress}
	agents := []*process.Process{member.Agent}
	for len(agents) < 20 {
		var address string
		require.NoError(t, process.Reserve(&address))
		addresses, agents = append(addresses, address), append(agents, member.NewAgent("--listen", address, "--health-listen="))
	}
	for _, agent := range agents {
		require.NoError(t, agent.Start())
	}
	awaitState(t, member, api.State_STATE_ENFORCED)
	bundle := registeredBundle(t, t, member)
	require.Equal(t, 1, countCAs(bundle))
	for _, address := range addresses {
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, verifyServing(address, "127.0.0.1", bundle)) })
	}
}

// webhookPods is a member as the chart sets it up: a sync process, and serve pods behind a Service.
type webhookPods struct {
	*devfleet.Member
	service *relay
	pods    []*webhookPod
	// slowLink carries the second pod's calls to the API server.
	slowLink   *relay
	mountedDir string
}

const (
	rotationSettle = 1500 * time.Millisecond
	endpointLag    = 5 * time.Second
)

func TestWebhookPodsUnderLoad(t *testing.T) {
	t.Parallel()
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{NoAgent: true}})
	member := f.Members[0]
	w := &webhookPods{Member: member, mountedDir: t.TempDir(), service: newRelay(t), slowLink: newRelay(t, strings.TrimPrefix(member.Cluster.Agent.Host, "https://"))}
	flags := serviceFlags(t, member, w.service.address)
	member.Agent = member.NewAgent(append(flags, "--roles=sync", "--rotation-settle", rotationSettle.String())...)
	require.NoError(t, member.StartAgent(t.Context()))

	slow, kubeconfig := rest.CopyConfig(member.Cluster.Agent), filepath.Join(t.TempDir(), "kubeconfig")
	slow.Host = "https://" + w.slowLink.address
	require.NoError(t, kube.WriteKubeconfig(slow, kubeconfig))
	w.pods = []*webhookPod{startWebhookPod(t, member, flags...), startWebhookPod(t, member, append(flags, "--kubeconfig", kubeconfig)...)}
	w.service.route(w.pods[0].address, w.pods[1].address)
	f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))

	t.Run("the serving CA rotates with one pod slow and sync killed at each step", w.rotateCA)
	t.Run("a mounted certificate takes over", w.mountCertificate)
	t.Run("every pod rolls while endpoints lag", w.roll)
}

func (w *webhookPods) rotateCA(t *testing.T) {
	secrets := w.Admin.CoreV1().Secrets(names.DefaultNamespace)
	read := func(c require.TestingT, name, key string) []byte {
		secret, err := secrets.Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(c, err)
		return secret.Data[key]
	}
	killSyncOnce := func(reached func(*assert.CollectT)) {
		t.Helper()
		eventually(t, reached)
		w.Agent.Kill()
		require.NoError(t, w.StartAgent(t.Context()))
	}
	// The API server keeps its connections, so these handshakes stand for the new ones that it may need at any time.
	handshakes := steadily(t, func() error {
		before, err := readBundle(t, w.Member)
		if err != nil {
			return err
		}
		if err = verifyServing(w.service.address, webhookServiceHost, before); err != nil {
			// On a busy machine a whole step can pass between reading the bundle and using it.
			if after, _ := readBundle(t, w.Member); countCAs(after) > countCAs(before) {
				return nil
			}
		}
		return err
	})
	writes := steadyWrites(t, w.Member)
	oldBundle, oldCertificate := registeredBundle(t, t, w.Member), read(t, names.ServingSecret, "tls.crt")

	w.slowLink.flow.Lock()
	resume := sync.OnceFunc(w.slowLink.flow.Unlock)
	defer resume()
	require.NoError(t, secrets.Delete(t.Context(), names.ServingCASecret, metav1.DeleteOptions{}))
	killSyncOnce(func(c *assert.CollectT) { read(c, names.ServingCASecret, "tls.crt") })
	killSyncOnce(func(c *assert.CollectT) { assert.Equal(c, 2, countCAs(registeredBundle(c, t, w.Member))) })
	killSyncOnce(func(c *assert.CollectT) { assert.NotEqual(c, oldCertificate, read(c, names.ServingSecret, "tls.crt")) })

	for until := time.Now().Add(2 * rotationSettle); time.Now().Before(until); writes.await(5) {
		require.Equal(t, 2, countCAs(registeredBundle(t, t, w.Member)), "the slow pod still needs the old CA")
	}
	require.NoError(t, verifyServing(w.pods[1].address, webhookServiceHost, oldBundle), "the slow pod was not slow")
	resume()
	killSyncOnce(func(c *assert.CollectT) { assert.Equal(c, 1, countCAs(read(c, names.ServingSecret, "ca.crt"))) })

	eventually(t, func(c *assert.CollectT) {
		assert.Equal(c, read(c, names.ServingCASecret, "tls.crt"), registeredBundle(c, t, w.Member))
	})
	require.Error(t, verifyServing(w.pods[1].address, webhookServiceHost, oldBundle))
	awaitState(t, w.Member, api.State_STATE_ENFORCED)
	handshakes.requireNoFailure()
	writes.requireNoFailure()
}

func (w *webhookPods) mountCertificate(t *testing.T) {
	writes, pair := steadyWrites(t, w.Member), certs.NewCA(t).Server(webhookServiceHost)
	w.Agent.Stop()
	w.Agent.Args = append(w.Agent.Args, "--serving-cert-dir", pair.Write(t, w.mountedDir))
	require.NoError(t, w.StartAgent(t.Context()))
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, pair.CAPEM, registeredBundle(c, t, w.Member)) })
	writes.requireNoFailure()
}

// roll replaces both pods at once, as a DaemonSet with surge does, and leaves the drain at its default.
func (w *webhookPods) roll(t *testing.T) {
	writes := steadyWrites(t, w.Member)
	var old, next []string
	for _, p := range w.pods {
		old, next = append(old, p.address), append(next, startWebhookPod(t, w.Member).address)
	}
	w.service.route(slices.Concat(old, next)...)
	for _, p := range w.pods {
		require.NoError(t, w.Admin.CoreV1().Pods(p.pod.Namespace).Delete(t.Context(), p.pod.Name, metav1.DeleteOptions{}))
		p.Signal(syscall.SIGTERM)
	}
	lag := time.AfterFunc(endpointLag, func() { w.service.route(next...) })
	defer lag.Stop()
	for _, p := range w.pods {
		eventually(t, func(c *assert.CollectT) { assert.False(c, p.Running()) })
	}
	writes.requireNoFailure()
}
