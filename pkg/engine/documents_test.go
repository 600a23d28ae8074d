package engine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation"

	"hookfleet.dev/hookfleet/pkg/api"
)

// What the API server also decides is compared with a real one in test/conformance.

func policyDocument(spec string) string {
	return fmt.Sprintf("{apiVersion: admissionregistration.k8s.io/v1, kind: %s, metadata: {name: a}, spec: {%s}}", policyKind, spec)
}

func bindingDocument(name, spec string) string {
	return fmt.Sprintf("{apiVersion: admissionregistration.k8s.io/v1, kind: %s, metadata: {name: %s}, spec: {policyName: a, %s}}", bindingKind, name, spec)
}

func sourceOf(t *testing.T, documents ...string) *api.Policy {
	source := &api.Policy{Name: "test"}
	for _, text := range documents {
		source.Documents = append(source.Documents, string(railJSON(t, text)))
	}
	return source
}

func compiledFrom(t *testing.T, documents ...string) *Policy {
	t.Helper()
	compiled, errs := Compile(sourceOf(t, documents...))
	require.Empty(t, errs)
	return compiled
}

func setOf(policy *Policy) *Set { return NewSet([]Member{{Policy: policy}}, Options{}) }

const denying = "validationActions: [Deny]"

func TestDocumentsWithoutEffectAreRefused(t *testing.T) {
	policy, binding := policyDocument(onPods+", "+validationOf("true")), bindingDocument("b", denying)
	for want, documents := range map[string][]string{
		`documents[0].metadata.name: Not found: "a": no ValidatingAdmissionPolicyBinding names this policy`: {policy},
		`documents[0].spec.policyName: Not found: "a": give that ValidatingAdmissionPolicy`:                 {binding},
		`documents[2].kind: Not found: "ConfigMap": no ValidatingAdmissionPolicy given here`:                {policy, binding, "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}"},
		`documents[2].metadata.name: Duplicate value: "b"`:                                                  {policy, binding, binding},
		`documents[1]: Invalid value: unknown field "spec.newer"`:                                           {policy, bindingDocument("b", denying+", newer: true")},
		`documents[0].spec.matchConstraints.resourceRules[0].resources: Forbidden: the API server never sends webhook configurations`: {
			strings.NewReplacer(`[""]`, "[admissionregistration.k8s.io]", "secrets", "mutatingwebhookconfigurations").Replace(policy), binding,
		},
		`resourceRules: Forbidden: Events and Lease updates never reach`: {strings.Replace(policy, "pods, secrets", "events", 1), binding},
		`never reach the webhook, so this would have no effect`: {
			strings.NewReplacer(`[""]`, "[coordination.k8s.io]", "pods, secrets", "leases", `["*"]`, "[UPDATE]").Replace(policy), binding,
		},
	} {
		_, errs := Compile(sourceOf(t, documents...))
		require.Len(t, errs, 1, want)
		assert.ErrorContains(t, errs[0], want)
	}
}

func TestDocumentsHaveNoAllowanceForOldViolations(t *testing.T) {
	set := setOf(compiledFrom(t, policyDocument(onPods+", "+validationOf("has(object.spec)")), bindingDocument("b", denying)))
	assert.Equal(t, "not allowed", podChange("{}", "{}").messages(t, set))
}

func TestABindingWithoutParametersIsNoted(t *testing.T) {
	compiled := compiledFrom(t,
		policyDocument(onPods+", paramKind: {apiVersion: v1, kind: ConfigMap}, "+validationOf("params.data.open == 'yes'")),
		bindingDocument("found", denying+", paramRef: {name: settings, namespace: platform, parameterNotFoundAction: Deny}"),
		bindingDocument("lost", denying+", paramRef: {name: other, namespace: default, parameterNotFoundAction: Allow}"),
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {open: "no"}}`)
	assert.Equal(t, []string{`binding "lost" finds no parameters among the policy's documents, so every request that it matches passes; ` +
		`parameters are never read from a cluster`}, compiled.Notes())
	assert.Equal(t, "not allowed", podChange("", "{}").messages(t, setOf(compiled)))
}

