package policies

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/check"
)

func runPolicyTests(t *testing.T, path string) {
	suites, err := check.RunTests(t.Context(), []string{path})
	require.NoError(t, err)
	for _, suite := range suites {
		for _, c := range suite.Cases {
			assert.Empty(t, c.Failure, "%s:%d: %s\n%s", suite.File, c.Line, c.Name, strings.Join(c.Found, "\n"))
			for _, line := range c.Found {
				assert.NotRegexp(t, "^not evaluated|resulted in error", line, "%s:%d", suite.File, c.Line)
			}
		}
	}
}

func TestReadyMadePolicies(t *testing.T) {
	for _, policy := range []string{"baseline", "pod-security", "kubefleet"} {
		t.Run(policy, func(t *testing.T) { runPolicyTests(t, policy) })
	}
}

// This test is generated, because it needs hundreds of objects.
func TestKubeFleetAllowsAHundredOverrides(t *testing.T) {
	policy, err := filepath.Abs("kubefleet/policy.yaml")
	require.NoError(t, err)
	for existing, verdict := range map[int]string{99: "allow", 100: "deny"} {
		var cluster, cases strings.Builder
		for _, kind := range []string{"ClusterResourceOverride", "ResourceOverride"} {
			const override = "{apiVersion: placement.kubernetes-fleet.io/v1alpha1, kind: %s, metadata: {name: o%d, namespace: team-a}, spec: {}}"
			for i := range existing {
				fmt.Fprintf(&cluster, "- "+override+"\n", kind, i)
			}
			fmt.Fprintf(&cases, "- {object: "+override+", expect: {verdict: %s}}\n", kind, existing, verdict)
		}
		file := filepath.Join(t.TempDir(), "limit_test.yaml")
		text := fmt.Sprintf("apiVersion: hookfleet.dev/v1\nkind: PolicyTest\npolicies: [%q]\ncluster:\n%scases:\n%s", policy, &cluster, &cases)
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		runPolicyTests(t, file)
	}
}
