package server

import (
	"bytes"
	"net"
	"sync"
)

// tlsRecordBytes is the most that one TLS record carries. crypto/tls makes a system call for each.
const tlsRecordBytes = 16 << 10

var gathered = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// gatheringSocket goes beneath TLS, so that the records of one write can leave together.
type gatheringSocket struct {
	net.Conn
	// mu is needed because TLS also writes while it reads and when it closes.
	mu   sync.Mutex
	held *bytes.Buffer
}

func (s *gatheringSocket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held != nil {
		return s.held.Write(data)
	}
	return s.Conn.Write(data)
}

// writeThrough writes to the TLS connection on this socket. Calls must not overlap.
func (s *gatheringSocket) writeThrough(secured net.Conn, data []byte) (int, error) {
	if len(data) <= tlsRecordBytes {
		return secured.Write(data)
	}
	held := gathered.Get().(*bytes.Buffer)
	defer gathered.Put(held)
	held.Reset()
	s.mu.Lock()
	s.held = held
	s.mu.Unlock()

	n, err := secured.Write(data)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held = nil; err == nil {
		_, err = s.Conn.Write(held.Bytes())
	}
	return n, err
}
