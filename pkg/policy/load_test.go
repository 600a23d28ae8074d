package policy_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func cleanText(t testing.TB) string {
	text, err := os.ReadFile("testdata/clean.yaml")
	require.NoError(t, err)
	return string(text)
}

// edit makes replacements, given in pairs, and fails if one finds nothing to replace.
func edit(t *testing.T, text string, pairs ...string) string {
	for pair := range slices.Chunk(pairs, 2) {
		require.Contains(t, text, pair[0])
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return text
}

func parseOne(t *testing.T, text string) *api.Policy {
	policies, err := policy.Parse("p.yaml", []byte(text), policy.LoadOptions{})
	require.NoError(t, err, text)
	require.Len(t, policies, 1)
	return policies[0]
}

func requireSameBytes(t *testing.T, want, got *api.Policy) {
	wantBody, err := policy.Encode(want)
	require.NoError(t, err)
	gotBody, err := policy.Encode(got)
	require.NoError(t, err)
	require.Equal(t, wantBody, gotBody, policy.Diff(want, got))
}

func inFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
}

func TestSameContentEncodesAlikeHoweverSaved(t *testing.T) {
	clean := cleanText(t)
	want, documents := parseOne(t, clean), strings.Split(clean, "---\n")
	var asJSON []string
	for _, d := range documents {
		text, err := yaml.YAMLToJSON([]byte(d))
		require.NoError(t, err)
		asJSON = append(asJSON, string(text))
	}
	list := `{"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": ""}, "items": [` + strings.Join(asJSON, ",\n\t") + "]}"
	yamlList, err := yaml.JSONToYAML([]byte(list))
	require.NoError(t, err)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	require.NoError(t, err)
	reversed := slices.Clone(documents)
	slices.Reverse(reversed)
	printed, err := policy.YAML(want)
	require.NoError(t, err)

	for name, text := range map[string]string{
		"CRLF":            crlf,
		"BOM":             "\ufeff" + clean,
		"UTF-16":          utf16,
		"no last newline": strings.TrimSpace(clean),
		"JSON Lines":      strings.Join(asJSON, "\n"),
		"JSON List":       list,
		"YAML List":       string(yamlList),
		"printed":         string(printed),
		"helm template":   "---\n# Source: a/empty.yaml\n---\n" + strings.Join(reversed, "---\n# Source: a/b.yaml\n") + "---\n",
		"kustomize":       edit(t, clean, "name: baseline\n", "name: baseline\n  namespace: a\n  labels: {app: a}\n", "name: replicas\n", "name: replicas\n  namespace: a\n"),
		"anchors":         edit(t, clean, "namespaces:\n", "namespaces: &system\n", "excludeNamespaces:\n    - kube-system", "excludeNamespaces: *system", "owner: team-a", "<<: {owner: team-a}"),
		"unquoted":        edit(t, clean, `"no"`, "no", `"1.10"`, "1.10", `"on"`, "on", `"2030-06-30"`, "2030-06-30", `"20"`, "20", "destinations: {}", "destinations:"),
		"spellings":       edit(t, clean, "VersionTLS13", "TLS1.3", "action: Deny", "action: deny", "restricted", "Restricted", "v1.30", "1.30"),
		"kubectl get": edit(t, clean, "name: replicas\nspec:\n  paramKind: {apiVersion: v1, kind: ConfigMap}\n  matchConstraints:\n    resourceRules:\n    -", `name: replicas
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"kind":"ValidatingAdmissionPolicy"}
  creationTimestamp: "2026-01-01T00:00:00Z"
  generation: 1
  resourceVersion: "7"
  uid: 6c1b7c9e-0000-4000-8000-000000000000
  managedFields: [{manager: kubectl, fieldsType: FieldsV1, fieldsV1: {"f:spec": {}}}]
status: {observedGeneration: 1, typeChecking: {}}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - scope: '*'
     `, "  matchResources:\n", "  matchResources:\n    matchPolicy: Equivalent\n    namespaceSelector: {}\n"),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := policy.Load([]string{"-"}, strings.NewReader(text), policy.LoadOptions{})
			require.NoError(t, err)
			requireSameBytes(t, want, got[0])
		})
	}

	t.Run("folder", func(t *testing.T) {
		inFolder(t, map[string]string{
			"z/policy.yml": documents[0], "a/b/rule.json": asJSON[1], "binding.yaml": documents[2], "a/params.yaml": documents[3],
			"README.md": "# Policies", "kustomization.yaml": "resources: [binding.yaml]",
			"z/policy_test.yaml": "apiVersion: hookfleet.dev/v1\nkind: PolicyTest",
		})
		var notes []string
		got, err := policy.Load([]string{"."}, nil, policy.LoadOptions{Note: func(message string) { notes = append(notes, message) }})
		require.NoError(t, err)
		requireSameBytes(t, want, got[0])
		assert.Regexp(t, "kustomization.yaml.*PolicyTest at z/policy_test.yaml:1", notes)
	})
}

