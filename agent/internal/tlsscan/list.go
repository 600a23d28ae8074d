package tlsscan

import (
	"context"
	"encoding/json"
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/names"
)

// Kinds of webhook.
const (
	validating = "Validating"
	mutating   = "Mutating"
	conversion = "Conversion"
)

// pageSize is small because one CustomResourceDefinition can be a megabyte.
const pageSize = "20"

var collections = []struct{ kind, path string }{
	{validating, "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"},
	{mutating, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"},
	{conversion, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"},
}

// hook is one registered webhook.
type hook struct {
	kind         string
	Name         string                             `json:"name"`
	ClientConfig registrationv1.WebhookClientConfig `json:"clientConfig"`
}

// page holds what we read of a list of any of the three collections.
type page struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []struct {
		Metadata struct {
			Name string `json:"name"`
		} `json:"metadata"`
		Webhooks []hook `json:"webhooks"`
		Spec     struct {
			Conversion struct {
				Webhook *hook `json:"webhook"`
			} `json:"conversion"`
		} `json:"spec"`
	} `json:"items"`
}

// list returns a collection's webhooks but for ours, whose settings are known without a handshake. After an error it
// returns those that it had read.
func (s *Scanner) list(ctx context.Context, kind, path string) (hooks []hook, err error) {
	for next := ""; ; {
		var p page
		result := s.client.RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").
			Param("limit", pageSize).Param("continue", next).Do(ctx)
		// Only Error has the API server's own words.
		text, _ := result.Raw()
		if err = result.Error(); err == nil {
			err = json.Unmarshal(text, &p)
		}
		if err != nil {
			return hooks, fmt.Errorf("list %s webhooks: %w", kind, err)
		}
		for _, item := range p.Items {
			if kind == validating && item.Metadata.Name == names.WebhookConfiguration {
				continue
			}
			for _, h := range item.Webhooks {
				hooks = append(hooks, hook{kind, item.Metadata.Name + "/" + h.Name, h.ClientConfig})
			}
			if h := item.Spec.Conversion.Webhook; h != nil {
				hooks = append(hooks, hook{kind, item.Metadata.Name, h.ClientConfig})
			}
		}
		if next = p.Metadata.Continue; next == "" || len(hooks) > maxWebhooks {
			return hooks, nil
		}
	}
}
