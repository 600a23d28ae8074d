package tlsgate

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/kube"
)

const patience = time.Minute

// member plays the sync loop, and API servers that take turns to carry the probes.
type member struct {
	*testing.T
	*Gate
	ca            *certs.CA
	wanted, saved *api.EffectiveTLS

	probes     atomic.Int64
	apiServers atomic.Pointer[[]apiServer]
}

type apiServer struct {
	offer *api.Handshake
	err   error
}

func presenting(pair certs.Pair) apiServer {
	offer := &api.Handshake{Versions: []uint32{tls.VersionTLS13}, Curves: []uint32{uint32(tls.X25519)}}
	if pair.Certificate != nil {
		offer.Certificates = pair.Certificate.Certificate
	}
	return apiServer{offer: offer}
}

func failing(url, reason string) apiServer {
	return apiServer{err: errors.New(`failed calling webhook "a": failed to call webhook: Post "` + url + `?timeout=5s": ` + reason)}
}

func TestGate(t *testing.T) {
	client := kube.Client(kube.StartForTest(t, kube.Options{}).Admin)
	for name, test := range map[string]func(*member){
		"every API server must comply":        everyAPIServerMustComply,
		"relaxing needs no probe":             relaxingNeedsNoProbe,
		"only our own refusal suspends":       onlyOurRefusalSuspends,
		"the CA follows its ConfigMap":        caFollowsConfigMap,
		"a plan changes nothing":              planChangesNothing,
		"the settings in force are published": settingsArePublished,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			namespace, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}, metav1.CreateOptions{})
			require.NoError(t, err)
			m := &member{T: t, ca: certs.NewCA(t)}
			m.use(presenting(certs.Pair{}))
			m.Gate = New(Options{
				Store: state.Store{Client: client, Namespace: namespace.Name}, Address: "hook.ns.svc:443", Interval: 10 * time.Millisecond,
				Probe: func(context.Context) (*api.ProbeAnswer, error) {
					servers := *m.apiServers.Load()
					server := servers[int(m.probes.Add(1))%len(servers)]
					return &api.ProbeAnswer{Handshake: server.offer}, server.err
				},
			})
			var running sync.WaitGroup
			running.Go(func() { m.Gate.Run(t.Context(), func() {}) })
			t.Cleanup(running.Wait)
			test(m)
		})
	}
}

func (m *member) use(servers ...apiServer) { m.apiServers.Store(&servers) }

func (m *member) want(settings *api.TLS) { m.wanted = &api.EffectiveTLS{Settings: settings} }

func (m *member) strict() *api.TLS {
	return &api.TLS{MinVersion: "VersionTLS13", ClientAuth: &api.ClientAuth{Mode: "Require", CaBundle: m.ca.PEM}}
}

func (m *member) decide() Decision {
	decision := m.Decide(m.wanted, m.saved)
	m.saved = decision.InForce
	return decision
}

// await waits until the settings are in force, or are blocked for this reason.
func (m *member) await(reason string) (decision Decision) {
	m.Helper()
	require.EventuallyWithT(m, func(c *assert.CollectT) {
		decision = m.decide()
		assert.False(c, decision.Pending)
		assert.Contains(c, decision.Status.BlockedReason, reason)
		assert.Equal(c, reason == "", decision.Status.BlockedReason == "", decision.Status.BlockedReason)
	}, patience, time.Millisecond)
	return decision
}

func (m *member) awaitProbes(more int64) {
	want := m.probes.Load() + more
	require.Eventually(m, func() bool { return m.probes.Load() >= want }, patience, time.Millisecond)
}

func everyAPIServerMustComply(m *member) {
	good := presenting(m.ca.Client("api"))
	m.use(good, good, good, good, presenting(certs.Pair{}))
	m.want(m.strict())
	assert.True(m, m.decide().Pending)
	assert.Contains(m, m.await("the API server presents no client certificate").Status.Remedy, "hubctl tls apiserver-config")
	m.awaitProbes(50)
	assert.Empty(m, m.decide().InForce.Settings.MinVersion, "a blocked cluster keeps all of its settings")

	m.use(good, good, good, failing("https://hook.ns.svc:443/probe", "connection refused"))
	decision := m.await("")
	assert.Equal(m, m.ca.PEM, decision.InForce.Settings.ClientAuth.CaBundle)
	assert.Empty(m, decision.Status.Effective.Settings.ClientAuth.CaBundle)
}

