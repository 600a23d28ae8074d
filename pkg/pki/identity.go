package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Kind says what sort of party a certificate names.
type Kind string

// The kinds of party.
const (
	KindHub     Kind = "hub"
	KindCluster Kind = "cluster"
	KindUser    Kind = "user"
)

const identityScheme = "hookfleet"

// Identity is who holds a certificate. It is written there as the URI hookfleet://KIND/NAME.
type Identity struct {
	Kind Kind
	// Name is empty for the hub, whose replicas are all one party.
	Name string
}

// Leaf describes the identity's certificate. Only the hub's is good for a server.
func (id Identity) Leaf(lifetime time.Duration) Leaf {
	leaf := Leaf{
		CommonName: id.String(),
		URIs:       []*url.URL{{Scheme: identityScheme, Host: string(id.Kind), Path: "/" + id.Name}},
		Usage:      x509.ExtKeyUsageClientAuth,
		Lifetime:   lifetime,
	}
	if id.Kind == KindHub {
		leaf.Usage = x509.ExtKeyUsageServerAuth
	}
	return leaf
}

func (id Identity) String() string { return strings.TrimSpace(string(id.Kind) + " " + id.Name) }

// IdentityOf returns whom a certificate claims to name, or the zero Identity. It verifies nothing.
func IdentityOf(certificate *x509.Certificate) Identity {
	if len(certificate.URIs) != 1 || certificate.URIs[0].Scheme != identityScheme {
		return Identity{}
	}
	uri := certificate.URIs[0]
	return Identity{Kind: Kind(uri.Host), Name: strings.TrimPrefix(uri.Path, "/")}
}

// VerifyHub checks that a server's chain, leaf first, leads to one of the trusted CAs and names the hub.
// The address that was dialled plays no part, so load balancers and port forwards need no new certificate.
func VerifyHub(chain, trusted []*x509.Certificate, now time.Time) error {
	if len(chain) == 0 {
		return errors.New("the server presented no certificate")
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now}
	anchors := map[KeyID]bool{}
	for _, ca := range trusted {
		// A CA's successors are found through cross-certificates. Neither its own expiry nor the limits that an
		// outside issuer put on path length and host names may strand a peer that slept through the rotation.
		anchor := *ca
		anchor.NotAfter, anchor.MaxPathLen = now, -1
		anchor.PermittedDNSDomains, anchor.ExcludedDNSDomains, anchor.PermittedIPRanges, anchor.ExcludedIPRanges = nil, nil, nil, nil
		options.Roots.AddCert(&anchor)
		anchors[CertificateKeyID(ca)] = true
	}
	for _, ca := range chain[1:] {
		if anchors[CertificateKeyID(ca)] {
			break // The rest could only offer longer paths, each costing signature checks.
		}
		link := *ca
		link.NotAfter = now
		options.Intermediates.AddCert(&link)
	}

	leaf := chain[0]
	if err := CheckClock(leaf, now); err != nil {
		return fmt.Errorf("the hub's %w", err)
	}
	if _, err := leaf.Verify(options); err != nil {
		return fmt.Errorf("the server is not the hub that this credential or token belongs to: %w", err)
	}
	if IdentityOf(leaf) != (Identity{Kind: KindHub}) {
		return fmt.Errorf("the server is not the hub: its certificate is for %q", leaf.Subject.CommonName)
	}
	return nil
}

// CheckClock explains a certificate that is not valid at this time.
func CheckClock(certificate *x509.Certificate, now time.Time) error {
	if !now.Before(certificate.NotBefore) && !now.After(certificate.NotAfter) {
		return nil
	}
	return fmt.Errorf("certificate is valid from %s to %s, but the clock here says %s: check the clocks of both machines",
		certificate.NotBefore.Format(time.RFC3339), certificate.NotAfter.Format(time.RFC3339), now.UTC().Format(time.RFC3339))
}
