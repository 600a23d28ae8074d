// Package breakglass suspends enforcement in a cluster for a stated time.
//
// A suspension made in the cluster is an annotation on the webhook configuration, written together with the removal
// of its hooks. No webhook is called for that object, so this works whatever state admission is in, and only those
// who could delete the configuration can do it.
package breakglass

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientv1 "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	"k8s.io/client-go/util/retry"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
)

const (
	// Annotation holds an api.BreakGlass as JSON.
	Annotation = "hookfleet.dev/break-glass"
	// ProbeHook is the one hook that stays during a suspension. Only the agent's dry run reaches it.
	ProbeHook = "probe.hookfleet.dev"
)

// Active reports whether a suspension, which may be nil, is in force.
func Active(suspension *api.BreakGlass, now time.Time) bool {
	return suspension.GetUntil() != nil && now.Before(suspension.Until.AsTime())
}

// InForce returns the suspension that lasts longest, or nil when none is in force.
func InForce(now time.Time, suspensions ...*api.BreakGlass) *api.BreakGlass {
	var longest *api.BreakGlass
	for _, suspension := range suspensions {
		if Active(suspension, now) {
			longest, now = suspension, suspension.Until.AsTime()
		}
	}
	return longest
}

// Read returns the suspension that was made in the cluster, expired or not. An annotation that does not parse
// suspends nothing.
func Read(configuration *admissionregistrationv1.ValidatingWebhookConfiguration) *api.BreakGlass {
	suspension := &api.BreakGlass{}
	if configuration == nil || protojson.Unmarshal([]byte(configuration.Annotations[Annotation]), suspension) != nil {
		return nil
	}
	return suspension
}

// Set suspends enforcement at once. It needs neither the hub nor an agent; an agent ends the suspension on time.
func Set(ctx context.Context, client clientv1.ValidatingWebhookConfigurationInterface, suspension *api.BreakGlass) error {
	if !Active(suspension, time.Now()) || suspension.Reason == "" {
		return errors.New("break-glass needs a reason and an end in the future")
	}
	text, err := protojson.Marshal(suspension)
	if err != nil {
		return fmt.Errorf("encode the suspension: %w", err)
	}
	return edit(ctx, client, func(configuration *admissionregistrationv1.ValidatingWebhookConfiguration) {
		metav1.SetMetaDataAnnotation(&configuration.ObjectMeta, Annotation, string(text))
		configuration.Webhooks = slices.DeleteFunc(configuration.Webhooks, func(hook admissionregistrationv1.ValidatingWebhook) bool {
			return hook.Name != ProbeHook
		})
	})
}

// End withdraws a suspension that Set made, and reports whether one was in force. The agent registers the hooks again.
func End(ctx context.Context, client clientv1.ValidatingWebhookConfigurationInterface) (wasActive bool, err error) {
	err = edit(ctx, client, func(configuration *admissionregistrationv1.ValidatingWebhookConfiguration) {
		wasActive = Active(Read(configuration), time.Now())
		delete(configuration.Annotations, Annotation)
	})
	return wasActive, err
}

func edit(ctx context.Context, client clientv1.ValidatingWebhookConfigurationInterface, change func(*admissionregistrationv1.ValidatingWebhookConfiguration)) error {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		configuration, err := client.Get(ctx, names.WebhookConfiguration, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(configuration)
		_, err = client.Update(ctx, configuration, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("edit ValidatingWebhookConfiguration %s: %w", names.WebhookConfiguration, err)
	}
	return nil
}
