package serving

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	// backdate lets an API server whose clock is behind accept a new certificate.
	backdate      = time.Hour
	minCALifetime = 365 * 24 * time.Hour
)

// authority is the agent's own CA, set to issue what the policy wants.
type authority struct {
	ca       tls.Certificate
	host     string
	keyType  string
	lifetime time.Duration
	now      time.Time
}

// ownCA returns the saved CA, after replacing one that is missing, unreadable or near its end. The old key is not
// needed again: the certificate that it signed stays valid until the new CA is trusted.
func (k *Keeper) ownCA(ctx context.Context, wanted *api.ServingCertificate) (source, error) {
	a := authority{host: k.Host, keyType: cmp.Or(wanted.GetKeyType(), tlspolicy.KeyECDSAP256), lifetime: tlspolicy.Lifetime(wanted), now: k.Now()}
	var err error
	a.ca, err = tls.X509KeyPair(k.ca.Data[corev1.TLSCertKey], k.ca.Data[corev1.TLSPrivateKeyKey])
	if err == nil && a.ca.Leaf.IsCA && a.now.After(a.ca.Leaf.NotBefore) && a.ca.Leaf.NotAfter.Sub(a.now) > max(2*a.lifetime, minCALifetime/3) {
		return a, nil
	}
	// P-384 is at least as strong as any key that it may have to vouch for.
	certPEM, keyPEM, err := sign(nil, tlspolicy.KeyECDSAP384, &x509.Certificate{
		Subject:   pkix.Name{CommonName: "hookfleet-serving-ca-" + rand.Text()[:8]},
		NotBefore: a.now.Add(-backdate), NotAfter: a.now.Add(max(4*a.lifetime, minCALifetime)),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	})
	if err != nil {
		return nil, err
	}
	if k.ca, err = k.write(ctx, k.ca, map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM}); err != nil {
		return nil, err
	}
	a.ca, err = tls.X509KeyPair(certPEM, keyPEM)
	return a, err
}

func (a authority) root() *x509.Certificate { return a.ca.Leaf }

func (a authority) satisfiedBy(current credential) bool {
	leaf := current.leaf
	return leaf.CheckSignatureFrom(a.ca.Leaf) == nil && keyTypeOf(leaf) == a.keyType &&
		(leaf.NotAfter.Sub(leaf.NotBefore)-backdate-a.lifetime).Abs() <= time.Second &&
		leaf.NotAfter.Sub(a.now) > a.lifetime/3
}

func (a authority) issue() (certPEM, keyPEM []byte, err error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "hookfleet-webhook"},
		NotBefore: a.now.Add(-backdate), NotAfter: a.now.Add(a.lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(a.host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{a.host}
	}
	return sign(&a.ca, a.keyType, template)
}

// sign makes a key and its certificate, which signs itself when there is no issuer.
func sign(issuer *tls.Certificate, keyType string, template *x509.Certificate) (certPEM, keyPEM []byte, err error) {
	key, err := newKey(keyType)
	if err != nil {
		return nil, nil, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, nil, fmt.Errorf("sign a certificate: %w", err)
	}
	keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der}), keyPEM, err
}

func newKey(keyType string) (crypto.Signer, error) {
	switch keyType {
	case tlspolicy.KeyECDSAP256:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case tlspolicy.KeyECDSAP384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case tlspolicy.KeyRSA2048:
		return rsa.GenerateKey(rand.Reader, 2048)
	case tlspolicy.KeyRSA3072:
		return rsa.GenerateKey(rand.Reader, 3072)
	case tlspolicy.KeyRSA4096:
		return rsa.GenerateKey(rand.Reader, 4096)
	}
	return nil, fmt.Errorf("unknown key type %q", keyType)
}

func keyTypeOf(certificate *x509.Certificate) string {
	switch key := certificate.PublicKey.(type) {
	case *ecdsa.PublicKey:
		return fmt.Sprint("ECDSA-P", key.Params().BitSize)
	case *rsa.PublicKey:
		return fmt.Sprint("RSA-", key.N.BitLen())
	}
	return ""
}
