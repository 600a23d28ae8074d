// Package registration keeps the ValidatingWebhookConfiguration and proves, by a dry run, that it is in force.
//
// A Plan says which requests each class of rule needs, and is a pure function of the policies. Rendering adds the
// floor. Hooks of one class are disjoint, and each path evaluates one class, so no rule judges a request twice.
package registration

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/engine"
)

const (
	// Every hook costs the API server a little on every write.
	maxClosedHooks = 12
	// A condition that only spares the webhook some calls is not worth evaluating beyond this length.
	maxOptionalCondition = 4 << 10
	// CEL allows 100,000 characters, but the time to type-check an expression grows faster than its length.
	maxProtectCondition = 16 << 10
)

// filter is a set of requests: those that match a rule, both selectors and the condition.
type filter struct {
	rules               []v1.RuleWithOperations
	namespaces, objects selector
	condition           string
	// conversion is set when the API server must convert the requests to the rules' version, and identifies that.
	conversion string
	// named means that the namespace selector only repeats the condition, to spare the API server evaluating it.
	named bool
}

// Plan says which requests must reach the webhook.
type Plan struct {
	closed, open, protect []filter
	// moving holds rules whose class differs between webhook pods.
	moving []filter
	// scopes is what the plan was made from, by scopeKey.
	scopes map[string]plannedScope
	// partial means that the filters may not be all that the scopes need.
	partial bool
}

type plannedScope struct {
	filter
	class  engine.Hooks
	stable bool
}

// Plan returns the plan for a cluster's policies, and for the protection of the agent's namespace.
func (s Site) Plan(members []engine.Member) *Plan {
	options := engine.Options{AgentUsers: s.Floor.AgentUsers, AgentNamespace: s.Floor.AgentNamespace}
	members = append(slices.Clip(members), engine.Member{Policy: engine.AgentNamespacePolicy(s.Floor.AgentNamespace)})
	stable := slices.DeleteFunc(slices.Clone(members), func(member engine.Member) bool { return member.Assignment.GetShadow() })
	return newPlan(engine.NewSet(members, options).Scopes(), engine.NewSet(stable, options).Scopes())
}

func newFilter(scope engine.Scope) filter {
	f := filter{
		rules: scope.Rules, namespaces: parseSelector(scope.NamespaceSelector), objects: parseSelector(scope.ObjectSelector),
		condition: cmp.Or(scope.Condition, celtext.True),
	}
	if len(scope.Namespaces) > 0 && len(f.namespaces) == 0 && len(f.objects) == 0 {
		f.namespaces, f.named = selector{nameIn: sets.New(scope.Namespaces...)}, scope.Hook == engine.HookProtect
	}
	if scope.ConvertTo != "" {
		f.conversion = fingerprint(scope.ConvertTo)
	}
	return f
}

// newPlan takes all scopes, and again those that are not a shadow's.
func newPlan(all, stable []engine.Scope) *Plan {
	plan := &Plan{scopes: map[string]plannedScope{}}
	byClass := map[engine.Hooks][]filter{}
	for _, scope := range all {
		f := newFilter(scope)
		byClass[scope.Hook] = append(byClass[scope.Hook], f)
		if len(stable) < len(all) {
			plan.scopes[scopeKey(scope)] = plannedScope{f, scope.Hook, false}
		}
	}
	for _, scope := range stable {
		plan.scopes[scopeKey(scope)] = plannedScope{newFilter(scope), scope.Hook, true}
	}
	plan.closed = splitByResource(byClass[engine.HookClosed])
	plan.open = cover(byClass[engine.HookOpen])
	plan.protect = mergeExactly(byClass[engine.HookProtect])
	return plan
}

func scopeKey(scope engine.Scope) string {
	matched := v1.ValidatingWebhook{Rules: scope.Rules, NamespaceSelector: scope.NamespaceSelector, ObjectSelector: scope.ObjectSelector}
	return fingerprint(fmt.Sprint(scope.Policy, "/", scope.Rule, "/", scope.Hook, encoded(&matched), scope.Condition))
}

