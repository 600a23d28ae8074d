package dashboard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	callbackPath   = "/auth/callback"
	signInLifetime = 10 * time.Minute
	maxRouteBytes  = 1024
)

// Outcomes of a failed sign-in. The web app has a sentence for each, so that no link can make it say anything else.
const (
	signInUnavailable = "unavailable"
	signInFailed      = "failed"
	signInNotAllowed  = "not-allowed"
)

// attempt ties the provider's answer to the browser that asked.
type attempt struct {
	State    string `json:"state"`
	Nonce    string `json:"nonce"`
	Verifier string `json:"verifier"`
	// Route is the page to return to.
	Route string `json:"route"`
}

// oidcSignIn is the authorization code flow with PKCE.
type oidcSignIn struct {
	flags    Flags
	secret   string
	client   *http.Client
	sessions cookie[session]
	attempts cookie[attempt]
	// provider is discovered at the first sign-in, so that the hub starts while the provider is down.
	provider atomic.Pointer[oidc.Provider]
}

// newOIDCSignIn returns nil when the flags ask for no OIDC.
func newOIDCSignIn(flags Flags, sessions cookie[session]) (*oidcSignIn, error) {
	if flags.Issuer == "" && flags.ClientID == "" && len(flags.Allow) == 0 {
		return nil, nil
	}
	secret, secretErr := flags.clientSecret()
	client, clientErr := flags.providerClient()
	if err := errors.Join(flags.validate(), secretErr, clientErr); err != nil {
		return nil, err
	}
	return &oidcSignIn{
		flags: flags, secret: secret, client: client, sessions: sessions,
		// Lax, since the provider's redirect comes from another site.
		attempts: cookie[attempt]{sessions.sealer, "__Host-hookfleet-sign-in", signInLifetime, http.SameSiteLaxMode},
	}, nil
}

func (o *oidcSignIn) discover(ctx context.Context) (*oidc.Provider, *oauth2.Config, error) {
	provider := o.provider.Load()
	if provider == nil {
		var err error
		if provider, err = oidc.NewProvider(oidc.ClientContext(ctx, o.client), o.flags.Issuer); err != nil {
			return nil, nil, fmt.Errorf("discover the provider: %w", err)
		}
		o.provider.Store(provider)
	}
	return provider, &oauth2.Config{
		ClientID: o.flags.ClientID, ClientSecret: o.secret, RedirectURL: o.flags.RedirectURL,
		Endpoint: provider.Endpoint(), Scopes: append([]string{oidc.ScopeOpenID}, o.flags.Scopes...),
	}, nil
}

func (o *oidcSignIn) start(w http.ResponseWriter, r *http.Request) {
	_, config, err := o.discover(r.Context())
	if err != nil {
		refuseSignIn(w, r, signInUnavailable, err)
		return
	}
	a := attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier()}
	if route := r.URL.Query().Get("route"); len(route) <= maxRouteBytes {
		a.Route = route
	}
	o.attempts.write(w, a)
	http.Redirect(w, r, config.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), http.StatusSeeOther)
}

func (o *oidcSignIn) finish(w http.ResponseWriter, r *http.Request) {
	a, ok := o.attempts.read(r)
	o.attempts.clear(w)
	query := r.URL.Query()
	if !ok || !sameSecret(query.Get("state"), a.State) {
		refuseSignIn(w, r, signInFailed, errors.New("this browser began no such sign-in, or began it under another host name"))
		return
	}
	if reason := query.Get("error"); reason != "" {
		refuseSignIn(w, r, signInFailed, fmt.Errorf("the provider answered %.100q", reason))
		return
	}
	claims, err := o.redeem(r.Context(), query.Get("code"), a)
	if err != nil {
		refuseSignIn(w, r, signInFailed, err)
		return
	}
	email, _ := claims["email"].(string)
	subject, _ := claims["sub"].(string)
	s := session{User: cmp.Or(email, subject), Grant: o.grantFor(claims)}
	if s.Grant == "" {
		refuseSignIn(w, r, signInNotAllowed, fmt.Errorf("no --oidc-allow entry matches the groups or verified email of %q", s.User))
		return
	}
	slog.Info("dashboard sign-in", "user", s.User, "grant", s.Grant)
	o.sessions.write(w, s)
	// Not http.Redirect, which would clean the route as if it were a path. As a fragment it cannot leave the site.
	w.Header().Set("Location", "/#"+a.Route)
	w.WriteHeader(http.StatusSeeOther)
}

// redeem exchanges the code for an ID token and returns its verified claims.
func (o *oidcSignIn) redeem(ctx context.Context, code string, a attempt) (map[string]any, error) {
	provider, config, err := o.discover(ctx)
	if err != nil {
		return nil, err
	}
	ctx = oidc.ClientContext(ctx, o.client)
	tokens, err := config.Exchange(ctx, code, oauth2.VerifierOption(a.Verifier))
	if err != nil {
		return nil, fmt.Errorf("redeem the code: %w", err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := provider.Verifier(&oidc.Config{ClientID: o.flags.ClientID, Now: o.sessions.now}).Verify(ctx, raw)
	if err != nil {
		return nil, fmt.Errorf("verify the ID token: %w", err)
	}
	if !sameSecret(token.Nonce, a.Nonce) {
		return nil, errors.New("the ID token was made for another sign-in")
	}
	var claims map[string]any
	return claims, token.Claims(&claims)
}

// grantFor returns the first --oidc-allow entry that the claims meet, or nothing.
func (o *oidcSignIn) grantFor(claims map[string]any) string {
	// Many providers let people enter any address, so only a verified one counts.
	email, _ := claims["email"].(string)
	if claims["email_verified"] != true {
		email = ""
	}
	groups, isList := claims[o.flags.GroupsClaim].([]any)
	if !isList {
		groups = []any{claims[o.flags.GroupsClaim]}
	}
	for _, entry := range o.flags.Allow {
		switch kind, name, _ := strings.Cut(entry, ":"); {
		case kind == "group" && slices.Contains(groups, any(name)),
			kind == "email" && lowerASCII(email) == lowerASCII(name),
			kind == "domain" && strings.HasSuffix(lowerASCII(email), "@"+lowerASCII(name)):
			return entry
		}
	}
	return ""
}

// lowerASCII leaves other letters alone: Unicode folding would let the Kelvin sign pass for a k.
func lowerASCII(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}

func (o *oidcSignIn) stillAllows(grant string) bool { return slices.Contains(o.flags.Allow, grant) }

func refuseSignIn(w http.ResponseWriter, r *http.Request, outcome string, cause error) {
	slog.Warn("dashboard sign-in refused", "error", cause)
	http.Redirect(w, r, "/#/?sign-in="+outcome, http.StatusSeeOther)
}
