package main

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// compareValidity changes one field at a time of a valid policy or binding.
func compareValidity(t *testing.T, s *apiServer) {
	const rule = `{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}`
	var policies, bindings []fields
	for _, change := range []string{
		`apiGroups: []`, `apiGroups: ["*", apps]`, `apiGroups: [Apps_]`, `apiVersions: []`, `apiVersions: [""]`, `apiVersions: ["*", v1]`,
		`operations: []`, `operations: [create]`, `operations: ["*", CREATE]`, `operations: [CONNECT, CONNECT]`, `resources: []`, `resources: [""]`,
		`resources: ["*", pods]`, `resources: [pods, "*"]`, `resources: ["*", pods/exec]`, `resources: ["*/*", pods]`, `resources: [pods/*, pods/exec]`,
		`resources: [pods/exec, pods/*]`, `resources: [pods/*, pods]`, `resources: ["*/status", pods/status]`, `resources: [pods, pods]`,
		`scope: Everywhere`, `scope: Cluster`, `resourceNames: [a, a]`, `resourceNames: [a/b]`, `resourceNames: [".."]`, `resourceNames: ["A:b"]`,
	} {
		changed := fromYAML(t, rule)
		maps.Copy(changed, fromYAML(t, change))
		policies = append(policies, fields{"matchConstraints": fields{"resourceRules": []fields{changed}}})
		bindings = append(bindings, fields{"matchResources": fields{"excludeResourceRules": []fields{changed}}})
	}
	for _, source := range []string{
		``, ` `, `1`, `object.spec.on`, `bool(object.spec.on)`, `object.`, `params.a == 1`, `variables.a == 1`, `request.uid == ''`, `request.namespace == ''`,
		`namespaceObject.metadata.UID == ''`, `namespaceObject.kind == ''`, `[1, 'a'].size() == 2`, `'a'.matches('(')`, `'a'.find('(') == ''`,
		`int('a') == 1`, `duration('soon') > duration('1s')`, `quantity('many').isInteger()`, `1 < 1.5`, `1 == 1.0`, `jsonpatch.escapeKey('a') == 'a'`,
		`authorizer.path('/').check('get').allowed()`, `cel.bind(a, 1, a == 1)`, "true &&\ntrue", `null`, `'a'`, `object.a ? 'a' : null`,
		`string(authorizer.path('/').check('get').allowed())`,
	} {
		policies = append(policies,
			fields{"validations": []fields{{"expression": source}}},
			fields{"validations": []fields{{"expression": "true", "messageExpression": source}}},
			fields{"matchConditions": []fields{{"name": "a", "expression": source}}},
			fields{"variables": []fields{{"name": "a", "expression": source}}},
			fields{"auditAnnotations": []fields{{"key": "a", "valueExpression": source}}})
	}
	for _, change := range []string{
		`failurePolicy: fail`, `failurePolicy: Ignore`, `matchConstraints: null`, `matchConstraints: {}`, `validations: []`,
		`{validations: [], auditAnnotations: [{key: a, valueExpression: "'a'"}]}`,
		`matchConstraints: {resourceRules: [` + rule + `], matchPolicy: Similar}`,
		`matchConstraints: {resourceRules: [` + rule + `], objectSelector: {matchLabels: {"a b": c}}}`,
		`matchConstraints: {resourceRules: [` + rule + `], namespaceSelector: {matchExpressions: [{key: a, operator: In}]}}`,
		`validations: [{expression: "true", message: " "}]`, `validations: [{expression: "true", message: "a\nb"}]`, `validations: [{expression: "true", message: "a\n"}]`,
		`validations: [{expression: "true", reason: Unauthorized}]`, `validations: [{expression: "true", reason: Conflict}]`,
		`variables: [{name: a-b, expression: "1"}]`, `variables: [{name: namespace, expression: "1"}]`, `variables: [{name: "", expression: "1"}]`,
		`variables: [{name: a, expression: variables.b}, {name: b, expression: "1"}]`,
		`{variables: [{name: a, expression: "true"}], matchConditions: [{name: a, expression: variables.a}]}`,
		`{variables: [{name: a, expression: "true"}], validations: [{expression: variables.a}]}`,
		`{variables: [{name: a, expression: "[true]"}], validations: [{expression: "variables.a[0]"}]}`,
		`{variables: [{name: a, expression: "optional.of(true)"}], validations: [{expression: "variables.a.value()"}]}`,
		`matchConditions: [{name: "a b", expression: "true"}]`, `matchConditions: [{name: a, expression: "true"}, {name: a, expression: "true"}]`,
		`auditAnnotations: [{key: a/b, valueExpression: "'a'"}]`, `auditAnnotations: [{key: a, valueExpression: "'a'"}, {key: a, valueExpression: "'a'"}]`,
		`auditAnnotations: [{key: a, valueExpression: "'` + strings.Repeat("a", 5<<10) + `'"}]`,
		`paramKind: {apiVersion: v1, kind: ConfigMap}`, `paramKind: {kind: ConfigMap}`, `paramKind: {apiVersion: v1}`, `paramKind: {apiVersion: a/b/c, kind: A}`,
	} {
		policies = append(policies, fromYAML(t, change))
	}
	for _, change := range []string{
		`validationActions: []`, `validationActions: [Deny, Warn]`, `validationActions: [Deny, Audit]`, `validationActions: [Warn, Warn]`, `validationActions: [deny]`,
		`paramRef: {name: a}`, `paramRef: {name: a, parameterNotFoundAction: Deny}`, `paramRef: {name: a, parameterNotFoundAction: Warn}`,
		`paramRef: {parameterNotFoundAction: Deny}`, `paramRef: {name: a, selector: {}, parameterNotFoundAction: Deny}`, `paramRef: {selector: {}, parameterNotFoundAction: Allow}`,
	} {
		bindings = append(bindings, fromYAML(t, change))
	}

	valid := 0
	for i, change := range append(policies, bindings...) {
		n := native{
			name: "validity", binding: fields{"validationActions": []string{"Deny"}},
			policy: fromYAML(t, `{matchConstraints: {resourceRules: [`+rule+`]}, validations: [{expression: "true"}]}`),
		}
		if i < len(policies) {
			maps.Copy(n.policy, change)
		} else {
			maps.Copy(n.binding, change)
		}
		t.Run("", func(t *testing.T) {
			if s.install(t, n, "?dryRun=All") != nil {
				valid++
			}
		})
	}
	t.Logf("%d of %d are valid", valid, len(policies)+len(bindings))
	assert.Greater(t, valid, 30)
}
