package engine

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const onPods = `matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [pods, secrets]}]}`

// validateSet compiles a validate guard rail on pods and secrets, given the other fields of its spec.
func validateSet(t testing.TB, spec string) *Set {
	t.Helper()
	return railSet(t, "validate: {"+onPods+", "+spec+"}", Options{})
}

func validationOf(expression string) string {
	return "validations: [{expression: " + strconv.Quote(expression) + ", message: not allowed}]"
}

func podChange(oldObject, object string) railRequest {
	return railRequest{resource: "pods", kind: "Pod", namespace: "shop", name: "web", oldObject: oldObject, object: object}
}

func TestADenialNamesTheOffendingField(t *testing.T) {
	const pod = `{kind: Pod, metadata: {labels: {example.com/tier: web}}, spec: {hostPID: true, volumes: [{name: logs, hostPath: {path: /var/log}}], containers: [
		{name: app, image: "example.com/app:1", securityContext: {privileged: false}},
		{name: helper, image: "example.org/helper:1", env: [{name: TOKEN, value: hunter2}], ports: [{hostPort: 80}]}]}}`
	for expression, want := range map[string]string{
		`object.kind != 'Pod' || !has(object.spec.hostPID) || !object.spec.hostPID`:               ` [spec.hostPID is true]`,
		`object.spec.containers.all(c, c.image.startsWith('example.com/'))`:                       ` [spec.containers["helper"].image is "example.org/helper:1"]`,
		`object.spec.containers.all(c, has(c.securityContext) && !c.securityContext.privileged)`:  ` [spec.containers["helper"].securityContext is not set]`,
		`object.spec.containers.filter(c, !c.image.contains('.com')).size() == 0`:                 ` [spec.containers["helper"].image is "example.org/helper:1"]`,
		`!object.spec.containers.exists(c, c.?ports.orValue([]).exists(p, p.hostPort < 1024))`:    ` [spec.containers["helper"].ports[0].hostPort is 80]`,
		`object.spec.containers.all(c, has(c.resources))`:                                         ` [spec.containers["app"].resources is not set; spec.containers["helper"].resources is not set]`,
		`object.spec.volumes.all(v, !has(v.hostPath))`:                                            ` [spec.volumes["logs"].hostPath is set]`,
		`'owner' in object.metadata.labels`:                                                       ` [metadata.labels.owner is not set]`,
		`object.metadata.labels['example.com/tier'] == 'db'`:                                      ` [metadata.labels["example.com/tier"] is "web"]`,
		`object.spec.containers.size() == 1`:                                                      ` [spec.containers has length 2]`,
		`object.spec.containers.all(c, !has(c.env) || c.env.all(e, !e.value.startsWith('hunt')))`: ` [see spec.containers["helper"].env["TOKEN"].value]`,
		`request.userInfo.username == 'operator'`:                                                 ``,
	} {
		result := podChange("", pod).review(t, validateSet(t, validationOf(expression)))
		assert.Equal(t, `policy "test", rule "rule": not allowed`+want, result.Message(), expression)
	}

	result := podChange("", pod).review(t, validateSet(t, `validations: [{expression: "'owner' in object.metadata.labels", message: needs an owner label}]`))
	assert.Equal(t, `policy "test", rule "rule": needs an owner label`, result.Message(), "the message says it already")
	result = railRequest{resource: "secrets", object: `{data: {name: c2VjcmV0}}`}.review(t, validateSet(t, validationOf(`object.data.name == ''`)))
	assert.Equal(t, `policy "test", rule "rule": not allowed [see data.name]`, result.Message())
}

