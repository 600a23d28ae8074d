package store

import (
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/etcd"
	"hookfleet.dev/hookfleet/test/process"
	"hookfleet.dev/hookfleet/test/proxy"
)

func startEtcd(t *testing.T) string {
	server, err := etcd.Start(t.TempDir())
	require.NoError(t, err)
	t.Cleanup(server.Stop)
	return server.URL
}

func TestANewerExternalStoreIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	config := Config{Endpoints: []string{startEtcd(t)}}
	s := open(t, config)
	written, err := s.client.Put(t.Context(), formatKey, "2")
	require.NoError(t, err)
	_, err = Open(t.Context(), config)
	require.ErrorIs(t, err, ErrNewerFormat)
	current, err := s.Revision(t.Context())
	require.NoError(t, err)
	assert.Equal(t, written.Header.Revision, current)
}

func TestAFollowerThatMissedCompactedHistoryGetsTheDifferences(t *testing.T) {
	t.Parallel()
	address := startEtcd(t)
	link, err := proxy.New(strings.TrimPrefix(address, "http://"))
	require.NoError(t, err)
	t.Cleanup(link.Close)
	writer, reader := open(t, Config{Endpoints: []string{address}}), open(t, Config{Endpoints: []string{link.Address}})
	for _, name := range []string{"same", "changed", "deleted"} {
		put(t, writer, name, "1")
	}
	var (
		mu   sync.Mutex
		seen []string
	)
	mirror, err := notes.Mirror(t.Context(), reader, func(name string, before, after *wrapperspb.StringValue) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, name+":"+before.GetValue()+">"+after.GetValue())
	})
	require.NoError(t, err)

	link.Cut()
	put(t, writer, "changed", "2")
	_, err = writer.Update(t.Context(), func(tx *Tx) error { notes.Delete(tx, "deleted"); return nil })
	require.NoError(t, err)
	last := put(t, writer, "added", "1")
	require.NoError(t, writer.compact(t.Context(), last))
	link.Heal()

	require.Eventually(t, func() bool { return mirror.Sync(t.Context()) == nil }, patience, poll)
	mu.Lock()
	defer mu.Unlock()
	assert.ElementsMatch(t, []string{"added:>1", "changed:1>2", "deleted:1>"}, seen[3:])
}

// issue writes a certificate and its key into dir.
func issue(t *testing.T, ca *pki.CA, dir, name string, usage x509.ExtKeyUsage) transport.TLSInfo {
	key, err := pki.NewKey()
	require.NoError(t, err)
	certificate, err := ca.Issue(pki.Leaf{CommonName: name, Hosts: []string{"127.0.0.1"}, Usage: usage, Lifetime: time.Hour}, key.Public(), time.Now())
	require.NoError(t, err)
	keyPEM, err := pki.EncodeKey(key)
	require.NoError(t, err)
	info := transport.TLSInfo{
		CertFile: filepath.Join(dir, name+".crt"), KeyFile: filepath.Join(dir, name+".key"),
		TrustedCAFile: filepath.Join(dir, "ca.crt"), ClientCertAuth: true,
	}
	for path, text := range map[string][]byte{
		info.CertFile: pki.EncodeCertificates(certificate), info.KeyFile: keyPEM, info.TrustedCAFile: pki.EncodeCertificates(ca.Certificate),
	} {
		require.NoError(t, os.WriteFile(path, text, 0o600))
	}
	return info
}

// startCluster runs three members that demand a client certificate, and returns a function to stop each.
func startCluster(t *testing.T) (endpoints []string, client *tls.Config, stop []func()) {
	key, err := pki.NewKey()
	require.NoError(t, err)
	ca, err := pki.NewCA("etcd", key, time.Now(), time.Hour)
	require.NoError(t, err)
	dir := t.TempDir()
	serving := issue(t, ca, dir, "server", x509.ExtKeyUsageServerAuth)
	client, err = issue(t, ca, dir, "hub", x509.ExtKeyUsageClientAuth).ClientConfig()
	require.NoError(t, err)

	var configs []*embed.Config
	var peers []string
	for _, name := range []string{"a", "b", "c"} {
		clientURL, peerURL := url.URL{Scheme: "https"}, url.URL{Scheme: "http"}
		require.NoError(t, process.Reserve(&clientURL.Host, &peerURL.Host))
		config := embed.NewConfig()
		config.Name, config.Dir, config.ClientTLSInfo = name, filepath.Join(dir, name), serving
		config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{clientURL}, []url.URL{clientURL}
		config.ListenPeerUrls, config.AdvertisePeerUrls = []url.URL{peerURL}, []url.URL{peerURL}
		config.UnsafeNoFsync, config.EnableGRPCGateway, config.TickMs, config.ElectionMs = true, false, 50, 500
		config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
		configs, peers, endpoints = append(configs, config), append(peers, name+"="+peerURL.String()), append(endpoints, clientURL.String())
	}
	for _, config := range configs {
		config.InitialCluster = strings.Join(peers, ",")
		member, err := embed.StartEtcd(config)
		require.NoError(t, err)
		stop = append(stop, sync.OnceFunc(func() { member.Server.HardStop(); member.Close() }))
		t.Cleanup(stop[len(stop)-1])
	}
	return endpoints, client, stop
}

func TestAClusterWithTLSOutlivesOneMemberAndSaysWhenQuorumIsLost(t *testing.T) {
	t.Parallel()
	endpoints, client, stop := startCluster(t)
	s := open(t, Config{Endpoints: endpoints, TLS: client, Timeout: patience})
	put(t, s, "a", "1")

	stranger := client.Clone()
	stranger.RootCAs = x509.NewCertPool()
	_, err := Open(t.Context(), Config{Endpoints: endpoints, TLS: stranger, Timeout: time.Second})
	require.ErrorIs(t, err, ErrUnavailable)
	assert.ErrorContains(t, err, endpoints[0])

	s.timeout = time.Second
	stop[0]()
	require.Eventually(t, func() bool { _, err := tryPut(t.Context(), s, "a", "2"); return err == nil }, patience, poll)
	stop[1]()
	_, err = tryPut(t.Context(), s, "a", "3")
	require.ErrorIs(t, err, ErrUnavailable)
	_, err = s.Revision(t.Context())
	require.ErrorIs(t, err, ErrUnavailable)
}
