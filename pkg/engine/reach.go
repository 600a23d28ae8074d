package engine

import (
	"maps"
	"slices"
)

// Unparameterized is a binding that denies requests whatever they hold, because it has no parameters for them.
type Unparameterized struct {
	Binding string
	// Except lists the namespaces that do have parameters, if each request takes those of its own.
	Except []string
}

// Unparameterized returns such bindings. Parameters come only from a policy's documents, so this never changes.
func (p *Policy) Unparameterized() (found []Unparameterized) {
	for _, r := range p.rules {
		c, ok := r.check.(*celCheck)
		if !ok || c.params == nil || !c.params.required || r.ignoreErrors {
			continue
		}
		// A selector may well choose only the namespaces that have parameters.
		everywhere := c.params.perNamespace && c.constraints.namespaces == nil && c.bound.namespaces == nil
		if len(c.params.byNamespace) == 0 || everywhere {
			found = append(found, Unparameterized{r.binding, slices.Sorted(maps.Keys(c.params.byNamespace))})
		}
	}
	return found
}

// Excludes reports whether a guard rail's excludeNamespaces covers a namespace.
func (p *Policy) Excludes(ruleName, namespace string) bool {
	return slices.ContainsFunc(p.rules, func(r *rule) bool { return r.name == ruleName && matchesName(r.excludeNamespaces, namespace) })
}
