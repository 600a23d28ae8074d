package registration

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

// selector is a label selector in one spelling. Its sets are shared, and never changed. Nil selects everything.
type selector map[test]sets.Set[string]

type test struct {
	key      string
	operator metav1.LabelSelectorOperator
}

var (
	nameIn    = test{corev1.LabelMetadataName, metav1.LabelSelectorOpIn}
	nameNotIn = test{corev1.LabelMetadataName, metav1.LabelSelectorOpNotIn}

	opposites = map[metav1.LabelSelectorOperator]metav1.LabelSelectorOperator{
		metav1.LabelSelectorOpIn: metav1.LabelSelectorOpNotIn, metav1.LabelSelectorOpExists: metav1.LabelSelectorOpDoesNotExist,
		metav1.LabelSelectorOpNotIn: metav1.LabelSelectorOpIn, metav1.LabelSelectorOpDoesNotExist: metav1.LabelSelectorOpExists,
	}
)

func parseSelector(from *metav1.LabelSelector) selector {
	if from == nil {
		return nil
	}
	parsed := selector{}
	for key, value := range from.MatchLabels {
		parsed.add(test{key, metav1.LabelSelectorOpIn}, sets.New(value))
	}
	for _, expression := range from.MatchExpressions {
		parsed.add(test{expression.Key, expression.Operator}, sets.New(expression.Values...))
	}
	return parsed
}

func (s selector) add(t test, values sets.Set[string]) {
	if old, ok := s[t]; ok && t.operator == metav1.LabelSelectorOpIn {
		values = old.Intersection(values)
	} else if ok {
		values = old.Union(values)
	}
	s[t] = values
}

// and selects what both do.
func (s selector) and(other selector) selector {
	both := selector{}
	maps.Copy(both, s)
	for t, values := range other {
		both.add(t, values)
	}
	return both
}

// hull selects at least what either does. Selectors cannot say "or", so it keeps the tests that both make.
func (s selector) hull(other selector) selector {
	either := selector{}
	for t, values := range s {
		otherValues, ok := other[t]
		switch {
		case !ok:
		case t.operator == metav1.LabelSelectorOpIn:
			either[t] = values.Union(otherValues)
		case t.operator != metav1.LabelSelectorOpNotIn || values.HasAny(otherValues.UnsortedList()...):
			either[t] = values.Intersection(otherValues)
		}
	}
	return either
}

// without returns selectors that share nothing, and together select what s does and other does not.
func (s selector) without(other selector) (parts []selector) {
	for _, t := range other.tests() {
		if part := s.and(selector{{t.key, opposites[t.operator]}: other[t]}); !part.empty() {
			parts = append(parts, part)
		}
		s = s.and(selector{t: other[t]})
	}
	return parts
}

// empty reports whether no labels can pass every test.
func (s selector) empty() bool {
	for t, values := range s {
		_, forbidden := s[test{t.key, metav1.LabelSelectorOpDoesNotExist}]
		if t.operator == metav1.LabelSelectorOpExists && forbidden ||
			t.operator == metav1.LabelSelectorOpIn && (forbidden || s[test{t.key, metav1.LabelSelectorOpNotIn}].IsSuperset(values)) {
			return true
		}
	}
	return false
}

// testsLabels reports whether the selector asks for more than a namespace's name.
func (s selector) testsLabels() bool {
	return slices.ContainsFunc(s.tests(), func(t test) bool { return t != nameIn && t != nameNotIn })
}

func (s selector) tests() []test {
	return slices.SortedFunc(maps.Keys(s), func(a, b test) int {
		return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.operator, b.operator))
	})
}

func (s selector) render() *metav1.LabelSelector {
	rendered := &metav1.LabelSelector{}
	for _, t := range s.tests() {
		expression := metav1.LabelSelectorRequirement{Key: t.key, Operator: t.operator, Values: sets.List(s[t])}
		if t.operator == metav1.LabelSelectorOpIn && len(expression.Values) == 0 {
			// An empty list is invalid, so this says "nothing" as a contradiction.
			expression.Operator = metav1.LabelSelectorOpExists
			rendered.MatchExpressions = append(rendered.MatchExpressions, metav1.LabelSelectorRequirement{Key: t.key, Operator: metav1.LabelSelectorOpDoesNotExist})
		}
		rendered.MatchExpressions = append(rendered.MatchExpressions, expression)
	}
	return rendered
}

// nameCondition returns CEL for a namespace selector's tests of the name. Like the selector, it lets cluster-scoped
// objects through.
func (s selector) nameCondition() string {
	condition := celtext.Not(celtext.In("request.namespace", sets.List(s[nameNotIn])...))
	if names, ok := s[nameIn]; ok {
		condition = celtext.All(condition, celtext.In("request.namespace", sets.List(names)...))
	}
	return celtext.Any("!has(request.namespace)", condition)
}

// objectCondition returns CEL for an object selector, which either the object or its old self may meet.
func (s selector) objectCondition() string {
	if len(s) == 0 {
		return celtext.True
	}
	meets := func(object string) string {
		terms := []string{object + " != null"}
		for _, t := range s.tests() {
			label := object + ".?metadata.?labels[?" + celtext.String(t.key) + "]"
			term := label + ".hasValue()"
			if t.operator == metav1.LabelSelectorOpIn || t.operator == metav1.LabelSelectorOpNotIn {
				term = celtext.In(label+`.orValue("?")`, sets.List(s[t])...) // No label has that value.
			}
			if t.operator == metav1.LabelSelectorOpNotIn || t.operator == metav1.LabelSelectorOpDoesNotExist {
				term = celtext.Not(term)
			}
			terms = append(terms, term)
		}
		return celtext.All(terms...)
	}
	return celtext.Any(meets("object"), meets("oldObject"))
}
