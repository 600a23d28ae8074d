package registration

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

// Toward returns what to register while some webhook pods still serve p's policies, or none are ready. It relaxes at
// once, and does not widen, so a change never makes more requests depend on a webhook that may be down.
//
// Protect's hooks change at once both ways: only requests that the policy refuses reach them.
func (p *Plan) Toward(wanted *Plan) *Plan {
	between := p.Bridged(wanted)
	between.closed, between.open, between.protect = within(p.closed, wanted.closed), within(p.open, wanted.open), wanted.protect
	return between
}

// Bridged returns p with a fail-open hook for the rules that change class in wanted. Pods load a change at different
// times, so such a rule would otherwise be skipped by those that expect it on the other path.
func (p *Plan) Bridged(wanted *Plan) *Plan {
	var moving []filter
	for _, name := range slices.SortedFunc(maps.Keys(wanted.rules), func(a, b ruleName) int {
		return cmp.Or(cmp.Compare(a.policy, b.policy), cmp.Compare(a.rule, b.rule))
	}) {
		if old, ok := p.rules[name]; ok && old.classes != wanted.rules[name].classes {
			moving = append(moving, wanted.rules[name].filters...)
		}
	}
	bridged := *p
	bridged.moving = cover(moving)
	return &bridged
}

// Moving reports whether the plan has a hook for rules that change class.
func (p *Plan) Moving() bool { return len(p.moving) > 0 }

// within narrows each filter to what the limits hold. One that they hold whole usually stays as it is, which saves a write.
func within(filters, limits []filter) []filter {
	var narrowed []filter
	for _, f := range filters {
		overlapping := slices.DeleteFunc(slices.Clone(limits), func(limit filter) bool {
			return limit.conversion != f.conversion || len(intersectRules(f.rules, limit.rules)) == 0
		})
		for _, limit := range cover(overlapping) {
			f.rules = intersectRules(f.rules, limit.rules)
			f.namespaces, f.objects = f.namespaces.and(limit.namespaces), f.objects.and(limit.objects)
			if both := celtext.All(f.condition, limit.condition); f.condition != limit.condition && len(both) <= maxProtectCondition {
				f.condition = both
			}
			narrowed = append(narrowed, f)
		}
	}
	return narrowed
}

// Adopt returns the plan that an earlier leader registered as live, which may be nil, for the policies of saved.
func Adopt(live *v1.ValidatingWebhookConfiguration, saved *Plan) *Plan {
	plan := &Plan{protect: saved.protect, rules: saved.rules}
	if live == nil {
		return plan
	}
	for _, hook := range live.Webhooks {
		f := filter{rules: mergeRules(hook.Rules), objects: parseSelector(hook.ObjectSelector), condition: celtext.True}
		if selected := hook.NamespaceSelector; selected != nil && len(selected.MatchExpressions) > 0 {
			selected = selected.DeepCopy()
			selected.MatchExpressions = selected.MatchExpressions[1:] // The first is the floor's.
			f.namespaces = parseSelector(selected)
		}
		_, f.conversion, _ = strings.Cut(strings.TrimSuffix(hook.Name, hookDomain), convertedInfix)
		for _, condition := range hook.MatchConditions {
			if condition.Name == scopeCondition {
				f.condition = condition.Expression
			}
		}
		switch {
		case strings.HasPrefix(hook.Name, closedHook):
			plan.closed = append(plan.closed, f)
		case strings.HasPrefix(hook.Name, openHook):
			plan.open = append(plan.open, f)
		}
	}
	return plan
}
