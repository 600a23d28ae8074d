package hubclient

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// Credential is how a cluster or a user and the hub know each other. It is never changed once made.
type Credential struct {
	Key         crypto.Signer
	Certificate *x509.Certificate
	// Trust holds the CAs that the hub's certificate may lead to.
	Trust []*x509.Certificate
}

// NewCredential joins a key with the PEM that the hub issued for it.
func NewCredential(key crypto.Signer, certificatePEM, trustPEM []byte) (*Credential, error) {
	certificates, err := pki.ParseCertificates(certificatePEM)
	if err != nil {
		return nil, fmt.Errorf("certificate: %w", err)
	}
	if !pki.Certifies(certificates[0], key) {
		return nil, errors.New("certificate: it is for another key")
	}
	trust, err := pki.ParseCertificates(trustPEM)
	if err != nil {
		return nil, fmt.Errorf("trust: %w", err)
	}
	return &Credential{Key: key, Certificate: certificates[0], Trust: trust}, nil
}

// Name returns the cluster or user that the hub issued the credential to.
func (c *Credential) Name() string { return pki.IdentityOf(c.Certificate).Name }

// Join registers key as the token's cluster. The token is sent only to a hub whose CA it pins.
func (d Dialer) Join(ctx context.Context, token pki.JoinToken, key crypto.Signer) (*Credential, error) {
	request, err := pki.NewRequest(key)
	if err != nil {
		return nil, err
	}
	conn, err := d.dial(&tls.Config{}, func(chain []*x509.Certificate) []*x509.Certificate {
		return slices.DeleteFunc(slices.Clone(chain), func(c *x509.Certificate) bool { return pki.CertificateKeyID(c) != token.Pin })
	})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, err := api.NewEnrollServiceClient(conn).Join(ctx, &api.JoinRequest{Token: token.Text(), Csr: request})
	if err != nil {
		return nil, err
	}
	return NewCredential(key, reply.GetCertificatePem(), reply.GetTrustBundlePem())
}

// Renew asks the hub for whatever is newer, and returns c itself if nothing is. It also says when to ask again.
func (c *Credential) Renew(ctx context.Context, conn grpc.ClientConnInterface) (*Credential, time.Duration, error) {
	reply, err := api.NewEnrollServiceClient(conn).Renew(ctx, &api.RenewRequest{})
	if err != nil {
		return nil, 0, err
	}
	certificate, after := reply.GetCertificatePem(), reply.GetRenewAfter().AsDuration()
	if len(certificate) == 0 {
		if c.Trusts(reply.GetTrustBundlePem()) {
			return c, after, nil
		}
		certificate = pki.EncodeCertificates(c.Certificate)
	}
	renewed, err := NewCredential(c.Key, certificate, reply.GetTrustBundlePem())
	return renewed, after, err
}

// Trusts reports whether the credential holds exactly this trust bundle.
func (c *Credential) Trusts(bundlePEM []byte) bool {
	return string(bundlePEM) == string(pki.EncodeCertificates(c.Trust...))
}

// RefusalReason returns why the hub refused a credential, if it said.
func RefusalReason(err error) api.RefusalReason {
	for _, detail := range status.Convert(err).Details() {
		if refusal, ok := detail.(*api.Refusal); ok {
			return refusal.GetReason()
		}
	}
	return api.RefusalReason_REFUSAL_REASON_UNSPECIFIED
}
