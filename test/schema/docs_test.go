package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/kube-openapi/pkg/validation/strfmt"
	"k8s.io/kube-openapi/pkg/validation/validate"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/check"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/policy"
)

const root = "../.."

func committedSchema[T any](t *testing.T) (s T) {
	text, err := os.ReadFile(root + "/docs/fleetpolicy.schema.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &s))
	return s
}

func TestCommittedSchemaIsCurrent(t *testing.T) {
	text, err := json.Marshal(fleetPolicy((&api.PolicySpec{}).ProtoReflect().Descriptor()))
	require.NoError(t, err)
	var current schema
	require.NoError(t, json.Unmarshal(text, &current))
	// Compiled descriptors carry no comments.
	noComments := cmpopts.IgnoreMapEntries(func(key string, _ any) bool { return key == "description" })
	assert.Empty(t, cmp.Diff(committedSchema[schema](t), current, noComments), "run make generate")
}

var (
	yamlBlock   = regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```")
	wholePolicy = regexp.MustCompile(`(?m)^kind: (FleetPolicy|ValidatingAdmissionPolicy)\b`)
)

// yamlBlocks returns a page's examples, each after blank lines that keep the page's line numbers.
func yamlBlocks(t *testing.T, page string) (blocks []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, at := range yamlBlock.FindAllSubmatchIndex(text, -1) {
		blocks = append(blocks, strings.Repeat("\n", strings.Count(string(text[:at[2]]), "\n"))+string(text[at[2]:at[3]]))
	}
	return blocks
}

func TestPolicyExamplesInTheDocs(t *testing.T) {
	pages, err := filepath.Glob(root + "/docs/*.md")
	require.NoError(t, err)
	readme, err := filepath.Glob(root + "/README.md")
	require.NoError(t, err)
	editorSchema, examples := committedSchema[*spec.Schema](t), 0
	for _, page := range append(pages, readme...) {
		for _, block := range yamlBlocks(t, page) {
			if !wholePolicy.MatchString(block) {
				continue
			}
			examples++
			_, err := policy.Parse(page, []byte(block), policy.LoadOptions{Offline: !strings.Contains(block, "kind: FleetPolicy")})
			assert.NoError(t, err)

			documents, _ := manifest.Parse(page, []byte(block), manifest.Options{})
			for _, d := range documents {
				if d.Kind == policy.Kind {
					var value any
					require.NoError(t, json.Unmarshal(d.Root.JSON(), &value))
					assert.NoError(t, validate.AgainstSchema(editorSchema, value, strfmt.Default), d.Place())
				}
			}
		}
	}
	assert.Positive(t, examples)
}

func TestSchemaRefusesMistakes(t *testing.T) {
	for _, text := range []string{
		`{"guardrails": []}`,
		`{"guardRails": [{"action": "Block"}]}`,
		`{"guardRails": [{"validate": {"validations": [{"expresion": "true"}]}}]}`,
	} {
		var value any
		require.NoError(t, json.Unmarshal([]byte(`{"apiVersion": "hookfleet.dev/v1", "kind": "FleetPolicy", "spec": `+text+`}`), &value))
		assert.Error(t, validate.AgainstSchema(committedSchema[*spec.Schema](t), value, strfmt.Default), text)
	}
}

func TestPolicyTestExamplePasses(t *testing.T) {
	dir := t.TempDir()
	for _, block := range yamlBlocks(t, root+"/docs/testing-policies.md") {
		name, _, _ := strings.Cut(strings.TrimLeft(block, "\n# "), "\n") // Each starts with its file name.
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(name)), []byte(block), 0o600))
	}
	suites, err := check.RunTests(t.Context(), []string{dir})
	require.NoError(t, err)
	assert.Zero(t, suites[0].Failures(), suites)
}
