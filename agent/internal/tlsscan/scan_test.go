package tlsscan

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/kube"
)

// network stands in for DNS and routing. It only ever connects to the test's own servers, and notes what it was asked.
type network struct {
	t       *testing.T
	records map[string][]netip.Addr
	servers map[string]string

	mu    sync.Mutex
	asked map[string]int
}

func (n *network) note(what string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.asked[what]++
}

func (n *network) resolve(_ context.Context, _, host string) ([]netip.Addr, error) {
	if n.note(host); n.records[host] == nil {
		return nil, errors.New("no such host")
	}
	return n.records[host], nil
}

func (n *network) dial(ctx context.Context, _, address string) (net.Conn, error) {
	if n.note(address); n.servers[address] == "" {
		return nil, errors.New("connection refused")
	}
	return new(net.Dialer).DialContext(ctx, "tcp", n.servers[address])
}

func (n *network) serve(host, ip string, pair certs.Pair, config *tls.Config) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { n.t.Error("the scan sent a request") }))
	config.Certificates = []tls.Certificate{*pair.Certificate}
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	n.t.Cleanup(server.Close)
	n.records[host], n.servers[ip+":443"] = []netip.Addr{netip.MustParseAddr(ip)}, server.Listener.Addr().String()
}

// register adds webhooks without rules, which the API server therefore never calls.
func register(t *testing.T, client kubernetes.Interface, name string, bundle string, targets map[string]string) {
	configuration := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for hook, url := range targets {
		config := registrationv1.WebhookClientConfig{CABundle: []byte(bundle), URL: &url}
		if url == "" {
			config.URL, config.Service = nil, &registrationv1.ServiceReference{Namespace: "default", Name: hook}
		}
		configuration.Webhooks = append(configuration.Webhooks, registrationv1.ValidatingWebhook{
			Name: hook + ".example.com", ClientConfig: config, SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
		})
	}
	_, err := client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), configuration, metav1.CreateOptions{})
	require.NoError(t, err)
}

func populate(t *testing.T, client kubernetes.Interface, n *network) {
	ca := certs.NewCA(t)
	n.serve("good.default.svc", "192.0.2.1", ca.Server("good.default.svc"), &tls.Config{
		ClientAuth: tls.RequireAnyClientCert, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256},
	})
	expiring := certs.NewCA(t).Issue(pki.Leaf{Hosts: []string{"old.default.svc"}, Usage: x509.ExtKeyUsageServerAuth, Lifetime: time.Hour})
	n.serve("old.default.svc", "192.0.2.2", expiring, &tls.Config{MinVersion: tls.VersionTLS11, CipherSuites: []uint16{
		tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA, tls.TLS_ECDHE_ECDSA_WITH_RC4_128_SHA,
	}})
	n.serve("outside.example.com", "192.0.2.3", ca.Server("outside.example.com", "alias.default.svc"), &tls.Config{MinVersion: tls.VersionTLS13})
	n.records["down.default.svc"] = []netip.Addr{netip.MustParseAddr("192.0.2.4")}
	n.records["mixed.example.com"] = []netip.Addr{netip.MustParseAddr("192.0.2.5"), netip.MustParseAddr("::ffff:169.254.169.254")}

	for name, externalName := range map[string]string{"good": "", "old": "", "down": "", "alias": "outside.example.com", "local": "localhost"} {
		spec := corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}}
		if externalName != "" {
			spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: externalName}
		}
		_, err := client.CoreV1().Services("default").Create(t.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	register(t, client, "team-a", ca.PEM, map[string]string{
		"good": "", "old": "", "down": "", "gone": "", "alias": "", "local": "",
		"url": "https://outside.example.com/hook", "mixed": "https://mixed.example.com", "literal": "https://169.254.169.254/",
	})
	register(t, client, names.WebhookConfiguration, ca.PEM, map[string]string{"good": ""})
	for i := range 25 { // More than a page.
		register(t, client, fmt.Sprint("copy-", i), ca.PEM, map[string]string{"good": ""})
	}
	require.NoError(t, client.CoreV1().RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").Body([]byte(`{
		"metadata": {"name": "widgets.example.com"},
		"spec": {"group": "example.com", "scope": "Cluster", "names": {"plural": "widgets", "kind": "Widget"},
			"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}],
			"conversion": {"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "default", "name": "gone"}}}}}}`,
	)).Do(t.Context()).Error())
}

