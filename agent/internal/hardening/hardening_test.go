package hardening

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/structpb"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hardening"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/kube"
)

func requiring(t *testing.T, component string, settings map[string]any) []hardening.Check {
	values, err := structpb.NewStruct(settings)
	require.NoError(t, err)
	section := &api.Hardening{Settings: map[string]*structpb.Struct{component: values}}
	return hardening.CompileAll([]*api.Policy{{Spec: &api.PolicySpec{Hardening: section}}})
}

func anyVersion(hardening.Component, string) hardening.Version { return 0 }

func TestAgainstAnAPIServer(t *testing.T) {
	member := kube.StartForTest(t, kube.Options{})
	store := state.Store{Client: kube.Client(member.Admin), Namespace: metav1.NamespaceDefault}
	core, create := store.Client.CoreV1(), metav1.CreateOptions{}
	watched := watchSources(t.Context(), store, state.NewSignal())
	awaitResult := func(t *testing.T, checks []hardening.Check, want string) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			found, err := watched.read(t.Context())
			require.NoError(c, err)
			o := judge(checks, found, anyVersion)[0]
			assert.Equal(c, want, fmt.Sprintf("%s %s %s, %s", o.node, o.Status, o.Value, o.Source))
		}, time.Minute, 20*time.Millisecond)
	}

	t.Run("kube-proxy's ConfigMap overrules its flags", func(t *testing.T) {
		_, err := core.ConfigMaps("kube-system").Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy"}, Data: map[string]string{"config.conf": "metricsBindAddress: 0.0.0.0:10249"},
		}, create)
		require.NoError(t, err)
		_, err = core.Pods("kube-system").Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "kube-proxy-a", Labels: map[string]string{"k8s-app": "kube-proxy"}},
			Spec: corev1.PodSpec{
				NodeName: "a",
				Volumes: []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
					ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "kube-proxy"}},
				}}},
				Containers: []corev1.Container{{
					Name: "proxy", Image: "example.com/kube-proxy:1", VolumeMounts: []corev1.VolumeMount{{Name: "config", MountPath: "/var/lib/kube-proxy"}},
					Command: []string{"/usr/local/bin/kube-proxy", "--config=/var/lib/kube-proxy/config.conf", "--metrics-bind-address=127.0.0.1"},
				}},
			},
		}, create)
		require.NoError(t, err)
		awaitResult(t, requiring(t, "kube-proxy", map[string]any{"metrics-bind-address": map[string]any{"loopback": true}}),
			"a FAIL 0.0.0.0:10249, config.conf in ConfigMap kube-system/kube-proxy")
	})

	t.Run("a scan is published, and withdrawn when it is old", func(t *testing.T) {
		root, file := t.TempDir(), filepath.Join(t.TempDir(), "scan")
		require.NoError(t, os.MkdirAll(root+"/var/lib/kubelet", 0o755))
		require.NoError(t, os.WriteFile(root+"/var/lib/kubelet/config.yaml", []byte("maxPods: 7"), 0o600))
		require.NoError(t, scanOnce(root, file))
		go Publish(t.Context(), store, state.Process{Name: "pod"}, "b", file)

		checks := requiring(t, "kubelet", map[string]any{"max-pods": 7})
		awaitResult(t, checks, "b PASS 7, /var/lib/kubelet/config.yaml")
		require.NoError(t, os.Chtimes(file, time.Time{}, time.Now().Add(-2*scanLifetime)))
		awaitResult(t, checks, " UNKNOWN , the cluster has no nodes")
	})

	t.Run("a kubelet is sent only the reader's token, and only if it is verified", func(t *testing.T) {
		var users []string
		mock := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			review, err := store.Client.AuthenticationV1().TokenReviews().Create(r.Context(), &authenticationv1.TokenReview{
				Spec: authenticationv1.TokenReviewSpec{Token: r.Header.Get("Authorization")[len("Bearer "):]},
			}, create)
			assert.NoError(t, err)
			users = append(users, review.Status.User.Username)
			fmt.Fprint(w, `{"kubeletconfig": {"maxPods": 7}}`)
		}))
		const nodeAddress = "192.0.2.1"
		key, err := pki.NewKey()
		require.NoError(t, err)
		ca, err := pki.NewCA("cluster", key, time.Now(), time.Hour)
		require.NoError(t, err)
		leaf, err := ca.Issue(pki.Leaf{Hosts: []string{nodeAddress}, Usage: x509.ExtKeyUsageServerAuth, Lifetime: time.Hour}, key.Public(), time.Now())
		require.NoError(t, err)
		mock.TLS = &tls.Config{Certificates: []tls.Certificate{*pki.TLSCertificate(key, leaf)}}
		mock.StartTLS()
		defer mock.Close()

		dials := 0
		ask := func(host string, trusted []byte) *hardening.Process {
			config := &rest.Config{BearerToken: "sync's own", TLSClientConfig: rest.TLSClientConfig{CAData: trusted}}
			// Whatever the node's address, only the mock is dialled.
			config.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
				dials++
				return (&net.Dialer{}).DialContext(ctx, network, mock.Listener.Addr().String())
			}
			return configzReader{store, config}.read(t.Context(), []kubelet{{node: "c", host: host, port: 10250}})[0]
		}
		trusted := pki.EncodeCertificates(ca.Certificate)
		assert.Contains(t, ask(nodeAddress, trusted).Unreadable, "no token for the service account")
		_, err = core.ServiceAccounts(store.Namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: readerAccount}}, create)
		require.NoError(t, err)
		assert.Contains(t, ask("169.254.169.254", trusted).Unreadable, "no internal address that is safe")
		require.Zero(t, dials)

		otherCA, err := os.ReadFile(member.Admin.CAFile)
		require.NoError(t, err)
		assert.Contains(t, ask(nodeAddress, otherCA).Unreadable, "did not sign")
		assert.Equal(t, "7", ask(nodeAddress, trusted).Config["maxPods"].Text)
		assert.Equal(t, []string{"system:serviceaccount:default:" + readerAccount}, users)
	})

	t.Run("five thousand nodes make a small report and a small memory", func(t *testing.T) {
		checks := requiring(t, "kubelet", map[string]any{"max-pods": 7, "hostname-override": "absent"})
		found := cluster{}
		for i := range 5000 {
			name := fmt.Sprintf("node-%04d", i)
			found.add(hardening.Kubelet, name, &hardening.Process{Flags: map[string]hardening.Value{"max-pods": {Text: "7"}, "hostname-override": {Text: name}}})
		}
		outcomes := judge(checks, found, anyVersion)
		results, counted := summarize(outcomes), uint32(0)
		for _, result := range results {
			counted += result.GetNodeCount()
		}
		assert.Len(t, results, maxResultsPerCheck+2)
		assert.EqualValues(t, 10000, counted)

		before, err := loadMemory(t.Context(), store)
		require.NoError(t, err)
		assert.Zero(t, before.observe(outcomes, time.Now()), "what never passed has not drifted")
		require.NoError(t, before.save(t.Context()))

		after, err := loadMemory(t.Context(), store)
		require.NoError(t, err)
		assert.Zero(t, after.observe(judge(requiring(t, "kubelet", map[string]any{"max-pods": 8}), found, anyVersion), time.Now()), "a changed policy is no drift")
		for _, process := range found[hardening.Kubelet] {
			delete(process.Flags, "max-pods")
		}
		assert.Equal(t, 5000, after.observe(judge(checks, found, anyVersion), time.Now()))
		assert.Len(t, after.GetDrift(), maxDriftRecords)
	})
}