func TestAParameterIsInItsBindingsNamespace(t *testing.T) {
	bound := func(namespace string) string {
		return bindingDocument(namespace, denying+", paramRef: {name: settings, namespace: "+namespace+", parameterNotFoundAction: Deny}")
	}
	compiled := compiledFrom(t, bound("red"), bound("blue"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}",
		policyDocument(onPods+`, paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: "false", messageExpression: string(params.metadata.namespace)}]`))
	assert.Regexp(t, `^red\W+blue$`, podChange("", "{}").messages(t, setOf(compiled)))
}

func TestAuditAnnotations(t *testing.T) {
	long := strings.Repeat("long-", 20) + "name"
	spec := onPods + `, paramKind: {apiVersion: example.com/v1, kind: Limit}, ` + validationOf("params.most > 1") +
		`, auditAnnotations: [{key: most, valueExpression: "' ' + string(params.most)"}, {key: none, valueExpression: "null"}]`
	const bound = "validationActions: [Warn, Audit], paramRef: {selector: {}, parameterNotFoundAction: Deny}"
	limits := []string{"{apiVersion: example.com/v1, kind: Limit, metadata: {name: a}, most: 1}", "{apiVersion: example.com/v1, kind: Limit, metadata: {name: b}, most: 2}"}
	compiled := compiledFrom(t, append(limits, policyDocument(spec), bindingDocument("b", bound))...)

	result := podChange("", "{}").review(t, setOf(compiled))
	assert.Equal(t, []string{`policy "test", rule "a": not allowed`}, result.Warnings())
	assert.Equal(t, map[string]string{
		"a_most":             "1, 2",
		"validation_failure": `[{"policy":"test","rule":"a","binding":"b","message":"not allowed"}]`,
	}, result.AuditAnnotations)

	result = podChange("", "{}").review(t, NewSet([]Member{{Policy: compiled, Assignment: &api.Assignment{Shadow: true}}}, Options{}))
	assert.Len(t, result.Violations, 1)
	assert.Equal(t, Allowed, result.Verdict())
	assert.Empty(t, result.AuditAnnotations, "a shadow does not affect the reply")

	assert.Empty(t, validation.IsQualifiedName("hook.example.com/"+annotationKey(long, "most")))
	assert.NotEqual(t, annotationKey("a"+long, "most"), annotationKey("b"+long, "most"))
}

func TestScopesAreAsNarrowAsTheBinding(t *testing.T) {
	compiled := compiledFrom(t,
		policyDocument(validationOf("true")+`, matchConstraints: {namespaceSelector: {matchLabels: {tier: web}},
			resourceRules: [{apiGroups: ["*"], apiVersions: [v1], operations: [CREATE, UPDATE], resources: ["*/*"]}]}`),
		bindingDocument("b", denying+`, matchResources: {namespaceSelector: {matchLabels: {tier: db}},
			resourceRules: [{apiGroups: ["", autoscaling], apiVersions: ["*"], operations: [UPDATE, DELETE], resources: [pods/status]}],
			excludeResourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: [pods/*], resourceNames: [web]}]}`))
	var described []string
	for _, scope := range compiled.Scopes() {
		require.Len(t, scope.Rules, 1)
		require.Len(t, scope.NamespaceSelector.MatchExpressions, 2)
		rule := scope.Rules[0]
		described = append(described, fmt.Sprintf("%s %q %s %q %s", rule.Operations, rule.APIGroups, rule.Resources, scope.ConvertTo, scope.Condition))
	}
	const notExcluded = `!((request.resource.resource == "pods" && request.?name.orValue("") == "web"))`
	assert.Equal(t, []string{
		`[UPDATE] ["" "autoscaling"] [pods/status] "" ` + notExcluded,
		`[UPDATE] ["autoscaling"] [pods/status] "v1" request.requestResource.version != "v1"`,
	}, described)
}
