package webhook

import (
	"io"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

const linger = time.Second

// lingeringListener makes sure that a caller learns why it was refused. Closing a socket with unread data resets it,
// and the API server then reports "connection reset by peer" in place of our TLS alert.
type lingeringListener struct{ net.Listener }

func (l lingeringListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return lingeringConn{tcp}, nil
	}
	return conn, err
}

type lingeringConn struct{ *net.TCPConn }

// Close ends our side at once, and the socket when the caller has closed its side or has had time to.
func (c lingeringConn) Close() error {
	err := c.CloseWrite()
	timer := time.AfterFunc(linger, func() { _ = c.TCPConn.Close() })
	go func() {
		_, _ = io.Copy(io.Discard, c.TCPConn)
		timer.Reset(0)
	}()
	return err
}

// errorLog takes net/http's complaints. Anyone who can reach the port can cause them, so few are logged.
type errorLog struct {
	handshakeErrors prometheus.Counter
	sometimes       rate.Sometimes
}

func newErrorLog(handshakeErrors prometheus.Counter) *errorLog {
	return &errorLog{handshakeErrors: handshakeErrors, sometimes: rate.Sometimes{First: 10, Interval: 10 * time.Second}}
}

func (l *errorLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if strings.Contains(text, "TLS handshake error") {
		if strings.HasSuffix(text, "EOF") {
			return len(line), nil // A port check, or a dial that the caller no longer needed.
		}
		l.handshakeErrors.Inc()
	}
	l.sometimes.Do(func() { slog.Warn("webhook connection failed", "error", text) })
	return len(line), nil
}
