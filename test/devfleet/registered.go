package devfleet

import (
	"context"
	"errors"
	"net/url"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/names"
)

// RegisteredPath returns one of the webhook's fixed paths as the API server would call it now, with the mark without
// which a review is not recorded.
func (m *Member) RegisteredPath(ctx context.Context, fixed string) (string, error) {
	registered, err := m.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, names.WebhookConfiguration, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	for _, hook := range registered.Webhooks {
		if hook.ClientConfig.URL == nil {
			continue
		}
		target, err := url.Parse(*hook.ClientConfig.URL)
		if err != nil {
			return "", err
		}
		if mark, _, found := strings.Cut(target.Path, names.PathAll); found {
			return mark + fixed, nil
		}
	}
	return "", errors.New("the webhook configuration holds no URL for reviews")
}
