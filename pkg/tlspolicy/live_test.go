package tlspolicy

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/certs"
)

const patience = time.Minute

// liveServer answers each request with what its caller offered.
type liveServer struct {
	*Live
	*httptest.Server
}

func startLive(t *testing.T, floor Flags, grace time.Duration) liveServer {
	live, err := NewLive(floor, grace)
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(live.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		offer, _ := proto.Marshal(live.Offer(r))
		_, _ = w.Write(offer)
	})))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*certs.NewCA(t).Server("127.0.0.1").Certificate}, NextProtos: []string{"h2", "http/1.1"}}
	live.Configure(server.TLS)
	server.StartTLS()
	t.Cleanup(server.Close)
	return liveServer{live, server}
}

func (s liveServer) get(transport *http.Transport) (*tls.ConnectionState, *api.Handshake, error) {
	response, err := (&http.Client{Transport: transport}).Get(s.URL)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, nil, err
	}
	offer := &api.Handshake{}
	return response.TLS, offer, proto.Unmarshal(body, offer)
}

func (s liveServer) call(caller *tls.Config) (*api.Handshake, error) {
	_, offer, err := s.get(&http.Transport{TLSClientConfig: caller, DisableKeepAlives: true})
	return offer, err
}

// Each setting must do its own job whatever the others are, and Judge must foretell each handshake.
func TestEveryCombinationByRealHandshakes(t *testing.T) {
	t.Parallel()
	ca := certs.NewCA(t)
	type caller struct {
		version uint16
		suite   string
		curve   tls.CurveID
		name    string // of its certificate
		config  *tls.Config
		offer   *api.Handshake
	}
	pairs := map[string]certs.Pair{"": {}, "api": ca.Client("api"), "node": ca.Client("node"), "foreign": certs.NewCA(t).Client("api")}
	server := startLive(t, Flags{}, 0)
	require.NoError(t, server.Set(section(t, "allowInsecure: true, minVersion: VersionTLS10, cipherSuites: [%s, %s, %s]", ecdsa128, ecdsa256, ecdsaCBC)))
	var callers []caller
	for _, c := range []caller{
		{version: tls.VersionTLS11, suite: ecdsaCBC, curve: tls.CurveP256},
		{version: tls.VersionTLS12, suite: ecdsaCBC, curve: tls.CurveP256},
		{version: tls.VersionTLS12, suite: ecdsa128, curve: tls.CurveP256},
		{version: tls.VersionTLS12, suite: ecdsa256, curve: tls.X25519},
		{version: tls.VersionTLS13, suite: ecdsaCBC, curve: tls.CurveP256},
		{version: tls.VersionTLS13, suite: ecdsa128, curve: tls.X25519MLKEM768},
	} {
		for name, pair := range pairs {
			c.name, c.config = name, pair.Caller()
			c.config.MinVersion, c.config.MaxVersion = c.version, c.version
			c.config.CipherSuites, c.config.CurvePreferences = []uint16{findSuite(c.suite).ID}, []tls.CurveID{c.curve}
			var err error
			c.offer, err = server.call(c.config)
			require.NoError(t, err, "%+v", c)
			callers = append(callers, c)
		}
	}

	for version, lowest := range map[string]uint16{"": tls.VersionTLS12, "VersionTLS11": tls.VersionTLS11, "VersionTLS13": tls.VersionTLS13} {
		for listed, suites := range map[string][]string{"": {ecdsa128, ecdsa256}, ecdsa128 + "," + ecdsaCBC: {ecdsa128, ecdsaCBC}} {
			for _, curves := range []string{"", "P-256"} {
				for auth, names := range map[string][]string{
					"None":                         {"", "api", "node", "foreign"},
					"VerifyIfGiven":                {"", "api", "node"},
					"Require":                      {"api", "node"},
					"Require, allowedNames: [api]": {"api"},
				} {
					settings := section(t, "allowInsecure: true, minVersion: %q, cipherSuites: [%s], curvePreferences: [%s], clientAuth: {caBundle: %q, mode: %s}",
						version, listed, curves, ca.PEM, auth)
					require.NoError(t, server.Set(settings))
					profile := profileOf(t, settings)
					for _, c := range callers {
						want := c.version >= lowest && (c.version == tls.VersionTLS13 || slices.Contains(suites, c.suite)) &&
							(curves == "" || c.curve == tls.CurveP256) && slices.Contains(names, c.name)
						about := fmt.Sprintf("%s [%s] [%s] %s, called with %x %s %s %q", version, listed, curves, auth, c.version, c.suite, c.curve, c.name)
						_, err := server.call(c.config)
						require.Equal(t, want, err == nil, "%s: %v", about, err)
						require.Equal(t, want, profile.Judge(c.offer) == nil, about)
					}
				}
			}
		}
	}
	assert.Less(t, len(server.connections), 100, "closed connections must be forgotten")
}

