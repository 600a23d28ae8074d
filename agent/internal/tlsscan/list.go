package tlsscan

import (
	"context"
	"encoding/json"
	"fmt"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"hookfleet.dev/hookfleet/agent/internal/listing"
	"hookfleet.dev/hookfleet/pkg/names"
)

// Kinds of webhook.
const (
	validating = "Validating"
	mutating   = "Mutating"
	conversion = "Conversion"
)

var collections = []struct {
	kind     string
	resource schema.GroupVersionResource
}{
	{validating, registrationv1.SchemeGroupVersion.WithResource("validatingwebhookconfigurations")},
	{mutating, registrationv1.SchemeGroupVersion.WithResource("mutatingwebhookconfigurations")},
	{conversion, schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}},
}

// hook is one registered webhook.
type hook struct {
	kind         string
	Name         string                             `json:"name"`
	ClientConfig registrationv1.WebhookClientConfig `json:"clientConfig"`
}

// item holds what we read of an object of any of the three collections.
type item struct {
	Metadata struct {
		Name string `json:"name"`
	} `json:"metadata"`
	Webhooks []hook `json:"webhooks"`
	Spec     struct {
		Conversion struct {
			Webhook *hook `json:"webhook"`
		} `json:"conversion"`
	} `json:"spec"`
}

// list returns a collection's webhooks but for ours, whose settings are known without a handshake, and not many more
// than a report holds. After an error it returns those that it had read.
func (s *Scanner) list(ctx context.Context, kind string, resource schema.GroupVersionResource) (hooks []hook, err error) {
	err = listing.Each(ctx, s.client.RESTClient(), resource, func(object []byte) error {
		var read item
		if err := json.Unmarshal(object, &read); err != nil {
			return err
		}
		name := read.Metadata.Name
		if len(hooks) > maxWebhooks || kind == validating && name == names.WebhookConfiguration {
			return nil
		}
		for _, h := range read.Webhooks {
			hooks = append(hooks, hook{kind, name + "/" + h.Name, h.ClientConfig})
		}
		if h := read.Spec.Conversion.Webhook; h != nil {
			hooks = append(hooks, hook{kind, name, h.ClientConfig})
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("list %s webhooks: %w", kind, err)
	}
	return hooks, err
}
