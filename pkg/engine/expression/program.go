package expression

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// ErrBudget ends the evaluation of a policy whose expressions together cost too much. The words are Kubernetes'.
var ErrBudget = errors.New("validation failed due to running out of cost budget, no further validation rules will be run")

// Reads is a set of the inputs that an expression may read, through its variables too.
type Reads uint8

// The inputs that callers need to know about.
const (
	ReadsOldObject Reads = 1 << iota
	ReadsNamespace
	ReadsAuthorizer
	ReadsUser
)

// Program is a compiled expression. It is safe for concurrent use.
type Program struct {
	unit    *unit
	name    string
	source  string
	purpose Purpose
	output  *cel.Type
	reads   Reads

	// run is nil when only the interpreter can evaluate the expression.
	run                evaluator
	constant           any
	firstLocal, locals int

	// Few expressions ever fail or deny, so these are compiled again from source when first needed.
	interpreter lazily[cel.Program]
	tracer      lazily[evaluator]
}

type lazily[T any] struct {
	once  sync.Once
	value T
	err   error
}

func (l *lazily[T]) get(build func() (T, error)) (T, error) {
	l.once.Do(func() { l.value, l.err = build() })
	return l.value, l.err
}

// String returns the source.
func (p *Program) String() string { return p.source }

// Reads says which inputs the expression may read.
func (p *Program) Reads() Reads { return p.reads }

// Source supplies the inputs that are costly to get.
type Source interface {
	// NamespaceObject returns nil for a request outside any namespace.
	NamespaceObject() (*document.Value, error)
	Lookup(name string) (*document.Value, error)
	// Authorizers returns authorizer and authorizer.requestResource.
	Authorizers() (root, requestResource ref.Val)
}

// Frame holds the inputs and the state of evaluations on one goroutine. A nil input is null.
type Frame struct {
	Object, OldObject, Request, Params *document.Value
	Source                             Source
	// Context and Deadline stop costly evaluations. A cheap one always ends, so that a runaway rule starves no other.
	Context  context.Context
	Deadline time.Time

	// cost is that of the current expression or variable; checkpoint is where it is next held against the limits.
	cost, checkpoint int
	// joined is the part of cost that is for the results of +.
	joined  int
	budget  int
	stopped error
	purpose Purpose

	// kind is that of kindOf, or "".
	kindOf *document.Value
	kind   string

	locals    []any
	variables []variableState
	operands  []any
	arguments []ref.Val
	recent    [recentCalls]recentCall
	facts     []Fact
	tracing   bool
	decoded   map[*document.Value]ref.Val
}

type variableState struct {
	value   any
	started bool
	facts   []Fact
}

// Reset empties the frame for another request, and keeps its memory.
func (f *Frame) Reset() {
	clear(f.locals)
	clear(f.variables[:cap(f.variables)])
	clear(f.arguments[:cap(f.arguments)])
	clear(f.operands[:cap(f.operands)])
	*f = Frame{locals: f.locals, variables: f.variables[:0], operands: f.operands[:0], arguments: f.arguments[:0]}
}

// Begin starts on one policy's expressions of one purpose, with no variable known and with Kubernetes' budget.
func (f *Frame) Begin(purpose Purpose) {
	f.variables, f.purpose, f.budget = f.variables[:0], purpose, celconfig.RuntimeCELCostBudget
	if purpose == MatchCondition {
		f.budget = celconfig.RuntimeCELCostBudgetMatchConditions
	}
}

// stop is the panic that unwinds an evaluation. Unlike an error, || and && cannot absorb it.
type stop struct{}

// Stop ends the current evaluation with err. It does not return.
func (f *Frame) Stop(err error) {
	f.stopped = err
	panic(stop{})
}

// Eval evaluates the expression. Its errors read as the API server's do.
func (p *Program) Eval(f *Frame) (ref.Val, error) {
	var value any
	f.stopped = nil
	if p.run != nil {
		value = f.run(p, p.run)
	}
	if b, ok := value.(types.Bool); ok && f.budget >= 0 {
		return b, nil
	}
	var result ref.Val
	err := f.stopped
	if value != nil {
		result = export(value)
	} else if err == nil {
		result, err = p.interpret(f)
	}
	switch {
	case f.budget < 0:
		return nil, ErrBudget
	case err != nil:
		return nil, fmt.Errorf("expression '%v' resulted in error: %w", p.source, err)
	}
	return result, nil
}

// run returns nil after an error, a stop, or a panic in a function, which the interpreter will meet too.
func (f *Frame) run(p *Program, evaluate evaluator) (value any) {
	if locals := max(p.locals, p.unit.locals); len(f.locals) < locals {
		f.locals = make([]any, locals)
	}
	if n := len(p.unit.variables); len(f.variables) != n {
		f.variables = slices.Grow(f.variables[:0], n)[:n]
		clear(f.variables)
	}
	f.cost, f.checkpoint, f.joined, f.operands = 0, checkEvery, 0, f.operands[:0]
	defer func() {
		f.budget -= f.cost
		if value == nil && recover() != nil {
			// Variables that were under way have no value.
			f.variables = f.variables[:0]
		}
	}()
	return evaluate(f)
}

// variable evaluates a variable once, under a cost limit of its own. One that reads itself is an error.
func (f *Frame) variable(index int, evaluate evaluator) any {
	state := &f.variables[index]
	if !state.started {
		state.started = true
		cost, checkpoint, joined := f.cost, f.checkpoint, f.joined
		f.cost, f.checkpoint = 0, checkEvery
		state.value = evaluate(f)
		f.budget -= f.cost
		f.cost, f.checkpoint, f.joined = cost, checkpoint, joined
	}
	return state.value
}

// namespaceObject is null in match conditions, as in k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions.
func (f *Frame) namespaceObject() *document.Value {
	if f.purpose == MatchCondition {
		return nil
	}
	return f.must(f.Source.NamespaceObject())
}

// authorizer is missing from messages and annotations, even through a variable.
func (f *Frame) authorizer(forRequestResource bool) ref.Val {
	if f.purpose == Message || f.purpose == Annotation {
		return nil
	}
	root, requestResource := f.Source.Authorizers()
	if forRequestResource {
		return requestResource
	}
	return root
}

func (f *Frame) must(value *document.Value, err error) *document.Value {
	if err != nil {
		f.Stop(err)
	}
	return value
}
