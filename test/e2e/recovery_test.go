package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
)

// hubCommand runs a command of hookfleet-hub on the fleet's data folder.
func (f fleet) hubCommand(t *testing.T, args ...string) string {
	output, err := exec.CommandContext(t.Context(), f.Hub.Path, append(args, "--data-dir", f.HubDataDir())...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

func TestAHubThatHasForgottenTakesNoProtectionAway(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	member, data := f.Members[0], f.HubDataDir()
	weak := fleetPolicy("baseline", everywhere)
	f.setPolicy(t, weak)
	backup, oldCopy := filepath.Join(t.TempDir(), "old.backup"), t.TempDir()
	f.hubctl(t, "backup", backup)
	f.Hub.Stop()
	require.NoError(t, os.CopyFS(oldCopy, os.DirFS(data)))
	require.NoError(t, f.StartHub(t.Context()))
	strong := fleetPolicy("baseline", everywhere+ownerRule)

	// Each case leaves a hub that knows nothing of the rule that the member enforces.
	for _, lose := range []struct {
		name    string
		replace func()
		rejoin  bool
	}{
		{name: "an old backup", replace: func() {
			require.NoError(t, os.CopyFS(filepath.Join(data, "ca"), os.DirFS(filepath.Join(oldCopy, "ca"))))
			assert.Contains(t, f.hubCommand(t, "restore", backup), "hubctl resume")
			require.NoError(t, f.Hub.Start())
			f.hubCommand(t, "recover-admin")
			eventually(t, func(c *assert.CollectT) { assert.FileExists(c, f.ConfigPath()) })
			f.Hub.Stop()
		}},
		{name: "an old copy of the data folder", replace: func() { require.NoError(t, os.CopyFS(data, os.DirFS(oldCopy))) }},
		{name: "a new hub", replace: func() {}, rejoin: true},
	} {
		t.Log(lose.name)
		f.setPolicy(t, strong)
		traffic := steadyWrites(t, member)
		f.Hub.Kill()
		require.NoError(t, os.RemoveAll(data))
		lose.replace()
		require.NoError(t, f.StartHub(t.Context()))
		if lose.rejoin {
			f.giveToken(t, member)
		}
		awaitState(t, member, api.State_STATE_HELD)

		// New work on the forgetful hub does not release the member either.
		require.NoError(t, f.trySetPolicy(t, fleetPolicy("unrelated", everywhere)).Err())
		assert.Regexp(t, member.Name+`(?s:.*)policy baseline`, f.hubctl(t, "resume", "--dry-run"))
		awaitState(t, member, api.State_STATE_HELD)
		traffic.requireNoFailure()

		f.hubctl(t, "resume")
		awaitState(t, member, api.State_STATE_ENFORCED)
		eventually(t, func(c *assert.CollectT) { assert.NoError(c, writeConfigMap(t, member.Dev, "default", nil)) })
	}
}
