package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A limit on file size makes the disk refuse a write halfway while it claims to have room, as a quota does.
func TestADiskThatFailsAWriteDamagesNothing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 0)
	require.NoError(t, f.trySetPolicy(t, fleetPolicy("baseline", everywhere+ownerRule)).Err())
	const limit = 200 << 10
	require.NoError(t, unix.Prlimit(f.Hub.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: limit, Max: limit}, nil))

	assert.Equal(t, 2, f.trySetPolicy(t, bulkyPolicy("torn", 400)).Code)
	eventually(t, func(c *assert.CollectT) { assert.False(c, f.Hub.Running()) })
	assert.Contains(t, f.Hub.Log(), "file too large")

	require.NoError(t, f.StartHub(t.Context()))
	policies := f.hubctl(t, "get", "policies")
	assert.Contains(t, policies, "baseline")
	assert.NotContains(t, policies, "torn")
	require.NoError(t, f.trySetPolicy(t, fleetPolicy("afterwards", everywhere)).Err())
}
