package e2e

import (
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

// ownAddress returns an address of this machine that Kubernetes accepts as an endpoint, which loopback is not.
func ownAddress(t *testing.T) string {
	addresses, err := net.InterfaceAddrs()
	require.NoError(t, err)
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast() {
			return network.IP.String()
		}
	}
	require.FailNow(t, "this test needs a network interface with an IPv4 address other than loopback")
	return ""
}

// addWebhookService makes the Service hookfleet lead to this machine, and returns where to listen.
func addWebhookService(t *testing.T, member *devfleet.Member) string {
	host := ownAddress(t)
	_, portText, _ := net.SplitHostPort(member.WebhookAddress)
	port, err := strconv.ParseInt(portText, 10, 32)
	require.NoError(t, err)
	meta := metav1.ObjectMeta{Name: "hookfleet", Labels: map[string]string{discoveryv1.LabelServiceName: "hookfleet"}}
	_, err = member.Admin.CoreV1().Services(names.DefaultNamespace).Create(t.Context(), &corev1.Service{
		ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "https", Port: 443}}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = member.Admin.DiscoveryV1().EndpointSlices(names.DefaultNamespace).Create(t.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Endpoints: []discoveryv1.Endpoint{{Addresses: []string{host}}},
		Ports: []discoveryv1.EndpointPort{{Name: new("https"), Port: new(int32(port))}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	// API servers before 1.33 read this instead.
	_, err = member.Admin.CoreV1().Endpoints(names.DefaultNamespace).Create(t.Context(), &corev1.Endpoints{ //nolint:staticcheck // See above.
		ObjectMeta: meta, Subsets: []corev1.EndpointSubset{{ //nolint:staticcheck // See above.
			Addresses: []corev1.EndpointAddress{{IP: host}}, Ports: []corev1.EndpointPort{{Name: "https", Port: int32(port)}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return net.JoinHostPort(host, portText)
}

// roleProcess is an agent that runs one role as that role's own service account.
type roleProcess struct {
	*process.Process
	health string
}

func startRole(t *testing.T, member *devfleet.Member, role string, flags ...string) roleProcess {
	account := member.Cluster.User("system:serviceaccount:"+names.DefaultNamespace+":hookfleet-"+role,
		"system:serviceaccounts", "system:serviceaccounts:"+names.DefaultNamespace)
	require.NoError(t, kube.WriteKubeconfig(account, member.Kubeconfig(role)))
	health, err := process.FreeAddress()
	require.NoError(t, err)
	agent := member.NewAgent(append([]string{
		"--roles", role, "--kubeconfig", member.Kubeconfig(role), "--health-listen", health,
		"--webhook-url=", "--webhook-service", "hookfleet", "--drain-delay", "0s", "--probe-interval", "2s", "--lease-duration", "6s",
		"--serve-service-account", "hookfleet-serve", "--owner-cluster-role", "hookfleet-sync",
	}, flags...)...)
	require.NoError(t, agent.Start())
	return roleProcess{agent, health}
}

func TestRolesApartBehindAServiceWithLeastPrivilege(t *testing.T) {
	t.Parallel()
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{NoAgent: true, APIServerFlags: []string{"--enable-aggregator-routing"}}})
	member := f.Members[0]
	output, err := runKubectl(t, member, "admin", "apply", "-f", "testdata/agent-rbac.yaml")
	require.NoError(t, err, output)
	listen := addWebhookService(t, member)

	// With no hub at the first start, the webhook serves an empty state.
	f.Hub.Kill()
	leader, serve := startRole(t, member, "sync"), startRole(t, member, "serve", "--listen", listen)
	awaitGauge(t, leader.health, "enforced", 1)
	require.NoError(t, f.StartHub(t.Context()))
	awaitState(t, member, api.State_STATE_ENFORCED)
	f.setPolicy(t, fleetPolicy("owners", everywhere+strings.Replace(ownerRule, "[configmaps]", "[configmaps, secrets]", 1)))
	require.NoError(t, deniesUnowned(t, member))
	require.NoError(t, writeOwned(t, member))
	assert.NotContains(t, leader.Log()+serve.Log(), "forbidden")

	t.Run("what RBAC refuses is not scanned, and says so", func(t *testing.T) {
		eventually(t, func(c *assert.CollectT) {
			assert.Regexp(c, `secrets.*not scanned: RBAC`, f.hubctl(t, "violations"))
		})
	})

	t.Run("a change waits for the webhook, but audit, rollback and break-glass do not", func(t *testing.T) {
		blocked := func(want bool) {
			eventually(t, func(c *assert.CollectT) {
				err := writeOwned(t, member)
				assert.Equal(c, want, err != nil, "got %v", err)
			})
		}
		serve.Stop()
		blocked(true)
		assert.Equal(t, "PodsNotServing", awaitState(t, member, api.State_STATE_NOT_ENFORCED).GetProblem().GetReason())
		f.hubctl(t, "break-glass", "--all-clusters", "--for", "1h", "--reason", "outage", "--wait")
		blocked(false)
		f.hubctl(t, "break-glass", "--all-clusters", "--end")
		blocked(true)

		require.NoError(t, f.trySetPolicy(t, fleetPolicy("owners", everywhere+ownerRule+"\n    action: Audit")).Err())
		blocked(false)
		require.NoError(t, serve.Start())
		awaitState(t, member, api.State_STATE_ENFORCED)
		f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
		require.NoError(t, deniesUnowned(t, member))
		serve.Stop()
		blocked(true)
		f.hubctl(t, "rollback", "owners")
		blocked(false)

		require.NoError(t, f.trySetPolicy(t, fleetPolicy("pods", everywhere+strings.Replace(ownerRule, "[configmaps]", "[pods]", 1))).Err())
		eventually(t, func(c *assert.CollectT) {
			status, err := member.Status(t.Context())
			require.NoError(c, err)
			assert.Len(c, status.GetReport().GetRunning(), 2)
		})
		require.NoError(t, createPlainPod(t, member.Dev, "default"), "the registration must not widen before a pod serves")
		require.NoError(t, serve.Start())
		f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
		require.ErrorContains(t, createPlainPod(t, member.Dev, "default"), "needs an owner label")
	})

	t.Run("a standby takes over, and the deposed leader lives on and writes nothing", func(t *testing.T) {
		standby := startRole(t, member, "sync")
		awaitGauge(t, standby.health, "leader", 0)
		leader.Signal(syscall.SIGSTOP)
		awaitGauge(t, standby.health, "enforced", 1)
		f.hubctl(t, "delete-policy", "pods", "--wait")
		saved := stateSecret(t, t, member).ResourceVersion
		leader.Signal(syscall.SIGCONT)
		awaitGauge(t, leader.health, "leader", 0)
		require.Equal(t, saved, stateSecret(t, t, member).ResourceVersion, "the deposed leader wrote its old state")

		standby.Stop()
		awaitGauge(t, leader.health, "enforced", 1)
		require.NoError(t, deniesUnowned(t, member))
	})

	t.Run("deleting the namespace removes the registration for good", func(t *testing.T) {
		require.NoError(t, member.Admin.CoreV1().Namespaces().Delete(t.Context(), names.DefaultNamespace, metav1.DeleteOptions{}))
		assert.Contains(t, awaitState(t, member, api.State_STATE_NOT_ENFORCED).GetProblem().GetMessage(), "being uninstalled")
		_, err := member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), names.WebhookConfiguration, metav1.GetOptions{})
		require.True(t, apierrors.IsNotFound(err), "got %v", err)
	})
}
