package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
)

func TestWaitEndsByItselfWhenOnlyOfflineClustersAreLeft(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	f.setPolicy(t, fleetPolicy("old", "\n  clusters: {all: true}"))
	f.Members[0].Agent.Kill()
	awaitState(t, f.Members[0], api.State_STATE_STALE)

	waited := f.trySetPolicy(t, fleetPolicy("new", "\n  clusters: {all: true}"), "--prune", "--wait")
	require.Equal(t, 1, waited.Code, waited.Stderr)
	assert.Regexp(t, `new revision 1 is enforced on 0 of 1 cluster; a cluster that is offline .*\n  member-1: Stale`, waited.Stdout)
	assert.Regexp(t, `old still runs on 1 cluster; a cluster that is offline .*\n  member-1: Stale`, waited.Stdout)
}
