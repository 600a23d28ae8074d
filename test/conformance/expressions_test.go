package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/test/generate"
)

const widgetsPath = "/apis/example.com/v1/namespaces/%s/widgets"

// aboutTheCluster are conditions that read more than the objects.
var aboutTheCluster = []string{
	"namespaceObject.metadata.labels.team == 'a'",
	"has(namespaceObject.metadata.annotations)",
	"namespaceObject.status.phase == 'Active'",
	"request.userInfo.username == 'user-1'",
	"'system:authenticated' in request.userInfo.groups",
	"has(request.subResource)",
	"request.dryRun",
	"request.options.kind == 'CreateOptions'",
	"authorizer.requestResource.check('delete').allowed()",
	"authorizer.serviceAccount('red', 'default').group('').resource('secrets').check('get').allowed()",
}

func widget(g *generate.Generator, namespace, name string, labels fields) fields {
	return fields{
		"apiVersion": "example.com/v1", "kind": "Widget", "spec": json.RawMessage(g.Object(false)),
		"metadata": fields{"namespace": namespace, "name": name, "labels": labels},
	}
}

// compareExpressions gives each policy objects of its own, by a label, so that each answer is about one policy.
func compareExpressions(t *testing.T, s *apiServer) {
	g := generate.New(*seed)
	var params []fields
	for i, namespace := range []string{"red", "red", "blue"} {
		params = append(params, widget(g, namespace, fmt.Sprintf("params-%d", i%2), fields{"role": "params"}))
		s.create(t, fmt.Sprintf(widgetsPath, namespace), params[i])
	}
	sources, namespaceOf := make([]native, *cases), make([]string, *cases)
	for i := range sources {
		sources[i], namespaceOf[i] = generatePolicy(g, fmt.Sprintf("e%d", i), params), generate.OneOf(g, "red", "red", "blue", "plain")
		s.create(t, fmt.Sprintf(widgetsPath, namespaceOf[i]), widget(g, namespaceOf[i], sources[i].name, fields{"case": sources[i].name}))
	}
	compiled := make([]*engine.Policy, *cases)
	for i, source := range sources {
		compiled[i] = s.install(t, source, "")
	}
	s.settle(t)

	outcomes := map[string]int{}
	for i, source := range sources {
		if compiled[i] == nil {
			outcomes["refused"]++
			continue
		}
		path, labels := fmt.Sprintf(widgetsPath, namespaceOf[i]), fields{"case": source.name}
		for _, method := range []string{http.MethodPost, http.MethodPost, http.MethodPatch, http.MethodPatch, http.MethodPatch, http.MethodDelete} {
			target, body := path+"/"+source.name, any(nil)
			switch method {
			case http.MethodPost:
				target, body = path, widget(g, namespaceOf[i], "web", labels)
			case http.MethodPatch:
				body = []fields{{"op": "replace", "path": "/spec", "value": json.RawMessage(g.Object(false))}}
			}
			var a answer
			await(t, "the parameters", func() bool {
				a = s.call(t, generate.OneOf(g, "user-0", "user-1"), method, target+"?dryRun=All", body)
				return !strings.Contains(a.status.Message, "not yet synced") && !strings.Contains(a.status.Message, "failed to find resource")
			})
			result := s.judge(t, a, compiled[i])
			requireSameAnswer(t, a, result, fmt.Sprintf("policy: %s\nbinding: %s\nreview: %s", toJSON(t, source.policy), toJSON(t, source.binding), a.review))
			outcomes[string(result.Verdict())]++
			if slices.ContainsFunc(result.Violations, func(v engine.Violation) bool { return v.Error }) {
				outcomes["error"]++
			}
		}
	}
	t.Log(outcomes)
	for _, outcome := range []string{"allow", "warn", "deny", "error"} {
		assert.Greater(t, outcomes[outcome], *cases/5, "too few requests end in %s", outcome)
	}
}

