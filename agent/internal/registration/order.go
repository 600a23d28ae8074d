package registration

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/engine"
)

// Toward returns what to register while some webhook pods still serve p's policies, or none are ready. It relaxes at
// once, and does not widen, so a change never makes more requests depend on a webhook that may be down.
//
// Protect's hooks change at once both ways: only requests that the policy refuses reach them.
func (p *Plan) Toward(wanted *Plan) *Plan {
	between := p.Bridged(wanted)
	between.protect = wanted.protect
	// Where nothing is taken away the hooks stay as they are, which saves a write.
	if p.partial || len(p.scopesNotIn(wanted)) > 0 {
		between.closed, between.open = within(p.closed, wanted.closed), within(p.open, wanted.open)
	}
	return between
}

// Bridged returns p with a fail-open hook for the requests that pass from one class of rule to another in wanted, by
// whatever names. Pods load a change at different times, so each would otherwise expect them on another path.
func (p *Plan) Bridged(wanted *Plan) *Plan {
	leaving := map[engine.Hooks][]v1.RuleWithOperations{}
	for _, scope := range p.scopesNotIn(wanted) {
		if scope.stable {
			leaving[scope.class] = append(leaving[scope.class], scope.rules...)
		}
	}
	var moving []filter
	for _, class := range slices.Sorted(maps.Keys(leaving)) {
		left := mergeRules(leaving[class])
		for _, scope := range wanted.scopesNotIn(p) {
			if scope.stable && scope.class != class && len(intersectRules(scope.rules, left)) > 0 {
				moving = append(moving, scope.filter)
			}
		}
	}
	bridged := *p
	bridged.moving = cover(moving)
	return &bridged
}

func (p *Plan) scopesNotIn(other *Plan) (scopes []plannedScope) {
	for _, key := range slices.Sorted(maps.Keys(p.scopes)) {
		if same, found := other.scopes[key]; !found || same.stable != p.scopes[key].stable {
			scopes = append(scopes, p.scopes[key])
		}
	}
	return scopes
}

// Moving reports whether the plan has a hook for rules that change class.
func (p *Plan) Moving() bool { return len(p.moving) > 0 }

// within narrows each filter to what the limits hold.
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
func (s Site) Adopt(live *v1.ValidatingWebhookConfiguration, saved *Plan) *Plan {
	plan := &Plan{protect: saved.protect, scopes: saved.scopes, partial: true}
	if live == nil || len(live.Webhooks) == 0 {
		return plan
	}
	if whole := s.Render(saved, live.Webhooks[0].ClientConfig.CABundle).Webhooks; len(whole) == len(live.Webhooks) && sameStamp(whole, live.Webhooks) {
		return saved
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
