package engine

import (
	"maps"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

// resources narrows the policy's rules to the binding's, so that a policy on everything with a binding to pods
// does not put the webhook before every request.
func (c *celCheck) resources() (rules []registrationv1.RuleWithOperations) {
	for _, named := range c.constraints.ResourceRules {
		if len(c.bound.ResourceRules) == 0 {
			rules = append(rules, named.RuleWithOperations)
		}
		for _, bound := range c.bound.ResourceRules {
			rules = append(rules, narrowRule(named.RuleWithOperations, bound.RuleWithOperations)...)
		}
	}
	return rules
}

// narrowRule keeps the first rule's versions, which decide what the object is converted to. It gives a rule for
// each resource, since the API server refuses patterns that overlap.
func narrowRule(rule, by registrationv1.RuleWithOperations) (rules []registrationv1.RuleWithOperations) {
	rule.Operations, rule.APIGroups = common(rule.Operations, by.Operations), common(rule.APIGroups, by.APIGroups)
	if len(rule.Operations) == 0 || len(rule.APIGroups) == 0 {
		return nil
	}
	if rule.Scope == nil || *rule.Scope == registrationv1.AllScopes {
		rule.Scope = by.Scope
	}
	for _, first := range rule.Resources {
		for _, second := range by.Resources {
			firstName, firstSub, _ := strings.Cut(first, "/")
			secondName, secondSub, _ := strings.Cut(second, "/")
			name, sub := common([]string{firstName}, []string{secondName}), common([]string{firstSub}, []string{secondSub})
			if len(name) > 0 && len(sub) > 0 {
				narrowed := rule
				narrowed.Resources = []string{strings.TrimSuffix(name[0]+"/"+sub[0], "/")}
				rules = append(rules, narrowed)
			}
		}
	}
	return rules
}

// common intersects two lists, in which * stands for everything.
func common[T ~string](first, second []T) []T {
	if slices.Contains(first, "*") {
		return second
	}
	return slices.DeleteFunc(slices.Clone(first), func(item T) bool { return !listed(second, item) })
}

func (c *celCheck) scopes(*rule, *Options) []Scope {
	exact := Scope{
		Rules:             c.resources(),
		NamespaceSelector: bothSelectors(c.constraints.NamespaceSelector, c.bound.NamespaceSelector),
		AboutCaller:       c.reads&(expression.ReadsUser|expression.ReadsAuthorizer) != 0,
	}
	if len(exact.Rules) == 0 {
		return nil
	}
	// One of the two may choose the old object and the other the new, so they cannot be joined.
	if c.bound.objects != nil {
		exact.ObjectSelector = c.bound.ObjectSelector
	} else if c.constraints.objects != nil {
		exact.ObjectSelector = c.constraints.ObjectSelector
	}
	var converted []Scope
	if c.constraints.equivalent() {
		converted = convertedScopes(exact)
	}
	if condition := celtext.All(c.constraints.condition(), c.bound.condition()); condition != celtext.True {
		exact.Condition = condition
	}
	return append([]Scope{exact}, converted...)
}

func convertedScopes(exact Scope) (scopes []Scope) {
	byVersion := map[string][]registrationv1.RuleWithOperations{}
	for _, rule := range exact.Rules {
		rule.APIGroups = slices.DeleteFunc(slices.Clone(rule.APIGroups), hasOneVersion)
		for _, version := range rule.APIVersions {
			if rule.APIVersions = []string{version}; version != "*" && len(rule.APIGroups) > 0 {
				byVersion[version] = append(byVersion[version], rule)
			}
		}
	}
	for _, version := range slices.Sorted(maps.Keys(byVersion)) {
		scope := exact
		scope.Rules, scope.ConvertTo = byVersion[version], version
		scope.Condition = "request.requestResource.version != " + celtext.String(version)
		scopes = append(scopes, scope)
	}
	return scopes
}

func bothSelectors(selectors ...*metav1.LabelSelector) *metav1.LabelSelector {
	var all []metav1.LabelSelectorRequirement
	for _, selector := range selectors {
		if selector == nil {
			continue
		}
		for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
			all = append(all, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{selector.MatchLabels[key]}})
		}
		all = append(all, selector.MatchExpressions...)
	}
	if len(all) == 0 {
		return nil
	}
	return &metav1.LabelSelector{MatchExpressions: all}
}

// condition says in CEL what a webhook's rules cannot: exclusions and names. Without it, requests that the rule
// never judges would be refused while the webhook is down.
func (s *criteria) condition() string {
	var excluded, names []string
	for _, rule := range s.ExcludeResourceRules {
		excluded = append(excluded, ruleCondition(rule))
	}
	named := celtext.True
	if len(s.ResourceRules) > 0 && !slices.ContainsFunc(s.ResourceRules, func(rule registrationv1.NamedRuleWithOperations) bool { return len(rule.ResourceNames) == 0 }) {
		for _, rule := range s.ResourceRules {
			names = append(names, rule.ResourceNames...)
		}
		named = celtext.In(requestName, names...)
	}
	return celtext.All(named, celtext.Not(celtext.Any(excluded...)))
}

const requestName = `request.?name.orValue("")`

func ruleCondition(rule registrationv1.NamedRuleWithOperations) string {
	var operations, resources []string
	for _, operation := range rule.Operations {
		operations = append(operations, string(operation))
	}
	for _, pattern := range rule.Resources {
		name, sub, _ := strings.Cut(pattern, "/")
		resources = append(resources, celtext.All(inOrAny("request.resource.resource", name), inOrAny(`request.?subResource.orValue("")`, sub)))
	}
	terms := []string{
		celtext.Any(resources...), inOrAny("request.resource.group", rule.APIGroups...),
		inOrAny("request.resource.version", rule.APIVersions...), inOrAny("request.operation", operations...),
	}
	if len(rule.ResourceNames) > 0 {
		terms = append(terms, celtext.In(requestName, rule.ResourceNames...))
	}
	const namespaced = `(has(request.namespace) && (request.resource.group != "" || request.resource.resource != "namespaces"))`
	switch {
	case rule.Scope == nil:
	case *rule.Scope == registrationv1.NamespacedScope:
		terms = append(terms, namespaced)
	case *rule.Scope == registrationv1.ClusterScope:
		terms = append(terms, celtext.Not(namespaced))
	}
	return celtext.All(terms...)
}

func inOrAny(value string, texts ...string) string {
	if slices.Contains(texts, "*") {
		return celtext.True
	}
	return celtext.In(value, texts...)
}