func TestScan(t *testing.T) {
	cluster := kube.StartForTest(t, kube.Options{})
	n := &network{t: t, records: map[string][]netip.Addr{}, servers: map[string]string{}}
	populate(t, kube.Client(cluster.Admin), n)
	scanner, err := New(cluster.Admin)
	require.NoError(t, err)
	scanner.Resolve, scanner.Dial = n.resolve, n.dial
	scan := func(settings *api.TLS) func(string) *api.WebhookTLS {
		n.asked = map[string]int{}
		report, err := scanner.Scan(t.Context(), settings)
		require.NoError(t, err)
		require.Empty(t, report.Incomplete)
		require.Len(t, report.Webhooks, 9+25+1)
		assert.Equal(t, "widgets.example.com", report.Webhooks[34].Name)
		assert.Equal(t, conversion, report.Webhooks[34].Kind)
		byName := map[string]*api.WebhookTLS{}
		for _, webhook := range report.Webhooks {
			byName[webhook.Name] = webhook
		}
		return func(hook string) *api.WebhookTLS { return byName["team-a/"+hook+".example.com"] }
	}

	t.Run("nothing unless it is turned on", func(t *testing.T) {
		n.asked = map[string]int{}
		report, err := scanner.Scan(t.Context(), &api.TLS{MinVersion: "VersionTLS13"})
		require.NoError(t, err)
		assert.Nil(t, report.Scanned)
		assert.Empty(t, n.asked)
	})

	t.Run("Services", func(t *testing.T) {
		found := scan(&api.TLS{Scan: &api.WebhookScan{Enabled: true}})
		good, old := found("good"), found("old")
		assert.Equal(t, "VersionTLS12", good.LowestVersion)
		assert.True(t, good.BundleVerifies && good.RequestsClientCertificate)
		assert.Empty(t, good.Problems)
		assert.Equal(t, 1, n.asked["good.default.svc"], "a shared Service is examined once")

		assert.Equal(t, "VersionTLS11", old.LowestVersion)
		assert.Equal(t, []string{"TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA", "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA"}, old.WeakSuites)
		assert.False(t, old.BundleVerifies || old.RequestsClientCertificate)
		assert.Equal(t, []string{
			"accepts TLS 1.1, below the policy's TLS 1.2", "accepts cipher suites that the policy does not allow",
			"its certificate expires on " + old.CertificateExpires.AsTime().Format(time.DateOnly),
			"its caBundle does not verify it: x509: certificate signed by unknown authority",
		}, old.Problems)

		assert.Equal(t, "connection refused", found("down").NotScanned)
		assert.Contains(t, found("gone").NotScanned, "not found")
		for _, hook := range []string{"url", "alias", "mixed"} {
			assert.Contains(t, found(hook).NotScanned, "set tls.scan.includeURLs")
		}
		assert.Contains(t, found("literal").Problems[0], "unsafe address: 169.254.169.254")
		assert.Len(t, n.asked, 6, "three Services, each resolved and dialled: %v", n.asked)
	})

	t.Run("URLs", func(t *testing.T) {
		found := scan(&api.TLS{MinVersion: "VersionTLS13", ClientAuth: &api.ClientAuth{Mode: "Require"}, Scan: &api.WebhookScan{Enabled: true, IncludeUrls: true}})
		assert.Equal(t, []string{"accepts TLS 1.2, below the policy's TLS 1.3"}, found("good").Problems)
		for _, hook := range []string{"url", "alias"} {
			assert.Equal(t, []string{"asks for no client certificate, which the policy requires"}, found(hook).Problems)
		}
		for _, hook := range []string{"mixed", "literal", "local"} {
			assert.Equal(t, "its address is unsafe", found(hook).NotScanned)
			assert.Len(t, found(hook).Problems, 1)
		}
		for asked := range n.asked {
			assert.Regexp(t, `^(192\.0\.2\.[1-4]:443|.*\.svc|.*\.example\.com)$`, asked)
		}
	})

	t.Run("what cannot be listed is named", func(t *testing.T) {
		scanner, err := New(cluster.User("dev"))
		require.NoError(t, err)
		scanner.Resolve, scanner.Dial = n.resolve, n.dial
		report, err := scanner.Scan(t.Context(), &api.TLS{Scan: &api.WebhookScan{Enabled: true}})
		require.NoError(t, err)
		assert.Regexp(t, "list Mutating webhooks: .*forbidden", report.Incomplete)
	})
}
