package e2e

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// relay stands in for kube-proxy: it gives each new connection to the next of its backends, and leaves open ones alone.
type relay struct {
	address  string
	backends atomic.Pointer[[]string]
	// flow is locked to hold all traffic up.
	flow sync.RWMutex
}

func newRelay(t *testing.T, backends ...string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{address: listener.Addr().String()}
	r.route(backends...)
	go func() {
		for turn := 0; ; turn++ {
			caller, err := listener.Accept()
			if err != nil {
				return
			}
			go r.forward(caller.(*net.TCPConn), turn)
		}
	}()
	return r
}

func (r *relay) route(backends ...string) { r.backends.Store(&backends) }

func (r *relay) forward(caller *net.TCPConn, turn int) {
	defer caller.Close()
	backends := *r.backends.Load()
	if len(backends) == 0 {
		return
	}
	backend, err := net.Dial("tcp", backends[turn%len(backends)])
	if err != nil {
		return
	}
	defer backend.Close()
	var directions sync.WaitGroup
	for from, to := range map[*net.TCPConn]*net.TCPConn{caller: backend.(*net.TCPConn), backend.(*net.TCPConn): caller} {
		directions.Go(func() {
			_, _ = io.Copy(heldWriter{to, &r.flow}, from)
			_ = to.CloseWrite()
		})
	}
	directions.Wait()
}

type heldWriter struct {
	to   io.Writer
	flow *sync.RWMutex
}

func (w heldWriter) Write(data []byte) (int, error) {
	w.flow.RLock()
	defer w.flow.RUnlock()
	return w.to.Write(data)
}
