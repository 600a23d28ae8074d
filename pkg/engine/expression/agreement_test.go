package expression

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/admission"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	kubecel "k8s.io/apiserver/pkg/cel"
	"k8s.io/apiserver/pkg/cel/environment"

	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/test/generate"
)

var seeds = flag.Uint64("seeds", 15, "how many seeds the generated test runs")

// offline is a Source with nothing in it.
type offline struct{ Source }

func (offline) NamespaceObject() (*document.Value, error) { return nil, nil }
func (offline) Authorizers() (_, _ ref.Val)               { return nil, nil }

func mustParse(t testing.TB, text string) *document.Value {
	value, err := document.Parse(text)
	require.NoError(t, err)
	return value
}

func newFrame(object *document.Value) *Frame {
	f := &Frame{Object: object, Source: offline{}, Context: context.Background(), Deadline: time.Now().Add(time.Hour)}
	f.Begin(Validation)
	return f
}

// anyExpression lets the API server's compiler take an expression of any type.
type anyExpression struct{ name, source string }

func (e anyExpression) GetName() string        { return e.name }
func (e anyExpression) GetExpression() string  { return e.source }
func (anyExpression) ReturnTypes() []*cel.Type { return []*cel.Type{cel.AnyType} }

// pair is one policy in our compiler and in the API server's, which runs plain cel-go on decoded maps.
type pair struct {
	ours     *Compiler
	upstream *admissioncel.CompositedCompiler
}

var upstreamOptions = admissioncel.OptionalVariableDeclarations{HasAuthorizer: true}

func newPair(t testing.TB) *pair {
	upstream, err := admissioncel.NewCompositedCompiler(environment.MustBaseEnvSet(version.MajorMinor(1, 37)))
	require.NoError(t, err)
	return &pair{ours: NewCompiler(Declarations{}), upstream: upstream}
}

func (p *pair) variable(t testing.TB, name, source string) {
	upstream := p.upstream.CompileAndStoreVariable(anyExpression{name, source}, upstreamOptions, environment.StoredExpressions)
	require.Equal(t, upstream.Error == nil, p.ours.Variable(name, source) == nil, source)
}

// outcome says how an expression ended.
type outcome int

const (
	refused outcome = iota
	erred
	valued
)

// compare holds the closures alone, without the interpreter behind them, to the API server's result.
func (p *pair) compare(t testing.TB, source string, objects ...string) (outcomes []outcome) {
	program, err := p.ours.Compile(source, variableValue)
	if errors.Is(err, errChecker) {
		return []outcome{refused}
	}
	upstream := p.upstream.CompileCondition([]admissioncel.ExpressionAccessor{anyExpression{source: source}}, upstreamOptions, environment.StoredExpressions)
	if errs := upstream.CompilationErrors(); len(errs) > 0 || err != nil {
		require.Error(t, err, "%s: %v", source, errs)
		require.NotEmpty(t, errs, "%s: %v", source, err)
		return []outcome{refused}
	}
	for i, object := range objects {
		old := objects[(i+1)%len(objects)]
		attributes := &admission.VersionedAttributes{VersionedObject: decode(t, object), VersionedOldObject: decode(t, old)}
		request := &admissionv1.AdmissionRequest{Name: "web", Operation: admissionv1.Update}
		results, _, err := upstream.ForInput(t.Context(), attributes, request, admissioncel.OptionalVariableBindings{}, nil, celconfig.RuntimeCELCostBudget)
		if err != nil {
			continue
		}
		f := newFrame(mustParse(t, object))
		f.OldObject, f.Request = mustParse(t, old), mustParse(t, `{"name": "web", "operation": "UPDATE"}`)
		want, about := results[0], fmt.Sprintf("%s\nobject: %s\noldObject: %s", source, object, old)
		outcomes = append(outcomes, requireSame(t, program, f, want, about))
	}
	return outcomes
}

