package registration

import (
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
)

// maxCells bounds the hooks that overlapping selectors turn into. Three unrelated labels make seven.
const maxCells = 8

// cell is some namespaces, and the filters that select them.
type cell struct {
	namespaces selector
	filters    []filter
}

// partition splits filters that select namespaces by different labels into groups whose selectors share no namespace.
// A hook has one selector, which cannot say "or", and conditions cannot see a namespace's labels. It returns nil when
// there is nothing to split, or too much.
func partition(filters []filter) (groups [][]filter) {
	bySelector := groupBy(filters, func(f filter) string { return encoded(f.namespaces.render()) })
	if len(bySelector) < 2 || !slices.ContainsFunc(filters, func(f filter) bool { return f.namespaces.testsLabels() }) {
		return nil
	}
	cells := []cell{{}}
	for _, alike := range bySelector {
		// The cells that nothing selects are only working space.
		if cells = divide(cells, alike); len(cells) > 8*maxCells {
			return nil
		}
	}
	for _, c := range cells {
		if group := slices.Clone(c.filters); len(group) > 0 {
			for i := range group {
				group[i].namespaces = c.namespaces
			}
			groups = append(groups, group)
		}
	}
	if len(groups) > maxCells {
		return nil
	}
	return groups
}

// divide adds filters that have the same selector.
func divide(cells []cell, alike []filter) (divided []cell) {
	selected := alike[0].namespaces
	for _, c := range cells {
		inside := c.namespaces.and(selected)
		if inside.empty() {
			divided = append(divided, c)
			continue
		}
		divided = append(divided, cell{inside, slices.Concat(c.filters, alike)})
		for _, outside := range c.namespaces.without(selected) {
			divided = append(divided, cell{outside, c.filters})
		}
	}
	return divided
}

// coverByNamespace is cover, with several filters where one would take in namespaces that no rule selects.
func coverByNamespace(filters []filter) []filter {
	groups := partition(inScope(filters, v1.NamespacedScope))
	if groups == nil {
		return cover(filters)
	}
	// Every namespace selector matches a cluster-scoped object, so those need a filter apart.
	covers := cover(inScope(filters, v1.ClusterScope))
	for _, group := range groups {
		covers = append(covers, cover(group)...)
	}
	return covers
}

func inScope(filters []filter, scope v1.ScopeType) (parts []filter) {
	limit := everyRequestFor("*/*")
	limit.Scope = &scope
	for _, f := range filters {
		if f.rules = intersectRules(f.rules, []v1.RuleWithOperations{limit}); len(f.rules) > 0 {
			parts = append(parts, f)
		}
	}
	return parts
}
