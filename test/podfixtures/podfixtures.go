// Package podfixtures reads the Pods with which k8s.io/pod-security-admission tests itself, from the module cache.
package podfixtures

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	psaapi "k8s.io/pod-security-admission/api"
	"sigs.k8s.io/yaml"
)

// Fixture is a Pod and the standard that it was written to pass or to fail.
type Fixture struct {
	Name     string
	Standard psaapi.LevelVersion
	Pod      *corev1.Pod
}

// Load returns the fixtures of both levels for the versions that a glob such as v1.3[04] matches.
func Load(t testing.TB, versions string) []Fixture {
	t.Helper()
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/pod-security-admission").Output()
	require.NoError(t, err)
	files := os.DirFS(filepath.Join(strings.TrimSpace(string(module)), "test", "testdata"))
	names, err := fs.Glob(files, "*/"+versions+"/*/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, names)

	fixtures := make([]Fixture, len(names))
	for i, name := range names {
		parts := strings.Split(name, "/")
		version, err := psaapi.ParseVersion(parts[1])
		require.NoError(t, err)
		fixtures[i] = Fixture{Name: name, Standard: psaapi.LevelVersion{Level: psaapi.Level(parts[0]), Version: version}}
		text, err := fs.ReadFile(files, name)
		require.NoError(t, err)
		require.NoError(t, yaml.UnmarshalStrict(text, &fixtures[i].Pod), name)
	}
	return fixtures
}
