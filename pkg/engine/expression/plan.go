package expression

import (
	"context"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	kubecel "k8s.io/apiserver/pkg/cel"
)

// evaluator computes a value, or nil for an error.
type evaluator func(*Frame) any

// predicate is an evaluator for where a boolean is wanted. Any other value is an error.
type predicate func(*Frame) truth

type truth uint8

const (
	no truth = iota
	yes
	failed
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func truthOfValue(value any) truth {
	if b, ok := value.(types.Bool); ok {
		return truthOf(bool(b))
	}
	return failed
}

// plan is a planned node: exactly one of constant, evaluate and test is set.
type plan struct {
	constant any
	evaluate evaluator
	test     predicate

	// These let the node's reader take a shorter way. onKind describes test, origin describes evaluate, and
	// presence is evaluate as the result of has().
	onKind   *kindTest
	origin   origin
	presence predicate
}

func (p plan) evaluator() evaluator {
	switch constant, test := p.constant, p.test; {
	case constant != nil:
		return func(*Frame) any { return constant }
	case test != nil:
		return func(f *Frame) any {
			if t := test(f); t != failed {
				return types.Bool(t == yes)
			}
			return nil
		}
	}
	return p.evaluate
}

func (p plan) predicate() predicate {
	if p.test != nil {
		return p.test
	}
	evaluate := p.evaluator()
	return func(f *Frame) truth { return truthOfValue(evaluate(f)) }
}

func evaluators(plans []plan) []evaluator {
	all := make([]evaluator, len(plans))
	for i, p := range plans {
		all[i] = p.evaluator()
	}
	return all
}

// planner turns one checked expression into closures. It follows cel-go's interpreter/planner.go, oddities included.
type planner struct {
	unit    *unit
	checked *ast.AST
	// tracing plans closures that also record the facts behind their result.
	tracing bool

	scope             []local
	nextLocal, locals int
	nodes             int
	reads             Reads
	// incomplete is set by a node that only the interpreter can run; badConstant by one that it may refuse to plan.
	incomplete, badConstant bool
}

// local is a loop's variable: a slot of the frame or, in an unrolled loop, a constant.
type local struct {
	name     string
	slot     int
	constant any
}

func newPlanner(p *Program, checked *cel.Ast, tracing bool) *planner {
	return &planner{unit: p.unit, checked: checked.NativeRep(), tracing: tracing, nextLocal: p.firstLocal, locals: p.firstLocal}
}

func (p *planner) plan(e ast.Expr) plan {
	p.nodes++
	switch {
	case isAttribute(e):
		return p.planAttribute(e)
	case e.Kind() == ast.LiteralKind:
		return plan{constant: e.AsLiteral()}
	case e.Kind() == ast.CallKind:
		return p.planCall(e)
	case e.Kind() == ast.ListKind:
		return p.planList(e.AsList())
	case e.Kind() == ast.MapKind:
		return p.planMap(e.AsMap())
	case e.Kind() == ast.ComprehensionKind:
		return p.planLoop(e.AsComprehension())
	}
	return p.leaveToInterpreter()
}

func (p *planner) planAll(exprs []ast.Expr) []plan {
	plans := make([]plan, len(exprs))
	for i, e := range exprs {
		plans[i] = p.plan(e)
	}
	return plans
}

// leaveToInterpreter gives up on the whole expression, and so on learning what it reads.
func (p *planner) leaveToInterpreter() plan {
	p.incomplete, p.reads = true, ^Reads(0)
	return plan{evaluate: func(*Frame) any { return nil }}
}

func (p *planner) local(name string) (local, bool) {
	for _, l := range slices.Backward(p.scope) {
		if l.name == name {
			return l, true
		}
	}
	return local{}, false
}

// global returns the name of the input that an expression is, or "".
func (p *planner) global(e ast.Expr) string {
	if e.Kind() != ast.IdentKind {
		return ""
	}
	if _, shadowed := p.local(e.AsIdent()); shadowed {
		return ""
	}
	return strings.TrimPrefix(e.AsIdent(), ".")
}

func (p *planner) planIdent(e ast.Expr) plan {
	if l, ok := p.local(e.AsIdent()); ok {
		if l.constant != nil {
			return plan{constant: l.constant}
		}
		slot := l.slot
		return plan{origin: firstSlot + origin(slot), evaluate: func(f *Frame) any { return f.locals[slot] }}
	}
	if reference := p.checked.ReferenceMap()[e.ID()]; reference != nil && reference.Value != nil {
		return plan{constant: reference.Value}
	}
	name, u := p.global(e), p.unit
	switch name {
	case admissioncel.ObjectVarName:
		return plan{origin: theObject, evaluate: func(f *Frame) any { return fromJSON(f.Object) }}
	case admissioncel.OldObjectVarName:
		p.reads |= ReadsOldObject
	case admissioncel.NamespaceVarName:
		p.reads |= ReadsNamespace
	case admissioncel.ParamsVarName:
		if u.FixedParams != nil {
			return plan{constant: fromJSON(u.FixedParams)}
		}
	case admissioncel.AuthorizerVarName, admissioncel.RequestResourceAuthorizerVarName:
		p.reads |= ReadsAuthorizer
		return plan{evaluate: func(f *Frame) any { return fromCEL(f.authorizer(name != admissioncel.AuthorizerVarName)) }}
	case admissioncel.VariableVarName:
		p.reads = ^Reads(0)
		return plan{evaluate: func(f *Frame) any {
			return u.variablesMap(func(i int) ref.Val { return export(f.variable(i, u.variables[i].evaluator(f.tracing))) })
		}}
	case lookupsName:
		return plan{evaluate: func(f *Frame) any { return u.lookupsMap(f) }}
	}
	if read := jsonInput(name); read != nil {
		return plan{evaluate: func(f *Frame) any { return fromJSON(read(f)) }}
	}
	if typeName, found := kubernetesEnv().CELTypeProvider().FindIdent(name); found {
		return plan{constant: typeName}
	}
	return p.leaveToInterpreter()
}

// planField plans variables.NAME and lookups.NAME without the map between.
func (p *planner) planField(input, name string) (plan, bool) {
	if unescaped, _ := kubecel.Unescape(name); unescaped != name {
		return plan{}, false
	}
	if input == lookupsName && slices.Contains(p.unit.Lookups, name) {
		return plan{evaluate: func(f *Frame) any { return fromJSON(f.must(f.Source.Lookup(name))) }}, true
	}
	index := slices.IndexFunc(p.unit.variables, func(v *Program) bool { return v.name == name })
	if input != admissioncel.VariableVarName || index < 0 {
		return plan{}, false
	}
	variable := p.unit.variables[index]
	p.reads |= variable.reads
	switch {
	case variable.constant != nil:
		return plan{constant: variable.constant}, true
	case p.tracing:
		return plan{evaluate: traceVariable(index, variable)}, true
	}
	evaluate := variable.evaluator(false)
	return plan{evaluate: func(f *Frame) any { return f.variable(index, evaluate) }}, true
}

// evaluator returns a variable's closure, or one that calls the interpreter.
func (p *Program) evaluator(tracing bool) evaluator {
	switch {
	case p.run == nil:
		return func(f *Frame) any {
			value, _ := p.interpret(f)
			if f.stopped != nil {
				f.Stop(f.stopped)
			}
			return fromCEL(value)
		}
	case tracing:
		return p.traced()
	}
	return p.run
}

func (p *planner) planList(e ast.ListExpr) plan {
	plans := p.planAll(e.Elements())
	elements, optional := evaluators(plans), e.OptionalIndices()
	return p.fold(plan{evaluate: func(f *Frame) any {
		f.charge(10)
		items := make([]any, 0, len(elements))
		for i, element := range elements {
			item, ok := literalItem(element(f), slices.Contains(optional, int32(i)))
			if !ok {
				return nil
			}
			if item != nil {
				items = append(items, item)
			}
		}
		return &list{items}
	}}, plans...)
}

// literalItem returns an item of a list or map literal, or nil for an optional one that is absent.
func literalItem(value any, optional bool) (any, bool) {
	if optional {
		return optionalOf(value)
	}
	return value, value != nil
}

func (p *planner) planMap(e ast.MapExpr) plan {
	var plans []plan
	var optional []bool
	for _, entry := range e.Entries() {
		entry := entry.AsMapEntry()
		plans, optional = append(plans, p.plan(entry.Key()), p.plan(entry.Value())), append(optional, entry.IsOptional())
	}
	parts := evaluators(plans)
	return p.fold(plan{evaluate: func(f *Frame) any {
		f.charge(30)
		entries := make(map[ref.Val]ref.Val, len(optional))
		for i := range optional {
			key := parts[2*i](f)
			if key == nil {
				return nil
			}
			value, ok := literalItem(parts[2*i+1](f), optional[i])
			switch {
			case !ok:
				return nil
			case value == nil:
				delete(entries, export(key))
			default:
				entries[export(key)] = export(value)
			}
		}
		return types.NewRefValMap(types.DefaultTypeAdapter, entries)
	}}, plans...)
}

// maxFoldedWeight keeps large constants out of compiled policies.
const maxFoldedWeight = 1 << 16

// fold evaluates a node now if all its operands are constant.
func (p *planner) fold(node plan, operands ...plan) plan {
	if slices.ContainsFunc(operands, func(operand plan) bool { return operand.constant == nil }) {
		return node
	}
	// The deadline has passed, so anything costly stops at its first checkpoint and is left for later.
	f := &Frame{Context: context.Background()}
	value := f.run(&Program{unit: p.unit, locals: p.locals}, node.evaluator())
	if value == nil {
		p.badConstant = true
		return node
	}
	if quantity, ok := value.(kubecel.Quantity); ok {
		// Comparing a quantity changes its representation, so each use gets its own.
		return plan{evaluate: func(*Frame) any { return kubecel.Quantity{Quantity: new(quantity.DeepCopy())} }}
	}
	if weigh(value, maxFoldedWeight) < maxFoldedWeight {
		if constant := shared(value); constant != nil {
			return plan{constant: constant}
		}
	}
	return node
}

// shared returns a value in a form that many goroutines can read, or nil if it has none.
func shared(value any) any {
	switch v := value.(type) {
	case types.Bool, types.Int, types.Uint, types.Double, types.String, types.Bytes, types.Null,
		types.Duration, types.Timestamp, *types.Type, *jsonMap:
		return v
	case *jsonText:
		return export(v)
	case *jsonList, *list, traits.Lister:
		items := appendItems(nil, v)
		for i, item := range items {
			if items[i] = shared(item); items[i] == nil {
				return nil
			}
		}
		return &list{items}
	case traits.Mapper:
		for keys := v.Iterator(); keys.HasNext() == types.True; {
			if shared(v.Get(keys.Next())) == nil {
				return nil
			}
		}
		return v
	}
	if inner, isOptional := optionalOf(value); isOptional {
		if inner == nil {
			return value
		}
		if inner = shared(inner); inner != nil {
			return some{inner}
		}
	}
	return nil
}
