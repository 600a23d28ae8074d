package engine

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
)

func railJSON(t testing.TB, text string) []byte {
	t.Helper()
	if text == "" {
		return nil
	}
	converted, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err, text)
	return converted
}

// railSource reads a policy's spec.
func railSource(t testing.TB, spec string) *api.Policy {
	t.Helper()
	source := &api.Policy{Name: "test", Spec: &api.PolicySpec{}}
	require.NoError(t, protojson.Unmarshal(railJSON(t, spec), source.Spec))
	return source
}

// railSet compiles one guard rail, given as the fields of a flow mapping.
func railSet(t testing.TB, rail string, options Options) *Set {
	t.Helper()
	compiled, errs := Compile(railSource(t, "guardRails: [{name: rule, "+rail+"}]"))
	require.Empty(t, errs)
	return NewSet([]Member{{Policy: compiled}}, options)
}

// railRequest is a request in short. The operation follows from the objects, and the user is dev unless given.
type railRequest struct {
	// resource is as in "deployments.apps/scale".
	resource, kind    string
	namespace, name   string
	object, oldObject string
	operation         admissionv1.Operation
	user              string
	groups            []string
}

func (r railRequest) admissionRequest(t testing.TB) *admissionv1.AdmissionRequest {
	resource, subresource, _ := strings.Cut(r.resource, "/")
	resource, group, _ := strings.Cut(resource, ".")
	request := &admissionv1.AdmissionRequest{
		UID: "1", Operation: r.operation, Namespace: r.namespace, Name: r.name, SubResource: subresource,
		Kind:     metav1.GroupVersionKind{Group: group, Version: "v1", Kind: r.kind},
		Resource: metav1.GroupVersionResource{Group: group, Version: "v1", Resource: resource},
		UserInfo: authenticationv1.UserInfo{Username: r.user, Groups: r.groups},
		Object:   runtime.RawExtension{Raw: railJSON(t, r.object)}, OldObject: runtime.RawExtension{Raw: railJSON(t, r.oldObject)},
	}
	if r.user == "" {
		request.UserInfo.Username = "dev"
	}
	switch {
	case r.operation != "":
	case r.oldObject == "":
		request.Operation = admissionv1.Create
	case r.object == "":
		request.Operation = admissionv1.Delete
	default:
		request.Operation = admissionv1.Update
	}
	return request
}

func (r railRequest) review(t testing.TB, set *Set) Result {
	t.Helper()
	request, err := NewRequest(r.admissionRequest(t))
	require.NoError(t, err)
	return set.Review(t.Context(), request, AllHooks)
}

// messages returns the violations' messages, a line each.
func (r railRequest) messages(t testing.TB, set *Set) string {
	t.Helper()
	var lines []string
	for _, violation := range r.review(t, set).Violations {
		require.False(t, violation.Error, violation.Message)
		lines = append(lines, violation.Message)
	}
	return strings.Join(lines, "\n")
}

