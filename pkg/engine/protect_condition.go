package engine

import (
	"regexp"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/celtext"
)

// The conditions in this file become a webhook's matchConditions, where an error denies the request. The API server
// leaves empty fields out of request, so each is tested with has() first.
const (
	celHasNamespace = "has(request.namespace)"
	celIsNamespace  = `(request.resource.resource == "namespaces" && request.resource.group == "")`
	celIsCRD        = `(request.resource.resource == "customresourcedefinitions" && request.resource.group == "apiextensions.k8s.io")`
	celIsDelete     = `request.operation == "DELETE"`
	// Deleting a collection is reviewed once per object, with the name in oldObject only.
	celObjectName = `(has(request.name) ? request.name : ` +
		`oldObject != null && has(oldObject.metadata) && has(oldObject.metadata.name) ? oldObject.metadata.name : "")`
)

// alwaysAllowed are the control plane, nodes and those about to join, and cluster administrators.
func alwaysAllowed() *api.Subjects {
	return &api.Subjects{
		Users:           []string{user.APIServerUser, user.KubeScheduler, user.KubeControllerManager},
		Groups:          []string{user.SystemPrivilegedGroup, "kubeadm:cluster-admins", user.NodesGroup, "system:bootstrappers"},
		ServiceAccounts: []string{"kube-system/*"},
	}
}

// protection turns a valid protect rule into conditions that are true for exactly the requests to refuse.
type protection struct {
	*api.Protect
	// selector is nil if the rule has none.
	selector labels.Selector
	excluded []string
}

func (p protection) choosesNamespaces() bool { return len(p.Namespaces) > 0 || p.selector != nil }

func (p protection) wholeNamespaces() bool { return p.choosesNamespaces() && len(p.Resources) == 0 }

// condition covers everything but the contents of namespaces chosen by label, which matchConditions cannot see.
func (p protection) condition() string {
	if !p.choosesNamespaces() {
		return p.refused(celtext.Any(p.listed(p.Resources), p.definitions()))
	}
	return p.refused(celtext.Any(
		p.contents(celtext.Matches("request.namespace", p.Namespaces)),
		celtext.All(celIsNamespace, p.namespaceObject()),
		celtext.All(celtext.Not(celHasNamespace), celtext.Not(celIsNamespace), p.listed(p.spelledOut())),
		p.definitions(),
	))
}

// selectedCondition covers the rest, given that the request's namespace matches the selector.
func (p protection) selectedCondition() string {
	return p.refused(p.contents(celtext.Not(celtext.Matches("request.namespace", p.Namespaces))))
}

func (p protection) refused(target string) string {
	excluded := celtext.All(celHasNamespace, celtext.Matches("request.namespace", p.excluded))
	return celtext.All(target, celtext.Not(excluded), celtext.Not(p.listed(p.ExcludeResources)), celtext.Not(p.allowed()))
}

func (p protection) allowed() string {
	builtIn := alwaysAllowed()
	users := celtext.Matches("request.userInfo.username", slices.Concat(userPatterns(builtIn), userPatterns(p.Allow)))
	if p.wholeNamespaces() {
		own := celtext.String(serviceaccount.ServiceAccountUsernamePrefix) + ` + request.namespace + ":"`
		users = celtext.Any(users, celtext.All(celHasNamespace, "request.userInfo.username.startsWith("+own+")"))
	}
	groups := celtext.List(slices.Concat(builtIn.Groups, p.Allow.GetGroups()))
	return celtext.Any(
		celtext.All("has(request.userInfo.username)", users),
		celtext.All("has(request.userInfo.groups)", groups+".exists(g, g in request.userInfo.groups)"),
	)
}

func (p protection) contents(inNamespace string) string {
	return celtext.All(celHasNamespace, inNamespace, celtext.Not(celIsNamespace), p.covered())
}

// covered tests whether a request in a chosen namespace is for something protected.
func (p protection) covered() string {
	if p.wholeNamespaces() {
		return celtext.True
	}
	return p.listed(p.Resources)
}

// namespaceObject guards the Namespace itself: deleting it takes its contents along, and its labels decide whether
// the rule applies. Labels also change through the status and finalize subresources.
func (p protection) namespaceObject() string {
	before, after := p.selects("oldObject"), p.selects("object")
	chosen := celtext.Any(celtext.All("has(request.name)", celtext.Matches("request.name", p.Namespaces)), before, after)
	refused := celtext.All(chosen, celtext.Any(celIsDelete, p.covered()))
	if p.selector == nil || p.wholeNamespaces() {
		return refused
	}
	return celtext.Any(refused, celtext.All(`request.operation == "UPDATE"`, "("+before+") != ("+after+")"))
}

