package server

import (
	"context"
	"net/http"
	"strings"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
)

// httpAccess applies the role table to the JSON API, whose callers have a bearer token, a client certificate or a
// session of the dashboard.
type httpAccess struct{ hub *Hub }

func (a httpAccess) Authorize(r *http.Request, method string) error {
	var (
		caller enroll.Caller
		err    error
	)
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		caller, err = a.hub.registry.AuthenticateToken(r.Context(), strings.TrimSpace(token))
	} else {
		caller, err = a.hub.registry.Authenticate(r.Context(), a.hub.authority.Recognize(r.TLS.PeerCertificates))
	}
	if err != nil {
		return toStatus(err)
	}
	return a.hub.authorizeRegistered(r.Context(), caller, method)
}

func (a httpAccess) AuthorizeSession(ctx context.Context, secret, method string) (user, grant string, err error) {
	caller, grant, err := a.hub.registry.AuthenticateSignIn(ctx, secret)
	switch {
	case err != nil:
		return "", "", toStatus(err)
	case grant != "":
		return caller.Name, grant, authorize(caller, method)
	default:
		return caller.Name, "", a.hub.authorizeRegistered(ctx, caller, method)
	}
}

func (a httpAccess) SignInWithToken(ctx context.Context, token string) (string, error) {
	secret, err := a.hub.registry.SignInWithToken(ctx, token)
	return secret, toStatus(err)
}

func (a httpAccess) SignInWithGrant(ctx context.Context, user, grant string) (string, error) {
	secret, err := a.hub.registry.SignInWithGrant(ctx, user, grant)
	return secret, toStatus(err)
}

func (a httpAccess) SignOut(ctx context.Context, secret string) error {
	return toStatus(a.hub.registry.SignOut(ctx, secret))
}
