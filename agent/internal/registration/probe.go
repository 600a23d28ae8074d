package registration

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/names"
)

// AnyStamp makes a probe that any version of the configuration answers.
const AnyStamp = "any"

// ErrNotCalled means that the API server admitted the probe, so it does not have the expected hooks.
var ErrNotCalled = errors.New("the API server did not call the webhook")

// Probe sends a dry run through the API server to a webhook pod, and returns the pod's answer. Only a denial that
// repeats the nonce counts, since a dry run also succeeds when there is no webhook at all.
func Probe(ctx context.Context, configMaps clientv1.ConfigMapInterface, stamp string) (*api.ProbeAnswer, error) {
	ctx, cancel := context.WithTimeout(ctx, (openTimeoutSeconds+2)*time.Second)
	defer cancel()
	nonce := strings.ToLower(rand.Text())
	_, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Name:   "hookfleet-probe-" + nonce,
		Labels: map[string]string{names.ProbeLabel: nonce, stampLabel: stamp},
	}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil {
		return nil, ErrNotCalled
	}
	// The wording is ToStatusErr's, in k8s.io/apiserver's webhook/errors.
	_, message, _ := strings.Cut(err.Error(), fmt.Sprintf("admission webhook %q denied the request: ", breakglass.ProbeHook))
	answer := &api.ProbeAnswer{}
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(message), answer) != nil || answer.Nonce != nonce {
		return nil, err
	}
	return answer, nil
}

// Unreachable reports whether a probe failed because the API server could not call the webhook.
func Unreachable(err error) bool {
	return err != nil && strings.Contains(err.Error(), fmt.Sprintf("failed calling webhook %q", breakglass.ProbeHook))
}