func (p protection) selects(object string) string {
	if p.selector == nil {
		return celtext.False
	}
	requirements, _ := p.selector.Requirements()
	terms := []string{object + " != null"}
	for _, requirement := range requirements {
		all, key := object+".metadata.labels", celtext.String(requirement.Key())
		term := celtext.All("has("+all+")", key+" in "+all)
		if values := requirement.Values().List(); len(values) > 0 {
			term = celtext.All(term, celtext.In(all+"["+key+"]", values...))
		}
		if operator := requirement.Operator(); operator == selection.NotIn || operator == selection.DoesNotExist {
			term = celtext.Not(term)
		}
		terms = append(terms, term)
	}
	return celtext.All(terms...)
}

func (p protection) listed(resources []*api.ProtectedResource) string {
	var terms []string
	for _, listed := range resources {
		named := celtext.True
		if len(listed.Names) > 0 {
			named = celtext.Matches(celObjectName, listed.Names)
		}
		terms = append(terms, celtext.All(
			celtext.Matches("request.resource.resource", withBindings(listed.Resources)),
			celtext.Matches("request.resource.group", listed.ApiGroups),
			named,
		))
	}
	return celtext.Any(terms...)
}

// withBindings adds the one resource that changes another: a Binding assigns the Pod of the same name to a node.
func withBindings(resources []string) []string {
	if slices.Contains(resources, "pods") && !slices.Contains(resources, "bindings") {
		return append(slices.Clone(resources), "bindings")
	}
	return resources
}

// spelledOut returns the resources that are listed by name. Beside namespaces, only those reach cluster-scoped
// objects, so that "every resource in this namespace" does not lock the whole cluster.
func (p protection) spelledOut() []*api.ProtectedResource {
	return slices.DeleteFunc(slices.Clone(p.Resources), func(listed *api.ProtectedResource) bool {
		return slices.Contains(listed.Resources, "*")
	})
}

// definitions guards the CRDs of crdGroups, and refuses to delete the CRD of a listed resource, which would take
// every such object along.
func (p protection) definitions() string {
	var byGroup []string
	for _, group := range p.CrdGroups {
		byGroup = append(byGroup, crdNamePattern("*", group))
	}
	return celtext.All(celIsCRD, celtext.Any(nameMatches(byGroup), celtext.All(celIsDelete, nameMatches(p.listedDefinitions()))))
}

func (p protection) listedDefinitions() (patterns []string) {
	for _, listed := range p.Resources {
		for _, group := range listed.ApiGroups {
			// A CRD's group always has a dot. The wildcard is left out too: it would reach every CRD.
			if !strings.Contains(group, ".") {
				continue
			}
			for _, resource := range listed.Resources {
				patterns = append(patterns, crdNamePattern(resource, group))
			}
		}
	}
	return patterns
}

func crdNamePattern(resource, group string) string {
	return strings.Replace(regexp.QuoteMeta(resource), `\*`, `[^.]+`, 1) + `\.` + strings.Replace(regexp.QuoteMeta(group), `\*`, `.+`, 1)
}

func nameMatches(patterns []string) string {
	if len(patterns) == 0 {
		return celtext.False
	}
	return celObjectName + ".matches(" + celtext.String("^("+strings.Join(patterns, "|")+")$") + ")"
}

// rules returns registration rules that cover every request for which condition can be true.
func (p protection) rules() []registrationv1.RuleWithOperations {
	rules := p.listedRules(registrationv1.AllScopes)
	if p.wholeNamespaces() && len(p.Namespaces) > 0 {
		rules = p.selectedRules()
	}
	if p.choosesNamespaces() {
		rules = append(rules, everyChangeTo([]string{""}, []string{"namespaces"}, registrationv1.ClusterScope))
	}
	if p.definitions() != celtext.False {
		rules = append(rules, everyChangeTo([]string{"apiextensions.k8s.io"}, []string{"customresourcedefinitions"}, registrationv1.ClusterScope))
	}
	return rules
}

// selectedRules does the same for selectedCondition.
func (p protection) selectedRules() []registrationv1.RuleWithOperations {
	if p.wholeNamespaces() {
		return []registrationv1.RuleWithOperations{everyChangeTo([]string{"*"}, []string{"*"}, registrationv1.NamespacedScope)}
	}
	return p.listedRules(registrationv1.NamespacedScope)
}

func (p protection) listedRules(scope registrationv1.ScopeType) (rules []registrationv1.RuleWithOperations) {
	for _, listed := range p.Resources {
		rules = append(rules, everyChangeTo(listed.ApiGroups, withBindings(listed.Resources), scope))
	}
	return rules
}

func everyChangeTo(groups, resources []string, scope registrationv1.ScopeType) registrationv1.RuleWithOperations {
	rule := registrationv1.Rule{APIGroups: groups, APIVersions: []string{"*"}, Scope: &scope}
	for _, resource := range slices.Compact(slices.Sorted(slices.Values(resources))) {
		if resource != "*" {
			rule.Resources = append(rule.Resources, resource)
		}
		rule.Resources = append(rule.Resources, resource+"/*")
	}
	return registrationv1.RuleWithOperations{Operations: []registrationv1.OperationType{registrationv1.OperationAll}, Rule: rule}
}
