package expression

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apiserver/pkg/admission"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/environment"
)

var largeObject = fmt.Sprintf(`{"text": %q, "numbers": [%s0], "texts": [%s"a"], "sizes": ["many", "1e999999999"]}`,
	strings.Repeat("a", 100000), strings.Repeat("1,", 20000), strings.Repeat(`"a",`, 20000))

func mustCompile(t *testing.T, c *Compiler, source string) *Program {
	program, err := c.Compile(source, Validation)
	require.NoError(t, err)
	return program
}

func TestRunawayExpressionsAreStopped(t *testing.T) {
	c := NewCompiler(Declarations{})
	require.NoError(t, c.Variable("nested0", "[object.text]"))
	require.NoError(t, c.Variable("long0", "object.numbers"))
	for i := 1; i <= 40; i++ {
		require.NoError(t, c.Variable(fmt.Sprint("nested", i), fmt.Sprintf("dyn([variables.nested%d, variables.nested%[1]d])", i-1)))
		require.NoError(t, c.Variable(fmt.Sprint("long", i), fmt.Sprintf("variables.long%d + variables.long%[1]d", i-1)))
	}
	object := mustParse(t, largeObject)
	for _, source := range []string{
		`object.numbers.all(a, object.numbers.all(b, object.numbers.all(c, a + b + c >= 0)))`,
		`object.numbers.all(a, object.numbers.all(b, a + b >= 0)) || true == object.numbers.exists(a, a == 1)`,
		`object.numbers.map(a, object.numbers.map(b, a)).size() > 0`,
		`object.numbers.all(a, object.numbers.map(b, object.numbers + object.numbers).size() > 0)`,
		`'aaaaaaaaaa'` + strings.Repeat(`.replace('a', 'aaaaaaaaaa')`, 12) + ` != ''`,
		`object.text.replace('', object.text) != ''`,
		`object.texts.join(object.text) != ''`,
		`object.numbers.map(a, object.text).join() != ''`,
		`'%s'.format([variables.nested40]) != ''`,
		`'%.999999999f'.format([1.5 + double(object.numbers[0])]) != ''`,
		`variables.nested40 == variables.nested40`,
		`variables.nested40.flatten(50).size() > 0`,
		`variables.long40.size() > 0`,
		`lists.range(2000000000).size() > 0`,
		`object.numbers.distinct().size() > 0`,
		`sets.contains(object.numbers, object.numbers)`,
		`object.text.contains(object.text + 'b')`,
		`object.text.indexOf(object.text.substring(50000) + 'b') > 0`,
		`object.text.matches(object.text)`,
		`quantity(object.sizes[1]).isLessThan(quantity('1'))`,
		// The closures end at the first error, but the interpreter that words it goes on to the second item.
		`object.sizes.map(s, quantity(s).add(1)).size() > 0`,
		// The planner leaves an expression with a message literal to the interpreter.
		`google.protobuf.Int64Value{value: 1} == 1 && object.text.replace('', object.text) != ''`,
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := mustCompile(t, c, source).Eval(newFrame(object))
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, "resulted in error: operation cancelled: actual cost limit exceeded", source)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100<<20), source)
	}
}

func TestLargeObjectsPassWhereKubernetesLetsThem(t *testing.T) {
	var numbers, names []string
	for i := range 4000 {
		numbers, names = append(numbers, fmt.Sprint(i)), append(names, fmt.Sprintf(`"n%d"`, i))
	}
	object := mustParse(t, fmt.Sprintf(`{"numbers": [%s], "names": [%s], "text": %q}`,
		strings.Join(numbers[:1100], ","), strings.Join(names, ","), strings.Repeat("a", 1000000)))
	for _, source := range []string{
		`object.numbers.all(n, n in object.numbers)`,
		`object.names.all(n, n in object.names)`,
		`object.numbers.all(n, n in object.numbers + object.names)`,
		`object.numbers.filter(n, n in object.numbers + object.names).size() == 1100`,
		`object.numbers.filter(n, n < 20).all(n, (object.text + object.names[n]).size() > 0)`,
		`['1', '2', '3', '4', '5', '6'].all(n, !object.text.contains('PASSWORD_' + n))`,
		`['1', '2', '3', '4', '5', '6'].all(n, !object.text.matches('^ke' + n))`,
	} {
		value, err := mustCompile(t, NewCompiler(Declarations{}), source).Eval(newFrame(object))
		require.NoError(t, err, source)
		assert.Equal(t, types.True, value, source)
	}
}

