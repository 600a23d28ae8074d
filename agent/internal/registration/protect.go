package registration

import (
	"cmp"
	"slices"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

// mergeExactly merges protect's filters without adding a request, since whoever reaches these hooks while the
// webhook is down is refused. That is possible because each condition repeats the test of its own rules.
func mergeExactly(filters []filter) []filter {
	var merged []filter
	unselected := celtext.False
	for _, alike := range groupBySelectors(withoutOverlaps(filters)) {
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

// withoutOverlaps keeps a request from reaching two of the hooks that select namespaces by label.
func withoutOverlaps(filters []filter) []filter {
	var labelled, others []filter
	for _, f := range filters {
		if len(f.namespaces) > 0 && !f.named {
			labelled = append(labelled, f)
		} else {
			others = append(others, f)
		}
	}
	if groups := partition(labelled); groups != nil {
		return slices.Concat(append(groups, others)...)
	}
	return filters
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
