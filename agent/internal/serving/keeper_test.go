package serving

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/kube"
)

const host = "hookfleet.hookfleet-system.svc"

// member plays everything around a keeper: the clock, the webhook configuration and two pods.
type member struct {
	*testing.T
	options    Options
	keeper     *Keeper
	wanted     *api.ServingCertificate
	now        time.Time
	registered []byte
	pods       [2]credential
}

func TestKeeper(t *testing.T) {
	client := kube.Client(kube.StartForTest(t, kube.Options{}).Admin)
	for name, test := range map[string]func(*member){
		"replicas agree on one CA":        replicasAgree,
		"a rotation waits for every step": rotationWaits,
		"years pass without a failure":    yearsPass,
		"key type and lifetime":           keyTypeAndLifetime,
		"what fails is replaced at once":  failingIsReplaced,
		"marks are renewed":               marksAreRenewed,
		"damaged marks are replaced":      damagedMarksAreReplaced,
		"a mounted certificate":           mountedCertificate,
	} {
		t.Run(name, func(t *testing.T) {
			namespace, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}, metav1.CreateOptions{})
			require.NoError(t, err)
			m := &member{T: t, now: time.Now()}
			m.options = Options{Store: state.Store{Client: client, Namespace: namespace.Name}, Host: host, Now: func() time.Time { return m.now }}
			m.restart()
			test(m)
		})
	}
}

func (m *member) restart() { m.keeper = NewKeeper(m.options) }

func (m *member) reconcile() Status {
	m.Helper()
	var servers []state.Server
	for _, pod := range m.pods {
		servers = append(servers, state.Server{Ready: pod.leaf != nil, Report: &api.PodReport{Certificate: Fingerprint(pod.leaf)}})
	}
	status, err := m.keeper.Reconcile(m.Context(), m.wanted, m.registered, servers)
	require.NoError(m, err)
	return status
}

// wait lets the keeper see things stay as they are for longer than it needs.
func (m *member) wait() Status {
	m.reconcile()
	m.now = m.now.Add(defaultSettle)
	return m.reconcile()
}

func (m *member) saved() credential {
	secret, err := m.keeper.read(m.Context(), names.ServingSecret)
	require.NoError(m, err)
	return parseCredential(secret.Data)
}

// follow lets the configuration and the pods catch up, and checks every mix of old and new on the way.
func (m *member) follow() Status {
	m.Helper()
	status := m.wait()
	if m.registered != nil {
		m.requireVerifies(m.saved(), m.registered)
		m.requireVerifies(m.pods[0], m.registered)
		m.requireVerifies(m.pods[0], status.Bundle)
	}
	m.registered, m.pods = status.Bundle, [2]credential{m.saved(), m.saved()}
	return status
}

func (m *member) requireVerifies(pod credential, bundle []byte) {
	m.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	_, err := pod.leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: m.options.Host, CurrentTime: m.now})
	require.NoError(m, err)
}

func (m *member) remove(name string) {
	require.NoError(m, m.options.Store.Client.CoreV1().Secrets(m.options.Store.Namespace).Delete(m.Context(), name, metav1.DeleteOptions{}))
	m.restart()
}

func trustedCAs(status Status) int { return strings.Count(string(status.Bundle), "BEGIN") }

func replicasAgree(m *member) {
	statuses := make([]Status, 20)
	var replicas sync.WaitGroup
	for i := range statuses {
		replicas.Go(func() {
			keeper := NewKeeper(m.options)
			assert.EventuallyWithT(m, func(c *assert.CollectT) {
				var err error
				statuses[i], err = keeper.Reconcile(m.Context(), nil, nil, nil)
				assert.NoError(c, err)
			}, time.Minute, time.Millisecond)
		})
	}
	replicas.Wait()
	for _, status := range statuses {
		assert.Equal(m, statuses[0], status)
	}
	assert.Equal(m, 1, trustedCAs(statuses[0]))
}

