package engine

import (
	"cmp"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

// Hooks is a set of the classes of rule. Each class has its own webhooks, so that a request that reaches two is
// not judged twice.
type Hooks uint8

const (
	// HookClosed holds the rules that deny, also when they cannot be evaluated.
	HookClosed Hooks = 1 << iota
	// HookOpen holds the rules that warn, audit or ignore errors, and those of shadow revisions.
	HookOpen
	// HookProtect holds the protect rules that deny.
	HookProtect

	// AllHooks holds every rule.
	AllHooks = HookClosed | HookOpen | HookProtect
)

// Scope is a set of requests that the API server must send to the webhook for one rule. Sending more is harmless,
// except to HookProtect. Callers must not change what it points to.
type Scope struct {
	Policy, Rule string
	Hook         Hooks
	Rules        []registrationv1.RuleWithOperations
	// A nil selector chooses everything.
	NamespaceSelector, ObjectSelector *metav1.LabelSelector
	// Condition is a CEL match condition that never errs, or "".
	Condition string
	// Namespaces, if not empty, lists the only namespaces in which Condition can hold. It may also hold for
	// cluster-scoped objects.
	Namespaces []string
	// AboutCaller marks a rule whose verdict depends on who asks, which a scan of stored objects cannot judge.
	AboutCaller bool
	// Protects marks a protect rule, which is about nothing else, so that no stored object violates it.
	Protects bool
	// ConvertTo is set when the rule also judges requests made in other API versions, converted to this one. The
	// API server converts once for a webhook, so each ConvertTo needs a webhook of its own, with the match policy
	// Equivalent and Condition. All other scopes are matched Exact.
	ConvertTo string
}

// Scopes returns what the registration must send for the set's rules.
func (s *Set) Scopes() []Scope {
	var all []Scope
	for i := range s.rules {
		r := &s.rules[i]
		scopes := []Scope{{Rules: r.resources}}
		if c, ok := r.check.(narrowedCheck); ok {
			scopes = c.scopes(r.rule, &s.options)
		}
		_, protects := r.check.(*protectCheck)
		for _, scope := range scopes {
			if protects {
				scope.AboutCaller, scope.Protects = true, true
			} else if len(r.excludeNamespaces) > 0 {
				scope.exclude(r.excludeNamespaces)
			}
			scope.Policy, scope.Rule, scope.Hook = r.policy, r.name, r.hook
			all = append(all, scope)
		}
	}
	return all
}

// exclude leaves out namespaces. The rules of one conversion share their condition, so there it takes a selector,
// which knows no prefixes.
func (s *Scope) exclude(patterns []string) {
	if s.ConvertTo == "" {
		excluded := celtext.All("has(request.namespace)", celtext.Matches("request.namespace", patterns))
		s.Condition = celtext.All(cmp.Or(s.Condition, celtext.True), celtext.Not(excluded))
		return
	}
	names := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool { return strings.HasSuffix(pattern, "*") })
	if len(names) > 0 {
		s.NamespaceSelector = bothSelectors(s.NamespaceSelector, &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: names},
		}})
	}
}

// Scopes returns the scopes of a set that holds only this policy.
func (p *Policy) Scopes() []Scope { return NewSet([]Member{{Policy: p}}, Options{}).Scopes() }
