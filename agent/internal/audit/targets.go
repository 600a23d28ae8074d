package audit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/floor"
)

type ruleName struct{ policy, rule string }

func (r ruleName) String() string { return fmt.Sprintf("rule %s/%s", r.policy, r.rule) }

// target is a resource to list in one version, and the rules that judge it in that version.
type target struct {
	resource schema.GroupVersionResource
	kind     string
	rules    map[ruleName]bool
	// repeat means that an earlier target has the same objects in another version.
	repeat bool
}

// previewable returns, for each rule, what it matches of creating an object, which is what a scan imitates.
// The other rules are noted as gaps: in a preview all, and otherwise those that a stored object could violate.
func previewable(scopes []engine.Scope, t *tally, preview bool) map[ruleName][]registrationv1.RuleWithOperations {
	rules := map[ruleName][]registrationv1.RuleWithOperations{}
	reasons := map[ruleName]string{}
	for _, scope := range scopes {
		name := ruleName{scope.Policy, scope.Rule}
		creations := slices.DeleteFunc(slices.Clone(scope.Rules), func(rule registrationv1.RuleWithOperations) bool {
			return !listed(rule.Operations, registrationv1.Create) || !slices.ContainsFunc(rule.Resources, namesObjects)
		})
		switch {
		case !preview && (scope.Protects || len(creations) == 0):
		case scope.AboutCaller:
			reasons[name] = "it depends on who asks, so objects alone cannot preview it; a shadow stage can"
		case len(creations) == 0:
			reasons[name] = "it judges only updates, deletions or subresources, so objects alone cannot preview it; a shadow stage can"
		default:
			rules[name] = append(rules[name], creations...)
		}
	}
	for name, reason := range reasons {
		if rules[name] == nil {
			t.gap(name.String(), reason)
		}
	}
	return rules
}

func namesObjects(path string) bool {
	_, subresource, _ := strings.Cut(path, "/")
	return subresource == "" || subresource == "*"
}

func listed[T ~string](values []T, value T) bool {
	return slices.Contains(values, value) || slices.Contains(values, "*")
}

func matches(rule registrationv1.RuleWithOperations, resource schema.GroupVersionResource, namespaced bool) bool {
	if rule.Scope != nil && *rule.Scope != registrationv1.AllScopes && namespaced != (*rule.Scope == registrationv1.NamespacedScope) {
		return false
	}
	return listed(rule.APIGroups, resource.Group) && listed(rule.APIVersions, resource.Version) &&
		slices.ContainsFunc(rule.Resources, func(path string) bool {
			name, _, _ := strings.Cut(path, "/")
			return namesObjects(path) && (name == "*" || name == resource.Resource)
		})
}

// findTargets gives each rule each resource that it matches in one version only, the most preferred that it names.
// The lists must be in discovery's order, which is by preference.
func findTargets(lists []*metav1.APIResourceList, rules map[ruleName][]registrationv1.RuleWithOperations) []target {
	var targets []target
	taken := map[schema.GroupResource]map[ruleName]bool{}
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, served := range list.APIResources {
			if strings.Contains(served.Name, "/") || !slices.Contains(served.Verbs, "list") || !slices.Contains(served.Verbs, "create") ||
				floor.Unhooked(version.Group, served.Name, string(registrationv1.Create)) {
				continue
			}
			next := target{resource: version.WithResource(served.Name), kind: served.Kind, rules: map[ruleName]bool{}}
			earlier := taken[next.resource.GroupResource()]
			for name, matched := range rules {
				if !earlier[name] && slices.ContainsFunc(matched, func(rule registrationv1.RuleWithOperations) bool {
					return matches(rule, next.resource, served.Namespaced)
				}) {
					next.rules[name] = true
				}
			}
			if len(next.rules) == 0 {
				continue
			}
			if next.repeat = earlier != nil; !next.repeat {
				taken[next.resource.GroupResource()] = map[ruleName]bool{}
			}
			maps.Copy(taken[next.resource.GroupResource()], next.rules)
			targets = append(targets, next)
		}
	}
	return targets
}

func namesGroup(rules map[ruleName][]registrationv1.RuleWithOperations, group string) bool {
	for _, matched := range rules {
		if slices.ContainsFunc(matched, func(rule registrationv1.RuleWithOperations) bool { return listed(rule.APIGroups, group) }) {
			return true
		}
	}
	return false
}
