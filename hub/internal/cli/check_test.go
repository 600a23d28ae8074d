package cli_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/hub/internal/cli"
	"hookfleet.dev/hookfleet/pkg/check"
)

const checkedPolicy, checkedObjects = "testdata/check/policy.yaml", "testdata/check/objects.yaml"

func runOffline(t testing.TB, stdin string, args ...string) (code int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	code = cli.Run(t.Context(), args, strings.NewReader(stdin), &out, &errOut)
	return code, out.String(), errOut.String()
}

func TestCheckPrintsFindingsForPeople(t *testing.T) {
	code, stdout, stderr := runOffline(t, "", "check", "-p", checkedPolicy, "-f", checkedObjects)
	assert.Equal(t, 1, code, stderr)
	assert.Regexp(t, `^testdata/check/objects.yaml:1: Deployment shop/web
  deny: policy "teams", rule "replicated": needs two replicas.*
  warn: policy "teams", rule "tagged": pin the image.*
3 objects: 2 allowed, 0 warned, 1 denied
$`, stdout)
	assert.Contains(t, stderr, "kube-system", "where the floor weakens rules")
	assert.NotContains(t, stderr, "no rule applied")
}

func TestCheckPrintsOneElementAnInput(t *testing.T) {
	_, stdout, _ := runOffline(t, "", "check", "-p", checkedPolicy, "-f", checkedObjects, "-o", "json")
	var results []map[string]any
	require.NoError(t, json.Unmarshal([]byte(stdout), &results))
	require.Len(t, results, 3)
	assert.Equal(t, "deny", results[0]["verdict"])
	assert.Subset(t, results[0]["violations"].([]any)[0], map[string]any{"policy": "teams", "rule": "replicated", "message": "needs two replicas"})
	assert.Subset(t, results[2], map[string]any{"verdict": "allow", "violations": []any{}})
}

func TestCheckVerdicts(t *testing.T) {
	const (
		configMap = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"
		secret    = "{apiVersion: v1, kind: Secret, metadata: {name: a}}"
		mouse     = "{apiVersion: example.com/v1, kind: Mouse, metadata: {name: \"\\e[2J\"}}"
		mice      = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: example.com, names: {kind: Mouse, plural: mice}, versions: [{name: v1}]}}"
		review    = `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","request":{"operation":"DELETE","resource":{"version":"v1","resource":"pods"},"namespace":"platform","userInfo":{"username":"dev"}}}` + "\n"
	)
	for _, c := range []struct {
		stdin, flags string
		code         int
		want         string
	}{
		{configMap, "", 0, "1 object: 1 allowed"},
		{"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}}", "", 0, "no rule applied to any of the objects"},
		{configMap, "-n platform", 1, `deny: policy "teams", rule "platform"`},
		{configMap, "-n platform --as-group platform-admins", 0, "1 allowed"},
		{configMap, "-n platform --as system:serviceaccount:platform:a", 0, "1 allowed"},
		{configMap, "-f " + checkedObjects + " --cluster-label env=dev", 0, "4 objects: 3 allowed, 1 warned"},
		{configMap, "-f " + checkedObjects + " --cluster-label env=prod", 1, "1 denied"},
		{configMap, "--cluster-label ring=canary", 2, "no policy chooses a cluster with these labels"},
		{secret, "", 0, `not evaluated: policy "teams", rule "may-bind"`},
		{secret, "--strict", 1, "0 allowed, 1 warned"},
		{"{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}", "", 0, `not evaluated: policy "teams", rule "known-team"`},
		{"{apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: a}}", "", 0, "a cluster never sends it to the webhook"},
		{mouse, "", 0, "took Mouse for the namespaced resource mouses.example.com"},
		{mouse + "\n---\n" + mice, "", 1, `rule "quiet": no \x1b[2J`},
		{review + review, "--as-group platform-admins", 1, "2 objects: 0 allowed, 0 warned, 2 denied"},
		{review + strings.Replace(review, "DELETE", "PATCH", 1), "", 2, "<stdin>:2: read AdmissionReview: request.operation must be"},
		{"{apiVersion: v1, kind: ConfigMap, future: 1}", "", 2, "<stdin>:1: future: unknown field"},
		{"{apiVersion: v1, kind: ConfigMap, future: 1}", "--validate=false", 0, "1 allowed"},
		{"", "", 2, "found no objects"},
		{"", "-p -", 2, "not both"},
	} {
		code, stdout, stderr := runOffline(t, c.stdin, append([]string{"check", "-p", checkedPolicy, "-f", "-"}, strings.Fields(c.flags)...)...)
		assert.Equal(t, c.code, code, "%+v", c)
		assert.Contains(t, stdout+stderr, c.want)
		assert.Equal(t, c.code == 2, stdout == "", "%+v", c)
	}
}