func TestNoTextShowsASecretsValue(t *testing.T) {
	set := validateSet(t, `validations: [
		{expression: "ip(object.data.token).family() == 4"},
		{expression: "object.data[oldObject.data.token] == ''"},
		{expression: "object.data.token in object.data"},
		{expression: "oldObject == null", messageExpression: "'%s'.format([object.data])"}],
		auditAnnotations: [{key: token, valueExpression: string(object.data.token)}]`)
	result := railRequest{resource: "secrets", object: `{data: {short: bmV3, token: bmV3c2VjcmV0}}`, oldObject: `{data: {token: b2xk}}`}.review(t, set)
	require.Len(t, result.Violations, 4)
	assert.NotRegexp(t, "bmV3|c2VjcmV0|b2xk", result.Message())
	assert.Contains(t, result.Message(), "no such key: (hidden)")
	assert.Equal(t, map[string]string{"rule_token": "(hidden)"}, result.AuditAnnotations)
}

func TestConvertedRequestsLeaveOutExcludedNamespaces(t *testing.T) {
	rule := `matchConstraints: {resourceRules: [{apiGroups: [autoscaling], apiVersions: [v2], operations: [CREATE], resources: ["*"]}]}`
	scopes := railSet(t, `excludeNamespaces: [shop, "team-*"], validate: {`+rule+", "+validationOf("false")+"}", Options{}).Scopes()
	require.Len(t, scopes, 2)
	assert.Equal(t, "v2", scopes[1].ConvertTo)
	assert.Equal(t, "kubernetes.io/metadata.name notin (shop)", metav1.FormatLabelSelector(scopes[1].NamespaceSelector))
}

func TestEveryViolationIsReported(t *testing.T) {
	set := validateSet(t, "validations: ["+strings.Repeat(`{expression: "false", message: refused, reason: Forbidden},`, 12)+"]")
	result := podChange("", "{}").review(t, set)
	assert.Len(t, result.Violations, 12)
	assert.Equal(t, strings.Repeat("policy \"test\", rule \"rule\": refused\n", 10)+"and 2 more", result.Message())
	reason, code := result.Status()
	assert.Equal(t, "Forbidden 403", string(reason)+" "+strconv.Itoa(int(code)))
}

func TestValidateAllowsAnUpdateThatAddsNoViolation(t *testing.T) {
	pod := func(containers string) string {
		return "{metadata: {name: web}, spec: {containers: [" + containers + "]}}"
	}
	const (
		badA, badB, goodA, goodB = "{name: a, image: bad}", "{name: b, image: bad}", "{name: a, image: good}", "{name: b, image: good}"

		each     = "object.spec.containers.all(c, c.image == 'good' && !has(c.tty))"
		filtered = "object.spec.containers.filter(c, c.image != 'good').size() == 0"
		counted  = "object.spec.containers.filter(c, c.image == 'good').size() == object.spec.containers.size()"
	)
	finalized := strings.Replace(pod(badA), "name: web", "name: web, finalizers: [example.com/hold]", 1)
	for _, c := range []struct {
		name, expression, old, new string
		want                       Verdict
	}{
		{"a finalizer goes", each, finalized, pod(badA), Allowed},
		{"a finalizer goes despite an error", "object.metadata.labels.owner != ''", finalized, pod(badA), Allowed},
		{"a good container is put first", each, pod(badA), pod(goodB + "," + badA), Allowed},
		{"one of two is fixed", each, pod(badA + "," + badB), pod(goodA + "," + badB), Allowed},
		{"the offender changes elsewhere", each, pod(badA), pod("{name: a, image: bad, stdin: true}"), Allowed},
		{"another label is added", "'owner' in object.metadata.labels", "{metadata: {labels: {a: b}}}", "{metadata: {labels: {a: b, c: d}}}", Allowed},
		{"a good container is added, by filter", filtered, pod(badA), pod(badA + "," + goodB), Allowed},

		{"the object was in order", each, pod(goodA), pod(badA), Denied},
		{"a second container breaks the rule", each, pod(badA + "," + goodB), pod(badA + "," + badB), Denied},
		{"a second breaks it, by filter", filtered, pod(badA + "," + goodB), pod(badA + "," + badB), Denied},
		{"a second breaks it, by count", counted, pod(badA + "," + goodB), pod(badA + "," + badB), Denied},
		{"the offender breaks another term", each, pod(badA), pod("{name: a, image: bad, tty: true}"), Denied},
		{"the offending value changes", each, pod(badA), pod("{name: a, image: worse}"), Denied},
		{"a list that is read whole grows", "sets.contains(['a'], object.add)", "{add: [b]}", "{add: [b, c]}", Denied},
		{"the rule is about the caller", "request.userInfo.username == 'operator' || " + each, pod(badA), pod(badA), Denied},
		{"the rule is about the old object", "oldObject == null || !has(oldObject.spec)", pod(badA), pod(badA), Denied},
		{"the rule is about updating", "request.operation != 'UPDATE'", pod(badA), pod(badA), Denied},
	} {
		result := podChange(c.old, c.new).review(t, validateSet(t, validationOf(c.expression)))
		assert.Equal(t, c.want, result.Verdict(), c.name)
	}

	for name, spec := range map[string]string{
		"the rule judges only updates":     strings.Replace(onPods, `["*"]`, "[UPDATE]", 1),
		"the selector did not choose it":   strings.Replace(onPods, "{", "{objectSelector: {matchLabels: {tier: web}}, ", 1),
		"the condition did not hold on it": onPods + `, matchConditions: [{name: a, expression: has(object.metadata.labels)}]`,
	} {
		set := railSet(t, "validate: {"+spec+", "+validationOf("false")+"}", Options{})
		result := podChange("{metadata: {}}", "{metadata: {labels: {tier: web}}}").review(t, set)
		assert.Equal(t, Denied, result.Verdict(), name)
	}
}

