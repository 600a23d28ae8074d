package check_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/check"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestAnAssumedNamespaceIsNoted(t *testing.T) {
	policies, err := policy.Parse("p.yaml", []byte(`
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: frozen}
spec:
  guardRails:
  - name: no-settings
    validate:
      matchConstraints:
        namespaceSelector: {matchLabels: {frozen: "true"}}
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
      validations: [{expression: "false"}]
`), policy.LoadOptions{Offline: true})
	require.NoError(t, err)
	judge := func(objects string) (verdict engine.Verdict, notes string) {
		opts := check.Options{Note: func(note string) { notes += note }}
		results, err := check.Objects(t.Context(), policies, []string{"-"}, strings.NewReader(objects), opts)
		require.NoError(t, err)
		return results[0].Verdict, notes
	}
	const settings = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings, namespace: shop}\n"

	verdict, notes := judge(settings)
	assert.Equal(t, engine.Allowed, verdict)
	assert.Contains(t, notes, `not among the objects, such as "shop"`)

	verdict, notes = judge(settings + "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: shop, labels: {frozen: 'true'}}\n")
	assert.Equal(t, engine.Denied, verdict)
	assert.NotContains(t, notes, "not among the objects")
}
