package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Local serves the dashboard on loopback with an operator's credential. Other users of the machine and other
// sites in the browser can reach the port too, so the API answers only the browser that opened the link.
type Local struct {
	client   api.StatusServiceClient
	listener net.Listener
	hosts    []string

	code     string
	codeUsed atomic.Bool
	// session is kept in the page's storage and sent as a bearer token. A cookie would also go to every other
	// port of this host.
	session string
}

// ListenLocal listens on a loopback address.
func ListenLocal(address string, client api.StatusServiceClient) (*Local, error) {
	host, port, err := net.SplitHostPort(address)
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, _ := netip.ParseAddr(host); err != nil || !ip.IsLoopback() {
		return nil, fmt.Errorf("%q is not a loopback address and port, such as 127.0.0.1:8080; "+
			"to share the dashboard, start the hub with --http-listen", address)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	port = strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	return &Local{
		client:   client,
		listener: listener,
		hosts:    []string{listener.Addr().String(), net.JoinHostPort("localhost", port)},
		code:     rand.Text(),
		session:  rand.Text(),
	}, nil
}

// Link returns the address that lets one browser in, once.
func (l *Local) Link() string {
	return "http://" + l.hosts[0] + "/link?code=" + l.code
}

// Serve answers until ctx ends.
func (l *Local) Serve(ctx context.Context) error {
	gateway, err := newGateway(ctx, l.client)
	if err != nil {
		return err
	}
	site := newSite(l.requireSession(gateway))
	site.HandleFunc("GET /link", l.redeemLink)
	site.HandleFunc("GET /auth/info", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, signInInfo{Local: true})
	})

	server := &http.Server{Handler: harden(l.refuseForeign(site)), ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l.listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the dashboard: %w", err)
	}
	return nil
}

// refuseForeign stops other sites: by Origin, and by Host one that has pointed its own name at loopback.
func (l *Local) refuseForeign(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		if !slices.Contains(l.hosts, r.Host) || origin != "" && origin != "http://"+r.Host {
			writeError(w, status.Error(codes.PermissionDenied, "this dashboard answers only to http://"+l.hosts[0]))
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (l *Local) redeemLink(w http.ResponseWriter, r *http.Request) {
	if !sameSecret(r.URL.Query().Get("code"), l.code) || l.codeUsed.Swap(true) {
		// The page explains, or carries on if this is the browser that used the link.
		writePage(w, http.StatusUnauthorized)
		return
	}
	http.Redirect(w, r, "/#session="+l.session, http.StatusSeeOther)
}

func (l *Local) requireSession(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !sameSecret(r.Header.Get("Authorization"), "Bearer "+l.session) {
			writeError(w, status.Error(codes.Unauthenticated, "open the link that hubctl dashboard printed"))
			return
		}
		next.ServeHTTP(w, r)
	})
}

func sameSecret(a, b string) bool {
	return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1
}