func manyDeployments(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, `---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app-%d
  labels: {app: web, owner: team-a}
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: example.com/app:1
        ports: [{containerPort: 8080}]
        resources:
          limits: {cpu: 500m, memory: 128Mi}
`, i)
	}
	return text.String()
}

func TestCheckKeepsTheOrderOfManyInputs(t *testing.T) {
	_, stdout, stderr := runOffline(t, manyDeployments(2500), "check", "-p", checkedPolicy, "-f", "-", "-o", "json")
	var results []check.Result
	require.NoError(t, json.Unmarshal([]byte(stdout), &results), stderr)
	require.Len(t, results, 2500)
	for i, r := range results {
		require.Equal(t, fmt.Sprint("app-", i), r.Name)
	}
	assert.NotContains(t, stderr, "judged", "progress in a pipe")
}

func BenchmarkCheck(b *testing.B) {
	for _, n := range []int{5000, 50000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			text := manyDeployments(n)
			for b.Loop() {
				code, _, stderr := runOffline(b, text, "check", "-p", checkedPolicy, "-f", "-", "-o", "json")
				require.Zero(b, code, stderr)
			}
		})
	}
}

func TestPolicyTests(t *testing.T) {
	code, stdout, stderr := runOffline(t, "", "test", "testdata/check")
	assert.Equal(t, 0, code, stderr)
	assert.Equal(t, "ok    teams (7 cases)\n7 cases: 7 passed, 0 failed\n", stdout)

	passing, err := os.ReadFile("testdata/check/policy_test.yaml")
	require.NoError(t, err)
	for _, c := range []struct {
		right, wrong, output string
		code                 int
		want                 string
	}{
		{"2100-01-02", "2099-01-02", "table", 1, "policy_test.yaml:11: the exception has expired: expected deny, got allow"},
		{"[replicated]", "[tagged]", "table", 1, "expected violations of the rules [tagged], got [replicated]"},
		{"two replicas", "<three>", "junit", 1, `<failure message="expected a message that contains &#34;&lt;three&gt;&#34;">`},
		{"two replicas", "three", "junit", 1, `<testsuites tests="7" failures="1">`},
		{"  expect:", "  expects:", "table", 2, `policy_test.yaml:14: cases[0].expects: unknown field; did you mean "expect"?`},
		{"verdict: deny", "verdict: denied", "table", 2, "policy_test.yaml:14: cases[0].expect.verdict: must be allow, warn or deny"},
		{"operation: CREATE", "operation: UPDATE", "table", 2, "policy_test.yaml:11: cases[0]: give object for CREATE"},
		{"kind: PolicyTest", "kind: Test", "table", 2, "policy_test.yaml:2: kind: a test has"},
		{"[policy.yaml]", "[absent.yaml]", "table", 2, "absent.yaml: no such file"},
		{string(passing), "", "table", 2, "found no document of kind PolicyTest"},
	} {
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/check")))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "policy_test.yaml"), bytes.Replace(passing, []byte(c.right), []byte(c.wrong), 1), 0o600))
		code, stdout, stderr := runOffline(t, "", "test", dir, "-o", c.output)
		assert.Equal(t, c.code, code, c.wrong)
		assert.Contains(t, stdout+stderr, c.want)
	}
}
