package server

import (
	"crypto/tls"
	"errors"
	"runtime"
	"slices"
	"time"

	"hookfleet.dev/hookfleet/pkg/hubclient"
)

// turnstilePatience is less than a client waits for its handshake, so that no work is done for one that has left.
const turnstilePatience = 10 * time.Second

var errBusy = errors.New("too many handshakes are waiting")

// turnstile lets handshakes begin only as fast as the hub gets its other work done. After a restart the whole fleet
// dials at once, and thousands of runnable handshakes would starve operators' calls and the embedded store.
type turnstile chan struct{}

// pass is a tls.Config's GetConfigForClient, which runs before any costly step. Anyone may claim to be an operator,
// and gains only a place at the front.
func (t turnstile) pass(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	if slices.Contains(hello.SupportedProtos, hubclient.OperatorProtocol) {
		return nil, nil
	}
	select {
	case t <- struct{}{}:
	case <-time.After(turnstilePatience):
		return nil, errBusy
	}
	// This goes to the back of the scheduler's queue. It never waits for the peer, so a slow one holds nobody up.
	runtime.Gosched()
	<-t
	return nil, nil
}
