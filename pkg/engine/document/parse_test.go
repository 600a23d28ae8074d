package document

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/json"

	"hookfleet.dev/hookfleet/test/generate"
)

var samples = []string{
	``, ` `, `null`, `nul`, `true`, `falsey`, ` [ 1 , {} , [] ] `, `[1,]`, `[1 2]`, `{"a":1,}`, `{"a" 1}`, `{a:1}`, `{"a":1}}`, "\ufeff{}",
	`0`, `-0`, `01`, `-`, `+1`, `1.`, `.5`, `1.0`, `1e3`, `1E+2`, `1e999`, `1_0`, `0x10`, `NaN`, `9223372036854775807`, `9223372036854775808`,
	`""`, `"`, `"\`, `"\x"`, `"\u12"`, `"\ud83d\ude00 \ud83d"`, `"\/\b\f\n\r\t\"\\"`, `"a long text with \"quotes\" and \\ in it\n"`,
	"\"a tab\tinside a long text\"", "\"not \xff UTF-8, and long\"", `"é, then enough plain text"`, "\"\x00\"",
	`{"a":1,"a":2}`, `{"a":{"b":1},"c":0,"\u0061":{"d":1}}`, `{"":1,"":2}`,
}

// requireAgreement holds a parser to the decoder that Kubernetes uses for unstructured objects.
func requireAgreement(t *testing.T, parser *Parser, text string) {
	var want any
	wantErr := json.Unmarshal([]byte(text), &want)
	got, err := parser.Parse(text)
	require.Equal(t, wantErr == nil, err == nil, "%q: Kubernetes: %v, here: %v", text, wantErr, err)
	if err == nil {
		require.Equal(t, want, got.Interface(), text)
		requireMembers(t, want, got)
		require.GreaterOrEqual(t, MostValues([]byte(text)), parser.values, text)
	}
}

func requireMembers(t *testing.T, want any, got *Value) {
	members, _ := want.(map[string]any)
	if members != nil {
		require.Len(t, members, got.Len())
	}
	for key, member := range members {
		var again any
		require.NoError(t, json.Unmarshal([]byte(got.Get(key).JSON()), &again))
		require.Equal(t, member, again, key)
	}
}

func TestParseAgreesWithKubernetes(t *testing.T) {
	var wide []string
	for i := range 100 {
		wide = append(wide, fmt.Sprintf(`"k%d":%d`, i*7%60, i))
	}
	var parser Parser
	for _, text := range append(samples, "{"+strings.Join(wide, ",")+"}") {
		requireAgreement(t, &parser, text)
	}
	g := generate.New(1)
	for range 100 {
		text := g.Object(true)
		requireAgreement(t, &parser, text)
		at := g.IntN(len(text))
		requireAgreement(t, &parser, text[:at]+generate.OneOf(g, "", `"`, `\`, ",", "}", "e")+text[at+1:])
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range samples {
		f.Add(text)
	}
	var parser Parser
	f.Fuzz(func(t *testing.T, text string) { requireAgreement(t, &parser, text) })
}

func TestLimits(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	_, err := Parse(nested(MaxDepth))
	require.NoError(t, err)
	_, err = Parse(nested(MaxDepth + 1))
	require.EqualError(t, err, "invalid JSON at byte 10000: nested too deeply")
	_, err = Parse("[" + strings.Repeat("1,", MaxValues) + "1]")
	require.EqualError(t, err, "the document holds more than 1000000 values")
}

func TestWhatIsMissingReadsAsNull(t *testing.T) {
	value, err := Parse(`{"a": [1], "b": "text"}`)
	require.NoError(t, err)
	for _, missing := range []*Value{value.At("c", "d"), value.At("a", ""), value.At("b", "b")} {
		assert.Equal(t, Null, missing.Kind())
		assert.Equal(t, "null", missing.JSON())
		assert.Empty(t, missing.Text())
		assert.Zero(t, missing.Len())
	}
	assert.Equal(t, "other", value.With("b", "other").Get("b").Text())
	assert.Equal(t, `[[1],"text"]`, NewArray([]*Value{value.Get("a"), value.Get("b")}).JSON())
}

func TestALongLevelIsIndexedOnceAndRightly(t *testing.T) {
	const items = 20 * chunkValues
	var text strings.Builder
	for i := range items {
		fmt.Fprintf(&text, `,{"a":%d,"b":[%[1]d,[]],"a":%d}`, i, i%7)
	}
	list := "[" + text.String()[1:] + "]"
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	parser := new(Parser)
	_, err := parser.Parse(list)
	runtime.ReadMemStats(&after)
	require.NoError(t, err)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(parser.values)*uint64(unsafe.Sizeof(Value{}))*3/2)
	requireAgreement(t, parser, list)
}
