package expression

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
)

// kindTest is a condition on object.kind alone. Policy libraries start most validations with one, often as a loop
// over kinds, so that most of what a review evaluates would otherwise be these.
type kindTest struct {
	kinds []string
	// listed is the result for one of kinds. Any other string gives the opposite.
	listed truth
}

func (p *planner) isObjectKind(e ast.Expr) bool {
	return e.Kind() == ast.SelectKind && !e.AsSelect().IsTestOnly() && e.AsSelect().FieldName() == "kind" &&
		p.global(e.AsSelect().Operand()) == admissioncel.ObjectVarName
}

// kindTestOf recognises ==, != and `in` between object.kind and constant strings.
func (p *planner) kindTestOf(function string, operands []ast.Expr, args []plan) *kindTest {
	if p.tracing || len(operands) != 2 || !p.isObjectKind(operands[0]) {
		return nil
	}
	constants := []any{args[1].constant}
	if l, isList := args[1].constant.(*list); isList && function == operators.In {
		constants = l.items
	} else if function != operators.Equals && function != operators.NotEquals {
		return nil
	}
	test := &kindTest{listed: truthOf(function != operators.NotEquals)}
	for _, constant := range constants {
		kind, isText := textOf(constant)
		if !isText {
			return nil
		}
		test.kinds = append(test.kinds, kind)
	}
	return test
}

// joinKindTests returns the one test that a junction of terms amounts to, or nil.
func joinKindTests(terms []plan, decisive truth) *kindTest {
	joined := &kindTest{listed: decisive}
	for _, term := range terms {
		if term.onKind == nil || term.onKind.listed != decisive {
			return nil
		}
		joined.kinds = append(joined.kinds, term.onKind.kinds...)
	}
	return joined
}

// shortcut answers from the kind if the object has one that is a string, and leaves the rest to general.
func (t *kindTest) shortcut(general plan) plan {
	if t == nil {
		return general
	}
	kinds, listed, otherwise := t.kinds, t.listed, general.predicate()
	return plan{onKind: t, test: func(f *Frame) truth {
		if f.kindOf != f.Object {
			f.kindOf, f.kind = f.Object, f.Object.Get("kind").Text()
		}
		if f.kind == "" {
			return otherwise(f)
		}
		if f.cost += 3; slices.Contains(kinds, f.kind) {
			return listed
		}
		return listed ^ 1
	}}
}
