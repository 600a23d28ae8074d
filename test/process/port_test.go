package process

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReservedAddressIsFreeWhileChildrenStart(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var starting sync.WaitGroup
	defer starting.Wait()
	defer stop()
	for range 4 {
		starting.Go(func() {
			for exec.CommandContext(ctx, "true").Run() == nil {
			}
		})
	}
	for range 500 {
		address, err := FreeAddress()
		require.NoError(t, err)
		listener, err := net.Listen("tcp", address)
		require.NoError(t, err)
		require.False(t, bindable(listener.Addr().(*net.TCPAddr).Port))
		require.NoError(t, listener.Close())
	}
}