func TestClientCertificates(t *testing.T) {
	ca, server := certs.NewCA(t), startLive(t, Flags{}, 0)
	require.NoError(t, server.Set(section(t, "clientAuth: {mode: Require, allowedNames: [api.example.com], caBundle: %q}", ca.PEM)))
	issue := func(usage x509.ExtKeyUsage, lifetime time.Duration) *tls.Config {
		return ca.Issue(pki.Leaf{Hosts: []string{"api.example.com"}, Usage: usage, Lifetime: lifetime}).Caller()
	}
	_, err := server.call(issue(x509.ExtKeyUsageClientAuth, time.Hour))
	assert.NoError(t, err, "a DNS name counts")
	_, err = server.call(issue(x509.ExtKeyUsageServerAuth, time.Hour))
	assert.Error(t, err, "a serving certificate")
	_, err = server.call(issue(x509.ExtKeyUsageClientAuth, -time.Minute))
	assert.Error(t, err, "an expired certificate")

	require.Error(t, server.Set(section(t, "clientAuth: {mode: Require, caBundle: nonsense}")))
	_, err = server.call(certs.Pair{}.Caller())
	assert.Error(t, err, "bad settings must change nothing")
}

func TestPolicyCannotGoBelowTheFloor(t *testing.T) {
	weak := section(t, "allowInsecure: true, minVersion: VersionTLS10, cipherSuites: [%s, %s]", ecdsa128, ecdsaCBC)
	at := func(version uint16, suite string) *tls.Config {
		return &tls.Config{InsecureSkipVerify: true, MinVersion: version, MaxVersion: version, CipherSuites: []uint16{findSuite(suite).ID}}
	}
	for _, test := range []struct {
		floor             Flags
		refused, accepted *tls.Config
	}{
		{Flags{MinVersion: "VersionTLS12"}, at(tls.VersionTLS11, ecdsaCBC), at(tls.VersionTLS12, ecdsaCBC)},
		{Flags{CipherSuites: []string{ecdsa128, ecdsa256}}, at(tls.VersionTLS12, ecdsaCBC), at(tls.VersionTLS12, ecdsa128)},
		// With no suite in common, Go's defaults must not come back.
		{Flags{CipherSuites: []string{rsa128}}, at(tls.VersionTLS12, ecdsa128), at(tls.VersionTLS13, ecdsa128)},
	} {
		server := startLive(t, test.floor, 0)
		require.NoError(t, server.Set(weak))
		_, err := server.call(test.refused)
		assert.Error(t, err, test.floor)
		_, err = server.call(test.accepted)
		assert.NoError(t, err, test.floor)
	}
}

func TestWeakerConnectionsEndWithTheirNextReply(t *testing.T) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		server := startLive(t, Flags{}, time.Hour)
		transport := func(version uint16) *http.Transport {
			return &http.Transport{ForceAttemptHTTP2: protocol == "HTTP/2.0", TLSClientConfig: &tls.Config{
				InsecureSkipVerify: true, MaxVersion: version, ClientSessionCache: tls.NewLRUClientSessionCache(1),
			}}
		}
		weak, strong := transport(tls.VersionTLS12), transport(tls.VersionTLS13)
		for _, transport := range []*http.Transport{weak, strong} {
			state, _, err := server.get(transport)
			require.NoError(t, err)
			require.Equal(t, protocol == "HTTP/2.0", state.NegotiatedProtocol == "h2")
		}
		require.NoError(t, server.Set(section(t, "minVersion: VersionTLS13")))
		assert.EqualValues(t, 1, server.retiring.Load(), "only the weaker connection must end")

		_, _, err := server.get(weak)
		require.NoError(t, err, "a request that was on its way must be answered")
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			_, _, err := server.get(weak)
			assert.ErrorContains(c, err, "protocol version not supported")
		}, patience, 10*time.Millisecond)

		strong.CloseIdleConnections()
		state, _, err := server.get(strong)
		require.NoError(t, err)
		assert.False(t, state.DidResume, "a session could outlive its settings")
	}
}

func TestWeakerConnectionIsCutAfterTheGrace(t *testing.T) {
	open := func(server liveServer) *tls.Conn {
		conn, err := tls.Dial("tcp", server.Listener.Addr().String(), certs.Pair{}.Caller())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		require.False(t, closesAfterReply(t, conn))
		return conn
	}
	strict := section(t, "clientAuth: {mode: Require, caBundle: %q}", certs.NewCA(t).PEM)

	server := startLive(t, Flags{}, 10*time.Millisecond)
	conn := open(server)
	require.NoError(t, server.Set(strict))
	_, err := conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)

	server = startLive(t, Flags{}, time.Hour)
	conn = open(server)
	require.NoError(t, server.Set(strict))
	require.NoError(t, server.Set(nil))
	assert.False(t, closesAfterReply(t, conn), "relaxing again must spare it")
	assert.Zero(t, server.retiring.Load())
}

func closesAfterReply(t *testing.T, conn *tls.Conn) bool {
	_, err := io.Copy(conn, strings.NewReader("HEAD / HTTP/1.1\r\nHost: webhook\r\n\r\n"))
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodHead})
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.Close
}