// cover returns one filter for each conversion, which holds at least the requests of the given ones.
func cover(filters []filter) []filter {
	var covers []filter
	for _, alike := range groupBy(filters, func(f filter) string { return f.conversion }) {
		all := alike[0]
		all.rules = nil
		for _, f := range alike {
			all.rules = append(all.rules, f.rules...)
			all.namespaces, all.objects = all.namespaces.hull(f.namespaces), all.objects.hull(f.objects)
		}
		// A conversion's condition is what keeps its hook apart from the others, so it stays as it is.
		if all.conversion == "" {
			all.condition = narrowing(alike, all)
		}
		if all.rules = mergeRules(all.rules); len(all.rules) > 0 {
			covers = append(covers, all)
		}
	}
	return covers
}

// narrowing returns CEL that wins back what a hull of selectors loses: each filter's own condition, namespace names and
// object selector.
func narrowing(filters []filter, hull filter) string {
	selectedNames, selectedObjects := hull.namespaces.nameCondition(), hull.objects.objectCondition()
	byCondition := map[string][]v1.RuleWithOperations{}
	for _, f := range filters {
		condition := f.condition
		if names := f.namespaces.nameCondition(); names != selectedNames {
			condition = celtext.All(names, condition)
		}
		if objects := f.objects.objectCondition(); objects != selectedObjects {
			condition = celtext.All(condition, objects)
		}
		byCondition[condition] = append(byCondition[condition], f.rules...)
	}
	var terms []string
	for _, condition := range slices.Sorted(maps.Keys(byCondition)) {
		if len(byCondition) > 1 {
			condition = celtext.All(resourceCondition(byCondition[condition]), condition)
		}
		terms = append(terms, condition)
	}
	return optional(celtext.Any(terms...))
}

func optional(condition string) string {
	if len(condition) > maxOptionalCondition {
		return celtext.True
	}
	return condition
}

// splitByResource covers the filters with several that share no resource, so that a rule on Services in every
// namespace does not make Pods fail closed in namespaces that no rule on Pods selects.
func splitByResource(filters []filter) []filter {
	var plain, converted []filter
	for _, f := range filters {
		if f.conversion == "" {
			plain = append(plain, f)
		} else {
			converted = append(converted, f)
		}
	}
	groups := groupByResource(plain)
	for _, coverGroup := range []func([]filter) []filter{coverByNamespace, cover} {
		var covers, split []filter
		for _, group := range groups {
			covers = append(covers, coverGroup(group)...)
		}
		for _, alike := range groupBySelectors(covers) {
			split = append(split, cover(alike)...)
		}
		if len(split) <= maxClosedHooks {
			return append(split, cover(converted)...)
		}
	}
	return cover(filters)
}

// groupByResource cuts the filters into groups that share no resource.
func groupByResource(filters []filter) [][]filter {
	var parts []filter
	for _, f := range filters {
		for _, resource := range resourceNames(f.rules) {
			if resource == wildcard {
				return [][]filter{filters}
			}
			part := f
			part.rules = intersectRules(f.rules, []v1.RuleWithOperations{everyRequestFor(resource + "/*")})
			parts = append(parts, part)
		}
	}
	return groupBy(parts, func(f filter) string { return strings.Join(resourceNames(f.rules), "") })
}

func everyRequestFor(resource string) v1.RuleWithOperations {
	all := []string{wildcard}
	return v1.RuleWithOperations{
		Operations: []v1.OperationType{v1.OperationAll},
		Rule:       v1.Rule{APIGroups: all, APIVersions: all, Resources: []string{resource}},
	}
}

// groupBySelectors returns the group without selectors first, and next the one of all named filters.
func groupBySelectors(filters []filter) [][]filter {
	return groupBy(filters, func(f filter) string {
		if f.named {
			return "\x00\x01"
		}
		return f.conversion + "\x00" + encoded(f.namespaces.render()) + "\x00" + encoded(f.objects.render())
	})
}

// groupBy returns the groups in the order of their keys.
func groupBy(filters []filter, key func(filter) string) [][]filter {
	groups := map[string][]filter{}
	for _, f := range filters {
		k := key(f)
		groups[k] = append(groups[k], f)
	}
	var ordered [][]filter
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		ordered = append(ordered, groups[key])
	}
	return ordered
}
