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
	validate := &structpb.Struct{}
	require.NoError(t, validate.UnmarshalJSON(fmt.Appendf(nil, `{"validations": [{"expression": "false"}], "matchConstraints": {"resourceRules":
		[{"apiGroups": [%q], "apiVersions": ["*"], "resources": [%q], "operations": [%q]}]}}`, group, resource, operation)))
	compiled, problems := engine.Compile(&api.Policy{Name: policy, Spec: &api.PolicySpec{GuardRails: []*api.GuardRail{{Name: "r", Action: action, Validate: validate}}}})
	require.Empty(t, problems)
	return compiled
}

func TestNotesSayWhereARuleIsWeakened(t *testing.T) {
	f := floor.Floor{AgentNamespace: "hookfleet-system", CriticalNamespaces: []string{"network"}}
	const down = ": while the webhook is down, requests in hookfleet-system, kube-system, network, and those from nodes or the API server, are admitted unchecked"

	assert.Empty(t, f.Notes(ruleOn(t, "a", "Warn", "", "nodes", "*"), ruleOn(t, "b", "Warn", "coordination.k8s.io", "leases", "CREATE")))
	assert.Equal(t, []string{"a/r" + down}, f.Notes(ruleOn(t, "a", "Deny", "", "pods", "*")))
	assert.Equal(t, []string{
		"a/r" + down,
		"a/r: also admitted unchecked while the webhook is down: Nodes",
		"b/r, c/r: never checked: Lease updates; webhook configurations and admission policies",
	}, f.Notes(
		ruleOn(t, "a", "Deny", "", "nodes/status", "UPDATE"),
		ruleOn(t, "b", "Audit", "coordination.k8s.io", "leases", "*"),
		ruleOn(t, "c", "Audit", "admissionregistration.k8s.io", "*", "*"),
	))

	var many []*engine.Policy
	for i := range 9 {
		many = append(many, ruleOn(t, fmt.Sprint("p", i), "Deny", "", "pods", "*"))
	}
	assert.Equal(t, []string{"p0/r, p1/r, p2/r, p3/r, p4/r and 4 more" + down}, f.Notes(many...))
}
