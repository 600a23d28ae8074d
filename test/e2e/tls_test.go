package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/devfleet"
)

// tlsMember is one member that enforces ownerRule.
type tlsMember struct {
	fleet
	*devfleet.Member
}

func newTLSMember(t *testing.T, flags func(*devfleet.Member) []string) tlsMember {
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{NoAgent: true}})
	member := f.Members[0]
	member.Agent = member.NewAgent(append(flags(member), "--tls-check-interval=300ms", "--drain-delay=0")...)
	require.NoError(t, member.StartAgent(t.Context()))
	awaitState(t, member, api.State_STATE_ENFORCED)
	return tlsMember{f, member}
}

func tlsPolicy(format string, args ...any) string {
	return fleetPolicy("baseline", everywhere+ownerRule+"\n  tls: {"+fmt.Sprintf(format, args...)+"}")
}

// requireBlocked sets a policy that the API server cannot meet, and returns all that hubctl says.
func (m tlsMember) requireBlocked(t *testing.T, policy string) string {
	t.Helper()
	result := m.trySetPolicy(t, policy, "--wait", "--timeout", patience.String())
	output := result.Stdout + result.Stderr
	require.Equal(t, 1, result.Code, output)
	require.Contains(t, output, "TLSBlocked")
	return output
}

// restartAPIServer restarts it with the admission configuration in dir, or with none.
func (m tlsMember) restartAPIServer(t *testing.T, dir string) {
	if dir != "" {
		dir = filepath.Join(dir, "admission.yaml")
	}
	require.NoError(t, m.Cluster.Restart(t.Context(), "--admission-control-config-file="+dir))
}

// callWebhook returns nil when the webhook gives a new connection any HTTP answer.
func (m tlsMember) callWebhook(config *tls.Config) error {
	response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}).Get("https://" + m.WebhookAddress)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// awaitSuspension takes the API server's certificate away while it is required.
func (m tlsMember) awaitSuspension(t *testing.T) {
	m.restartAPIServer(t, "")
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, writeOwned(t, m.Member)) })
	writes := steadyWrites(t, m.Member)
	assert.Contains(t, awaitState(t, m.Member, api.State_STATE_TLS_BLOCKED).GetProblem().GetRemedy(), "hubctl tls apiserver-config")
	writes.requireNoFailure()
}

// By URL on loopback the API server speaks HTTP/2.
func TestClientAuthByURL(t *testing.T) {
	t.Parallel()
	m, ca := newTLSMember(t, func(*devfleet.Member) []string { return nil }), certs.NewCA(t)
	configMaps := m.Admin.CoreV1().ConfigMaps("kube-system")
	bundle, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "client-ca"}, Data: map[string]string{"ca.crt": ca.PEM}}, metav1.CreateOptions{})
	require.NoError(t, err)
	strict := func(more string) string {
		return tlsPolicy("%sclientAuth: {mode: Require, allowedNames: [kube-apiserver], caConfigMap: {namespace: kube-system, name: client-ca, key: ca.crt}}", more)
	}

	// An API server that presents nothing keeps working, and gets the guard rails of the very policy that is blocked.
	assert.Contains(t, m.Hubctl(t.Context(), strict(""), "plan", "-f", "-").Stdout, "presents no client certificate")
	output := m.requireBlocked(t, strict("minVersion: VersionTLS13, "))
	assert.Contains(t, output, "presents no client certificate")
	assert.Contains(t, output, "hubctl tls apiserver-config")
	steadyWrites(t, m.Member).requireNoFailure()
	require.NoError(t, handshakeAt(m.Member, tls.VersionTLS12))

	files, pair := t.TempDir(), ca.Client("kube-apiserver").Write(t, t.TempDir())
	m.hubctl(t, "tls", "apiserver-config", m.Name, "--out", files,
		"--client-certificate", filepath.Join(pair, "tls.crt"), "--client-key", filepath.Join(pair, "tls.key"))
	m.restartAPIServer(t, files)
	writes := steadyWrites(t, m.Member)
	awaitState(t, m.Member, api.State_STATE_ENFORCED)

	other := certs.NewCA(t)
	assert.NoError(t, m.callWebhook(ca.Client("kube-apiserver").Caller()))
	assert.ErrorContains(t, m.callWebhook(certs.Pair{}.Caller()), "certificate required")
	assert.ErrorContains(t, m.callWebhook(other.Client("kube-apiserver").Caller()), "bad certificate")
	assert.ErrorContains(t, m.callWebhook(ca.Client("system:node:a").Caller()), "bad certificate")
	assert.ErrorContains(t, handshakeAt(m.Member, tls.VersionTLS12), "protocol version not supported", "the client CA must not reset the minimum version")
	assert.NoError(t, devfleet.AgentReady(t.Context(), m.HealthAddress), "health checks need no certificate")

	bundle.Data["ca.crt"] += other.PEM
	_, err = configMaps.Update(t.Context(), bundle, metav1.UpdateOptions{})
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, m.callWebhook(other.Client("kube-apiserver").Caller())) })

	m.setPolicy(t, tlsPolicy(""))
	assert.NoError(t, m.callWebhook(certs.Pair{}.Caller()))
	m.tightenWithAConnectionOpen(t, strict("curvePreferences: [P-384], certificate: {keyType: RSA-2048}, "))
	writes.requireNoFailure()

	m.awaitSuspension(t)
}

