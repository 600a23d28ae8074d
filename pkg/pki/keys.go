package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"fmt"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// NewKey returns a P-256 key: the fastest kind that every TLS peer, browsers included, accepts.
func NewKey() (crypto.Signer, error) {
	return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
}

// KeyID is the SHA-256 of a public key's SubjectPublicKeyInfo.
type KeyID [sha256.Size]byte

// String returns the ID in hexadecimal.
func (id KeyID) String() string { return hex.EncodeToString(id[:]) }

// Short returns enough of the ID for people to tell keys apart.
func (id KeyID) Short() string { return id.String()[:12] }

// CertificateKeyID returns the ID of the key that a certificate is for.
func CertificateKeyID(certificate *x509.Certificate) KeyID {
	return sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
}

// PublicKeyID returns a key's ID.
func PublicKeyID(key crypto.PublicKey) (KeyID, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return sha256.Sum256(der), err
}

// Certifies reports whether the certificate is for this key.
func Certifies(certificate *x509.Certificate, key crypto.Signer) bool {
	id, err := PublicKeyID(key.Public())
	return err == nil && id == CertificateKeyID(certificate)
}

// EncodeKey returns a private key as PKCS #8 PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: keyutil.PrivateKeyBlockType, Bytes: der}), nil
}

// ParseKey reads a PEM private key.
func ParseKey(text []byte) (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM(text)
	if err != nil {
		return nil, err
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return nil, fmt.Errorf("a %T cannot sign", key)
	}
	return signer, nil
}

// EncodeCertificates returns certificates as PEM.
func EncodeCertificates(certificates ...*x509.Certificate) []byte {
	var text []byte
	for _, certificate := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: certificate.Raw})...)
	}
	return text
}

// ParseCertificates reads one or more PEM certificates.
func ParseCertificates(text []byte) ([]*x509.Certificate, error) {
	return certutil.ParseCertsPEM(text)
}

// TLSCertificate pairs a key with its chain, leaf first.
func TLSCertificate(key crypto.Signer, chain ...*x509.Certificate) *tls.Certificate {
	pair := &tls.Certificate{PrivateKey: key, Leaf: chain[0]}
	for _, certificate := range chain {
		pair.Certificate = append(pair.Certificate, certificate.Raw)
	}
	return pair
}

// NewRequest returns a DER certificate request. It proves the key and asks for nothing: the hub chooses all names.
func NewRequest(key crypto.Signer) ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
}

// RequestedKey returns the key that a DER certificate request proves.
func RequestedKey(der []byte) (crypto.PublicKey, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, err
	}
	// Checked first, since the sender would otherwise choose what verifying costs.
	if request.PublicKeyAlgorithm != x509.ECDSA && request.PublicKeyAlgorithm != x509.Ed25519 {
		return nil, fmt.Errorf("the key is %s; use ECDSA or Ed25519", request.PublicKeyAlgorithm)
	}
	return request.PublicKey, request.CheckSignature()
}