func relaxingNeedsNoProbe(m *member) {
	m.use(failing("https://hook.ns.svc:443/probe", "connection refused"))
	m.saved = &api.EffectiveTLS{Settings: m.strict()}
	m.want(&api.TLS{MinVersion: "VersionTLS13"})
	decision := m.decide()
	assert.False(m, decision.Pending)
	assert.Nil(m, decision.InForce.Settings.ClientAuth)

	m.want(m.strict())
	m.decide()
	m.awaitProbes(5)
	assert.True(m, m.decide().Pending, "tightening must wait for an answer")
}

func onlyOurRefusalSuspends(m *member) {
	const alert = "remote error: tls: certificate required"
	good := presenting(m.ca.Client("api"))
	m.use(good)
	m.want(m.strict())
	m.await("")

	m.use(failing("https://hook.ns.svc:443/probe", "connection reset by peer"), failing("https://other.ns.svc:443/probe", alert),
		failing("https://hook.ns.svc:443/probe", "remote error: tls: internal error"))
	m.awaitProbes(10)
	assert.NotNil(m, m.await("").InForce.Settings.ClientAuth)

	m.use(failing("https://hook.ns.svc/probe", alert))
	m.await("clientAuth had to be suspended")
	m.awaitProbes(10)
	suspended := m.decide().InForce.Settings
	assert.Nil(m, suspended.ClientAuth)
	assert.Equal(m, "VersionTLS13", suspended.MinVersion, "what is not at fault must stay")

	m.use(good)
	assert.NotNil(m, m.await("").InForce.Settings.ClientAuth)
}

func caFollowsConfigMap(m *member) {
	put := func(bundle string) {
		require.NoError(m, m.Store.PutConfigMap(m.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "ca"}, Data: map[string]string{"ca.crt": bundle}}))
	}
	m.use(presenting(m.ca.Client("api")))
	m.want(&api.TLS{ClientAuth: &api.ClientAuth{Mode: "Require", CaConfigMap: &api.ConfigMapKey{Namespace: m.Store.Namespace, Name: "ca", Key: "ca.crt"}}})
	m.await("does not exist")
	put("nonsense")
	m.await("holds no certificate")
	put(m.ca.PEM)
	m.await("")

	next := certs.NewCA(m)
	put(next.PEM)
	assert.Equal(m, m.ca.PEM, m.await("that the client CA does not verify").InForce.Settings.ClientAuth.CaBundle)
	put(m.ca.PEM + next.PEM)
	assert.Equal(m, m.ca.PEM+next.PEM, m.await("").InForce.Settings.ClientAuth.CaBundle)
}

func planChangesNothing(m *member) {
	m.await("")
	for want, settings := range map[string]*api.TLS{
		"": {MinVersion: "VersionTLS13"},
		"the API server presents no client certificate":       m.strict(),
		"the API server offers only the key exchanges X25519": {MinVersion: "VersionTLS13", CurvePreferences: []string{"X25519MLKEM768"}},
	} {
		reason, err := m.WouldBlock(m.Context(), &api.EffectiveTLS{Settings: settings})
		require.NoError(m, err)
		assert.Equal(m, want, reason)
	}
	assert.Empty(m, m.await("").InForce.Settings.MinVersion)
}

func settingsArePublished(m *member) {
	configMaps := m.Store.Client.CoreV1().ConfigMaps(m.Store.Namespace)
	m.want(&api.TLS{MinVersion: "VersionTLS13"})
	for range 2 {
		require.EventuallyWithT(m, func(c *assert.CollectT) {
			m.decide()
			published, err := configMaps.Get(m.Context(), names.TLSConfigMap, metav1.GetOptions{})
			require.NoError(c, err)
			settings, err := tlspolicy.ParsePublished(published.Data)
			require.NoError(c, err)
			assert.Equal(c, "VersionTLS13", settings.MinVersion)
		}, patience, 10*time.Millisecond)
		require.NoError(m, configMaps.Delete(m.Context(), names.TLSConfigMap, metav1.DeleteOptions{}))
	}
}

func TestFreshConnections(t *testing.T) {
	var callers sync.Map
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, seen := callers.LoadOrStore(r.RemoteAddr, true)
		assert.False(t, seen, "a connection was used twice")
	}))
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	client, err := rest.HTTPClientFor(FreshConnections(&rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}))
	require.NoError(t, err)
	for range 3 {
		response, err := client.Get(server.URL)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}
}