// tightenWithAConnectionOpen sets a policy that neither a caller without a certificate nor the API server's own
// connections meet, since they have negotiated another key exchange.
func (m tlsMember) tightenWithAConnectionOpen(t *testing.T, policy string) {
	weak := &tls.Config{InsecureSkipVerify: true, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
	conn, err := tls.Dial("tcp", m.WebhookAddress, weak)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "HEAD / HTTP/1.1\r\nHost: webhook\r\n\r\n")
	require.NoError(t, err)
	replies := bufio.NewReader(conn)
	response, err := http.ReadResponse(replies, &http.Request{Method: http.MethodHead})
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())

	m.setPolicy(t, policy)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
	assert.Error(t, m.callWebhook(weak), "its session must not be resumed")
	_, err = replies.ReadByte()
	assert.ErrorIs(t, err, io.EOF)
}

// To a Service the API server speaks HTTP/1.1, and looks its credentials up under another name.
func TestClientAuthByService(t *testing.T) {
	t.Parallel()
	m := newTLSMember(t, func(member *devfleet.Member) []string {
		return append(serviceFlags(t, member, member.WebhookAddress), "--tls-min-version=VersionTLS13")
	})
	m.setPolicy(t, tlsPolicy(""))
	assert.Equal(t, "VersionTLS13", awaitState(t, m.Member, api.State_STATE_ENFORCED).GetReport().GetTls().GetLowestVersion(), "the flag counts")
	files := t.TempDir()
	assert.Contains(t, m.hubctl(t, "tls", "apiserver-config", m.Name, "--out", files), webhookServiceHost)
	assert.Equal(t, 2, m.Hubctl(t.Context(), "", "tls", "apiserver-config", m.Name, "--out", files).Code, "a key must not be overwritten")
	ca, err := os.ReadFile(filepath.Join(files, "client-ca.crt"))
	require.NoError(t, err)
	allowing := func(name string) string {
		return tlsPolicy("curvePreferences: [P-256], scan: {enabled: true}, clientAuth: {mode: Require, allowedNames: [%s], caBundle: %q}", name, ca)
	}

	m.restartAPIServer(t, files)
	writes := steadyWrites(t, m.Member)
	assert.Contains(t, m.requireBlocked(t, allowing("someone-else")), `"kube-apiserver", which is not among allowedNames`)
	m.tightenWithAConnectionOpen(t, allowing("kube-apiserver"))
	writes.requireNoFailure()

	m.requireReport(t)
	m.awaitSuspension(t)
}

func (m tlsMember) requireReport(t *testing.T) {
	// Without rules the API server never calls this webhook, and the scan refuses a loopback address unseen.
	_, err := m.Admin.AdmissionregistrationV1().MutatingWebhookConfigurations().Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "team-a"},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name: "defaults.example.com", ClientConfig: registrationv1.WebhookClientConfig{URL: new("https://" + m.WebhookAddress)},
			SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	m.setPolicy(t, fleetPolicy("modern", everywhere+"\n  tls: {minVersion: VersionTLS13}"))
	eventually(t, func(c *assert.CollectT) {
		result := m.Hubctl(t.Context(), "", "tls", "report", m.Name)
		assert.Equal(c, 1, result.Code)
		assert.Regexp(c, `member-1 +hookfleet +Validating +VersionTLS13 .* Require +ok`, result.Stdout)
		assert.Regexp(c, `minVersion +modern +VersionTLS13`, result.Stdout)
		assert.Regexp(c, `team-a/defaults.example.com at .*: unsafe address: 127.0.0.1`, result.Stdout)
	})
}
