// Package certs makes throw-away certificates for tests.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/pki"
)

const lifetime = 100 * 24 * time.Hour

// CA is a certificate authority that fails its test on any error.
type CA struct {
	t  testing.TB
	ca *pki.CA
	// PEM is the CA's certificate.
	PEM string
}

// Pair is a certificate and its key.
type Pair struct {
	*tls.Certificate
	CertPEM, KeyPEM, CAPEM []byte
}

// NewCA returns a CA that nothing trusts yet.
func NewCA(t testing.TB) *CA {
	key, err := pki.NewKey()
	require.NoError(t, err)
	ca, err := pki.NewCA("test CA", key, time.Now(), lifetime)
	require.NoError(t, err)
	return &CA{t: t, ca: ca, PEM: string(pki.EncodeCertificates(ca.Certificate))}
}

// Client returns a client certificate with this common name.
func (c *CA) Client(name string) Pair {
	return c.Issue(pki.Leaf{CommonName: name, Usage: x509.ExtKeyUsageClientAuth, Lifetime: lifetime})
}

// Server returns a serving certificate for these names or addresses.
func (c *CA) Server(hosts ...string) Pair {
	return c.Issue(pki.Leaf{Hosts: hosts, Usage: x509.ExtKeyUsageServerAuth, Lifetime: lifetime})
}

// Issue returns any certificate.
func (c *CA) Issue(leaf pki.Leaf) Pair {
	key, err := pki.NewKey()
	require.NoError(c.t, err)
	certificate, err := c.ca.Issue(leaf, key.Public(), time.Now())
	require.NoError(c.t, err)
	keyPEM, err := pki.EncodeKey(key)
	require.NoError(c.t, err)
	return Pair{pki.TLSCertificate(key, certificate), pki.EncodeCertificates(certificate), keyPEM, []byte(c.PEM)}
}

// Files returns the pair as a Kubernetes TLS Secret holds it.
func (p Pair) Files() map[string][]byte {
	return map[string][]byte{"tls.crt": p.CertPEM, "tls.key": p.KeyPEM, "ca.crt": p.CAPEM}
}

// Write saves Files in dir, and returns dir.
func (p Pair) Write(t testing.TB, dir string) string {
	for name, content := range p.Files() {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	return dir
}

// Caller returns the configuration of a client that presents the pair, or nothing for the zero Pair, and that trusts
// any server.
func (p Pair) Caller() *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true}
	if p.Certificate != nil {
		config.Certificates = []tls.Certificate{*p.Certificate}
	}
	return config
}