func requireSame(t testing.TB, program *Program, f *Frame, want admissioncel.EvaluationResult, about string) outcome {
	if program.run != nil {
		for _, evaluate := range []evaluator{program.run, program.traced()} {
			f.Begin(Validation)
			got := f.run(program, evaluate)
			if f.stopped != nil {
				return erred
			}
			require.Equal(t, want.Error != nil, got == nil, "%s\nupstream: %v %v", about, want.EvalResult, want.Error)
			if got != nil {
				require.Equal(t, describe(want.EvalResult), describe(export(got)), about)
			}
			f.tracing = true
		}
		f.tracing = false
	}
	if want.Error == nil {
		return valued
	}
	f.Begin(Validation)
	_, err := program.Eval(f)
	require.Error(t, err, about)
	require.EqualError(t, err, want.Error.Error(), about)
	return erred
}

func decode(t testing.TB, text string) admission.LazyObject {
	object := &unstructured.Unstructured{}
	require.NoError(t, json.Unmarshal([]byte(text), &object.Object))
	return admission.NewLazyObject(object)
}

// describe tells apart what CEL's == does not, such as 1 and 1.0.
func describe(value ref.Val) string {
	var parts []string
	switch v := value.(type) {
	case *types.Optional:
		if v.HasValue() {
			parts = []string{describe(v.GetValue())}
		}
	case traits.Lister:
		for i := range v.Size().(types.Int) {
			parts = append(parts, describe(v.Get(i)))
		}
	case traits.Mapper:
		for keys := v.Iterator(); keys.HasNext() == types.True; {
			key := keys.Next()
			parts = append(parts, describe(key)+":"+describe(v.Get(key)))
		}
		slices.Sort(parts)
	case kubecel.Quantity:
		parts = []string{v.AsDec().String()}
	case types.Double:
		parts = []string{fmt.Sprint(math.Float64bits(float64(v) + 0))}
	default:
		parts = []string{fmt.Sprint(v.Value())}
	}
	return value.Type().TypeName() + "(" + strings.Join(parts, ", ") + ")"
}

func TestClosuresAgreeWithPlainCEL(t *testing.T) {
	counts := map[outcome]int{}
	for seed := range *seeds {
		for _, outcome := range compareGenerated(t, seed, 100) {
			counts[outcome]++
		}
	}
	t.Logf("%d values, %d errors, %d refused", counts[valued], counts[erred], counts[refused])
	require.Greater(t, counts[valued], counts[erred]/2, "the generator makes too few expressions that work")
	require.Greater(t, counts[erred], counts[valued]/10, "the generator makes too few errors")
}

func compareGenerated(t testing.TB, seed uint64, expressions int) (outcomes []outcome) {
	g, p := generate.New(seed), newPair(t)
	g.Roots = []string{"object.spec", "object.spec", "oldObject.spec"}
	kinds := []generate.Type{generate.Bool, generate.String, generate.Int, generate.Strings, generate.Items, generate.Item, generate.Optional, generate.Map}
	for _, kind := range kinds {
		source := g.Expression(kind, g.IntN(2))
		if _, err := p.ours.Compile(source, variableValue); err == nil {
			p.variable(t, "a"+string(kind), source)
			g.Names = append(g.Names, generate.Name{Text: "variables.a" + string(kind), Type: kind})
		}
	}
	objects := make([]string, 4)
	for range expressions {
		for i := range objects {
			objects[i] = `{"spec":` + g.Object(true) + `}`
		}
		kind := generate.OneOf(g, generate.Bool, generate.OneOf(g, kinds...))
		outcomes = append(outcomes, p.compare(t, g.Expression(kind, 1+g.IntN(3)), objects...)...)
	}
	return outcomes
}

