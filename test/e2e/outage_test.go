package e2e

import (
	"crypto/x509/pkix"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
)

// wildcardRule sends every write to the webhook, which denies those in the namespace tenant.
const wildcardRule = `
  guardRails:
  - name: everything
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}
      validations:
      - {expression: "!has(request.namespace) || request.namespace != 'tenant'", message: tenants may do nothing}`

func createPlainPod(t *testing.T, client kubernetes.Interface, namespace string) error {
	_, err := client.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.com/app:1"}}},
	}, metav1.CreateOptions{})
	return err
}

func TestAClusterStartsWithEverythingDead(t *testing.T) {
	t.Parallel()
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{AgentFlags: []string{"--critical-namespaces", "network"}}})
	member := f.Members[0]
	addNamespace(t, member, "network", nil)
	addNamespace(t, member, "tenant", map[string]string{"hookfleet.dev/critical": "true", "control-plane": "true"})
	lease, err := member.Dev.CoordinationV1().Leases("tenant").Create(t.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "leader"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	f.setPolicy(t, fleetPolicy("lockdown", everywhere+wildcardRule))
	assert.Contains(t, awaitState(t, member, api.State_STATE_ENFORCED).GetReport().GetReducedCoverage()[0], "kube-system, network")
	f.Hub.Kill()
	member.Agent.Kill()
	controller := kube.Client(member.Cluster.User("system:serviceaccount:kube-system:daemon-set-controller",
		"system:serviceaccounts", "system:serviceaccounts:kube-system", kube.AllRights))

	t.Run("the agent's, DNS and network pods can be created, and tenants' cannot", func(t *testing.T) {
		for _, namespace := range []string{names.DefaultNamespace, "kube-system", "network"} {
			assert.NoError(t, createPlainPod(t, controller, namespace), namespace)
		}
		assert.ErrorContains(t, createPlainPod(t, controller, "tenant"), "failed calling webhook")
	})

	t.Run("a hung webhook gets no call for a Lease renewal, an Event or a review", func(t *testing.T) {
		hung, err := net.Listen("tcp", member.WebhookAddress)
		require.NoError(t, err)
		defer hung.Close()
		var calls atomic.Int64
		go func() {
			for conn, err := hung.Accept(); err == nil; conn, err = hung.Accept() {
				calls.Add(1)
				defer conn.Close()
			}
		}()
		for range 5 {
			lease.Spec.RenewTime = new(metav1.NowMicro())
			lease, err = member.Dev.CoordinationV1().Leases("tenant").Update(t.Context(), lease, metav1.UpdateOptions{})
			require.NoError(t, err)
		}
		_, err = member.Dev.CoreV1().Events("tenant").Create(t.Context(), &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Name: "event"}, InvolvedObject: corev1.ObjectReference{Namespace: "tenant"},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = member.Dev.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: "dev", ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get"}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.Zero(t, calls.Load())

		require.NoError(t, createPlainPod(t, controller, "kube-system"))
		require.NotZero(t, calls.Load(), "other requests do reach the listener")
	})

	t.Run("a restarted API server becomes ready, and nodes register and report", func(t *testing.T) {
		// The API server must make these again as it starts, as it does with new ones after an upgrade.
		apiServer := kube.Client(member.Cluster.User("system:apiserver", "system:masters"))
		require.NoError(t, apiServer.RbacV1().ClusterRoles().Delete(t.Context(), "system:kube-dns", metav1.DeleteOptions{}))
		require.NoError(t, apiServer.FlowcontrolV1().FlowSchemas().Delete(t.Context(), "probes", metav1.DeleteOptions{}))
		require.NoError(t, member.Cluster.Restart(t.Context()))
		_, err := member.Admin.RbacV1().ClusterRoles().Get(t.Context(), "system:kube-dns", metav1.GetOptions{})
		require.NoError(t, err)

		_, err = member.Dev.CertificatesV1().CertificateSigningRequests().Create(t.Context(), &certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Name: "node-a"},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				Request: nodeCertificateRequest(t), SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName,
				Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
			},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		kubelet, meta := kube.Client(member.Cluster.User("system:node:a", "system:nodes")), metav1.ObjectMeta{Name: "a"}
		node, err := kubelet.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: meta}, metav1.CreateOptions{})
		require.NoError(t, err)
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		_, err = kubelet.CoreV1().Nodes().UpdateStatus(t.Context(), node, metav1.UpdateOptions{})
		require.NoError(t, err)
		_, err = kubelet.StorageV1().CSINodes().Create(t.Context(), &storagev1.CSINode{ObjectMeta: meta}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = kubelet.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(t.Context(), &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
		require.NoError(t, err)
		assert.ErrorContains(t, createPlainPod(t, controller, "tenant"), "failed calling webhook")
	})

	t.Run("break-glass needs no hub and no agent, and ends by itself", func(t *testing.T) {
		suspend := func(duration time.Duration) {
			f.hubctl(t, "break-glass", "--kubeconfig", member.Kubeconfig("admin"), "--for", duration.String(), "--reason", "outage")
		}
		suspend(time.Hour)
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, createPlainPod(t, member.Dev, "tenant")) })

		require.NoError(t, member.StartAgent(t.Context()))
		awaitGauge(t, member.HealthAddress, "break_glass", 1)
		require.NoError(t, createPlainPod(t, member.Dev, "tenant"), "drift repair must honour it")

		suspend(2 * time.Second)
		eventually(t, func(c *assert.CollectT) {
			assert.ErrorContains(c, createPlainPod(t, member.Dev, "tenant"), "tenants may do nothing")
		})
	})

	t.Run("enforcement returns with the agent, though the hub is still dead", func(t *testing.T) {
		member.Agent.Kill()
		require.NoError(t, member.StartAgent(t.Context()))
		awaitGauge(t, member.HealthAddress, "enforced", 1)
		assert.ErrorContains(t, createPlainPod(t, member.Dev, "tenant"), "tenants may do nothing")
		assert.NoError(t, createPlainPod(t, member.Dev, "default"))
	})

	t.Run("only those who may edit the registration write in the agent's namespace", func(t *testing.T) {
		grantInAgentNamespace(t, member, "editor")
		editor := kube.Client(member.Cluster.User("editor"))
		eventually(t, func(c *assert.CollectT) {
			assert.ErrorContains(c, writeConfigMap(t, editor, names.DefaultNamespace, nil), "agent-namespace")
		})
		member.Agent.Kill()
		assert.ErrorContains(t, writeConfigMap(t, editor, names.DefaultNamespace, nil), "failed calling webhook")
		assert.NoError(t, writeConfigMap(t, member.Dev, names.DefaultNamespace, nil))
	})
}

func nodeCertificateRequest(t *testing.T) []byte {
	key, err := pki.NewKey()
	require.NoError(t, err)
	request, err := certutil.MakeCSR(key, &pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}, nil, nil)
	require.NoError(t, err)
	return request
}

func grantInAgentNamespace(t *testing.T, member *devfleet.Member, user string) {
	_, err := member.Admin.RbacV1().RoleBindings(names.DefaultNamespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: user},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

// awaitGauge waits until an agent exports a value of one of its gauges.
func awaitGauge(t *testing.T, healthAddress, name string, want int) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		response, err := http.Get("http://" + healthAddress + "/metrics")
		require.NoError(c, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		require.NoError(c, err)
		line := regexp.MustCompile("(?m)^hookfleet_agent_" + name + " .*").Find(text)
		assert.Equal(c, fmt.Sprintf("hookfleet_agent_%s %d", name, want), string(line))
	})
}