func TestErrorsFollowTheFailurePolicy(t *testing.T) {
	const message = "expression 'object.spec.a == 1' resulted in error: no such key: spec"
	for rail, want := range map[string]Verdict{"action: Deny": Denied, "action: Warn": Warned, "failurePolicy: Ignore": Allowed} {
		result := podChange("", "{}").review(t, railSet(t, rail+", validate: {"+onPods+", "+validationOf("object.spec.a == 1")+"}", Options{}))
		assert.Equal(t, want, result.Verdict(), rail)
		reported := slices.Concat(result.Violations, result.Ignored)
		require.Len(t, reported, 1)
		assert.Equal(t, message, reported[0].Message)
		assert.True(t, reported[0].Error)
	}
}

func TestEveryOperationTakesNullObjects(t *testing.T) {
	set := validateSet(t, validationOf("object != null && oldObject != null"))
	for _, operation := range []admissionv1.Operation{admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect} {
		for _, request := range []railRequest{podChange("", ""), podChange("{}", ""), podChange("", "{}")} {
			request.operation = operation
			assert.Equal(t, "not allowed", request.messages(t, set), operation)
		}
	}
}

func TestWhatNeedsAClusterIsNotEvaluatedOffline(t *testing.T) {
	set := railSet(t, `lookups: [{name: maps, apiVersion: v1, resource: configmaps}], validate: {`+onPods+`,
		variables: [{name: may, expression: "authorizer.requestResource.check('get').allowed()"}],
		validations: [{expression: "!variables.may"}, {expression: "variables.may"}, {expression: "lookups.maps.size() == 0"},
			{expression: "namespaceObject.metadata.labels['kubernetes.io/metadata.name'] == 'shop'"}]}`, Options{})
	result := podChange("", "{}").review(t, set)
	assert.Empty(t, result.Violations)
	var reasons []string
	for _, v := range result.NotEvaluated {
		_, reason, _ := strings.Cut(v.Message, "error: ")
		reasons = append(reasons, reason)
	}
	assert.Equal(t, []string{"authorizer: needs a live cluster", "authorizer: needs a live cluster", "lookups.maps: needs a live cluster"}, reasons)
}