func TestEachMistakeGetsOneProblemWithFileLineAndField(t *testing.T) {
	clean := cleanText(t)
	for _, c := range []struct{ right, wrong, want string }{
		{"      soak: 30m", "     soak: 30m", "p.yaml:13: invalid YAML"},
		{"minVersion:", "minversion:", `p.yaml:15: spec.tls.minversion: unknown field; did you mean "minVersion"?`},
		{"  clusters:", "  cluster:", `p.yaml:6: spec.cluster: unknown field; did you mean "clusters"?`},
		{"    destinations:", "    destination:", `p.yaml:29: spec.guardRails[2].destination: unknown field; did you mean "destinations"?`},
		{"soak: 30m", "soak: 30m\n      soak: 1h", "p.yaml:14: spec.rollout.waves[0].soak: duplicate key, first given on line 13"},
		{"soak: 30m", "soak: 2d", `p.yaml:13: spec.rollout.waves[0].soak: invalid value: "2d": use a duration`},
		{"percent: 25", "percent: 25%", `p.yaml:12: spec.rollout.waves[0].percent: must be a number, not text ("25%")`},
		{"percent: 25", "percent: 025", `p.yaml:12: spec.rollout.waves[0].percent: a leading zero`},
		{"percent: 25", "percent: 2.5", `p.yaml:12: spec.rollout.waves[0].percent: must be a positive whole number`},
		{"percent: 25", "percent: 250", `p.yaml:12: spec.rollout.waves[0].percent: invalid value: 250`},
		{`country: "no"`, "country:", `p.yaml:8: spec.clusters.matchLabels[country]: has no value`},
		{`release: "1.10"`, "release: a b", `p.yaml:9: spec.clusters.matchLabels[release]: invalid value: "a b"`},
		{"name: baseline", "name: Baseline", `p.yaml:4: metadata.name: invalid value: "Baseline"`},
		{"minVersion: VersionTLS13", "cipherSuites:\n    - TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256\n    - TLS_ROT13", `p.yaml:17: spec.tls.cipherSuites[1]: `},
		{"action: Deny", "action: Warm", `p.yaml:18: spec.guardRails[0].action: unsupported value "Warm"; did you mean "Warn"?`},
		{"name: addresses", "name: platform", `p.yaml:28: spec.guardRails[2].name: duplicate value: "platform"`},
		{"[legacy]", "legacy", "p.yaml:48: spec.exceptions[0].namespaces: must be a list; write [legacy]"},
		{"[legacy]", "[]", "p.yaml:48: spec.exceptions[0].namespaces: is empty"},
		{"labels) &&", "labels) &&&", "p.yaml:42: spec.guardRails[3].validate.validations[0].expression: "},
		{"  message:", "  mesage:", `p.yaml:45: spec.guardRails[3].validate.validations[0].mesage: unknown field; did you mean "message"?`},
		{"int(params", "integer(params", "p.yaml:66: spec.validations[0].expression: "},
		{"- expression: object", "- expresion: object", `p.yaml:66: spec.validations[0].expresion: unknown field; did you mean "expression"?`},
		{"[Deny]", "[deny]", `p.yaml:74: spec.validationActions[0]: unsupported value "deny"; did you mean "Deny"?`},
		{"hookfleet.dev/v1", "hookfleet.dev/v2", "p.yaml:1: apiVersion: must be hookfleet.dev/v1, not hookfleet.dev/v2"},
		{"kind: FleetPolicy", "kind: Fleetpolicy", `p.yaml:2: kind: unknown kind "Fleetpolicy"; did you mean "FleetPolicy"?`},
		{`max: "20"`, "max: '20'\n---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: stray}", "p.yaml:89: kind: "},
		{`max: "20"`, "max: '20'\n---\napiVersion: kyverno.io/v1\nkind: ClusterPolicy", "p.yaml:89: kind: ClusterPolicy is a Kyverno kind, which Hookfleet does not run; docs/migration.md"},
		{`max: "20"`, "max: '20'\n---\napiVersion: templates.gatekeeper.sh/v1\nkind: ConstraintTemplate", "p.yaml:89: kind: ConstraintTemplate is a Gatekeeper kind"},
	} {
		policies, err := policy.Parse("p.yaml", []byte(edit(t, clean, c.right, c.wrong)), policy.LoadOptions{})
		assert.Nil(t, policies)
		assert.ErrorContains(t, err, c.want)
		assert.Len(t, err, 1, c.wrong)
	}
}

func TestProblemsAreReportedTogether(t *testing.T) {
	text := edit(t, cleanText(t), "soak:", "sock:", "VersionTLS13", "SSL3", "labels) &&", "labels) &&&", "int(params", "integer(params") + "---\n[\n"
	_, err := policy.Parse("p.yaml", []byte(text), policy.LoadOptions{})
	var problems manifest.Problems
	require.ErrorAs(t, err, &problems)
	var lines []int
	for _, p := range problems {
		lines = append(lines, p.Line)
	}
	assert.Equal(t, []int{13, 15, 42, 66, 88}, lines, err)
}

