package expression

import (
	"slices"
	"sync"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/containers"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// step is one selection, index or presence test. cel-go applies a chain of them as a whole: after one that is
// optional all are, and only the chain's start is unwrapped if it is itself an optional.
type step struct {
	// name is the key if that is a constant string.
	name           string
	named          bool
	key            plan
	evaluateKey    evaluator
	optional, test bool
}

func newStep(key plan) step {
	name, named := textOf(key.constant)
	return step{name: name, named: named, key: key, evaluateKey: key.evaluator()}
}

func isAttribute(e ast.Expr) bool {
	switch callName(e) {
	case operators.Index, operators.OptIndex, operators.OptSelect, operators.Conditional:
		return true
	}
	return e.Kind() == ast.IdentKind || e.Kind() == ast.SelectKind
}

func callName(e ast.Expr) string {
	if e.Kind() != ast.CallKind {
		return ""
	}
	return e.AsCall().FunctionName()
}

func (p *planner) planAttribute(e ast.Expr) plan {
	chain := p.planChain(e, nil)
	if e.Kind() != ast.SelectKind || !e.AsSelect().IsTestOnly() {
		return chain
	}
	if chain.presence != nil {
		return plan{test: chain.presence}
	}
	evaluate := chain.evaluator()
	return p.fold(plan{test: func(f *Frame) truth { return presence(evaluate(f)) }}, chain)
}

// presence is the result of has(), whose chain may have been optional.
func presence(value any) truth {
	if inner, isOptional := optionalOf(value); isOptional {
		return truthOf(inner != nil)
	}
	return truthOfValue(value)
}

// planChain plans e followed by steps.
func (p *planner) planChain(e ast.Expr, steps []step) plan {
	p.nodes++
	var next step
	var operand ast.Expr
	switch name := callName(e); {
	case e.Kind() == ast.SelectKind:
		next, operand = newStep(plan{constant: types.String(e.AsSelect().FieldName())}), e.AsSelect().Operand()
		next.test = e.AsSelect().IsTestOnly()
	case name == operators.Index || name == operators.OptIndex || name == operators.OptSelect:
		args := e.AsCall().Args()
		next, operand = newStep(p.plan(args[1])), args[0]
		next.optional = name != operators.Index
		if _, isInt := next.key.constant.(types.Int); next.key.constant != nil && !next.named && !isInt {
			p.badConstant = true
		}
	case name == operators.Conditional:
		return p.planConditional(e.AsCall().Args(), steps)
	case e.Kind() == ast.IdentKind:
		return p.planInput(e, steps)
	default:
		return p.chain(p.plan(e), steps, true)
	}
	return p.planChain(operand, append([]step{next}, steps...))
}

func (p *planner) planInput(e ast.Expr, steps []step) plan {
	input := p.global(e)
	if input == admissioncel.RequestVarName && (len(steps) == 0 || !steps[0].named || steps[0].name == "userInfo") {
		p.reads |= ReadsUser
	}
	if len(steps) > 0 && steps[0].named && !steps[0].optional {
		if field, ok := p.planField(input, steps[0].name); ok {
			if !steps[0].test {
				return p.chain(field, steps[1:], false)
			}
			evaluate := field.evaluator()
			return p.chain(plan{test: func(f *Frame) truth {
				if evaluate(f) == nil {
					return failed
				}
				return yes
			}}, steps[1:], false)
		}
	}
	return p.chain(p.planIdent(e), steps, true)
}

// planConditional hands the steps to both branches, as cel-go does.
func (p *planner) planConditional(args []ast.Expr, steps []step) plan {
	condition, whenTrue, whenFalse := p.plan(args[0]), p.planChain(args[1], steps), p.planChain(args[2], steps)
	switch truthOfValue(condition.constant) {
	case yes:
		return whenTrue
	case no:
		return whenFalse
	}
	test, branches := condition.predicate(), [2]evaluator{no: whenFalse.evaluator(), yes: whenTrue.evaluator()}
	return plan{evaluate: func(f *Frame) any {
		if t := test(f); t != failed {
			return branches[t](f)
		}
		return nil
	}}
}

func (p *planner) chain(start plan, steps []step, unwrap bool) plan {
	if len(steps) == 0 {
		return start
	}
	from, operands, names := start.evaluator(), []plan{start}, []string(nil)
	for i, s := range steps {
		operands = append(operands, s.key)
		if s.named && !s.optional && (!s.test || i == len(steps)-1) {
			names = append(names, s.name)
		}
	}
	var result plan
	switch {
	case len(names) < len(steps) || p.tracing:
		steps = slices.Clip(steps)
		result.evaluate = func(f *Frame) any { return f.follow(from(f), steps, unwrap) }
	default:
		c := &fieldChain{origin: start.origin, from: from, names: names, test: steps[len(steps)-1].test, unwrap: unwrap}
		if result.evaluate = c.read; c.test {
			result.evaluate, result.presence = func(f *Frame) any { return c.follow(f, from(f)) }, c.has
		}
	}
	return p.fold(result, operands...)
}

// origin says where a value can be read without a call: nowhere if zero, in the object, or in a slot.
type origin int32

const (
	theObject origin = 1 + iota
	firstSlot
)

// fieldChain is the commonest chain, a.b.c or has(a.b.c), which needs no conversion at each step.
type fieldChain struct {
	names        []string
	from         evaluator
	origin       origin
	test, unwrap bool
}

func (c *fieldChain) start(f *Frame) any {
	switch {
	case c.origin >= firstSlot:
		return f.locals[c.origin-firstSlot]
	case c.origin == theObject && f.Object != nil:
		return (*jsonMap)(f.Object)
	}
	return c.from(f)
}

func (c *fieldChain) read(f *Frame) any {
	start := c.start(f)
	m, ok := start.(*jsonMap)
	if !ok {
		return c.follow(f, start)
	}
	f.cost += 1 + len(c.names)
	if v := m.json().At(c.names...); v != nil {
		return fromJSON(v)
	}
	return nil
}

func (c *fieldChain) has(f *Frame) truth {
	start, last := c.start(f), len(c.names)-1
	if m, ok := start.(*jsonMap); ok {
		if parent := m.json().At(c.names[:last]...); parent.Kind() == document.Object {
			f.cost += len(c.names)
			return truthOf(parent.Get(c.names[last]) != nil)
		}
	}
	return presence(c.follow(f, start))
}

// follow takes the general way, from a start that is not an object of a document.
func (c *fieldChain) follow(f *Frame, start any) any {
	steps := make([]step, len(c.names))
	for i, name := range c.names {
		steps[i] = step{name: name, named: true, test: c.test && i == len(c.names)-1}
	}
	return f.follow(start, steps, c.unwrap)
}

// follow is cel-go's applyQualifiers.
func (f *Frame) follow(value any, steps []step, unwrap bool) any {
	f.cost += 1 + len(steps)
	optional := false
	if inner, isOptional := optionalOf(value); isOptional && unwrap {
		if inner == nil {
			return value
		}
		value, optional = inner, true
	}
	for i := range steps {
		if value == nil {
			return nil
		}
		s := &steps[i]
		optional = optional || s.optional
		var present truth
		switch value, present = f.qualify(value, s, optional || s.test); {
		case present == failed:
			return nil
		case s.test && !optional:
			value = types.Bool(present == yes)
		case present == no && optional:
			return types.OptionalNone
		case present == no:
			return nil
		}
	}
	if optional {
		return some{value}
	}
	return value
}

func (f *Frame) qualify(value any, s *step, mayBeAbsent bool) (any, truth) {
	var key any
	name, named := s.name, s.named
	if !named {
		if key = s.evaluateKey(f); key == nil {
			return nil, failed
		}
		name, named = textOf(key)
	}
	if m, ok := value.(*jsonMap); ok && named {
		member := m.json().Get(name)
		f.noteMember(m.json(), name, member, s.test)
		return fromJSON(member), truthOf(member != nil)
	}
	if index, ok := key.(types.Int); ok {
		if n, isList := lengthOf(value); isList {
			if index < 0 || int(index) >= n {
				return nil, no
			}
			return f.item(value, int(index)), yes
		}
	}
	if named {
		key = types.String(name)
	}
	return qualifyByCEL(value, key, mayBeAbsent, s.test)
}

func (f *Frame) item(value any, index int) any {
	switch v := value.(type) {
	case *jsonList:
		item := &(*document.Value)(v).Children()[index]
		f.noteScalar(item)
		return fromJSON(item)
	case *list:
		return v.items[index]
	}
	return fromCEL(value.(traits.Indexer).Get(types.Int(index)))
}

func qualifyByCEL(value, key any, mayBeAbsent, presenceOnly bool) (any, truth) {
	qualifier, err := attributeFactory().NewQualifier(nil, 0, export(key), false)
	if err != nil {
		return nil, failed
	}
	var result any
	present := true
	if mayBeAbsent {
		result, present, err = qualifier.QualifyIfPresent(interpreter.EmptyActivation(), export(value), presenceOnly)
	} else {
		result, err = qualifier.Qualify(interpreter.EmptyActivation(), export(value))
	}
	if err != nil {
		return nil, failed
	}
	return fromCEL(types.DefaultTypeAdapter.NativeToValue(result)), truthOf(present)
}

var attributeFactory = sync.OnceValue(func() interpreter.AttributeFactory {
	return interpreter.NewAttributeFactory(containers.DefaultContainer, types.DefaultTypeAdapter, kubernetesEnv().CELTypeProvider())
})
