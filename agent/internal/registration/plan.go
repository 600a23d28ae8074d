// Package registration keeps the ValidatingWebhookConfiguration and proves, by a dry run, that it is in force.
//
// A Plan says which requests each class of rule needs, and is a pure function of the policies. Rendering adds the
// floor. Hooks of one class are disjoint, and each path evaluates one class, so no rule judges a request twice.
package registration

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/engine"
)

const (
	// Every hook costs the API server a little on every write.
	maxClosedHooks = 8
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
	rules  map[ruleName]plannedRule
}

type ruleName struct{ policy, rule string }

type plannedRule struct {
	classes engine.Hooks
	filters []filter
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
	plan := &Plan{rules: map[ruleName]plannedRule{}}
	for _, scope := range stable {
		name := ruleName{scope.Policy, scope.Rule}
		plan.rules[name] = plannedRule{plan.rules[name].classes | scope.Hook, append(plan.rules[name].filters, newFilter(scope))}
	}
	byClass := map[engine.Hooks][]filter{}
	for _, scope := range all {
		byClass[scope.Hook] = append(byClass[scope.Hook], newFilter(scope))
	}
	plan.closed = splitByResource(byClass[engine.HookClosed])
	plan.open = cover(byClass[engine.HookOpen])
	plan.protect = mergeExactly(byClass[engine.HookProtect])
	return plan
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
			all.condition = narrowing(alike, all.namespaces.nameCondition())
		}
		if all.rules = mergeRules(all.rules); len(all.rules) > 0 {
			covers = append(covers, all)
		}
	}
	return covers
}

// narrowing returns CEL that wins back what a hull of selectors loses: each filter's own condition and namespace names.
func narrowing(filters []filter, selected string) string {
	byCondition := map[string][]v1.RuleWithOperations{}
	for _, f := range filters {
		condition := f.condition
		if names := f.namespaces.nameCondition(); names != selected {
			condition = celtext.All(names, condition)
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
	byResource := map[string][]filter{}
	var converted []filter
	for _, f := range filters {
		if f.conversion != "" {
			converted = append(converted, f)
			continue
		}
		for _, resource := range resourceNames(f.rules) {
			if resource == wildcard {
				return cover(filters)
			}
			part := f
			part.rules = intersectRules(f.rules, []v1.RuleWithOperations{everyRequestFor(resource + "/*")})
			byResource[resource] = append(byResource[resource], part)
		}
	}
	var covers []filter
	for _, resource := range slices.Sorted(maps.Keys(byResource)) {
		covers = append(covers, cover(byResource[resource])...)
	}
	var split []filter
	for _, alike := range groupBySelectors(covers) {
		split = append(split, cover(alike)...)
	}
	if len(split) > maxClosedHooks {
		return cover(filters)
	}
	return append(split, cover(converted)...)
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

// mergeExactly merges protect's filters without adding a request, since whoever reaches these hooks while the
// webhook is down is refused. That is possible because each condition repeats the test of its own rules.
func mergeExactly(filters []filter) []filter {
	var merged []filter
	unselected := celtext.False
	for _, alike := range groupBySelectors(filters) {
		slices.SortStableFunc(alike, func(a, b filter) int { return cmp.Compare(a.condition, b.condition) })
		for len(alike) > 0 {
			var f filter
			f, alike = takeConditions(alike)
			if len(f.rules) == 0 || f.condition == celtext.False {
				continue
			}
			own := f.condition
			// Where it is cheap, a request that an earlier hook takes is left to that one.
			f.condition = celtext.All(own, optional(celtext.Not(unselected)))
			if len(unselected) <= maxOptionalCondition && (f.named || len(f.namespaces) == 0 && len(f.objects) == 0) {
				unselected = celtext.Any(unselected, own)
			}
			merged = append(merged, f)
		}
	}
	return merged
}

// takeConditions joins as many of the filters as fit in one condition, and returns the rest.
func takeConditions(alike []filter) (filter, []filter) {
	joined := filter{namespaces: alike[0].namespaces, objects: alike[0].objects, named: alike[0].named}
	var conditions []string
	for length := 0; len(alike) > 0; alike = alike[1:] {
		next := alike[0]
		if !slices.Contains(conditions, next.condition) {
			if length += len(next.condition); length > maxProtectCondition && len(conditions) > 0 {
				break
			}
			conditions = append(conditions, next.condition)
		}
		joined.rules, joined.namespaces = append(joined.rules, next.rules...), joined.namespaces.hull(next.namespaces)
	}
	joined.rules, joined.condition = mergeRules(joined.rules), celtext.Any(conditions...)
	return joined, alike
}
