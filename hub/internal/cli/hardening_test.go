package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStrictHardeningCheckFailsOnWhatItCannotRead(t *testing.T) {
	const policy = "{apiVersion: hookfleet.dev/v1, kind: FleetPolicy, spec: {hardening: {settings: {kubelet: {anonymous-auth: false}}}}}"
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(root, "var/lib/kubelet"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(root, "var/lib/kubelet/config.yaml"), []byte("\tbroken: ["), 0o600))
	for flag, want := range map[string]int{"--strict=false": 0, "--strict": 1} {
		code, stdout, stderr := runOffline(t, policy, "hardening", "check", "-p", "-", "--root", root, flag)
		assert.Equal(t, want, code, stderr)
		assert.Contains(t, stdout, "0 PASS, 0 FAIL, 1 UNKNOWN")
	}
}