func TestAPolicyHasOneBudget(t *testing.T) {
	program := mustCompile(t, NewCompiler(Declarations{}), `object.text.contains(object.text.substring(0, 500))`)
	f := newFrame(mustParse(t, largeObject))
	var err error
	evaluated := 0
	for ; err == nil; evaluated++ {
		_, err = program.Eval(f)
	}
	require.ErrorIs(t, err, ErrBudget)
	assert.InDelta(t, 20, evaluated, 2)
}

func TestTheDeadlineStopsOnlyWhatIsCostly(t *testing.T) {
	c, f := NewCompiler(Declarations{}), newFrame(mustParse(t, largeObject))
	f.Deadline = time.Now().Add(-time.Second)
	for _, source := range []string{`object.numbers.all(a, a >= 0)`, `object.text.matches('a{9}b')`, `[1, 2].map(n, n + object.numbers[0]).all(n, (object.numbers + [n]).size() > 0)`, `[1, 2, 3].all(n, !(string(n) in object.texts))`} {
		_, err := mustCompile(t, c, source).Eval(f)
		require.ErrorIs(t, err, context.DeadlineExceeded, source)
	}
	value, err := mustCompile(t, c, `object.numbers[0] == 1`).Eval(f)
	require.NoError(t, err)
	assert.Equal(t, types.True, value)
}

func TestCostsAreNearKubernetes(t *testing.T) {
	item := `{"name": "web", "image": "example.com/shop/web:1.2.3", "limit": "1Gi", "context": {"root": false}}`
	object := `{"items": [` + strings.Repeat(item+",", 99) + item + `]}`
	p := newPair(t)
	for _, source := range []string{
		`object.items.all(i, has(i.context) && has(i.context.root) && i.context.root == false)`,
		`object.items.all(a, object.items.exists(b, a.name != b.name) || a.image.startsWith('example.com/'))`,
		`object.items.filter(i, i.image.matches('^example[.]com/[a-z/]+:[0-9.]+$')).map(i, i.name).size() > 0`,
		`object.items.all(i, quantity(i.limit).isLessThan(quantity('2Gi')) && i.image.split('/')[0] in ['example.com'])`,
	} {
		upstream := p.upstream.CompileCondition([]admissioncel.ExpressionAccessor{anyExpression{source: source}}, upstreamOptions, environment.StoredExpressions)
		_, left, err := upstream.ForInput(t.Context(), &admission.VersionedAttributes{VersionedObject: decode(t, object)},
			&admissionv1.AdmissionRequest{}, admissioncel.OptionalVariableBindings{}, nil, celconfig.RuntimeCELCostBudget)
		require.NoError(t, err)
		f := newFrame(mustParse(t, object))
		_, err = mustCompile(t, p.ours, source).Eval(f)
		require.NoError(t, err)
		ratio := float64(celconfig.RuntimeCELCostBudget-f.budget) / float64(celconfig.RuntimeCELCostBudget-left)
		assert.True(t, ratio > 0.5 && ratio < 1.1, "%s costs %.2f of what it does in Kubernetes", source, ratio)
	}
}

func TestProgramsAreSharedBetweenGoroutines(t *testing.T) {
	c := NewCompiler(Declarations{Params: true, FixedParams: mustParse(t, `{"most": "0.5Gi", "patterns": ["^a", "b$"]}`)})
	require.NoError(t, c.Variable("most", "quantity(params.most)"))
	program := mustCompile(t, c, `quantity(object.size).isLessThan(variables.most) && (params.patterns + [object.name]).all(p, object.name.lowerAscii().matches(p))`)
	var running sync.WaitGroup
	for object, want := range map[string]string{
		`{"size": "1Mi", "name": "ab"}`: "true", `{"size": "0.75Gi", "name": "ab"}`: "false", `{"size": "1Mi", "name": "ba"}`: "false", `{"name": "ab"}`: "<nil>",
	} {
		parsed := mustParse(t, object)
		running.Go(func() {
			for range 200 {
				f := newFrame(parsed)
				f.Params = c.unit.FixedParams
				value, _ := program.Eval(f)
				_, explained := program.Explain(f)
				assert.Equal(t, want, fmt.Sprint(value), object)
				assert.Equal(t, want != "true", explained, object)
			}
		})
	}
	running.Wait()
}

func TestAVariableThatReadsItselfIsAnError(t *testing.T) {
	c := NewCompiler(Declarations{})
	require.NoError(t, c.Variable("self", "dyn(variables).self"))
	_, err := mustCompile(t, c, "variables.self == 1").Eval(newFrame(nil))
	require.ErrorContains(t, err, `variable "self" reads itself`)
}
