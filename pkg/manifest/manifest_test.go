package manifest_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	kubectlyaml "sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

const header = "apiVersion: v1\nkind: A\n"

func parse(text string) ([]*manifest.Document, error) {
	documents, problems := manifest.Parse("in.yaml", []byte(text), manifest.Options{})
	return documents, problems.Err()
}

func places(documents []*manifest.Document) (list []string) {
	for _, d := range documents {
		list = append(list, d.Kind+" "+d.Place())
	}
	return list
}

func TestValuesMeanWhatTheyMeanToKubectl(t *testing.T) {
	values := strings.Fields(`no No NO nO y n on off yes true True tRue ~ null Null 1.10 1.0 1. .5 ._5 -0 0755 0o17 089 0x1F 0b11 -0b11
		1_000 1e3 1E+30 1e999 +1 - 1:30 2027-06-30 2027-06-30T10:00:00Z 9223372036854775807 9223372036854775808 99999999999999999999
		1.2.3 0x1p4 inf +inf "no" '1.10' "a\tb\u00e9" = [no,1.10]`)
	values = append(values, "", "!!str 1", "!!int '1'", "!!float 1", "!!binary aGk=", "{on: 1, 1.10: 2, 010: 3}", "|\n  a\n  b", ">-\n  a\n  b",
		"[&a {x: 1, z: 1}, &b {x: 2, w: 2}, {<<: [*a, *b], z: 3}, {'<<': 1}]")
	for _, value := range values {
		text := header + "value: " + value + "\n"
		want, wantErr := kubectlyaml.YAMLToJSON([]byte(text))
		documents, err := parse(text)
		if wantErr != nil {
			assert.Error(t, err, value)
		} else if assert.NoError(t, err, value) {
			assert.Equal(t, strings.ReplaceAll(string(want), `\u003c`, "<"), string(documents[0].Root.JSON()), value)
		}
	}
}

func TestFindsEveryDocumentAndItsLine(t *testing.T) {
	const a, b = `{"apiVersion": "v1", "kind": "A"}`, `{"apiVersion": "v1", "kind": "B", "text": "\ud83d\ude00 \/ \""}`
	for text, want := range map[string][]string{
		"---\n# nothing\n--- # comment\n" + header + "---\n---\n" + a + "\n...\n": {"A in.yaml:4", "A in.yaml:8"},
		"%YAML 1.1\n---\n" + header + "--- {apiVersion: v1, kind: B}":             {"A in.yaml:3", "B in.yaml:5"},
		"\ufeff" + header + "---\n\ufeff" + header:                                {"A in.yaml:1", "A in.yaml:4"},
		a + "\r\n\r\n" + b + a:                                               {"A in.yaml:1", "B in.yaml:3", "A in.yaml:3"},
		"[\n\t" + a + ",\n\t" + b + "\n]":                                    {"A in.yaml:2", "B in.yaml:3"},
		a + " # comment":                                                     {"A in.yaml:1"},
		"kind: List\nitems:\n- " + a + "\n- " + a:                            {"A in.yaml:3", "A in.yaml:4"},
		"kind: List\nitems: []":                                              nil,
		"apiVersion: v1\nkind: PodList\nitems:\n- metadata: {}":              {"Pod in.yaml:4"},
		"apiVersion: a/v1\nkind: AllowList\nmetadata: {name: a}\nitems: [x]": {"AllowList in.yaml:1"},
	} {
		documents, err := parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, places(documents), text)
	}
}

