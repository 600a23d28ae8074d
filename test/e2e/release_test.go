package e2e

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/devfleet"
)

// shell runs a script in dir, with the checkout's path as $1.
func shell(t *testing.T, dir, script string) string {
	t.Helper()
	root, err := devfleet.RepositoryRoot()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), "bash", "-euo", "pipefail", "-c", script, "bash", root)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", script, output)
	return string(output)
}

// requireMainJob runs a fleet from the binaries in a folder.
func requireMainJob(t *testing.T, binaries string) {
	f := newFleetWith(t, devfleet.Options{Members: 1, Bin: binaries})
	f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
	require.NoError(t, deniesUnowned(t, f.Members[0]))
	require.NoError(t, writeOwned(t, f.Members[0]))
}

func TestReleaseArchiveRunsTheMainJob(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	checked := shell(t, dir, `make -C "$1" dist DIST="$PWD" VERSION=1.2.3 PLATFORMS=linux/`+runtime.GOARCH+` >/dev/null
		sha256sum --check SHA256SUMS
		tar -xzf hookfleet_1.2.3_linux_*.tar.gz --strip-components 1`)
	for _, file := range []string{"hookfleet-agent-1.2.3.tgz", "hookfleet-hub-1.2.3.tgz", "hookfleet_1.2.3_linux_" + runtime.GOARCH + ".tar.gz"} {
		assert.Contains(t, checked, file+": OK")
	}
	for _, program := range []string{"hubctl", "hookfleet-hub", "hookfleet-agent"} {
		assert.Contains(t, shell(t, dir, "./"+program+" version"), program+" 1.2.3 ")
	}
	requireMainJob(t, dir)
}

func TestInstallFromACloneRunsTheMainJob(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	shell(t, dir, `git clone --quiet --depth 1 "file://$1" clone
		GOBIN=$PWD/installed make -C clone install
		rm -rf clone`)
	requireMainJob(t, filepath.Join(dir, "installed"))
}