func rotationWaits(m *member) {
	first := m.follow()
	m.remove(names.ServingCASecret)

	widened := m.wait()
	assert.Equal(m, 2, trustedCAs(widened))
	assert.Equal(m, first.Certificate, widened.Certificate, "the API server does not have the new CA yet")
	m.restart()
	m.registered = widened.Bundle
	assert.Equal(m, widened, m.reconcile(), "some API server may not have seen the new bundle yet")

	m.restart()
	replaced := m.wait()
	assert.NotEqual(m, first.Certificate, replaced.Certificate)
	m.restart()
	m.pods[0] = m.saved()
	assert.Equal(m, 2, trustedCAs(m.wait()), "one pod still presents the old certificate")
	m.pods[1] = m.saved()
	assert.Equal(m, 2, trustedCAs(m.reconcile()), "a terminating pod may still present it")

	m.restart()
	done := m.wait()
	assert.Equal(m, 1, trustedCAs(done))
	assert.Equal(m, replaced.Certificate, done.Certificate)
	m.requireVerifies(m.pods[0], done.Bundle)
}

func yearsPass(m *member) {
	certificates, bundles := map[string]bool{}, map[string]bool{}
	for range 2 * 365 / 5 {
		status := m.follow()
		require.LessOrEqual(m, trustedCAs(status), 2)
		require.Greater(m, status.Expires.Sub(m.now), 20*24*time.Hour)
		certificates[status.Certificate], bundles[string(status.Bundle)] = true, true
		m.now = m.now.Add(5 * 24 * time.Hour)
		m.restart()
	}
	assert.InDelta(m, 16, len(certificates), 5)
	assert.GreaterOrEqual(m, len(bundles), 5, "the CA must have rotated twice")
}

func keyTypeAndLifetime(m *member) {
	first := m.follow()
	for _, keyType := range []string{"RSA-2048", "ECDSA-P384"} {
		m.wanted = &api.ServingCertificate{KeyType: keyType, Lifetime: "24h"}
		status := m.reconcile()
		assert.Equal(m, keyType, keyTypeOf(m.saved().leaf))
		assert.WithinDuration(m, m.now.Add(24*time.Hour), status.Expires, time.Second)
		assert.Equal(m, first.Bundle, status.Bundle)
		assert.Equal(m, status, m.follow(), "nothing is issued twice")
	}
}

func failingIsReplaced(m *member) {
	first := m.follow()
	m.remove(names.ServingSecret)
	assert.Equal(m, first.Bundle, m.follow().Bundle)

	_, err := m.keeper.write(m.Context(), m.keeper.serving, map[string][]byte{"tls.crt": []byte("x"), "tls.key": nil, "ca.crt": []byte("x")})
	require.NoError(m, err)
	m.restart()
	assert.Equal(m, first.Bundle, m.follow().Bundle)

	m.options.Host = "127.0.0.1"
	m.now = m.now.Add(3 * minCALifetime)
	m.restart()
	status := m.reconcile()
	m.requireVerifies(m.saved(), status.Bundle)
	assert.Equal(m, 1, trustedCAs(status))
}

func mountedCertificate(m *member) {
	m.follow()
	m.options.MountedDir = m.TempDir()
	m.restart()
	// The second CA is listed beside the first, as some issuers do, which must not pass for its being trusted.
	older, newer := certs.NewCA(m), certs.NewCA(m)
	second := newer.Server(host)
	second.CAPEM = []byte(older.PEM + newer.PEM)
	var status Status
	for _, pair := range []certs.Pair{older.Server(host), second} {
		pair.Write(m, m.options.MountedDir)
		for range 3 {
			status = m.follow()
		}
		assert.Equal(m, Fingerprint(pair.Leaf), status.Certificate)
	}
	assert.Equal(m, newer.PEM, string(status.Bundle))

	newer.Server("another.example.com").Write(m, m.options.MountedDir)
	kept := m.follow()
	assert.Contains(m, kept.Problem, "not "+host)
	assert.Equal(m, status.Certificate, kept.Certificate)

	require.NoError(m, os.Remove(filepath.Join(m.options.MountedDir, "ca.crt")))
	assert.Contains(m, m.follow().Problem, "needs tls.crt, tls.key and ca.crt")
}