// oddities are where cel-go's interpreter does what its specification would not suggest, or the planner takes a
// path that generated expressions do not reach.
var oddities = []string{
	`object.missing in []`,
	`variables.maybe.name`,
	`variables.maybe.?name`,
	`has(variables.maybe)`,
	`has(variables.broken)`,
	`variables.?maybe.hasValue()`,
	`dyn(variables).maybe.hasValue()`,
	`dyn(variables.text).matches('a')`,
	`dyn(true ? has(object.?spec.name) : false)`,
	`has(object.spec.tags.name)`,
	`has(object.spec.name.name)`,
	`optional.of([]).optMap(x, x + [1] + x)`,
	`object.spec.tags[1.0]`,
	`object.spec.tags[dyn(0u)]`,
	`object.spec[dyn(null)]`,
	`{'a': 1}[dyn(null)]`,
	`['Job', 'Pod'].all(k, object.kind != k)`,
	`['Job', 'Pod'].exists(k, object.kind == k) || object.kind != 'Job' && object.kind in ['Pod']`,
	`object.kind == 'Job' && object.kind == 'Pod'`,
	`object.kind != 'Job' || object.kind != 'Pod'`,
	`object.kind in 'Pod'.split('') || object.kind in ['Pod', 'Job'] || object.kind == ['Pod']`,
	`[object.spec].all(object, object.kind == 'Pod')`,
	`quantity('0.25Gi').compareTo(quantity('256Mi')) + quantity('1n').compareTo(quantity('1m')) + quantity('9Ei').compareTo(quantity('1e30'))`,
	`int('x') == 1`,
	`[?object.spec.name]`,
	`'a'.find('(')`,
	`['('].exists(p, 'a'.matches(p))`,
	`[].all(x, int('x') == 1)`,
	`google.protobuf.Duration{seconds: 1} == duration('1s')`,
	`[1, 2].all(x, [3].all(x, x == 3) && x < 3)`,
	`object.spec.tags.all(object, object != '')`,
	`object.spec.tags.exists(x, variables.tagged && x == 'a')`,
	`object.spec.tags.sortBy(t, t).reverse().slice(0, 1) + [[1], [2]].flatten().map(n, string(n))`,
	`object.spec.tags.distinct().size() + lists.range(3).size()`,
	`object.spec.labels.transformMapEntry(k, v, {v: k})`,
	`timestamp('2030-01-01T00:00:00Z').getFullYear() + duration('1h').getMinutes()`,
	`url('https://example.com/a?b=c').getQuery()['b'][0]`,
	`ip('10.0.0.1').family() == 4 && semver('1.2.3').isLessThan(semver('2.0.0'))`,
	`[optional.of(1), optional.none()].unwrapOpt()`,
	`object.spec.tags.first().orValue('') + object.spec.tags.last().orValue('')`,
	`type(object.spec) == map && type(object.spec.tags) == list && type(optional.none()) == optional_type`,
	`'%s'.format([object.spec.labels])`,
	`bytes(object.spec.name) + b'x'`,
	`authorizer.group('').resource('pods').check('get').allowed() || true`,
	`namespaceObject.metadata.name`,
}

const oddObject = `{"kind": "Pod", "spec": {"name": "first", "name": "a", "tags": ["b", "a", "b"], "labels": {"a": "web"}, "count": 1.0}}`

func oddPair(t testing.TB) *pair {
	p := newPair(t)
	p.variable(t, "maybe", "object.?spec")
	p.variable(t, "text", "object.spec.?name")
	p.variable(t, "broken", "object.missing")
	p.variable(t, "tagged", "object.spec.tags.all(x, x != '')")
	return p
}

func TestClosuresShareTheInterpretersOddities(t *testing.T) {
	p := oddPair(t)
	for _, source := range oddities {
		require.NotEmpty(t, p.compare(t, source, oddObject, `{"kind": "Job"}`, `{"kind": ""}`, `{"kind": 1}`, `{}`), source)
	}
}

func FuzzClosuresAgreeWithPlainCEL(f *testing.F) {
	for _, source := range oddities {
		f.Add(source, oddObject)
	}
	g := generate.New(1)
	for range 30 {
		f.Add(g.Expression(generate.Bool, 2), `{"spec":`+g.Object(true)+`}`)
	}
	p := oddPair(f)
	f.Fuzz(func(t *testing.T, source, object string) {
		parsed, err := document.Parse(object)
		// The API server's evaluator has no guard against what the closures stop, and loops over maps in any order.
		if err != nil || parsed.Kind() != document.Object || len(source) > 300 || strings.Contains(source, "request") {
			return
		}
		program, err := p.ours.Compile(source, variableValue)
		if err == nil && program.run != nil && !settles(program, parsed) {
			return
		}
		p.compare(t, source, object)
	})
}

// settles reports whether an expression is within the limits, and gives one result in any order of maps.
func settles(program *Program, object *document.Value) bool {
	results := map[string]bool{}
	for range 30 {
		f := newFrame(object)
		f.OldObject = object
		if f.run(program, program.run); f.stopped != nil {
			return false
		}
		value, err := program.interpret(f)
		if err != nil {
			results[err.Error()] = true
		} else {
			results[describe(value)] = true
		}
	}
	return len(results) == 1
}
