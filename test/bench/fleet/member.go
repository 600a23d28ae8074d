package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

const denyText = `apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata:
  name: deny
spec:
  clusters: {all: true}
  guardRails:
  - name: config
    validate:
      matchConstraints:
        resourceRules:
        - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
      validations:
      - {expression: "object.metadata.name != '%s'", message: is not allowed}
`

// measureMember times one real member from set-policy to the first denial by its API server. The headline is for a
// new policy on a new resource, which also needs the webhook's registration to change.
func measureMember(ctx context.Context, o options, r *results) error {
	log.Print("setting policies on one real member")
	h, err := startHub(ctx, o, 1)
	if err != nil {
		return err
	}
	defer h.stop()
	request, err := bundle(bundlePolicies, 0)
	if err != nil {
		return err
	}
	if _, err := h.admin.SetPolicies(ctx, request); err != nil {
		return err
	}
	var added, changed []float64
	for round := range o.pushes {
		for i, times := range []*[]float64{&added, &changed} {
			took, err := h.timeDenial(ctx, fmt.Sprintf("denied-%d-%d", round, i))
			if err != nil {
				return err
			}
			*times = append(*times, took.Seconds()*1000)
		}
		if _, err := h.admin.DeletePolicy(ctx, &api.DeletePolicyRequest{Name: "deny"}); err != nil {
			return err
		}
	}
	r.add("enforce_changed_rule_ms", median(changed))
	r.add("enforce_ms", median(added))
	return nil
}

func (h *hub) timeDenial(ctx context.Context, name string) (time.Duration, error) {
	parsed, err := policy.Parse("deny.yaml", fmt.Appendf(nil, denyText, name), policy.LoadOptions{})
	if err != nil {
		return 0, err
	}
	denied := func(ctx context.Context) (bool, error) {
		_, err := h.Members[0].Dev.CoreV1().ConfigMaps("default").Create(ctx,
			&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && strings.Contains(err.Error(), "is not allowed") {
			return true, nil
		}
		return false, err
	}
	rest(ctx, settleTime)
	if early, err := denied(ctx); early || err != nil {
		return 0, fmt.Errorf("the request did not pass before the policy was set: %w", err)
	}
	began := time.Now()
	if _, err := h.admin.SetPolicies(ctx, &api.SetPoliciesRequest{Changes: []*api.PolicyChange{{Policy: parsed[0]}}}); err != nil {
		return 0, err
	}
	err = wait.PollUntilContextTimeout(ctx, 2*time.Millisecond, patience, true, denied)
	return time.Since(began), err
}
