package serving

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const bundleKey = "ca.crt"

// credential is the content of the serving Secret. Whatever is unreadable counts as absent, and so is replaced.
type credential struct {
	certPEM, keyPEM []byte
	// leaf is nil unless certPEM and keyPEM are a pair.
	leaf   *x509.Certificate
	bundle []*x509.Certificate
	marks  Marks
}

func parseCredential(data map[string][]byte) credential {
	c := credential{bundle: parseCertificates(data[bundleKey]), marks: parseMarks(data[marksKey])}
	c.setPair(data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey])
	return c
}

func parseCertificates(text []byte) []*x509.Certificate {
	certificates, err := pki.ParseCertificates(text)
	if err != nil {
		return nil
	}
	return certificates
}

func (c *credential) setPair(certPEM, keyPEM []byte) {
	pair, _ := tls.X509KeyPair(certPEM, keyPEM)
	c.certPEM, c.keyPEM, c.leaf = certPEM, keyPEM, pair.Leaf
}

func (c credential) data() map[string][]byte {
	return map[string][]byte{
		corev1.TLSCertKey: c.certPEM, corev1.TLSPrivateKeyKey: c.keyPEM, bundleKey: pki.EncodeCertificates(c.bundle...), marksKey: c.marks.encode(),
	}
}

func (c credential) status(problem string) Status {
	return Status{
		Bundle: pki.EncodeCertificates(c.bundle...), Mark: c.marks.Current, Certificate: Fingerprint(c.leaf), Expires: c.leaf.NotAfter, Problem: problem,
	}
}

// verify does what the API server will, and returns the CA of the bundle that vouches for the certificate. Where
// several do, it is the one that was added last.
func (c credential) verify(host string, now time.Time) (issuer *x509.Certificate, err error) {
	if c.leaf == nil {
		return nil, errors.New("tls.crt and tls.key are not a certificate and its key")
	}
	options := x509.VerifyOptions{DNSName: host, CurrentTime: now, Intermediates: x509.NewCertPool()}
	for _, intermediate := range parseCertificates(c.certPEM) {
		options.Intermediates.AddCert(intermediate)
	}
	err = errors.New("ca.crt holds no certificate")
	for _, ca := range c.bundle {
		options.Roots = x509.NewCertPool()
		options.Roots.AddCert(ca)
		if _, err = c.leaf.Verify(options); err == nil {
			issuer = ca
		}
	}
	if issuer != nil {
		return issuer, nil
	}
	return nil, err
}

// Fingerprint identifies a certificate in a pod's report, and is empty for none.
func Fingerprint(certificate *x509.Certificate) string {
	if certificate == nil {
		return ""
	}
	sum := sha256.Sum256(certificate.Raw)
	return hex.EncodeToString(sum[:])
}

// Load returns the certificate that the serving Secret holds. A nil Secret is one that does not exist.
func Load(secret *corev1.Secret) (*tls.Certificate, error) {
	if secret == nil {
		return nil, fmt.Errorf("the sync role has not made Secret %s yet", names.ServingSecret)
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("read Secret %s: %w", names.ServingSecret, err)
	}
	return &pair, nil
}