func TestProblems(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{header + "a:\n  b: 1\n  c: 1\n d: 1\n", "in.yaml:6: invalid YAML: did not find expected key"},
		{header + "---\n" + header + "a:\n\tb: 1\n", "in.yaml:7: invalid YAML: found character that cannot start any token; indent with spaces, not tabs"},
		{header + "a: \"open\nb: 1\n", "in.yaml:3: invalid YAML: found unexpected end of stream"},
		{header + "a: x ? y : z\n", "in.yaml:3: invalid YAML: mapping values are not allowed in this context; check the indentation, and quote a value that holds ': '"},
		{header + "a: *missing\n", "in.yaml:3: invalid YAML: unknown anchor 'missing' referenced; quote a value that starts with * or &"},
		{header + "a: 1\nb: \x1b\n", "in.yaml:4: invalid YAML: control characters are not allowed"},
		{header + "a: {{ .Values.a }}\n", "in.yaml:3: a: a key must be text, not a mapping; if this is a template, render it first"},
		{header + "a: !has(object.x) && true\n", "quote a value that starts with"},
		{header + "a: !has(object.x) || true\n", "in.yaml:3: invalid YAML: did not find expected comment or line break; quote a value that starts with !"},
		{header + "a: !has(object.x)\n", "in.yaml:3: a: !has(object.x) is read as a YAML tag; quote a value that starts with !"},
		{header + "a: ! has(object.x)\n", "in.yaml:3: a: ! is read as a YAML tag; quote a value that starts with !"},
		{"```yaml\n" + header, "remove the Markdown fence"},
		{"apiVersion:\u00a0v1\nkind: A\n", "look for a non-breaking space"},
		{"// comment\n{\"kind\": \"A\"}\n", "JSON has no comments"},
		{header + "a: .inf\n", "in.yaml:3: a: JSON has no number .inf; quote it if it is text"},
		{header + "a:\n- b: 1\n  b: 2\n", "in.yaml:5: a[0].b: duplicate key, first given on line 4; remove one"},
		{header + "kind: B\n", "in.yaml:3: kind: duplicate key, first given on line 2; is a line with --- missing between two documents?"},
		{header + "a: &a {x: 1}\nb:\n  x: 2\n  <<: *a\n", `in.yaml:6: b: << comes after "x" and sets it too, which tools read differently; move << above it`},
		{header + "a: caf\xe9\n", "in.yaml:3: this is not UTF-8 text; save the file as UTF-8"},
		{"{\"apiVersion\": \"v1\",\n\"kind\": \"A\",\n\"a\": 1,\n\"a\": 2}", "in.yaml:4: a: duplicate key, first given on line 3; remove one"},
		{"{\"kind\": \"A\"}\n{\"kind\": \"A\"}\n{\"kind\" \"A\"}\n", `in.yaml:3: invalid JSON: invalid character '"' after object key`},
		{"apiversion: v1\nkind: A\n", `in.yaml:1: apiversion: unknown field; did you mean "apiVersion"?`},
		{"apiVersion: v1\n", "in.yaml:1: kind: is missing; every document needs apiVersion and kind"},
		{"some words\n", "in.yaml:1: expected a document with apiVersion and kind, but found text"},
		{header + "a: " + strings.Repeat("[", 100) + strings.Repeat("]", 100), "in.yaml:3: nesting is deeper than the limit of 100 levels"},
		{strings.Repeat(`{"a":`, 101) + "1" + strings.Repeat("}", 101), "in.yaml:1: nesting is deeper than the limit of 100 levels"},
		{header + "a: &a {<<: *a}\n", "in.yaml:3: nesting is deeper than the limit of 100 levels"},
	} {
		_, err := parse(c.text)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestNestingAtTheLimit(t *testing.T) {
	nested := strings.Repeat("[", 99) + strings.Repeat("]", 99)
	for _, text := range []string{header + "a: " + nested, `{"apiVersion": "v1", "kind": "A", "a": ` + nested + "}"} {
		_, err := parse(text)
		assert.NoError(t, err)
	}
}

func TestOneSyntaxErrorDoesNotHideTheNext(t *testing.T) {
	documents, err := parse("a: [\n---\n" + header + "---\nb: }\n")
	assert.Equal(t, []string{"A in.yaml:3"}, places(documents))
	assert.Regexp(t, `^2 problems:\nin.yaml:1: invalid YAML.*\nin.yaml:6: invalid YAML`, err)
}

func TestAliasBombsAreRefused(t *testing.T) {
	bomb := func(levels int) string {
		text := header + "a0: &a0 [x]\n"
		for i := 1; i <= levels; i++ {
			text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
		}
		return text
	}
	for _, text := range []string{bomb(20), strings.Repeat(bomb(4)+"---\n", 2000)} {
		_, err := parse(text)
		assert.ErrorContains(t, err, "expands past the limit")
	}
}

func TestFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{
		"in/b.yaml": header, "in/a/deep/c.YML": header, "elsewhere/d.json": `{"apiVersion": "v1", "kind": "A"}`,
		"in/README.md": "# Words", "in/kustomization.yaml": "resources: [b.yaml]", "in/old.yaml.bak": "[", "in/.git/x.yaml": "[", "in/.hidden.yaml": "[",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	require.NoError(t, os.Symlink("../elsewhere", "in/linked"))
	require.NoError(t, os.Symlink("..", "in/a/loop"))

	var notes []string
	documents, problems := manifest.Read([]string{"in", "-", "absent.yaml"}, manifest.Options{
		Stdin: strings.NewReader(header), Note: func(message string) { notes = append(notes, message) },
	})
	assert.EqualError(t, problems.Err(), "absent.yaml: no such file or directory")
	assert.Equal(t, []string{"A in/a/deep/c.YML:1", "A in/b.yaml:1", "A in/linked/d.json:1", "A <stdin>:1"}, places(documents))
	assert.Regexp(t, `in/.hidden.yaml.*in/kustomization.yaml.*in/old.yaml.bak`, notes)
	assert.Len(t, notes, 3)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, strings.Repeat("#", len(p))), nil }

func TestEndlessInputIsRefused(t *testing.T) {
	_, problems := manifest.Read([]string{"-"}, manifest.Options{Stdin: endless{}, MaxFileBytes: 1 << 20})
	assert.EqualError(t, problems.Err(), "<stdin>: the file is larger than the limit of 1 MiB; split it")
}

func TestLineOf(t *testing.T) {
	documents, err := parse(header + "a:\n- x\n- b: 1\n  b.c/d:\n    e: 1\n")
	require.NoError(t, err)
	for path, line := range map[string]int{"": 1, "absent": 1, "a": 3, "a[0]": 4, "a[9]": 3, "a[1].b": 5, "a[1][b.c/d]": 6, "a[1].b.c/d.e": 7, "a[1][b.c/d].e.f": 7} {
		assert.Equal(t, line, documents[0].Root.LineOf(path), path)
	}
}

// Whatever is accepted gives valid JSON, which reads back as the same.
func FuzzParse(f *testing.F) {
	f.Add(header + "a: &a {b: [1.10, no, \"\\n\"]}\nc: {<<: *a}\n---\nkind: List\nitems: []\n")
	f.Add(`{"apiVersion": "v1", "kind": "A", "a": [1e3, null, "\u00e9"]} {"apiVersion": "v1", "kind": "B"}`)
	f.Fuzz(func(t *testing.T, text string) {
		documents, err := parse(text)
		if err != nil {
			return
		}
		for _, d := range documents {
			first := d.Root.JSON()
			require.True(t, json.Valid(first), "%s", first)
			again, err := parse(string(first))
			require.NoError(t, err)
			require.JSONEq(t, string(first), string(again[0].Root.JSON()))
		}
	})
}
