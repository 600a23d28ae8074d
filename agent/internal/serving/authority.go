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
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const minCALifetime = 365 * 24 * time.Hour

// authority is the agent's own CA, set to issue what the policy wants.
type authority struct {
	ca       *pki.CA
	host     string
	keyType  string
	lifetime time.Duration
	now      time.Time
}

// ownCA returns the saved CA, after replacing one that is missing, unreadable or near its end. The old key is not
// needed again: the certificate that it signed stays valid until the new CA is trusted.
func (k *Keeper) ownCA(ctx context.Context, wanted *api.ServingCertificate) (source, error) {
	a := authority{host: k.Host, keyType: cmp.Or(wanted.GetKeyType(), tlspolicy.KeyECDSAP256), lifetime: tlspolicy.Lifetime(wanted), now: k.Now()}
	saved, err := tls.X509KeyPair(k.ca.Data[corev1.TLSCertKey], k.ca.Data[corev1.TLSPrivateKeyKey])
	if ca := saved.Leaf; err == nil && ca.IsCA && a.now.After(ca.NotBefore) && ca.NotAfter.Sub(a.now) > max(2*a.lifetime, minCALifetime/3) {
		a.ca = &pki.CA{Certificate: ca, Key: saved.PrivateKey.(crypto.Signer)}
		return a, nil
	}
	// P-384 is at least as strong as any key that it may have to vouch for.
	key, keyPEM, err := newEncodedKey(tlspolicy.KeyECDSAP384)
	if err != nil {
		return nil, err
	}
	if a.ca, err = pki.NewCA("Hookfleet serving CA", key, a.now, max(4*a.lifetime, minCALifetime)); err != nil {
		return nil, err
	}
	k.ca, err = k.write(ctx, k.ca, map[string][]byte{corev1.TLSCertKey: pki.EncodeCertificates(a.root()), corev1.TLSPrivateKeyKey: keyPEM})
	return a, err
}

func (a authority) root() *x509.Certificate { return a.ca.Certificate }

func (a authority) satisfiedBy(current credential) bool {
	leaf := current.leaf
	return leaf.CheckSignatureFrom(a.root()) == nil && keyTypeOf(leaf) == a.keyType && a.now.Before(pki.RenewAt(leaf)) &&
		(leaf.NotAfter.Sub(leaf.NotBefore)-pki.Backdate-a.lifetime).Abs() <= time.Second
}

func (a authority) issue() (certPEM, keyPEM []byte, err error) {
	key, keyPEM, err := newEncodedKey(a.keyType)
	if err != nil {
		return nil, nil, err
	}
	leaf, err := a.ca.Issue(pki.Leaf{
		CommonName: "hookfleet-webhook", Hosts: []string{a.host}, Usage: x509.ExtKeyUsageServerAuth, Lifetime: a.lifetime,
	}, key.Public(), a.now)
	if err != nil {
		return nil, nil, err
	}
	return pki.EncodeCertificates(leaf), keyPEM, nil
}

func newEncodedKey(keyType string) (key crypto.Signer, keyPEM []byte, err error) {
	if key, err = newKey(keyType); err == nil {
		keyPEM, err = pki.EncodeKey(key)
	}
	return key, keyPEM, err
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
