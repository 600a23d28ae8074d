package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// configHomes are the variables that os.UserConfigDir reads on one system or another.
var configHomes = []string{"XDG_CONFIG_HOME", "HOME", "AppData"}

// TestMain hides the developer's own config, so that no test can reach a real hub.
func TestMain(m *testing.M) {
	for _, name := range append(configHomes, "HUBCTL_CONFIG") {
		if err := os.Unsetenv(name); err != nil {
			panic(err)
		}
	}
	m.Run()
}

func TestTheConfigIsTheFlagsTheVariablesOrTheUsersOwn(t *testing.T) {
	home := t.TempDir()
	for _, name := range configHomes {
		t.Setenv(name, home)
	}
	dir, err := os.UserConfigDir()
	require.NoError(t, err)
	own := filepath.Join(dir, "hookfleet", "hubctl.yaml")
	complaint := func(args ...string) string {
		code, _, stderr := runOffline(t, "", append(args, "status")...)
		assert.Equal(t, 2, code)
		return stderr
	}
	assert.Contains(t, complaint(), "no hub: save your config as "+own+", give --config FILE or set HUBCTL_CONFIG")

	require.NoError(t, os.MkdirAll(filepath.Dir(own), 0o700))
	require.NoError(t, os.WriteFile(own, nil, 0o600))
	assert.Contains(t, complaint(), own+" is not a usable hubctl config")

	// A named file that is missing must not lead to another hub.
	t.Setenv("HUBCTL_CONFIG", "by-variable.yaml")
	assert.Contains(t, complaint(), "open by-variable.yaml")
	assert.Contains(t, complaint("--config", "by-flag.yaml"), "open by-flag.yaml")
}
