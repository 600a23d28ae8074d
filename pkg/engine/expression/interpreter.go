package expression

import (
	"context"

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
	a := &activation{ctx: ctx, frame: f, unit: p.unit, resolved: map[string]any{}}
	value, err := a.evaluate(p)
	if f.stopped != nil {
		return nil, f.stopped
	}
	return value, err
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
		return env.Program(checked, cel.InterruptCheckFrequency(celconfig.CheckFrequency))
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
		return types.DefaultTypeAdapter.NativeToValue(read(a.frame).Interface()), true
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
