// Package pki makes and checks the keys, certificates and join tokens of hubs, agents and operators.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/url"
	"time"
)

// Backdate is how long before its making a certificate becomes valid, so that five minutes of clock skew do no harm.
const Backdate = 6 * time.Minute

// CA signs certificates.
type CA struct {
	Certificate *x509.Certificate
	Key         crypto.Signer
}

// NewCA returns a self-signed CA for key. Its subject ends with part of the key's ID, which tells
// the generations in one bundle apart.
func NewCA(name string, key crypto.Signer, now time.Time, lifetime time.Duration) (*CA, error) {
	id, err := PublicKeyID(key.Public())
	if err != nil {
		return nil, err
	}
	template := caTemplate(now, now.Add(lifetime))
	template.Subject = pkix.Name{CommonName: name + " " + id.Short()}
	certificate, err := (&CA{Certificate: template, Key: key}).sign(template, key.Public())
	if err != nil {
		return nil, err
	}
	return &CA{Certificate: certificate, Key: key}, nil
}

// Leaf describes a certificate that signs no others.
type Leaf struct {
	CommonName string
	// Hosts are DNS names and IP addresses.
	Hosts    []string
	URIs     []*url.URL
	Usage    x509.ExtKeyUsage
	Lifetime time.Duration
}

// Issue signs a certificate for key. It never outlives the CA.
func (ca *CA) Issue(leaf Leaf, key crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: leaf.CommonName},
		URIs:                  leaf.URIs,
		NotBefore:             now.Add(-Backdate),
		NotAfter:              now.Add(leaf.Lifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{leaf.Usage},
		BasicConstraintsValid: true,
	}
	if template.NotAfter.After(ca.Certificate.NotAfter) {
		template.NotAfter = ca.Certificate.NotAfter
	}
	for _, host := range leaf.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return ca.sign(template, key)
}

// CrossSign vouches for a successor, so that a peer who trusts only this CA can verify what the successor signs.
func (ca *CA) CrossSign(successor *x509.Certificate, now time.Time) (*x509.Certificate, error) {
	template := caTemplate(now, successor.NotAfter)
	template.RawSubject = successor.RawSubject
	template.SubjectKeyId = successor.SubjectKeyId
	return ca.sign(template, successor.PublicKey)
}

func caTemplate(now, notAfter time.Time) *x509.Certificate {
	return &x509.Certificate{
		NotBefore:             now.Add(-Backdate),
		NotAfter:              notAfter,
		KeyUsage:              x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
	}
}

func (ca *CA) sign(template *x509.Certificate, key crypto.PublicKey) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificate, key, ca.Key)
	if err != nil {
		return nil, fmt.Errorf("sign a certificate: %w", err)
	}
	return x509.ParseCertificate(der)
}

// RenewAt returns when to replace a certificate: between a half and two thirds of the way through its life.
// The serial number picks the point, so that certificates made together do not come due together.
func RenewAt(certificate *x509.Certificate) time.Time {
	issued := certificate.NotBefore.Add(Backdate)
	life := certificate.NotAfter.Sub(issued)
	const steps = 1 << 16
	step := time.Duration(certificate.SerialNumber.Uint64() % steps)
	return issued.Add(life/2 + life/6/steps*step)
}
