package engine

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
)

func railWithException(t *testing.T, exception string) *api.Policy {
	return railSource(t, `
guardRails:
- {name: locked, protect: {namespaces: ["*"], resources: [{apiGroups: ["*"], resources: [pods, deployments, nodes]}]}}
- {name: other, protect: {namespaces: [infra]}}
exceptions: [{`+exception+`}]`)
}

func TestExceptionsExcuseWhatMatchesEveryField(t *testing.T) {
	pod := func(resource, kind, namespace, name, user string, groups ...string) railRequest {
		return railRequest{resource: resource, kind: kind, namespace: namespace, name: name, user: user, groups: groups, oldObject: `{metadata: {name: db-0}}`}
	}
	for fields, cases := range map[string]struct{ excused, denied []railRequest }{
		`namespaces: ["*"]`: {
			excused: []railRequest{pod("pods", "Pod", "a", "x", "")},
			denied:  []railRequest{pod("nodes", "Node", "", "x", ""), pod("pods", "Pod", "infra", "x", "")},
		},
		`objects: [{kind: Pod, name: "db-*"}]`: {
			excused: []railRequest{pod("pods", "Pod", "a", "db-1", ""), pod("pods", "Pod", "a", "", ""), pod("pods/eviction", "Eviction", "a", "db-1", "")},
			denied:  []railRequest{pod("pods", "Pod", "a", "web", ""), pod("deployments.apps/scale", "Scale", "a", "db-1", "")},
		},
		`namespaces: [a], subjects: {users: [operator], groups: [team-a], serviceAccounts: ["ci/*"]}`: {
			excused: []railRequest{
				pod("pods", "Pod", "a", "x", "operator"), pod("pods", "Pod", "a", "x", "", "team-a"), pod("pods", "Pod", "a", "x", "system:serviceaccount:ci:x"),
			},
			denied: []railRequest{pod("pods", "Pod", "a", "x", ""), pod("pods", "Pod", "b", "x", "operator")},
		},
	} {
		compiled, errs := Compile(railWithException(t, "guardRail: locked, owner: team-a, reason: migrating, expires: 2999-01-01, "+fields))
		require.Empty(t, errs)
		set := NewSet([]Member{{Policy: compiled}}, Options{})
		elsewhere := NewSet([]Member{{Policy: compiled, Assignment: &api.Assignment{SkippedExceptions: []uint32{0}}}}, Options{})
		for _, request := range cases.excused {
			assert.Empty(t, request.messages(t, set), "%s\n%+v", fields, request)
			assert.NotEmpty(t, request.messages(t, elsewhere), "in a cluster that it does not choose: %s\n%+v", fields, request)
		}
		for _, request := range cases.denied {
			assert.NotEmpty(t, request.messages(t, set), "%s\n%+v", fields, request)
		}
	}
}

func TestExceptionsEndByTheClock(t *testing.T) {
	for expires, end := range map[string]time.Time{
		"2027-06-30":                time.Date(2027, 7, 1, 0, 0, 0, 0, time.UTC),
		"2027-06-30T18:00:00+02:00": time.Date(2027, 6, 30, 16, 0, 0, 0, time.UTC),
	} {
		compiled, errs := Compile(railWithException(t, `guardRail: locked, namespaces: [a], owner: team-a, reason: migrating, expires: "`+expires+`"`))
		require.Empty(t, errs)
		now := end.Add(-time.Nanosecond)
		set := NewSet([]Member{{Policy: compiled}}, Options{Now: func() time.Time { return now }})
		request := railRequest{resource: "pods", namespace: "a", object: `{}`}
		assert.Empty(t, request.messages(t, set), expires)
		now = end
		assert.NotEmpty(t, request.messages(t, set), expires)
	}
}

func TestBadExceptionsAreRefused(t *testing.T) {
	_, errs := Compile(railWithException(t, `guardRail: lock, expires: "30/06/2027"}, {guardRail: locked, subjects: {}, objects: [{kind: pods}], owner: a, reason: b, expires: "2020-01-01"`))
	var got []string
	for _, err := range errs {
		got = append(got, err.Error())
	}
	assert.Equal(t, []string{
		`spec.exceptions[0].guardRail: Invalid value: "lock": must name a guard rail or a ValidatingAdmissionPolicy of this policy`,
		`spec.exceptions[0]: Required value: give namespaces, objects, subjects or clusters`,
		`spec.exceptions[0].owner: Required value: say who answers for this exception`,
		`spec.exceptions[0].reason: Required value: say why it is needed`,
		`spec.exceptions[0].expires: Invalid value: "30/06/2027": must be a day such as 2027-06-30, or a time such as 2027-06-30T18:00:00Z`,
		`spec.exceptions[1].subjects: Required value: give users, groups or serviceAccounts`,
		`spec.exceptions[1].objects[0].kind: Invalid value: "pods": must be a kind as in a manifest, such as Deployment`,
		`spec.exceptions[1].objects[0].name: Invalid value: "": must be a name, or a prefix ending in *`,
	}, got)
}