func TestAmbiguousValuesInCustomParametersAreRefused(t *testing.T) {
	text := edit(t, cleanText(t), "{apiVersion: v1, kind: ConfigMap}", "{apiVersion: example.com/v1, kind: Limits}", "apiVersion: v1\nkind: ConfigMap", "apiVersion: example.com/v1\nkind: Limits")
	_, err := policy.Parse("p.yaml", []byte(text+"  countries: [se, no]\n  release: 1.10\n"), policy.LoadOptions{})
	assert.EqualError(t, err, `2 problems:
p.yaml:87: data.countries[1]: unquoted no is read as false; write "no" for text, or false
p.yaml:88: data.release: unquoted 1.10 is read as 1.1; write "1.10" for text, or 1.1`)

	p := parseOne(t, text+"  plain: [true, 0.5, 2.0, 9007199254740993, 2030-06-30]\n")
	assert.Contains(t, p.GetDocuments()[2], `[true,0.5,2,9007199254740993,"2030-06-30"]`)
}

func TestCommandLineCompletesButNeverContradicts(t *testing.T) {
	clean := cleanText(t)
	_, standard, _ := strings.Cut(clean, "---\n")
	all := &api.ClusterSelector{All: true}
	same, err := policy.ParseSelector("release=1.10,country=no")
	require.NoError(t, err)
	for _, c := range []struct {
		text string
		opts policy.LoadOptions
		want string
	}{
		{standard, policy.LoadOptions{Name: "a", Clusters: all}, "a: all"},
		{standard, policy.LoadOptions{Offline: true}, "local: all"},
		{standard, policy.LoadOptions{Clusters: all}, "give the policy's NAME on the command line"},
		{standard, policy.LoadOptions{Name: "a"}, "--clusters SELECTOR or --all-clusters"},
		{standard, policy.LoadOptions{Name: "A", Clusters: all}, `NAME: invalid value: "A"`},
		{clean, policy.LoadOptions{Name: "baseline", Clusters: same}, "baseline: country=no,release=1.10"},
		{clean, policy.LoadOptions{Name: "a"}, `p.yaml:4: metadata.name: the file names the policy "baseline" and the command line "a"`},
		{clean, policy.LoadOptions{Clusters: all}, `p.yaml:6: spec.clusters: the file chooses the clusters "country=no,release=1.10" and the command line "all"`},
		{"apiVersion: hookfleet.dev/v1\nkind: FleetPolicy\nmetadata: {name: a}", policy.LoadOptions{}, "p.yaml:1: spec.clusters: required value"},
		{fleetPolicy("a") + fleetPolicy("b"), policy.LoadOptions{Name: "a"}, "found 2 FleetPolicies, which name themselves"},
		{fleetPolicy("a") + fleetPolicy("a"), policy.LoadOptions{}, `metadata.name: the policy "a" is also defined at p.yaml:1`},
		{"# nothing", policy.LoadOptions{}, "p.yaml: found no FleetPolicy"},
	} {
		policies, err := policy.Parse("p.yaml", []byte(c.text), c.opts)
		got := fmt.Sprint(err)
		if err == nil {
			got = policies[0].GetName() + ": " + policy.FormatSelector(policies[0].GetSpec().GetClusters())
		}
		assert.Contains(t, got, c.want)
	}
}

func fleetPolicy(name string) string {
	return "{apiVersion: hookfleet.dev/v1, kind: FleetPolicy, metadata: {name: " + name + "}, spec: {clusters: {all: true}}}\n---\n"
}

func TestStandardDocumentsFindTheirPolicy(t *testing.T) {
	_, standard, _ := strings.Cut(cleanText(t), "---\n")
	annotated := func(owner string) string {
		return strings.ReplaceAll(standard, "metadata:\n", "metadata:\n  annotations: {hookfleet.dev/policy: "+owner+"}\n")
	}
	inFolder(t, map[string]string{
		"a.yaml": fleetPolicy("a") + standard, "b.yaml": fleetPolicy("b"), "c/policy.yaml": fleetPolicy("c"), "c/rules/r.yaml": standard,
		"d.yaml": fleetPolicy("d"), "for-d.yaml": annotated("d"),
	})
	policies, err := policy.Load([]string{"."}, nil, policy.LoadOptions{})
	require.NoError(t, err)
	require.Len(t, policies, 4)
	assert.Len(t, policies[0].GetDocuments(), 3)
	assert.Empty(t, policies[1].GetDocuments())
	assert.Equal(t, policies[0].GetDocuments(), policies[2].GetDocuments())
	assert.Equal(t, policies[0].GetDocuments(), policies[3].GetDocuments())

	for text, want := range map[string]string{
		standard:       `for-d.yaml:1: ValidatingAdmissionPolicy "replicas" could belong to the FleetPolicy "a" or "b"`,
		annotated("e"): `for-d.yaml:4: metadata.annotations[hookfleet.dev/policy]: no FleetPolicy named "e" was given`,
	} {
		require.NoError(t, os.WriteFile("for-d.yaml", []byte(text), 0o600))
		policies, err = policy.Load([]string{"."}, nil, policy.LoadOptions{})
		assert.Nil(t, policies)
		assert.ErrorContains(t, err, want)
	}
}
