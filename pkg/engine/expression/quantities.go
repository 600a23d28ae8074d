package expression

import (
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/api/resource"
)

// planComparison plans quantity(a).compareTo(quantity(b)) and its like. Nothing else can see these two quantities,
// so they stay off the heap, and a constant can take the form that is fastest to compare.
func (p *planner) planComparison(function string, operands []ast.Expr) (plan, bool) {
	var result func(order int) any
	switch function {
	case "compareTo":
		results := [3]any{types.Int(-1), types.Int(0), types.Int(1)}
		result = func(order int) any { return results[order+1] }
	case "isLessThan":
		result = func(order int) any { return types.Bool(order < 0) }
	case "isGreaterThan":
		result = func(order int) any { return types.Bool(order > 0) }
	}
	if result == nil || callName(operands[0]) != "quantity" || callName(operands[1]) != "quantity" {
		return plan{}, false
	}
	first, second := p.planQuantity(operands[0]), p.planQuantity(operands[1])
	return plan{evaluate: func(f *Frame) any {
		a, okA := first(f)
		b, okB := second(f)
		if !okA || !okB {
			return nil
		}
		return result(a.Cmp(b))
	}}, true
}

func (p *planner) planQuantity(call ast.Expr) func(*Frame) (resource.Quantity, bool) {
	operand := p.plan(call.AsCall().Args()[0])
	if text, ok := textOf(operand.constant); ok && quantityCost(text) < checkEvery {
		if constant, err := resource.ParseQuantity(text); err == nil {
			// 0.25Gi is parsed into a big number, which would make every other quantity one too.
			if small := resource.NewMilliQuantity(constant.MilliValue(), constant.Format); constant.Cmp(*small) == 0 {
				constant = *small
			}
			return func(*Frame) (resource.Quantity, bool) { return constant, true }
		}
	}
	evaluate := operand.evaluator()
	return func(f *Frame) (resource.Quantity, bool) {
		text, ok := textOf(evaluate(f))
		f.charge(quantityCost(text))
		quantity, err := resource.ParseQuantity(text)
		return quantity, ok && err == nil
	}
}