func TestBadGuardRailsAreRefused(t *testing.T) {
	var many []string
	for range 600 {
		many = append(many, strings.Repeat("a", 60))
	}
	manyNames, err := json.Marshal(many)
	require.NoError(t, err)

	const validate = `validate: {matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}, validations: [{expression: "true"}]}`
	for rail, want := range map[string]string{
		`action: Deny`:                                  `: Required value: give one of protect, destinations, podSecurity and validate`,
		`destinations: {}, protect: {}`:                 `.protect: Forbidden: this guard rail already has destinations; give each its own`,
		`destinations: {}, excludeNamespaces: ["*-ci"]`: `.excludeNamespaces[0]: Invalid value: "*-ci": must be a namespace's name, or a prefix ending in * such as "team-*"`,

		`protect: {allow: {users: [a]}}`:                                                        `.protect: Required value: give namespaces, namespaceSelector, resources or crdGroups`,
		`protect: {namespaces: [a, ""]}`:                                                        `.protect.namespaces[1]: Invalid value: ""`,
		`protect: {namespaceSelector: {}}`:                                                      `.protect.namespaceSelector: Required value: give matchLabels or matchExpressions`,
		`protect: {namespaceSelector: {matchExpressions: [{key: a, operator: In}]}}`:            `.protect.namespaceSelector.matchExpressions[0].values: Required value`,
		`protect: {crdGroups: [apps]}`:                                                          `.protect.crdGroups[0]: Invalid value: "apps": must be an API group such as "example.com"`,
		`protect: {resources: [{resources: [secrets]}]}`:                                        `.protect.resources[0].apiGroups: Required value: the core group is ""`,
		`protect: {resources: [{apiGroups: [apps/v1], resources: [deployments]}]}`:              `.protect.resources[0].apiGroups[0]: Invalid value: "apps/v1": must be an API group without a version`,
		`protect: {resources: [{apiGroups: [""], resources: [Secret]}]}`:                        `.protect.resources[0].resources[0]: Invalid value: "Secret": must be a plural name in lower case`,
		`protect: {resources: [{apiGroups: ["*", apps], resources: [pods]}]}`:                   `.protect.resources[0].apiGroups: Invalid value: ["*","apps"]: "*" must stand alone`,
		`protect: {resources: [{apiGroups: [admissionregistration.k8s.io], resources: ["*"]}]}`: `.protect.resources[0].apiGroups[0]: Forbidden: the API server calls no webhook`,
		`protect: {resources: [{apiGroups: [""], resources: [events]}]}`:                        `.protect.resources[0].resources: Forbidden: Events and Lease updates never reach the webhook`,
		`protect: {namespaces: [a], allow: {serviceAccounts: [deployer]}}`:                      `.protect.allow.serviceAccounts[0]: Invalid value: "deployer": must be NAMESPACE/NAME or NAMESPACE/*`,
		`protect: {namespaces: [a], allow: {serviceAccounts: ["*/deployer"]}}`:                  `.protect.allow.serviceAccounts[0]: Invalid value`,
		`protect: {namespaces: [a], allow: {groups: ["team-*"]}}`:                               `.protect.allow.groups[0]: Invalid value: "team-*": must be a group's whole name`,
		`protect: {namespaces: ` + string(manyNames) + `}`:                                      `.protect: Invalid value: becomes a condition longer than the limit of 32 KiB`,

		`podSecurity: {}`: `.podSecurity.level: Unsupported value: "": supported values: "privileged", "baseline", "restricted"`,
		`podSecurity: {level: baseline, version: "1.34"}`: `.podSecurity.version: Invalid value: "1.34": must be latest or a minor version such as v1.34`,

		`destinations: {denyCIDRs: [10.0.0.1]}`:              `.destinations.denyCIDRs[0]: Invalid value: "10.0.0.1": must be a range such as 10.0.0.0/8, or 10.0.0.1/32 for one address`,
		`destinations: {allowCIDRs: [10.0.0.1/8]}`:           `.destinations.allowCIDRs[0]: Invalid value: "10.0.0.1/8": is ambiguous: write 10.0.0.0/8 for the range or 10.0.0.1/32 for one address`,
		`destinations: {denyCIDRs: ["::ffff:10.0.0.0/104"]}`: `.destinations.denyCIDRs[0]: Invalid value: "::ffff:10.0.0.0/104": must be written as an IPv4 range`,

		`destinations: {}, lookups: [{name: a, apiVersion: v1, resource: pods}]`:    `.lookups: Forbidden: only a validate rule reads look-ups`,
		validate + `, lookups: [{name: a-b, apiVersion: v1, resource: pods}]`:       `.lookups[0].name: Invalid value: "a-b": must be a CEL identifier`,
		validate + `, lookups: [{name: a, apiVersion: apps, resource: daemonsets}]`: `.lookups[0].apiVersion: Invalid value: "apps"`,
		validate + `, lookups: [{name: a, apiVersion: v1, resource: secrets}]`:      `.lookups[0].resource: Forbidden: Secrets cannot be looked up`,
	} {
		_, errs := Compile(railSource(t, "guardRails: [{name: rule, "+rail+"}]"))
		assert.ErrorContains(t, errs.ToAggregate(), "spec.guardRails[0]"+want, "%.200s", rail)
	}
}
