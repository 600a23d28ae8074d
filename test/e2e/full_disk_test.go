//go:build node

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/devfleet"
)

// It mounts a small tmpfs, so it runs in the node's sandbox.
func TestAFullDiskRefusesWritesAndDamagesNothing(t *testing.T) {
	disk := t.TempDir()
	data := filepath.Join(disk, "hub")
	require.NoError(t, os.Mkdir(data, 0o700))
	require.NoError(t, syscall.Mount("tmpfs", data, "tmpfs", 0, "size=400m"))
	defer func() { assert.NoError(t, syscall.Unmount(data, 0)) }()
	started, err := devfleet.Start(t.Context(), devfleet.Options{Dir: disk, Bin: bin, Members: 1})
	require.NoError(t, err)
	defer started.Stop()
	f, member := fleet{started}, started.Members[0]
	f.setPolicy(t, fleetPolicy("baseline", everywhere+ownerRule))
	traffic := steadyWrites(t, member)

	filler, err := os.Create(filepath.Join(data, "filler"))
	require.NoError(t, err)
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NoError(t, filler.Close())

	full := fmt.Sprintf("the disk of %s has 0 MiB free", filepath.Join(data, "store"))
	assert.Contains(t, f.trySetPolicy(t, fleetPolicy("refused", everywhere)).Stderr, full)
	assert.Contains(t, f.hubctl(t, "get", "policies"), "baseline")
	f.hubctl(t, "backup", filepath.Join(disk, "fleet.backup"))
	assert.Contains(t, f.Hubctl(t.Context(), "", "backup", filepath.Join(data, "fleet.backup")).Stderr, "no space left")
	f.Hub.Kill()
	assert.ErrorContains(t, f.StartHub(t.Context()), full)

	require.NoError(t, os.Remove(filler.Name()))
	require.NoError(t, f.StartHub(t.Context()))
	assert.NotContains(t, f.hubctl(t, "get", "policies"), "refused")
	f.requireFollowsHub(t, member, "afterwards")
	traffic.requireNoFailure()
}
