package server

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/certs"
)

type countingConn struct {
	net.Conn
	writes int
}

func (c *countingConn) Write(data []byte) (int, error) {
	c.writes++
	return c.Conn.Write(data)
}

func TestEachWriteLeavesWholeInOneSystemCall(t *testing.T) {
	near, far := net.Pipe()
	counted := &countingConn{Conn: near}
	socket := &gatheringSocket{Conn: counted}
	ca := certs.NewCA(t)
	secured := tls.Server(socket, &tls.Config{
		Certificates: []tls.Certificate{*ca.Server("hub").Certificate}, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	received := make(chan []byte)
	go func() {
		data, _ := io.ReadAll(tls.Client(far, &tls.Config{InsecureSkipVerify: true})) // The comparison shows any error.
		received <- data
	}()
	require.NoError(t, secured.Handshake())

	var sent []byte
	for i, size := range []int{1, tlsRecordBytes, tlsRecordBytes + 1, 3 * tlsRecordBytes, 1} {
		data, before := bytes.Repeat([]byte{byte(i)}, size), counted.writes
		n, err := socket.writeThrough(secured, data)
		require.NoError(t, err)
		assert.Equal(t, size, n)
		assert.Equal(t, 1, counted.writes-before, "%d bytes", size)
		sent = append(sent, data...)
	}
	require.NoError(t, near.Close())
	assert.True(t, bytes.Equal(sent, <-received))
	_, err := socket.writeThrough(secured, make([]byte, 2*tlsRecordBytes))
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}
