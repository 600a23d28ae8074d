package expression

import (
	"slices"
	"strconv"
	"time"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// Observation is what a Fact says about a field.
type Observation uint8

// The observations.
const (
	// Is: the expression used the field's value.
	Is Observation = iota
	// Present: it used only that the field or the item exists.
	Present
	// Absent: Value has no member Key.
	Absent
	// Lacks: the list Value has no item Key.
	Lacks
	// Length: a list has Key items. Value is nil for a list that the expression made.
	Length
)

// Fact is something about an input that an expression's result rests on.
type Fact struct {
	Observation Observation
	Value       *document.Value
	Key         string
}

// Explanation is why a validation does not hold.
type Explanation struct {
	// Failed tells an error from false.
	Failed bool
	// Facts leaves out the terms and the items that were in order. It covers every one that was not, where Eval
	// stops at the first. It is valid until the frame is next used.
	Facts []Fact
}

// Explain evaluates a validation again, and returns false if it holds or cannot be explained in time. It begins anew.
func (p *Program) Explain(f *Frame) (Explanation, bool) {
	if p.run == nil || time.Now().After(f.Deadline) {
		return Explanation{}, false
	}
	f.Begin(Validation)
	f.tracing, f.facts, f.stopped = true, f.facts[:0], nil
	result := truthOfValue(f.run(p, p.traced()))
	explanation := Explanation{Failed: result == failed, Facts: f.facts}
	f.tracing, f.facts, f.variables = false, f.facts[:0], f.variables[:0]
	return explanation, result != yes && f.stopped == nil
}

func (p *Program) traced() evaluator {
	evaluate, err := p.tracer.get(func() (evaluator, error) {
		_, checked, err := p.unit.compiler().check(p)
		if err != nil {
			return nil, err
		}
		return newPlanner(p, checked, true).plan(checked.NativeRep().Expr()).evaluator(), nil
	})
	if err != nil {
		return func(f *Frame) any { f.Stop(err); return nil }
	}
	return evaluate
}

// traceJunction evaluates every term, and keeps the facts of those that agree with the result.
func (f *Frame) traceJunction(terms int, decisive truth, test func(i int) truth) truth {
	result, start := decisive^1, len(f.facts)
	for i := range terms {
		mark := len(f.facts)
		switch t := test(i); {
		case t == result:
		case t == decisive || t == failed && result != decisive:
			result, f.facts = t, slices.Delete(f.facts, start, mark)
		default:
			f.facts = f.facts[:mark]
		}
	}
	return result
}

func traceQuantifier(l *loop, test predicate, decisive truth) plan {
	return plan{test: func(f *Frame) truth {
		var c cursor
		if !l.open(f, &c) {
			return failed
		}
		return f.traceJunction(c.length, decisive, func(i int) truth {
			l.turn(f, &c, i)
			return f.decide(test)
		})
	}}
}

// traceVariable repeats a variable's facts at each use.
func traceVariable(index int, variable *Program) evaluator {
	return func(f *Frame) any {
		state := &f.variables[index]
		if state.started {
			f.charge(len(state.facts))
			f.facts = append(f.facts, state.facts...)
			return state.value
		}
		mark := len(f.facts)
		value := f.variable(index, variable.evaluator(true))
		state.facts = slices.Clone(f.facts[mark:])
		return value
	}
}

func (f *Frame) note(observation Observation, value *document.Value, key string) {
	if f.tracing {
		f.facts = append(f.facts, Fact{observation, value, key})
	}
}

func (f *Frame) noteMember(parent *document.Value, key string, member *document.Value, presenceOnly bool) {
	switch {
	case !f.tracing:
	case member == nil:
		f.note(Absent, parent, key)
	case presenceOnly:
		f.note(Present, member, "")
	default:
		f.noteScalar(member)
	}
}

// noteScalar passes over lists and maps, which matter only by what is then read from them.
func (f *Frame) noteScalar(value *document.Value) {
	if f.tracing && value.Kind() < document.Array {
		f.note(Is, value, "")
	}
}

// noteWhole records a list or map that a function or a comparison takes in whole.
func (f *Frame) noteWhole(value any) {
	if !f.tracing {
		return
	}
	if v := jsonOf(value); v.Kind() >= document.Array {
		f.note(Is, v, "")
	} else if l, ok := value.(*list); ok {
		f.charge(len(l.items))
		for _, item := range l.items {
			f.noteWhole(item)
		}
	} else if inner, _ := optionalOf(value); inner != nil {
		f.noteWhole(inner)
	}
}

func (f *Frame) noteLack(list *document.Value, item string) { f.note(Lacks, list, item) }

func (f *Frame) noteLength(value any, n int) {
	if f.tracing {
		f.note(Length, jsonOf(value), strconv.Itoa(n))
	}
}

func (f *Frame) noteElement(c *cursor, i int, withValue bool) {
	element := jsonOf(c.value(i))
	if c.json != nil {
		element = &c.json[i]
	}
	if element == nil {
		return
	}
	f.note(Present, element, "")
	if withValue || !c.isMap {
		f.noteScalar(element)
	}
}
