package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	sessionLifetime = 8 * time.Hour
	// defaultRecheckInterval bounds how long a stream outlives its credential.
	defaultRecheckInterval = 5 * time.Second
	maxTokenBytes          = 1024
	// entryMethod stands for "may read status" where no RPC is known yet.
	entryMethod = api.StatusService_GetOverview_FullMethodName
)

// session is the content of the session cookie: a viewer token, or the outcome of an OIDC sign-in.
type session struct {
	User  string `json:"user"`
	Token string `json:"token,omitempty"`
	// Grant is the --oidc-allow entry that let the user in. Removing the entry ends the session.
	Grant string `json:"grant,omitempty"`
}

// guard decides who may use the hub's JSON API.
type guard struct {
	authorize       func(r *http.Request, fullMethod string) error
	sessions        cookie[session]
	oidc            *oidcSignIn // nil unless configured
	recheckInterval time.Duration
}

func newGuard(config HubConfig) (*guard, error) {
	sealer, err := newSealer(config.SessionKey, config.now)
	if err != nil {
		return nil, err
	}
	g := &guard{
		authorize:       config.Authorize,
		sessions:        cookie[session]{sealer, "__Host-hookfleet-session", sessionLifetime, http.SameSiteStrictMode},
		recheckInterval: cmp.Or(config.recheckInterval, defaultRecheckInterval),
	}
	g.oidc, err = newOIDCSignIn(config.Flags, g.sessions)
	return g, err
}

func (g *guard) check(r *http.Request, method string) error {
	s, ok := g.sessions.read(r)
	switch {
	case !ok || r.Header.Get("Authorization") != "":
		return g.authorize(r, method)
	case s.Token != "":
		return g.authorize(withOnlyToken(r, s.Token), method)
	case g.oidc != nil && g.oidc.stillAllows(s.Grant):
		return nil
	default:
		return status.Error(codes.Unauthenticated, "your sign-in is no longer valid")
	}
}

// withOnlyToken makes a request's credential the token, and not a certificate that came with it.
func withOnlyToken(r *http.Request, token string) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+token)
	r.TLS = nil
	return r
}

type requestKey struct{}

// protect refuses strangers before routing, so that they learn nothing from a 400 or a 404.
func (g *guard) protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := g.check(r, entryMethod); err != nil {
			writeError(w, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), requestKey{}, r)))
	})
}

// dialOptions check each RPC that the gateway makes against the request that protect let in.
func (g *guard) dialOptions() []grpc.DialOption {
	check := func(ctx context.Context, method string) error {
		return g.check(ctx.Value(requestKey{}).(*http.Request), method)
	}
	unary := func(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if err := check(ctx, method); err != nil {
			return err
		}
		return invoke(ctx, method, req, reply, conn, opts...)
	}
	stream := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		if err := check(ctx, method); err != nil {
			return nil, err
		}
		return open(whileAllowed(ctx, g.recheckInterval, func() error { return check(ctx, method) }), desc, conn, method, opts...)
	}
	return []grpc.DialOption{grpc.WithUnaryInterceptor(unary), grpc.WithStreamInterceptor(stream)}
}

// whileAllowed returns a context that ends when check first fails.
func whileAllowed(ctx context.Context, interval time.Duration, check func() error) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
				if check() != nil {
					return
				}
			}
		}
	}()
	return ctx
}

func (g *guard) routeSignIn(mux *http.ServeMux) {
	mux.HandleFunc("GET /auth/info", func(w http.ResponseWriter, r *http.Request) {
		s, _ := g.sessions.read(r)
		writeJSON(w, http.StatusOK, signInInfo{OIDC: g.oidc != nil, User: s.User})
	})
	mux.HandleFunc("POST /auth/token", g.signInWithToken)
	mux.HandleFunc("POST /auth/sign-out", func(w http.ResponseWriter, _ *http.Request) {
		g.sessions.clear(w)
		w.WriteHeader(http.StatusNoContent)
	})
	if g.oidc != nil {
		mux.HandleFunc("GET /auth/oidc", g.oidc.start)
		mux.HandleFunc("GET "+callbackPath, g.oidc.finish)
	}
}

// signInWithToken moves a viewer token into the session cookie, where scripts cannot read it.
func (g *guard) signInWithToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxTokenBytes)
	token := strings.TrimSpace(r.PostFormValue("token"))
	if err := g.authorize(withOnlyToken(r, token), entryMethod); err != nil {
		writeError(w, err)
		return
	}
	g.sessions.write(w, session{User: "Viewer token", Token: token})
	w.WriteHeader(http.StatusNoContent)
}