func generatePolicy(g *generate.Generator, name string, params []fields) native {
	n := native{name: name, policy: fields{
		"failurePolicy": generate.OneOf(g, "Fail", "Fail", "Ignore"),
		"matchConstraints": fields{
			"resourceRules":  []fields{{"apiGroups": []string{"example.com"}, "apiVersions": []string{"v1"}, "operations": []string{"*"}, "resources": []string{"widgets"}}},
			"objectSelector": fields{"matchLabels": fields{"case": name}},
		},
	}, binding: fields{"validationActions": generate.OneOf(g, []string{"Warn"}, []string{"Warn", "Audit"}, []string{"Deny"})}}
	either := "(object == null ? oldObject : object).spec"
	g.Roots = []string{either, either, either, "object.spec", "object.spec", "oldObject.spec"}
	g.Names = []generate.Name{{Text: "(" + generate.OneOf(g, aboutTheCluster...) + ")", Type: generate.Bool}}
	if g.IntN(3) == 0 {
		n.params, n.policy["paramKind"] = params, fields{"apiVersion": "example.com/v1", "kind": "Widget"}
		g.Roots = append(g.Roots, "params.spec", "params.spec", "params.spec")
		ref := generate.OneOf(g, fields{"name": "params-0"}, fields{"name": "params-1"}, fields{"selector": fields{"matchLabels": fields{"role": "params"}}})
		ref["parameterNotFoundAction"], ref["namespace"] = generate.OneOf(g, "Allow", "Deny"), generate.OneOf(g, "", "red")
		if g.IntN(8) > 0 {
			n.binding["paramRef"] = ref
		}
	}
	var conditions, variables, validations []fields
	for i := range generate.OneOf(g, 0, 0, 0, 1, 2) {
		conditions = append(conditions, fields{"name": fmt.Sprint("c", i), "expression": shortExpression(g, generate.Bool, 1)})
	}
	for i := range g.IntN(3) {
		kind := generate.OneOf(g, generate.Bool, generate.String, generate.Items, generate.Strings, generate.Item, generate.Int)
		variables = append(variables, fields{"name": fmt.Sprint("v", i), "expression": shortExpression(g, kind, 1)})
		g.Names = append(g.Names, generate.Name{Text: fmt.Sprint("variables.v", i), Type: kind})
	}
	for i := range 1 + g.IntN(3) {
		v := fields{"expression": shortExpression(g, generate.Bool, 1+g.IntN(2)), "reason": generate.OneOf(g, "Invalid", "Forbidden", "RequestEntityTooLarge")}
		if g.IntN(4) > 0 {
			v["message"] = fmt.Sprintf(" validation %d ", i)
		}
		if g.IntN(3) == 0 {
			v["messageExpression"] = "string(" + shortExpression(g, generate.String, 1) + ")"
		}
		validations = append(validations, v)
	}
	if g.IntN(8) == 0 {
		n.policy["auditAnnotations"] = []fields{{"key": "note", "valueExpression": "string(" + shortExpression(g, generate.String, 1) + ")"}}
	}
	n.policy["matchConditions"], n.policy["variables"], n.policy["validations"] = conditions, variables, validations
	return n
}

// shortExpression keeps a request's warnings below the 4 KB at which the API server cuts them.
func shortExpression(g *generate.Generator, kind generate.Type, depth int) string {
	for {
		if source := g.Expression(kind, depth); len(source) < 250 {
			return source
		}
	}
}

// goType is a Go type's name in an error, which differs between Kubernetes releases.
var goType = regexp.MustCompile(`(invalid qualifier type: |got '|comprehension range type: )[^,]*`)

func portable(message string) string { return goType.ReplaceAllString(message, "$1") }

func requireSameAnswer(t *testing.T, a answer, result engine.Result, about string) {
	t.Helper()
	var want, warnings, denials []string
	for _, warning := range a.warnings {
		want = append(want, portable(warning))
	}
	for _, v := range result.Violations {
		warning := fmt.Sprintf("Validation failed for ValidatingAdmissionPolicy '%s' with binding '%s': %s", v.Rule, v.Binding, v.Message)
		// The API server drops a warning with a line break in it.
		if _, err := utilnet.NewWarningHeader(299, "-", warning); err == nil && v.Action == engine.Warn {
			warnings = append(warnings, portable(warning))
		}
		if v.Action == engine.Deny {
			denials = append(denials, fmt.Sprintf("%s: %s", v.Reason, portable(v.Message)))
		}
	}
	slices.Sort(want)
	slices.Sort(warnings)
	require.Equal(t, slices.Compact(want), slices.Compact(warnings), about)
	require.Empty(t, result.NotEvaluated, about)
	if a.code < http.StatusBadRequest {
		require.Empty(t, denials, about)
		return
	}
	_, message, _ := strings.Cut(a.status.Message, "denied request: ")
	denial := fmt.Sprintf("%s: %s", a.status.Reason, portable(message))
	require.Contains(t, denials, denial, "%s\n%s", a.status.Message, about)
	// Parameters that a selector chooses come in any order.
	if !strings.Contains(about, `"selector"`) {
		_, code := result.Status()
		require.Equal(t, []any{denial, a.code}, []any{denials[0], int(code)}, about)
	}
}
