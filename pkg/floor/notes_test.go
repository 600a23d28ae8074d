package floor_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/structpb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/floor"
)

func ruleOn(t *testing.T, policy, action, group, resource, operation string) *engine.Policy {
	return narrowedRuleOn(t, policy, action, group, resource, operation, "{}")
}

func narrowedRuleOn(t *testing.T, policy, action, group, resource, operation, namespaceSelector string, excluded ...string) *engine.Policy {
	validate := &structpb.Struct{}
	require.NoError(t, validate.UnmarshalJSON(fmt.Appendf(nil, `{"validations": [{"expression": "false"}], "matchConstraints": {"namespaceSelector": %s,
		"resourceRules": [{"apiGroups": [%q], "apiVersions": ["*"], "resources": [%q], "operations": [%q]}]}}`, namespaceSelector, group, resource, operation)))
	rail := &api.GuardRail{Name: "r", Action: action, Validate: validate, ExcludeNamespaces: excluded}
	compiled, problems := engine.Compile(&api.Policy{Name: policy, Spec: &api.PolicySpec{GuardRails: []*api.GuardRail{rail}}})
	require.Empty(t, problems)
	return compiled
}

const down, callers = "unchecked while the webhook is down: ", "requests by nodes or the API server"

var withNetwork = floor.Floor{AgentNamespace: "hookfleet-system", CriticalNamespaces: []string{"network"}}

func TestNotesSayWhereARuleIsWeakened(t *testing.T) {
	f := withNetwork
	assert.Empty(t, f.Notes(ruleOn(t, "a", "Warn", "", "nodes", "*"), ruleOn(t, "b", "Warn", "coordination.k8s.io", "leases", "CREATE")))
	assert.Equal(t, []string{down + "hookfleet-system, kube-system, network, " + callers + " (r)"}, f.Notes(ruleOn(t, "a", "Deny", "", "pods", "*")))
	assert.Equal(t, []string{
		down + "Nodes, " + callers + " (a/r)",
		"never checked: Lease updates (b/r); webhook configurations and admission policies (c/r)",
	}, f.Notes(
		ruleOn(t, "a", "Deny", "", "nodes/status", "UPDATE"),
		ruleOn(t, "b", "Audit", "coordination.k8s.io", "leases", "*"),
		ruleOn(t, "c", "Audit", "admissionregistration.k8s.io", "*", "*"),
	))

	var many []*engine.Policy
	for i := range 9 {
		many = append(many, ruleOn(t, fmt.Sprint("p", i), "Deny", "", "pods", "*"))
	}
	assert.Equal(t, []string{down + "hookfleet-system, kube-system, network, " + callers + " (p0/r and 8 more)"}, f.Notes(many...))
}

func TestNotesLeaveOutNamespacesThatARuleExcludes(t *testing.T) {
	byName := `{"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "network"]}]}`
	assert.Equal(t, []string{down + "hookfleet-system (b/r); network (a/r); " + callers + " (a/r, b/r)"}, withNetwork.Notes(
		narrowedRuleOn(t, "a", "Deny", "", "pods", "*", "{}", "kube-*", "hookfleet-system"),
		narrowedRuleOn(t, "b", "Deny", "", "pods", "*", byName),
	))
}
