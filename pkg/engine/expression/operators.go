package expression

import (
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/traits"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

func (p *planner) planCall(e ast.Expr) plan {
	name := callName(e)
	switch name {
	case operators.LogicalAnd:
		return p.junction(p.planAll(terms(e, name)), no)
	case operators.LogicalOr:
		return p.junction(p.planAll(terms(e, name)), yes)
	}
	operands := e.AsCall().Args()
	if e.AsCall().IsMemberFunction() {
		operands = append([]ast.Expr{e.AsCall().Target()}, operands...)
	}
	if comparison, ok := p.planComparison(name, operands); ok {
		return comparison
	}
	args := p.planAll(operands)
	var result plan
	switch name {
	case operators.LogicalNot:
		result = not(args[0].predicate())
	case operators.Equals:
		result = equality(args[0], args[1], yes)
	case operators.NotEquals:
		result = equality(args[0], args[1], no)
	case "or", "orValue":
		result = orElse(args[0].evaluator(), args[1].evaluator(), name == "orValue")
	default:
		fn := p.function(e)
		if fn == nil {
			return p.leaveToInterpreter()
		}
		// cel-go answers this without looking at the left side, which may be an error.
		if fn.overload == overloads.InList && operands[1].Kind() == ast.ListKind && operands[1].AsList().Size() == 0 {
			return plan{constant: types.False}
		}
		result = p.planFunction(fn, args, operands)
	}
	return p.fold(p.kindTestOf(name, operands, args).shortcut(result), args...)
}

// terms flattens a && b && c.
func terms(e ast.Expr, operator string) []ast.Expr {
	if callName(e) != operator {
		return []ast.Expr{e}
	}
	var all []ast.Expr
	for _, arg := range e.AsCall().Args() {
		all = append(all, terms(arg, operator)...)
	}
	return all
}

// junction is && when no is decisive and || when yes is. A decisive term outweighs errors on either side of it.
func (p *planner) junction(terms []plan, decisive truth) plan {
	var tests []predicate
	for _, term := range terms {
		switch truthOfValue(term.constant) {
		case decisive:
			return term
		case failed:
			tests = append(tests, term.predicate())
		}
	}
	switch {
	case len(tests) == 0:
		return plan{constant: types.Bool(decisive == no)}
	case len(tests) == 1:
		return plan{test: tests[0]}
	case p.tracing:
		return plan{test: func(f *Frame) truth {
			return f.traceJunction(len(tests), decisive, func(i int) truth { return tests[i](f) })
		}}
	}
	return joinKindTests(terms, decisive).shortcut(plan{test: func(f *Frame) truth {
		result := decisive ^ 1
		for _, test := range tests {
			switch test(f) {
			case decisive:
				return decisive
			case failed:
				result = failed
			}
		}
		return result
	}})
}

func not(test predicate) plan {
	return plan{test: func(f *Frame) truth {
		f.cost++
		if t := test(f); t != failed {
			return t ^ 1
		}
		return failed
	}}
}

// equality is == when equal values give yes, and != when they give no.
func equality(left, right plan, whenEqual truth) plan {
	first, second := left.evaluator(), right.evaluator()
	if constant, ok := textOf(right.constant); ok {
		return plan{test: func(f *Frame) truth {
			value := first(f)
			if text, ok := textOf(value); ok {
				f.cost++
				return truthOf(text != constant) ^ whenEqual
			}
			return f.equal(value, second(f), whenEqual)
		}}
	}
	if constant := right.constant; constant != nil {
		return plan{test: func(f *Frame) truth { return f.equal(first(f), constant, whenEqual) }}
	}
	return plan{test: func(f *Frame) truth { return f.equal(first(f), second(f), whenEqual) }}
}

func (f *Frame) equal(left, right any, whenEqual truth) truth {
	if left == nil || right == nil {
		return failed
	}
	f.cost++
	switch a := left.(type) {
	case types.Bool:
		return truthOf(right != any(a)) ^ whenEqual
	case types.Int:
		if b, ok := right.(types.Int); ok {
			return truthOf(a != b) ^ whenEqual
		}
	case types.String, *jsonText:
		first, _ := textOf(a)
		second, ok := textOf(right)
		f.charge(min(len(first), len(second)) / bytesPerStep)
		return truthOf(!ok || first != second) ^ whenEqual
	}
	if right != any(types.NullValue) {
		f.traverse(left)
		f.noteWhole(left)
		f.noteWhole(right)
	}
	result := truthOfValue(types.Equal(export(left), export(right)))
	if whenEqual == no {
		// Values that cannot be compared are an error for ==, but unequal for !=.
		return truthOf(result != yes)
	}
	return result
}

func orElse(optional, otherwise evaluator, unwrap bool) plan {
	return plan{evaluate: func(f *Frame) any {
		value := optional(f)
		switch inner, isOptional := optionalOf(value); {
		case !isOptional:
			return nil
		case inner == nil:
			return otherwise(f)
		case unwrap:
			return inner
		}
		return value
	}}
}

// planFunction answers the commonest calls on strings and lists of a document without converting them. Any other
// operand goes to cel-go's binding.
func (p *planner) planFunction(fn *function, args []plan, operands []ast.Expr) plan {
	switch fn.name {
	case operators.In:
		return membership(fn, args[0].evaluator(), args[1].evaluator())
	case operators.Add:
		return addition(fn, args[0].evaluator(), args[1].evaluator())
	case overloads.StartsWith:
		return textTest(fn, args, strings.HasPrefix)
	case overloads.EndsWith:
		return textTest(fn, args, strings.HasSuffix)
	case overloads.Contains:
		return textTest(fn, args, strings.Contains)
	case overloads.Size:
		return size(fn, args[0].evaluator())
	case overloads.TypeConvertString:
		operand := args[0].evaluator()
		return plan{evaluate: func(f *Frame) any {
			value := operand(f)
			if _, isText := textOf(value); isText {
				return value
			}
			return fn.call(f, value)
		}}
	case overloads.TypeConvertDyn:
		return plan{evaluate: args[0].evaluator()}
	case overloads.Matches, "find", "findAll":
		return p.planRegex(fn, args, operands[1].Kind() == ast.LiteralKind)
	}
	return remembering(fn, args, fn.call)
}

func textTest(fn *function, args []plan, test func(text, part string) bool) plan {
	first, second, constant, scans := args[0].evaluator(), args[1].evaluator(), args[1].constant, fn.name == overloads.Contains
	return plan{test: func(f *Frame) truth {
		left, right := first(f), constant
		if right == nil {
			right = second(f)
		}
		text, isText := textOf(left)
		part, isPart := textOf(right)
		if !isText || !isPart {
			return truthOfValue(fn.call(f, left, right))
		}
		if f.cost++; scans {
			f.charge(len(text) / bytesPerStep * stepsFor(len(part), bytesPerStep))
		}
		return truthOf(test(text, part))
	}}
}

func membership(fn *function, element, collection evaluator) plan {
	return plan{test: func(f *Frame) truth {
		wanted, among := element(f), collection(f)
		text, isText := textOf(wanted)
		if !isText {
			return truthOfValue(fn.call(f, wanted, among))
		}
		switch c := among.(type) {
		case *jsonMap:
			member := c.json().Get(text)
			f.noteMember(c.json(), text, member, true)
			f.cost++
			return truthOf(member != nil)
		case *jsonList:
			items := (*document.Value)(c).Children()
			f.cost++
			f.spend(len(items) / itemsPerStep)
			for i := range items {
				if items[i].Kind() == document.String && items[i].Text() == text {
					f.noteScalar(&items[i])
					return yes
				}
			}
			f.noteLack((*document.Value)(c), text)
			return no
		case *list:
			f.cost++
			f.spend(len(c.items) / itemsPerStep)
			return truthOf(slices.ContainsFunc(c.items, func(item any) bool {
				candidate, ok := textOf(item)
				return ok && candidate == text
			}))
		}
		return truthOfValue(fn.call(f, wanted, among))
	}}
}

func addition(fn *function, first, second evaluator) plan {
	return plan{evaluate: func(f *Frame) any {
		left, right := first(f), second(f)
		if a, ok := textOf(left); ok {
			if b, ok := textOf(right); ok {
				f.chargeJoin((len(a) + len(b)) / bytesPerStep)
				return types.String(a + b)
			}
		}
		m, isList := lengthOf(left)
		n, bothLists := lengthOf(right)
		if _, mutable := left.(traits.MutableLister); !isList || !bothLists || mutable {
			return fn.call(f, left, right)
		}
		if n == 0 {
			return left
		}
		f.chargeJoin((m + n) / 2)
		return &list{appendItems(appendItems(make([]any, 0, m+n), left), right)}
	}}
}

func size(fn *function, operand evaluator) plan {
	return plan{evaluate: func(f *Frame) any {
		value := operand(f)
		n, isList := lengthOf(value)
		if !isList {
			return fn.call(f, value)
		}
		f.cost++
		f.noteLength(value, n)
		return types.Int(n)
	}}
}
