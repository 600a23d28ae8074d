package registration

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

const wildcard = "*"

// mergeRules returns rules that match what any of the given ones does, in a fixed order, and without the overlaps
// within a list that the API server refuses.
func mergeRules(rules []v1.RuleWithOperations) []v1.RuleWithOperations {
	merged := map[string]*v1.RuleWithOperations{}
	for _, rule := range rules {
		if len(rule.Operations) == 0 || len(rule.APIGroups) == 0 || len(rule.APIVersions) == 0 || len(rule.Resources) == 0 {
			continue
		}
		same := v1.RuleWithOperations{Operations: tidy(rule.Operations), Rule: v1.Rule{
			APIGroups: tidy(rule.APIGroups), APIVersions: tidy(rule.APIVersions), Scope: new(scopeOf(rule)),
		}}
		key := encoded(&same)
		if merged[key] == nil {
			merged[key] = &same
		}
		merged[key].Resources = append(merged[key].Resources, rule.Resources...)
	}
	var result []v1.RuleWithOperations
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		rule := *merged[key]
		rule.Resources = tidyResources(rule.Resources)
		result = append(result, rule)
	}
	return result
}

// encoded returns a Kubernetes value as a map key.
func encoded(value interface{ Marshal() ([]byte, error) }) string {
	data, _ := value.Marshal() // Fails only for embedded raw objects.
	return string(data)
}

func scopeOf(rule v1.RuleWithOperations) v1.ScopeType { return ptr.Deref(rule.Scope, v1.AllScopes) }

func tidy[T ~string](values []T) []T {
	if slices.Contains(values, wildcard) {
		return []T{wildcard}
	}
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// tidyResources drops each resource that another one covers. "pods/*" covers "pods" too, and "*" no subresource:
// see Matcher.resource in k8s.io/apiserver's webhook/predicates/rules.
func tidyResources(paths []string) []string {
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		resource, subresource, _ := strings.Cut(path, "/")
		wider := []string{"*/*", resourcePath(wildcard, subresource), resourcePath(resource, wildcard)}
		return slices.ContainsFunc(wider, func(other string) bool {
			_, found := slices.BinarySearch(paths, other)
			return found && other != path
		})
	})
}

func resourcePath(resource, subresource string) string {
	if subresource == "" {
		return resource
	}
	return resource + "/" + subresource
}

// intersectRules returns rules that match what both lists do. A rule of the first that one of the second covers is
// kept as it is.
func intersectRules(first, second []v1.RuleWithOperations) []v1.RuleWithOperations {
	var rules []v1.RuleWithOperations
	for _, a := range first {
		var parts []v1.RuleWithOperations
		for _, b := range second {
			part := intersectRule(a, b)
			if len(part.Resources) > 0 && encoded(&part) == encoded(&a) {
				parts = []v1.RuleWithOperations{a}
				break
			}
			parts = append(parts, part)
		}
		rules = append(rules, parts...)
	}
	return mergeRules(rules)
}

func intersectRule(a, b v1.RuleWithOperations) v1.RuleWithOperations {
	scope, ok := narrower(scopeOf(a), scopeOf(b))
	rule := v1.RuleWithOperations{Operations: common(a.Operations, b.Operations), Rule: v1.Rule{
		APIGroups: common(a.APIGroups, b.APIGroups), APIVersions: common(a.APIVersions, b.APIVersions), Scope: &scope,
	}}
	if !ok || len(rule.Operations) == 0 || len(rule.APIGroups) == 0 || len(rule.APIVersions) == 0 {
		return rule
	}
	for _, x := range a.Resources {
		resourceX, subresourceX, _ := strings.Cut(x, "/")
		for _, y := range b.Resources {
			resourceY, subresourceY, _ := strings.Cut(y, "/")
			resource, sameResource := narrower(resourceX, resourceY)
			if subresource, ok := narrower(subresourceX, subresourceY); ok && sameResource {
				rule.Resources = append(rule.Resources, resourcePath(resource, subresource))
			}
		}
	}
	rule.Resources = tidyResources(rule.Resources)
	return rule
}

func narrower[T ~string](a, b T) (T, bool) {
	if a == wildcard {
		return b, true
	}
	return a, a == b || b == wildcard
}

func common[T ~string](a, b []T) []T {
	switch {
	case slices.Contains(a, wildcard):
		return b
	case slices.Contains(b, wildcard):
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(value T) bool { return !slices.Contains(b, value) })
}

// resourceNames returns the resources that the rules name, without their subresources.
func resourceNames(rules []v1.RuleWithOperations) []string {
	var resources []string
	for _, rule := range rules {
		for _, path := range rule.Resources {
			resource, _, _ := strings.Cut(path, "/")
			resources = append(resources, resource)
		}
	}
	return tidy(resources)
}

// resourceCondition returns CEL that holds for at least the requests that the rules match.
func resourceCondition(rules []v1.RuleWithOperations) string {
	return celtext.Matches("request.resource.resource", resourceNames(rules))
}
