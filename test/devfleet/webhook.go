package devfleet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/names"
)

// WebhookTLS verifies the member's webhook as its API server does.
func (m *Member) WebhookTLS(ctx context.Context) (*tls.Config, error) {
	registered, err := m.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, names.WebhookConfiguration, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if len(registered.Webhooks) == 0 || !roots.AppendCertsFromPEM(registered.Webhooks[0].ClientConfig.CABundle) {
		return nil, errors.New("the webhook configuration holds no CA bundle")
	}
	return &tls.Config{RootCAs: roots}, nil
}
