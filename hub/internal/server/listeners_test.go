package server

import (
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/atomicfile"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// presented returns the certificate that a listener gives a client of one TLS version.
func presented(address string, version uint16, suites ...uint16) (*x509.Certificate, error) {
	conn, err := tls.Dial("tcp", address, &tls.Config{
		InsecureSkipVerify: true, MinVersion: version, MaxVersion: version, CipherSuites: suites, NextProtos: []string{"h2"},
	})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0], nil
}

func TestBothListenersKeepToTheTLSFlags(t *testing.T) {
	t.Parallel()
	for flag, lowest := range map[string]uint16{"": tls.VersionTLS12, "VersionTLS13": tls.VersionTLS13} {
		h := startHub(t, func(h *testHub) { h.settings.TLS.MinVersion = flag })
		for _, address := range []string{h.Address, h.HTTPAddress} {
			for _, version := range []uint16{tls.VersionTLS11, tls.VersionTLS12, tls.VersionTLS13} {
				_, err := presented(address, version)
				assert.Equal(t, version >= lowest, err == nil, "%s with --tls-min-version=%s: %v", tls.VersionName(version), flag, err)
			}
			_, err := presented(address, tls.VersionTLS12, tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA)
			assert.Error(t, err)
		}
	}
}

func TestServingCertificatesChangeWithoutARestart(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "tls.pem")
	replace := func() *x509.Certificate {
		pair := newIntermediate(t, nil, nil)
		key, err := pki.EncodeKey(pair.Key)
		require.NoError(t, err)
		require.NoError(t, atomicfile.Write(path, append(key, pki.EncodeCertificates(pair.Certificate)...)))
		return pair.Certificate
	}
	first := replace()
	h := startHub(t, func(h *testHub) { h.settings.HTTPCertFile, h.settings.HTTPKeyFile = path, path })
	got, err := presented(h.HTTPAddress, tls.VersionTLS13)
	require.NoError(t, err)
	assert.Equal(t, first, got)

	second := replace()
	h.offset.Store(int64(25 * day))
	eventually(t, func(c *assert.CollectT) {
		operators, err := presented(h.HTTPAddress, tls.VersionTLS13)
		require.NoError(c, err)
		assert.Equal(c, second, operators)
		own, err := presented(h.Address, tls.VersionTLS13)
		require.NoError(c, err)
		assert.Greater(c, time.Until(own.NotAfter), 50*day)
	})
}

func TestWhatHasLongExpiredIsForgotten(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	token := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member"})
	h.hubctl(t, "user", "create", "wallboard", "--role", "viewer", "--token", "--ttl", "1h")
	h.restartAt(t, enroll.Grace+day)
	eventually(t, func(c *assert.CollectT) {
		users, err := h.registry.Users(t.Context())
		require.NoError(c, err)
		require.Len(c, users, 1)
		assert.Equal(c, enroll.FirstAdmin, users[0].GetName())
	})
	_, err := h.tryJoin(t, token)
	assertRefused(t, err, codes.Unauthenticated, "no longer does")
}
