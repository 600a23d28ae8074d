package dashboard

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/time/rate"
)

const (
	callbackPath  = "/auth/callback"
	maxRouteBytes = 1024
)

// Outcomes of a failed sign-in. The web app has a sentence for each, so that no link can make it say anything else.
const (
	signInUnavailable = "unavailable"
	signInFailed      = "failed"
	signInNotAllowed  = "not-allowed"
)

// attempt ties the provider's answer to the browser that asked.
type attempt struct {
	state, nonce, verifier string
	// route is the page to return to.
	route string
}

func (a attempt) encode() string {
	return url.Values{"state": {a.state}, "nonce": {a.nonce}, "verifier": {a.verifier}, "route": {a.route}}.Encode()
}

func decodeAttempt(text string) attempt {
	values, _ := url.ParseQuery(text) // What cannot be read is empty, and matches no answer.
	return attempt{values.Get("state"), values.Get("nonce"), values.Get("verifier"), values.Get("route")}
}

// oidcSignIn is the authorization code flow with PKCE.
type oidcSignIn struct {
	flags  Flags
	secret string
	client *http.Client
	access Access
	log    *slog.Logger
	// warnings are rationed, since strangers can cause them.
	warnings *rate.Limiter
	// provider is discovered at the first sign-in, so that the hub starts while the provider is down.
	provider atomic.Pointer[oidc.Provider]
}

// newOIDCSignIn returns nil when the flags ask for no OIDC.
func newOIDCSignIn(config HubConfig) (*oidcSignIn, error) {
	flags := config.Flags
	if flags.Issuer == "" && flags.ClientID == "" && len(flags.Allow) == 0 {
		return nil, nil
	}
	secret, secretErr := flags.clientSecret()
	client, clientErr := flags.providerClient()
	if err := errors.Join(flags.validate(), secretErr, clientErr); err != nil {
		return nil, err
	}
	return &oidcSignIn{
		flags: flags, secret: secret, client: client, access: config.Access,
		log: cmp.Or(config.Log, slog.Default()), warnings: rate.NewLimiter(1, 20),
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
		o.refuse(w, r, signInUnavailable, err)
		return
	}
	a := attempt{state: rand.Text(), nonce: rand.Text(), verifier: oauth2.GenerateVerifier()}
	if route := r.URL.Query().Get("route"); len(route) <= maxRouteBytes {
		a.route = route
	}
	attemptCookie.write(w, a.encode())
	http.Redirect(w, r, config.AuthCodeURL(a.state, oidc.Nonce(a.nonce), oauth2.S256ChallengeOption(a.verifier)), http.StatusSeeOther)
}

func (o *oidcSignIn) finish(w http.ResponseWriter, r *http.Request) {
	a := decodeAttempt(attemptCookie.read(r))
	attemptCookie.clear(w)
	query := r.URL.Query()
	if a.state == "" || !sameSecret(query.Get("state"), a.state) {
		o.refuse(w, r, signInFailed, errors.New("this browser began no such sign-in, or began it under another host name"))
		return
	}
	if reason := query.Get("error"); reason != "" {
		o.refuse(w, r, signInFailed, fmt.Errorf("the provider answered %.100q", reason))
		return
	}
	claims, err := o.redeem(r.Context(), query.Get("code"), a)
	if err != nil {
		o.refuse(w, r, signInFailed, err)
		return
	}
	email, _ := claims["email"].(string)
	subject, _ := claims["sub"].(string)
	user, grant := cmp.Or(email, subject), o.grantFor(claims)
	if grant == "" {
		o.refuse(w, r, signInNotAllowed, fmt.Errorf("no --oidc-allow entry matches the groups or verified email of %q", user))
		return
	}
	secret, err := o.access.SignInWithGrant(r.Context(), user, grant)
	if err != nil {
		o.refuse(w, r, signInFailed, fmt.Errorf("store the session: %w", err))
		return
	}
	o.log.Info("dashboard sign-in", "user", user, "grant", grant)
	sessionCookie.write(w, secret)
	// Not http.Redirect, which would clean the route as if it were a path. As a fragment it cannot leave the site.
	w.Header().Set("Location", "/#"+a.route)
	w.WriteHeader(http.StatusSeeOther)
}

// redeem exchanges the code for an ID token and returns its verified claims.
func (o *oidcSignIn) redeem(ctx context.Context, code string, a attempt) (map[string]any, error) {
	provider, config, err := o.discover(ctx)
	if err != nil {
		return nil, err
	}
	ctx = oidc.ClientContext(ctx, o.client)
	tokens, err := config.Exchange(ctx, code, oauth2.VerifierOption(a.verifier))
	if err != nil {
		return nil, fmt.Errorf("redeem the code: %w", err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := provider.Verifier(&oidc.Config{ClientID: o.flags.ClientID}).Verify(ctx, raw)
	if err != nil {
		return nil, fmt.Errorf("verify the ID token: %w", err)
	}
	if !sameSecret(token.Nonce, a.nonce) {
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

func (o *oidcSignIn) refuse(w http.ResponseWriter, r *http.Request, outcome string, cause error) {
	if o.warnings.Allow() {
		o.log.Warn("dashboard sign-in refused", "error", cause)
	}
	http.Redirect(w, r, "/#/?sign-in="+outcome, http.StatusSeeOther)
}
