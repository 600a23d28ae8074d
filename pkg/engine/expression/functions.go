package expression

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"
	"unique"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/functions"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

// function is one of cel-go's or Kubernetes' bindings, as one call site uses it.
type function struct {
	name, overload string
	binding        *functions.Overload
	// charge accounts for a call before it is made.
	charge func(f *Frame, args []ref.Val)
}

// bindings are by overload, and by name for calls whose overload depends on the operands.
var bindings = sync.OnceValue(func() map[string]*functions.Overload {
	all := map[string]*functions.Overload{}
	for _, declaration := range kubernetesEnv().Functions() {
		// A function without bindings is left to the interpreter, which reports the error.
		overloads, _ := declaration.Bindings()
		for _, overload := range overloads {
			all[overload.Operator] = overload
		}
	}
	return all
})

// function returns nil for a call that only the interpreter can make.
func (p *planner) function(e ast.Expr) *function {
	if overloads := p.checked.GetOverloadIDs(e.ID()); len(overloads) == 1 {
		return findFunction(callName(e), overloads[0])
	}
	return findFunction(callName(e), "")
}

func findFunction(name, overload string) *function {
	binding := cmp.Or(bindings()[overload], bindings()[name])
	if binding == nil || binding.NonStrict {
		return nil
	}
	return &function{name: name, overload: overload, binding: binding, charge: chargeFor(name)}
}

func (fn *function) call(f *Frame, operands ...any) any {
	args := f.arguments[:0]
	for _, operand := range operands {
		if operand == nil {
			return nil
		}
		f.noteWhole(operand)
		args = append(args, export(operand))
	}
	f.arguments = args
	fn.charge(f, args)
	return fromCEL(fn.dispatch(args))
}

// dispatch does as the interpreter's evalUnary, evalBinary and evalVarArgs do.
func (fn *function) dispatch(args []ref.Val) ref.Val {
	switch b := fn.binding; {
	case b.OperandTrait != 0 && !args[0].Type().HasTrait(b.OperandTrait):
		if receiver, ok := args[0].(traits.Receiver); ok && args[0].Type().HasTrait(traits.ReceiverType) {
			return receiver.Receive(fn.name, fn.overload, args[1:])
		}
		return types.NewErr("no such overload: %s", fn.name)
	case len(args) == 1 && b.Unary != nil:
		return b.Unary(args[0])
	case len(args) == 2 && b.Binary != nil:
		return b.Binary(args[0], args[1])
	default:
		return b.Function(args...)
	}
}

// recentCalls is the size of a frame's table of recent calls.
const recentCalls = 16

// recentCall is the result of a function on a string of the request. Policies repeat image.split('/') and
// name.lowerAscii() in their inner loops.
type recentCall struct {
	site    unique.Handle[string]
	subject *jsonText
	result  any
	cost    int
}

// remembering plans a call, and reuses its last result where that depends only on a string of the request.
func remembering(fn *function, args []plan, call func(*Frame, ...any) any) plan {
	operands := evaluators(args)
	if len(args) == 0 {
		return plan{evaluate: func(f *Frame) any { return call(f) }}
	}
	return remember(fn, args, operands[0], func(f *Frame, subject any) any {
		// The operands go on the frame's stack, since passing them to a closure would move them to the heap.
		base := len(f.operands)
		f.operands = append(f.operands, subject)
		for _, operand := range operands[1:] {
			value := operand(f)
			f.operands = append(f.operands, value)
		}
		result := call(f, f.operands[base:]...)
		f.operands = f.operands[:base]
		return result
	})
}

func remember(fn *function, args []plan, first evaluator, finish func(f *Frame, subject any) any) plan {
	description := fn.name
	immutable := slices.Contains([]string{"lowerAscii", "upperAscii", "split", "trim", "find", "findAll", "matches"}, fn.name)
	for _, arg := range args[1:] {
		text, ok := textOf(arg.constant)
		description, immutable = fmt.Sprintf("%s %q", description, text), immutable && ok
	}
	if !immutable {
		return plan{evaluate: func(f *Frame) any { return finish(f, first(f)) }}
	}
	site, slot := unique.Make(description), crc32.ChecksumIEEE([]byte(description))%recentCalls
	return plan{evaluate: func(f *Frame) any {
		subject := first(f)
		text, ok := subject.(*jsonText)
		if !ok {
			return finish(f, subject)
		}
		recent := &f.recent[slot]
		if recent.subject == text && recent.site == site {
			f.charge(recent.cost)
			return recent.result
		}
		before := f.cost
		result := finish(f, subject)
		*recent = recentCall{site: site, subject: text, result: result, cost: f.cost - before}
		return result
	}}
}
