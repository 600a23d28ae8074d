package tlspolicy

import (
	"crypto/tls"
	"fmt"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"hookfleet.dev/hookfleet/pkg/api"
)

// DefaultGrace is how long a connection may outlive the settings that let it in.
const DefaultGrace = 5 * time.Second

// Live holds a server's TLS settings and changes them without a restart. It needs no hold on the listener, only
// Configure on the tls.Config and Wrap around the handler.
type Live struct {
	floor Flags
	grace time.Duration

	profile atomic.Pointer[Profile]
	// retiring counts the connections that no longer meet the profile, so that requests need no look-up while none does.
	retiring atomic.Int64

	mu          sync.Mutex
	connections map[string]*connection
	sweepAt     int
}

type connection struct {
	raw   net.Conn
	offer *api.Handshake
	state tls.ConnectionState
	// closer is set while the connection is retiring.
	closer *time.Timer
}

// NewLive starts with the floor alone.
func NewLive(floor Flags, grace time.Duration) (*Live, error) {
	l := &Live{floor: floor, grace: grace, connections: map[string]*connection{}}
	return l, l.Set(nil)
}

// Set applies settings to new connections at once. An open connection that does not meet them is asked to close
// with its next reply, and is cut after the grace period. On error nothing changes.
func (l *Live) Set(settings *api.TLS) error {
	profile, err := NewProfile(settings, l.floor)
	if err != nil {
		return fmt.Errorf("apply TLS settings: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.profile.Load(); old != nil && old.Covers(profile) && profile.Covers(old) {
		return nil
	}
	l.profile.Store(profile)
	l.sweep()
	for _, c := range l.connections {
		switch refused := profile.judgeConnection(&c.state) != nil; {
		case refused && c.closer == nil:
			l.retire(c)
		case !refused && c.closer != nil && c.closer.Stop():
			c.closer = nil
			l.retiring.Add(-1)
		}
	}
	return nil
}

// MinVersion returns the lowest version that new connections may use.
func (l *Live) MinVersion() uint16 { return l.profile.Load().minVersion }

func (l *Live) retire(c *connection) {
	l.retiring.Add(1)
	c.closer = time.AfterFunc(l.grace, func() {
		_ = c.raw.Close() // Its caller may have closed it already.
		l.retiring.Add(-1)
	})
}

// sweep forgets closed connections. Nothing tells us when one closes, but a closed socket refuses Control.
func (l *Live) sweep() {
	maps.DeleteFunc(l.connections, func(_ string, c *connection) bool {
		socket, ok := c.raw.(syscall.Conn)
		if !ok {
			return false
		}
		control, err := socket.SyscallConn()
		return err != nil || control.Control(func(uintptr) {}) != nil
	})
	l.sweepAt = 2*len(l.connections) + 16
}

// Configure makes a TCP server's configuration follow the settings. The certificate and protocols stay its own.
func (l *Live) Configure(base *tls.Config) {
	base.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		profile, config := l.profile.Load(), base.Clone()
		config.MinVersion, config.CipherSuites, config.CurvePreferences = profile.minVersion, profile.suites, profile.curves
		// No session can outlive its settings, and the API server resumes none anyway.
		config.SessionTicketsDisabled = true
		// A server that verifies clients by its own means goes on doing so.
		if config.ClientAuth < tls.RequireAnyClientCert && profile.requireCert {
			config.ClientAuth = tls.RequireAnyClientCert
		}
		// Asking every caller shows what the API server would present before anything requires it.
		config.ClientAuth = max(config.ClientAuth, tls.RequestClientCert)
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if base.VerifyConnection != nil {
				if err := base.VerifyConnection(state); err != nil {
					return err
				}
			}
			return l.admit(&connection{raw: hello.Conn, offer: offerOf(hello, state), state: state})
		}
		return config, nil
	}
}

// admit judges by the settings in force now, which may be newer than those under which the handshake began.
func (l *Live) admit(c *connection) error {
	for {
		profile := l.profile.Load()
		if refusal := profile.judgeConnection(&c.state); refusal != nil {
			return refusal
		}
		if l.track(c, profile) {
			return nil
		}
	}
}

// track reports false when the profile that judged the connection has been replaced meanwhile.
func (l *Live) track(c *connection, judge *Profile) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.profile.Load() != judge {
		return false
	}
	if len(l.connections) >= l.sweepAt {
		l.sweep()
	}
	l.connections[connectionKey(c.raw.LocalAddr(), c.raw.RemoteAddr().String())] = c
	return true
}

func connectionKey(local any, remote string) string { return fmt.Sprint(local, " ", remote) }

func offerOf(hello *tls.ClientHelloInfo, state tls.ConnectionState) *api.Handshake {
	offer := &api.Handshake{Versions: widen(hello.SupportedVersions), CipherSuites: widen(hello.CipherSuites), Curves: widen(hello.SupportedCurves)}
	offer.Caller, _, _ = net.SplitHostPort(hello.Conn.RemoteAddr().String())
	for _, certificate := range state.PeerCertificates {
		offer.Certificates = append(offer.Certificates, certificate.Raw)
	}
	return offer
}

func widen[T ~uint16](codes []T) []uint32 {
	wide := make([]uint32, len(codes))
	for i, code := range codes {
		wide[i] = uint32(code)
	}
	return wide
}

// lookUp returns what a request's caller offered, or nil, and whether its connection is retiring.
func (l *Live) lookUp(r *http.Request) (offer *api.Handshake, retiring bool) {
	key := connectionKey(r.Context().Value(http.LocalAddrContextKey), r.RemoteAddr)
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.connections[key]; c != nil {
		return c.offer, c.closer != nil
	}
	return nil, false
}

// Offer returns what a request's caller offered in its handshake.
func (l *Live) Offer(r *http.Request) *api.Handshake {
	offer, _ := l.lookUp(r)
	return offer
}

// Wrap ends retiring connections gracefully, since the API server retries no broken one. For HTTP/2, net/http turns
// the header into GOAWAY.
func (l *Live) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if l.retiring.Load() > 0 {
			if _, retiring := l.lookUp(r); retiring {
				w.Header().Set("Connection", "close")
			}
		}
		next.ServeHTTP(w, r)
	})
}
