package server

import (
	"context"
	"errors"
	"math"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// gRPC buffers a whole message before any interceptor sees it, and has one size limit for all callers. So what a
// connection may send between two accepted messages is bounded here, by whose certificate it presented.
const (
	maxUserMessage   = 64 << 20
	clusterAllowance = 8 << 20
	// A stranger only joins or checks health, and is never given more. Nor is a key that has been revoked.
	strangerAllowance = 128 << 10
	strangerLifetime  = time.Minute
)

var errAllowance = errors.New("the peer has sent more than its allowance")

// recognizingCredentials are TLS credentials that check the client's certificate once, at the handshake. One that
// is missing or foreign fails the calls and not the handshake, so that the caller is told why.
type recognizingCredentials struct {
	credentials.TransportCredentials
	authority *enroll.Authority
	registry  *enroll.Registry
}

// connection is a client's connection, and also its gRPC AuthInfo.
type connection struct {
	net.Conn
	credentials.TLSInfo
	peer     *enroll.Peer
	registry *enroll.Registry
	// socket can be closed without waiting for a TLS alert to be written.
	socket *gatheringSocket

	allowance int64
	received  atomic.Int64
}

func (c recognizingCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	socket := &gatheringSocket{Conn: raw}
	secured, info, err := c.TransportCredentials.ServerHandshake(socket)
	if err != nil {
		return nil, nil, err
	}
	conn := &connection{Conn: secured, TLSInfo: info.(credentials.TLSInfo), registry: c.registry, socket: socket, allowance: math.MaxInt64}
	conn.peer = c.authority.Recognize(conn.State.PeerCertificates)
	if conn.peer.Stranger() {
		conn.closeAfter(strangerLifetime)
	} else if pki.IdentityOf(conn.State.PeerCertificates[0]).Kind == pki.KindCluster {
		conn.allowance = clusterAllowance
	}
	return conn, conn, nil
}

func (c recognizingCredentials) Clone() credentials.TransportCredentials {
	return recognizingCredentials{c.TransportCredentials.Clone(), c.authority, c.registry}
}

func (c *connection) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if received := c.received.Add(int64(n)); received > c.allowance || received > strangerAllowance && !c.registered() {
		return 0, errAllowance
	}
	return n, err
}

func (c *connection) Write(data []byte) (int, error) { return c.socket.writeThrough(c.Conn, data) }

// registered is asked each time, since a key may be revoked while its connection is open.
func (c *connection) registered() bool {
	_, err := c.registry.AuthenticateKey(context.Background(), c.peer)
	return err == nil
}

// accepted renews the allowance.
func (c *connection) accepted() { c.received.Store(0) }

func (c *connection) closeAfter(delay time.Duration) {
	socket := c.socket
	time.AfterFunc(delay, func() { _ = socket.Close() })
}
