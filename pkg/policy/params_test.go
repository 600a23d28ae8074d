package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestParametersAreStoredAsAClusterWould(t *testing.T) {
	definition := library[strings.LastIndex(library, "---"):]
	for name, c := range map[string]struct{ apiVersion, kind, rest, ref, definition, want string }{
		"a field without a value is absent": {
			apiVersion: "example.com/v1", kind: "Limit", rest: "}, most: null, items: [{a: null}]",
			want: `"items": [{}], "metadata": {"name": "usual"}`,
		},
		"another engine's kind is a parameter like any other": {
			apiVersion: "constraints.gatekeeper.sh/v1beta1", kind: "Limit", rest: "}, spec: {most: 5}",
			want: `"spec": {"most": 5}, "metadata": {"name": "usual"}`,
		},
		"a cluster-scoped kind has no namespace": {
			apiVersion: "example.com/v1", kind: "Limit", rest: ", namespace: shop}", definition: definition,
			want: `"least": 2, "most": 9, "metadata": {"name": "usual"}`,
		},
		"a namespaced kind has one": {
			apiVersion: "example.com/v1", kind: "Limit", rest: "}", definition: edit(t, definition, "Cluster", "Namespaced"),
			want: `"least": 2, "most": 9, "metadata": {"name": "usual", "namespace": "default"}`,
		},
		"a built-in kind has its scope": {
			apiVersion: "scheduling.k8s.io/v1", kind: "PriorityClass", rest: ", namespace: shop}, value: 1, preemptionPolicy: Never",
			want: `"value": 1, "preemptionPolicy": "Never", "metadata": {"name": "usual"}`,
		},
		"a Secret's stringData is data": {
			apiVersion: "v1", kind: "Secret", rest: ", namespace: shop}, stringData: {a: b}",
			want: `"data": {"a": "Yg=="}, "type": "Opaque", "metadata": {"name": "usual", "namespace": "shop"}`,
		},
		"empty data is absent, and a binding's namespace stands": {
			apiVersion: "v1", kind: "ConfigMap", rest: "}, data: {}", ref: ", namespace: shop",
			want: `"metadata": {"name": "usual"}`,
		},
	} {
		kind := fmt.Sprintf("apiVersion: %s, kind: %s", c.apiVersion, c.kind)
		text := strings.NewReplacer("apiVersion: example.com/v1, kind: Limit", kind, "}, most: 5", c.rest, "Action: Deny", "Action: Deny"+c.ref, definition, c.definition).Replace(library)
		got, err := policy.Parse("p.yaml", []byte(text), policy.LoadOptions{Offline: true})
		require.NoError(t, err, name)
		assert.JSONEq(t, fmt.Sprintf(`{"apiVersion": %q, "kind": %q, %s}`, c.apiVersion, c.kind, c.want), got[0].GetDocuments()[2], name)

		printed, err := policy.YAML(got[0])
		require.NoError(t, err, name)
		again, err := policy.Parse("p.yaml", printed, policy.LoadOptions{AllowMissingParams: true})
		require.NoError(t, err, name)
		requireSameBytes(t, got[0], again[0])
	}
}
