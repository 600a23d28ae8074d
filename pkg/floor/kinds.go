package floor

import (
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

// kind is a sort of request that the floor names. Empty fields match everything.
type kind struct {
	title         string
	groups        []string
	resources     []string
	operation     string
	namePrefix    string
	clusterScoped bool
}

// A slow hook on these would cost leader elections, flood the webhook, or break authentication.
var unhooked = []kind{
	{title: "Lease updates", groups: []string{"coordination.k8s.io"}, resources: []string{"leases"}, operation: "UPDATE"},
	{title: "Events", groups: []string{"", "events.k8s.io"}, resources: []string{"events"}},
	{title: "token and access reviews", groups: []string{"authentication.k8s.io", "authorization.k8s.io"}, operation: "CREATE"},
}

// An API server or a node needs these in order to start, and uninstalling needs the last.
var failOpen = []kind{
	{title: "Nodes", groups: []string{""}, resources: []string{"nodes"}, clusterScoped: true},
	{title: "CertificateSigningRequests", groups: []string{"certificates.k8s.io"}, resources: []string{"certificatesigningrequests"}, clusterScoped: true},
	{title: "CSINodes", groups: []string{"storage.k8s.io"}, resources: []string{"csinodes"}, clusterScoped: true},
	{title: "IPAddresses and ServiceCIDRs", groups: []string{"networking.k8s.io"}, resources: []string{"ipaddresses", "servicecidrs"}, clusterScoped: true},
	{title: "flow control", groups: []string{"flowcontrol.apiserver.k8s.io"}, clusterScoped: true},
	{
		title: "deleting the agent's roles", groups: []string{"rbac.authorization.k8s.io"}, resources: []string{"clusterroles", "clusterrolebindings"},
		operation: "DELETE", namePrefix: InstallPrefix, clusterScoped: true,
	},
}

// The API server calls no registered webhook for these: IsExemptAdmissionConfigurationResource in k8s.io/apiserver.
var unseen = kind{title: "webhook configurations and admission policies", groups: []string{admissionregistrationv1.GroupName}, clusterScoped: true}

// has takes "*" to mean any.
func (k kind) has(group, resource, operation string) bool {
	return (group == "*" || slices.Contains(k.groups, group)) &&
		(resource == "*" || k.resources == nil || slices.Contains(k.resources, resource)) &&
		(operation == "*" || k.operation == "" || k.operation == operation)
}

// overlaps reports whether a request of this kind can match one of the rules.
func (k kind) overlaps(rules []admissionregistrationv1.RuleWithOperations) bool {
	return slices.ContainsFunc(rules, func(rule admissionregistrationv1.RuleWithOperations) bool {
		return (!k.clusterScoped || !hasScope(rule, admissionregistrationv1.NamespacedScope)) &&
			slices.ContainsFunc(rule.APIGroups, func(group string) bool { return k.has(group, "*", "*") }) &&
			slices.ContainsFunc(rule.Operations, func(o admissionregistrationv1.OperationType) bool { return k.has("*", "*", string(o)) }) &&
			slices.ContainsFunc(rule.Resources, func(path string) bool {
				resource, _, _ := strings.Cut(path, "/")
				return k.has("*", resource, "*")
			})
	})
}

func hasScope(rule admissionregistrationv1.RuleWithOperations, scope admissionregistrationv1.ScopeType) bool {
	return rule.Scope != nil && *rule.Scope == scope
}

func (k kind) condition() string {
	terms := []string{celtext.In("request.resource.group", k.groups...)}
	if k.resources != nil {
		terms = append(terms, celtext.In("request.resource.resource", k.resources...))
	}
	if k.operation != "" {
		terms = append(terms, celtext.In("request.operation", k.operation))
	}
	if k.namePrefix != "" {
		terms = append(terms, "has(request.name)", celtext.Matches("request.name", []string{k.namePrefix + "*"}))
	}
	return celtext.All(terms...)
}

// condition leaves out the kinds that the rules cannot match, since the API server evaluates it on every request.
func condition(kinds []kind, rules []admissionregistrationv1.RuleWithOperations) string {
	var terms []string
	for _, k := range kinds {
		if k.overlaps(rules) {
			terms = append(terms, k.condition())
		}
	}
	return celtext.Any(terms...)
}
