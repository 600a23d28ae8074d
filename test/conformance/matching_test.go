package main

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/test/generate"
)

// policiesPerUser is how many policies answer one request, as many as its warnings have room for.
const policiesPerUser = 15

// collection is where objects of one kind are kept.
type collection struct {
	path, apiVersion, kind string
	hasStatus              bool
}

var collections = []collection{
	{"/apis/example.com/v1/namespaces/red/widgets", "example.com/v1", "Widget", true},
	{"/apis/example.com/v2/namespaces/blue/widgets", "example.com/v2", "Widget", true},
	{"/api/v1/namespaces/red/configmaps", "v1", "ConfigMap", false},
	{"/api/v1/namespaces/plain/configmaps", "v1", "ConfigMap", false},
	{"/api/v1/namespaces", "v1", "Namespace", true},
	{"/apis/rbac.authorization.k8s.io/v1/clusterroles", "rbac.authorization.k8s.io/v1", "ClusterRole", false},
	{"/apis/networking.k8s.io/v1/namespaces/red/networkpolicies", "networking.k8s.io/v1", "NetworkPolicy", false},
}

var labelSets = []fields{{}, {"team": "a"}, {"team": "b", "tier": "web"}}

func (c collection) object(name string, labels fields) fields {
	return fields{"apiVersion": c.apiVersion, "kind": c.kind, "metadata": fields{"name": name, "labels": labels}}
}

var warnedBy = regexp.MustCompile(`ValidatingAdmissionPolicy '(m\d+)'`)

// compareMatching installs policies that object to everything that they match.
func compareMatching(t *testing.T, s *apiServer) {
	g := generate.New(*seed)
	s.populate(t, collections)
	byUser := map[string][]*engine.Policy{}
	var users []string
	for i := range *cases {
		user := fmt.Sprint("user-m", i/policiesPerUser)
		compiled := s.install(t, generateObjector(g, fmt.Sprint("m", i), user), "")
		require.NotNil(t, compiled)
		users, byUser[user] = append(users, user), append(byUser[user], compiled)
	}
	s.settle(t)

	matches, converted := 0, 0
	for range 5 * *cases {
		user := generate.OneOf(g, users...)
		method, path, body := generateRequest(g, collections)
		a := s.call(t, user, method, path, body)
		require.Less(t, a.code, http.StatusBadRequest, a.status.Message)
		var want, got []string
		for _, match := range warnedBy.FindAllStringSubmatch(strings.Join(a.warnings, "\n"), -1) {
			want = append(want, match[1])
		}
		// A policy on another version matches too, but only a cluster can convert the object for it.
		result := s.judge(t, a, byUser[user]...)
		for _, v := range slices.Concat(result.Violations, result.NotEvaluated) {
			got = append(got, v.Rule)
		}
		require.ElementsMatch(t, want, got, "%s %s: %s", method, path, a.review)
		matches, converted = matches+len(got), converted+len(result.NotEvaluated)
	}
	t.Logf("%d matches, %d of them through another version", matches, converted)
	assert.Greater(t, matches, *cases)
	assert.Positive(t, converted)
}

func (s *apiServer) populate(t *testing.T, collections []collection) {
	for _, c := range collections {
		s.create(t, c.path, c.object("one", labelSets[1]))
		s.create(t, c.path, c.object("two", labelSets[2]))
	}
}

// generateObjector returns a policy that warns one user of every request that it matches.
func generateObjector(g *generate.Generator, name, user string) native {
	return native{name: name, policy: fields{
		"matchConstraints": generateMatch(g, 1+g.IntN(2)),
		"matchConditions":  []fields{{"name": "user", "expression": fmt.Sprintf("request.userInfo.username == %q", user)}},
		"validations":      []fields{{"expression": "false"}},
	}, binding: fields{"validationActions": []string{"Warn"}, "matchResources": generateMatch(g, generate.OneOf(g, 0, 0, 1))}}
}

// generateRequest returns a dry run on a populated collection.
func generateRequest(g *generate.Generator, collections []collection) (method, path string, body any) {
	c, labels := generate.OneOf(g, collections...), generate.OneOf(g, labelSets...)
	method, path = http.MethodDelete, c.path+"/"+generate.OneOf(g, "one", "two")
	switch g.IntN(5) {
	case 0:
		method, path, body = http.MethodPost, c.path, c.object("three", labels)
	case 1:
		method, body = http.MethodPatch, []fields{{"op": "replace", "path": "/metadata/labels", "value": labels}}
	case 2:
		if c.hasStatus {
			method, path, body = http.MethodPatch, path+"/status", []fields{}
		}
	case 3:
		if c.kind != "Namespace" {
			return method, c.path + "?dryRun=All&fieldSelector=metadata.name%3Done", nil
		}
	}
	return method, path + "?dryRun=All", body
}

func generateMatch(g *generate.Generator, rules int) fields {
	selectors := []fields{
		nil, nil, nil, nil, {}, {"matchLabels": fields{"team": "a"}},
		{"matchExpressions": []fields{{"key": "team", "operator": "NotIn", "values": []string{"a"}}}},
		{"matchExpressions": []fields{{"key": "tier", "operator": generate.OneOf(g, "Exists", "DoesNotExist")}}},
		{"matchExpressions": []fields{{"key": "kubernetes.io/metadata.name", "operator": "In", "values": []string{"red", "one", "three"}}}},
	}
	return fields{
		"resourceRules": generateRules(g, rules), "excludeResourceRules": generateRules(g, generate.OneOf(g, 0, 0, 1)),
		"namespaceSelector": generate.OneOf(g, selectors...), "objectSelector": generate.OneOf(g, selectors...),
		"matchPolicy": generate.OneOf[any](g, nil, "Equivalent", "Exact"),
	}
}

func generateRules(g *generate.Generator, count int) (rules []fields) {
	pick := func(choices ...string) []string { return strings.Split(generate.OneOf(g, choices...), ",") }
	for range count {
		rules = append(rules, fields{
			"apiGroups":     pick("*", "*", "", "example.com", "networking.k8s.io", ",example.com,rbac.authorization.k8s.io"),
			"apiVersions":   pick("*", "v1", "v1", "v2", "v1,v2"),
			"operations":    pick("*", "*", "CREATE,UPDATE", "DELETE", "UPDATE"),
			"resources":     pick("*", "*/*", "*/*", "widgets,configmaps", "widgets/*,namespaces", "*/status", "namespaces/status,clusterroles,widgets"),
			"scope":         generate.OneOf[any](g, nil, nil, "*", "Namespaced", "Cluster"),
			"resourceNames": generate.OneOf(g, nil, nil, nil, []string{"one", "three"}),
		})
	}
	return rules
}
