package expression

import (
	"context"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/lazy"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// interpret evaluates the expression as the API server would: with cel-go's interpreter, on plain maps and slices.
func (p *Program) interpret(f *Frame) (ref.Val, error) {
	ctx, cancel := context.WithDeadline(f.Context, f.Deadline)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return nil, interrupted(err)
	}
	a := &activation{ctx: ctx, frame: f, unit: p.unit, resolved: map[string]any{}}
	value, err := a.evaluate(p)
	if f.stopped != nil {
		return nil, f.stopped
	}
	return value, err
}

// guardCall stops a single call that would run away. The interpreter counts a call's cost only once it is made.
func guardCall(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := node.(interpreter.InterpretableCall)
	if !ok || !canRunAway(call.Function()) {
		return node, nil
	}
	fn := findFunction(call.Function(), call.OverloadID())
	if fn == nil {
		return node, nil
	}
	return interpreter.NewCall(call.ID(), call.Function(), call.OverloadID(), call.Args(), func(args ...ref.Val) ref.Val {
		f := &Frame{Context: context.Background(), Deadline: time.Now().Add(time.Hour)}
		f.Begin(Validation)
		if f.run(&Program{unit: &unit{}}, func(f *Frame) any { fn.charge(f, args); return nil }); f.stopped != nil {
			panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: f.stopped.Error()})
		}
		return fn.dispatch(args)
	}), nil
}

// activation gives the interpreter its inputs, each converted at first use.
type activation struct {
	ctx      context.Context
	frame    *Frame
	unit     *unit
	resolved map[string]any
}

func (a *activation) evaluate(p *Program) (ref.Val, error) {
	program, err := p.interpreter.get(func() (cel.Program, error) {
		env, checked, err := p.unit.compiler().check(p)
		if err != nil {
			return nil, err
		}
		return env.Program(checked, cel.InterruptCheckFrequency(celconfig.CheckFrequency), cel.CustomDecoratorV2(guardCall))
	})
	if err != nil {
		return nil, err
	}
	value, _, err := program.ContextEval(a.ctx, a)
	return value, err
}

// Parent implements interpreter.Activation.
func (*activation) Parent() interpreter.Activation { return nil }

// ResolveName implements interpreter.Activation.
func (a *activation) ResolveName(name string) (any, bool) {
	value, found := a.resolved[name]
	if !found {
		if value, found = a.resolve(name); found {
			a.resolved[name] = value
		}
	}
	return value, found
}

func (a *activation) resolve(name string) (any, bool) {
	if read := jsonInput(name); read != nil {
		return a.frame.decode(read(a.frame)), true
	}
	switch name {
	case admissioncel.AuthorizerVarName, admissioncel.RequestResourceAuthorizerVarName:
		authorizer := a.frame.authorizer(name != admissioncel.AuthorizerVarName)
		return authorizer, authorizer != nil
	case admissioncel.VariableVarName:
		started := make([]bool, len(a.unit.variables))
		return a.unit.variablesMap(func(i int) ref.Val {
			variable := a.unit.variables[i]
			if started[i] {
				return types.NewErr("variable %q reads itself", variable.name)
			}
			started[i] = true
			value, err := a.evaluate(variable)
			if err != nil {
				return types.NewErr("composited variable %q fails to evaluate: %v", variable.name, err)
			}
			return value
		}), true
	case lookupsName:
		return a.unit.lookupsMap(a.frame), true
	}
	return nil, false
}

// decode converts a document once for a request, however many expressions fail on it.
func (f *Frame) decode(v *document.Value) ref.Val {
	if f.decoded == nil {
		f.decoded = map[*document.Value]ref.Val{}
	}
	if f.decoded[v] == nil {
		f.decoded[v] = types.DefaultTypeAdapter.NativeToValue(v.Interface())
	}
	return f.decoded[v]
}

// jsonInput returns the reader of an input that is a JSON document, or nil.
func jsonInput(name string) func(*Frame) *document.Value {
	switch name {
	case admissioncel.ObjectVarName:
		return func(f *Frame) *document.Value { return f.Object }
	case admissioncel.OldObjectVarName:
		return func(f *Frame) *document.Value { return f.OldObject }
	case admissioncel.RequestVarName:
		return func(f *Frame) *document.Value { return f.Request }
	case admissioncel.ParamsVarName:
		return func(f *Frame) *document.Value { return f.Params }
	case admissioncel.NamespaceVarName:
		return (*Frame).namespaceObject
	}
	return nil
}

func (u *unit) variablesMap(value func(index int) ref.Val) ref.Val {
	variables := lazy.NewMapValue(types.NewObjectType(variablesType))
	for i, variable := range u.variables {
		variables.Append(variable.name, func(*lazy.MapValue) ref.Val { return value(i) })
	}
	return variables
}

func (u *unit) lookupsMap(f *Frame) ref.Val {
	lookups := lazy.NewMapValue(types.NewObjectType(lookupsType))
	for _, name := range u.Lookups {
		lookups.Append(name, func(*lazy.MapValue) ref.Val { return exportJSON(f.must(f.Source.Lookup(name))) })
	}
	return lookups
}
