package expression

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/parser"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

const (
	// maxUnrolledNodes bounds the growth of one expression by unrolling.
	maxUnrolledNodes = 1000
	// stepsPerTurn is what Kubernetes charges for a loop's own condition and accumulator.
	stepsPerTurn = 3
)

// loop is what all comprehensions share: a range, and the slots of one or two variables.
type loop struct {
	over evaluator
	// second is negative if there is one variable.
	first, second int
}

// cursor reads a list or a map by position.
type cursor struct {
	length       int
	json         []document.Value
	values, keys []any
	isMap        bool
}

func (l *loop) open(f *Frame, c *cursor) bool {
	switch over := l.over(f).(type) {
	case *jsonList:
		c.json = (*document.Value)(over).Children()
	case *jsonMap:
		c.json, c.isMap = over.json().Children(), true
	case *list:
		c.values = over.items
	case traits.Lister:
		c.values = itemsOf(over)
		f.charge(len(c.values) / itemsPerStep)
	case traits.Mapper:
		if c.isMap = true; over.Size() == types.IntZero {
			break
		}
		for keys := over.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			c.keys, c.values = append(c.keys, fromCEL(key)), append(c.values, fromCEL(over.Get(key)))
		}
		f.charge(len(c.values) / itemsPerStep)
	default:
		return false
	}
	c.length = len(c.json) + len(c.values)
	return true
}

func (c *cursor) value(i int) any {
	if c.json != nil {
		return fromJSON(&c.json[i])
	}
	return c.values[i]
}

func (c *cursor) key(i int) any {
	switch {
	case !c.isMap:
		return types.Int(i)
	case c.json != nil:
		return types.String(c.json[i].Key())
	}
	return c.keys[i]
}

// turn sets the loop's variables to the element at position i.
func (l *loop) turn(f *Frame, c *cursor, i int) {
	f.charge(stepsPerTurn)
	switch {
	case l.second >= 0:
		f.locals[l.first], f.locals[l.second] = c.key(i), c.value(i)
	case c.isMap:
		f.locals[l.first] = c.key(i)
	default:
		f.locals[l.first] = c.value(i)
	}
	if f.tracing {
		f.noteElement(c, i, l.second >= 0)
	}
}

func (p *planner) bind(name string) int {
	if name == "" {
		return -1
	}
	p.scope = append(p.scope, local{name: name, slot: p.nextLocal})
	p.nextLocal++
	p.locals = max(p.locals, p.nextLocal)
	return p.nextLocal - 1
}

// planLoop recognises the expansions of all, exists, map and filter, which need no accumulator.
func (p *planner) planLoop(e ast.ComprehensionExpr) plan {
	over, initial := p.plan(e.IterRange()), p.plan(e.AccuInit())
	defer func(scope []local, next int) { p.scope, p.nextLocal = scope, next }(p.scope, p.nextLocal)
	outer := p.scope
	accumulator := p.bind(e.AccuVar())
	withAccumulator := p.scope
	l := &loop{over: over.evaluator(), first: p.bind(e.IterVar()), second: p.bind(e.IterVar2())}

	if step := e.LoopStep(); e.AccuVar() == parser.HiddenAccumulatorName && e.Result().Kind() == ast.IdentKind {
		switch callName(step) {
		case operators.LogicalAnd:
			return p.planQuantifier(e, l, over, outer, no)
		case operators.LogicalOr:
			return p.planQuantifier(e, l, over, outer, yes)
		}
		keep := plan{constant: types.True}
		if callName(step) == operators.Conditional && callName(step.AsCall().Args()[1]) == operators.Add {
			keep, step = p.plan(step.AsCall().Args()[0]), step.AsCall().Args()[1]
		}
		if callName(step) == operators.Add {
			return collect(l, keep.predicate(), p.plan(step.AsCall().Args()[1].AsList().Elements()[0]).evaluator())
		}
	}
	proceed, step := p.plan(e.LoopCondition()).predicate(), p.plan(e.LoopStep()).evaluator()
	p.scope = withAccumulator
	return accumulate(l, accumulator, initial.evaluator(), proceed, step, p.plan(e.Result()).evaluator())
}

// planQuantifier plans all when no is decisive, and exists when yes is.
func (p *planner) planQuantifier(e ast.ComprehensionExpr, l *loop, over plan, outer []local, decisive truth) plan {
	body, before := e.LoopStep().AsCall().Args()[1], p.nodes
	test := p.plan(body).predicate()
	// Unrolling a constant list lets whatever depends only on its items be folded, regular expressions above all.
	if constant, ok := over.constant.(*list); ok && l.second < 0 && p.nodes+(p.nodes-before)*len(constant.items) < maxUnrolledNodes {
		terms := make([]plan, len(constant.items))
		for i, item := range constant.items {
			p.scope = slices.Concat(outer, []local{{name: e.IterVar(), constant: item}})
			terms[i] = p.plan(body)
		}
		return p.junction(terms, decisive)
	}
	if p.tracing {
		return traceQuantifier(l, test, decisive)
	}
	return plan{test: func(f *Frame) truth {
		var c cursor
		if !l.open(f, &c) {
			return failed
		}
		result := decisive ^ 1
		for i := range c.length {
			l.turn(f, &c, i)
			switch f.decide(test) {
			case decisive:
				return decisive
			case failed:
				result = failed
			}
		}
		return result
	}}
}

// collect is map, filter and transformList.
func collect(l *loop, keep predicate, transform evaluator) plan {
	return plan{evaluate: func(f *Frame) any {
		var c cursor
		if !l.open(f, &c) {
			return nil
		}
		var items []any
		for i := range c.length {
			facts := len(f.facts)
			l.turn(f, &c, i)
			switch f.decide(keep) {
			case failed:
				return nil
			case no:
				f.facts = f.facts[:facts]
				continue
			}
			item := transform(f)
			if item == nil {
				return nil
			}
			f.cost += 10
			items = append(items, item)
		}
		return &list{items}
	}}
}

// accumulate is any other comprehension, after cel-go's folder.
func accumulate(l *loop, accumulator int, initial evaluator, proceed predicate, step, result evaluator) plan {
	return plan{evaluate: func(f *Frame) any {
		// Both may hold loops that use the same slots.
		start := initial(f)
		var c cursor
		if !l.open(f, &c) {
			return nil
		}
		f.locals[accumulator] = mutableIfEmpty(start)
		for i := range c.length {
			if l.turn(f, &c, i); proceed(f) == no {
				break
			}
			f.locals[accumulator] = step(f)
		}
		switch value := result(f).(type) {
		case traits.MutableLister:
			return value.ToImmutableList()
		case traits.MutableMapper:
			return value.ToImmutableMap()
		default:
			return value
		}
	}}
}

func mutableIfEmpty(value any) any {
	if n, isList := lengthOf(value); isList && n == 0 {
		return types.NewMutableList(types.DefaultTypeAdapter)
	}
	if m, isMap := value.(traits.Mapper); isMap && m.Size() == types.IntZero {
		return types.NewMutableMap(types.DefaultTypeAdapter, map[ref.Val]ref.Val{})
	}
	return value
}
