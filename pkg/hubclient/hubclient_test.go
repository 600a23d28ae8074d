package hubclient

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"hookfleet.dev/hookfleet/pkg/pki"
)

func newCredential(t *testing.T, ca *pki.CA, id pki.Identity) *Credential {
	key, err := pki.NewKey()
	require.NoError(t, err)
	certificate, err := ca.Issue(id.Leaf(time.Hour), key.Public(), time.Now())
	require.NoError(t, err)
	return &Credential{Key: key, Certificate: certificate, Trust: []*x509.Certificate{ca.Certificate}}
}

// newUser returns a new CA and a user's credential from it.
func newUser(t *testing.T) (*pki.CA, *Credential) {
	key, err := pki.NewKey()
	require.NoError(t, err)
	ca, err := pki.NewCA("test", key, time.Now(), time.Hour)
	require.NoError(t, err)
	return ca, newCredential(t, ca, pki.Identity{Kind: pki.KindUser, Name: "dev"})
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serveAs answers health checks with a certificate for this identity.
func serveAs(t *testing.T, ca *pki.CA, id pki.Identity) (*grpc.Server, string) {
	credential, listener := newCredential(t, ca, id), listen(t)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{*pki.TLSCertificate(credential.Key, credential.Certificate)},
	})))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server, listener.Addr().String()
}

func check(t *testing.T, config *Config) error {
	conn, err := config.Dial()
	require.NoError(t, err)
	defer conn.Close()
	_, err = healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
	return err
}

func TestFailsOverPastDeadSilentAndWrongServers(t *testing.T) {
	ca, user := newUser(t)
	dead, deadAddress := serveAs(t, ca, pki.Identity{Kind: pki.KindHub})
	_, wrong := serveAs(t, ca, pki.Identity{Kind: pki.KindCluster, Name: "member"})
	_, live := serveAs(t, ca, pki.Identity{Kind: pki.KindHub})
	silent := listen(t).Addr().String()
	dead.Stop()

	assert.ErrorContains(t, check(t, NewConfig([]string{wrong}, user)), "the server is not the hub")
	for range 6 { // The order is random.
		assert.NoError(t, check(t, NewConfig([]string{deadAddress, silent, wrong, live}, user)))
	}
}

// Go reads the proxy variables once, so the client is a second run of this test.
func TestHonoursHTTPSProxy(t *testing.T) {
	const configVariable = "HUBCLIENT_TEST_CONFIG"
	if path := os.Getenv(configVariable); path != "" {
		config, err := LoadConfig(path)
		require.NoError(t, err)
		require.NoError(t, check(t, config))
		return
	}
	ca, user := newUser(t)
	_, hub := serveAs(t, ca, pki.Identity{Kind: pki.KindHub})
	proxy, asked := listen(t), make(chan string, 1)
	go func() {
		client, err := proxy.Accept()
		if err != nil {
			return
		}
		defer client.Close()
		request, err := http.ReadRequest(bufio.NewReader(client))
		if !assert.NoError(t, err) {
			return
		}
		asked <- request.Method + " " + request.Host
		upstream, err := net.Dial("tcp", hub)
		if !assert.NoError(t, err) {
			return
		}
		defer upstream.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(client, upstream) }()
		_, _ = io.Copy(upstream, client)
	}()

	path := filepath.Join(t.TempDir(), "hubctl.yaml")
	require.NoError(t, NewConfig([]string{"hub.invalid"}, user).Save(path))
	client := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	client.Env = []string{configVariable + "=" + path, "HTTPS_PROXY=http://" + proxy.Addr().String()}
	output, err := client.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "CONNECT hub.invalid:7443", <-asked)
}

func TestAddress(t *testing.T) {
	for text, want := range map[string]string{
		"hub.example.com": "hub.example.com:7443", "hub:1\r\n": "hub:1", "::1": "[::1]:7443", "[::1]": "[::1]:7443", "[::1]:2": "[::1]:2",
		"": "", ":7443": "", "hub:": "", "hub:0": "", "hub:70000": "", "https://hub:7443": "", "https://hub": "", "hub/path": "", "a,b": "",
	} {
		got, err := Address(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == "", err != nil, text)
	}
}

func TestConfigAsPeopleSaveIt(t *testing.T) {
	_, user := newUser(t)
	clean, err := NewConfig([]string{"hub:7443"}, user).Marshal()
	require.NoError(t, err)
	windows := strings.ReplaceAll(string(clean), "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	require.NoError(t, err)
	for _, text := range []string{string(clean), windows, "\uFEFF" + windows, utf16, strings.TrimSpace(string(clean))} {
		config, err := parseConfig([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, "dev", config.Credential().Name())
	}

	_, other := newUser(t)
	mixed, err := NewConfig([]string{"hub"}, &Credential{Key: other.Key, Certificate: user.Certificate, Trust: user.Trust}).Marshal()
	require.NoError(t, err)
	for text, want := range map[string]string{
		"":                               "it is empty",
		"apiVersion: v1\nkind: Config\n": "it is a kubeconfig",
		"hub: a":                         "line 1: field hub not found",
		string(clean[:len(clean)-60]):    "key: ",
		string(mixed):                    "certificate: it is for another key",
		strings.Replace(string(clean), "hub:7443", "https://hub", 1): "hubs: the hub address",
	} {
		_, err := parseConfig([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestRenewalNeverOverwritesAnotherKey(t *testing.T) {
	_, old := newUser(t)
	_, replacement := newUser(t)
	path := filepath.Join(t.TempDir(), "hubctl.yaml")
	require.NoError(t, NewConfig([]string{"hub"}, old).Save(path))
	config, err := LoadConfig(path)
	require.NoError(t, err)
	require.NoError(t, NewConfig([]string{"hub"}, replacement).Save(path))

	require.NoError(t, config.saveRenewed(old))
	config, err = LoadConfig(path)
	require.NoError(t, err)
	assert.Equal(t, replacement.Certificate, config.Credential().Certificate)
}
