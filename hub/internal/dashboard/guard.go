package dashboard

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// recheckInterval bounds how long a stream outlives its credential.
	recheckInterval = 250 * time.Millisecond
	maxTokenBytes   = 1024
	// entryMethod stands for "may read status" where no RPC is known yet.
	entryMethod = api.StatusService_GetOverview_FullMethodName
)

// guard decides who may use the hub's JSON API.
type guard struct {
	access Access
	oidc   *oidcSignIn // nil unless configured
}

func (g *guard) check(r *http.Request, method string) error {
	if sessionCookie.read(r) == "" || r.Header.Get("Authorization") != "" {
		return g.access.Authorize(r, method)
	}
	_, err := g.checkSession(r, method)
	if err != nil && len(r.TLS.PeerCertificates) > 0 {
		return g.access.Authorize(r, method)
	}
	return err
}

func (g *guard) checkSession(r *http.Request, method string) (user string, err error) {
	user, grant, err := g.access.AuthorizeSession(r.Context(), sessionCookie.read(r), method)
	if grant != "" && (g.oidc == nil || !slices.Contains(g.oidc.flags.Allow, grant)) {
		return "", status.Error(codes.Unauthenticated, "your sign-in is no longer valid")
	}
	return user, err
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
		return open(whileAllowed(ctx, func() error { return check(ctx, method) }), desc, conn, method, opts...)
	}
	return []grpc.DialOption{grpc.WithUnaryInterceptor(unary), grpc.WithStreamInterceptor(stream)}
}

// whileAllowed returns a context that ends when check first fails.
func whileAllowed(ctx context.Context, check func() error) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(recheckInterval):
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
		info := signInInfo{OIDC: g.oidc != nil}
		if sessionCookie.read(r) != "" {
			info.User, _ = g.checkSession(r, entryMethod) // A session that has ended has no user.
		}
		writeJSON(w, http.StatusOK, info)
	})
	mux.HandleFunc("POST /auth/token", g.signInWithToken)
	mux.HandleFunc("POST /auth/sign-out", g.signOut)
	if g.oidc != nil {
		mux.HandleFunc("GET /auth/oidc", g.oidc.start)
		mux.HandleFunc("GET "+callbackPath, g.oidc.finish)
	}
}

// signInWithToken trades a viewer token for a session, so that the browser need not keep the token.
func (g *guard) signInWithToken(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxTokenBytes)
	secret, err := g.access.SignInWithToken(r.Context(), strings.TrimSpace(r.PostFormValue("token")))
	if err != nil {
		writeError(w, err)
		return
	}
	sessionCookie.write(w, secret)
	w.WriteHeader(http.StatusNoContent)
}

// signOut takes the cookie even when the store is down: whoever signs out may be leaving a shared machine.
func (g *guard) signOut(w http.ResponseWriter, r *http.Request) {
	sessionCookie.clear(w)
	if user, _ := g.checkSession(r, entryMethod); user != "" {
		if err := g.access.SignOut(r.Context(), sessionCookie.read(r)); err != nil {
			writeError(w, err)
			return
		}
	}
	w.WriteHeader(http.StatusNoContent)
}
