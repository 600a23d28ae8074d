package enroll

import (
	"bytes"
	"context"
	"crypto/subtle"
	"crypto/x509"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// Caller is an authenticated cluster or user.
type Caller struct {
	pki.Identity
	// Role is set for users.
	Role api.Role
}

type callerKey struct{}

// WithCaller returns a context from which handlers can read the caller.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerFrom returns who is calling, or the zero Caller in a method that anyone may call.
func CallerFrom(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}

// Peer is the far end of one TLS connection, which has proved that it holds its certificate's key.
type Peer struct {
	// certificate is replaced by Renew, which spares the client a second handshake.
	certificate atomic.Pointer[x509.Certificate]
	// problem says why the peer is a stranger.
	problem error
}

// Recognize checks the signature on a client's certificate, once for the connection.
func (a *Authority) Recognize(chain []*x509.Certificate) *Peer {
	if len(chain) == 0 {
		return &Peer{problem: refuse(ErrUnauthenticated, "a client certificate is required; `hubctl user create` makes one")}
	}
	leaf := chain[0]
	ours := slices.ContainsFunc(a.current.Load().cas, func(ca *x509.Certificate) bool {
		return issuedBy(leaf, ca) && leaf.CheckSignatureFrom(ca) == nil
	})
	if kind := pki.IdentityOf(leaf).Kind; !ours || kind != pki.KindCluster && kind != pki.KindUser {
		return &Peer{problem: refuse(ErrUnauthenticated, "the client certificate was not issued by this hub")}
	}
	peer := &Peer{}
	peer.certificate.Store(leaf)
	return peer
}

// Stranger reports whether the peer has no certificate of this hub's.
func (p *Peer) Stranger() bool { return p.problem != nil }

// Authenticate returns who a peer is now.
func (r *Registry) Authenticate(ctx context.Context, peer *Peer) (Caller, error) {
	caller, err := r.AuthenticateKey(ctx, peer)
	if err != nil {
		return Caller{}, err
	}
	certificate, view := peer.certificate.Load(), r.authority.current.Load()
	if err := pki.CheckClock(certificate, r.now()); err != nil {
		return Caller{}, refuse(ErrMustRenew, "the hub says: the client %v, or renew it", err)
	}
	if !slices.ContainsFunc(view.cas[view.oldestAccepted():], func(ca *x509.Certificate) bool { return issuedBy(certificate, ca) }) {
		return Caller{}, refuse(ErrMustRenew, "the client certificate's CA is retired; renew it")
	}
	return caller, nil
}

// AuthenticateWriter is Authenticate for a call that changes something. It asks the store, so that a replica whose
// copy lags obeys no user whom another has revoked.
func (r *Registry) AuthenticateWriter(ctx context.Context, peer *Peer) (Caller, error) {
	if caller, err := r.Authenticate(ctx, peer); err != nil || caller.Kind != pki.KindUser {
		return caller, err
	}
	if err := r.users.Sync(ctx); err != nil {
		return Caller{}, err
	}
	return r.Authenticate(ctx, peer)
}

// AuthenticateKey is Authenticate for a peer whose certificate may be out of date. That is enough only to renew it.
func (r *Registry) AuthenticateKey(ctx context.Context, peer *Peer) (Caller, error) {
	if peer.Stranger() {
		return Caller{}, peer.problem
	}
	certificate := peer.certificate.Load()
	caller, err := r.registered(certificate)
	if err == nil {
		return caller, nil
	}
	// The key may have been registered a moment ago, through another replica.
	if err := r.follower(pki.IdentityOf(certificate).Kind).Sync(ctx); err != nil {
		return Caller{}, err
	}
	return r.registered(certificate)
}

func (r *Registry) follower(kind pki.Kind) *store.Follower {
	if kind == pki.KindCluster {
		return r.clusters.Follower
	}
	return r.users.Follower
}

// registered compares a certificate's key with this replica's copy of the registered one.
func (r *Registry) registered(certificate *x509.Certificate) (Caller, error) {
	var (
		caller  = Caller{Identity: pki.IdentityOf(certificate)}
		key     []byte
		revoked bool
		lapses  time.Time
		remedy  string
	)
	if caller.Kind == pki.KindCluster {
		record := r.clusters.Get(caller.Name)
		key, revoked, lapses = record.GetPublicKey(), record.GetRevoked(), record.GetIdentityExpires().AsTime().Add(Grace)
		remedy = "give its agent a new token from `hubctl token create`"
	} else {
		record := r.users.Get(caller.Name)
		key, revoked, lapses = record.GetPublicKey(), record.GetUser().GetRevoked() != nil, record.GetUser().GetExpires().AsTime()
		caller.Role = record.GetUser().GetRole()
		remedy = "ask an administrator for a new config"
	}
	switch now := r.now(); {
	case key == nil:
		return Caller{}, refuse(ErrUnauthenticated, "the hub does not know %s; %s", caller.Identity, remedy)
	case !bytes.Equal(key, certificate.RawSubjectPublicKeyInfo):
		return Caller{}, refuse(ErrUnauthenticated, "the key of %s has been replaced; %s", caller.Identity, remedy)
	case revoked:
		return Caller{}, refuse(ErrUnauthenticated, "%s is revoked; %s", caller.Identity, remedy)
	// The record knows of renewals that the client could not save, and the certificate of those after a backup.
	case now.After(lapses) && now.After(certificate.NotAfter.Add(Grace)):
		return Caller{}, refuse(ErrUnauthenticated, "the certificate of %s expired more than %d days ago by the hub's clock; %s",
			caller.Identity, Grace/day, remedy)
	}
	return caller, nil
}

// AuthenticateToken returns the viewer that a bearer token belongs to.
func (r *Registry) AuthenticateToken(ctx context.Context, token string) (Caller, error) {
	name := strings.TrimPrefix(token[:max(0, strings.LastIndexByte(token, '_'))], viewerTokenPrefix)
	return r.tokenHolder(ctx, name, pki.HashSecret(token))
}

func (r *Registry) tokenHolder(ctx context.Context, name, hash string) (Caller, error) {
	find := func() *api.User {
		if record := r.users.Get(name); subtle.ConstantTimeCompare([]byte(record.GetTokenHash()), []byte(hash)) == 1 {
			return record.GetUser()
		}
		return nil
	}
	user := find()
	if user == nil && r.guesses.Allow() && r.users.Sync(ctx) == nil {
		user = find()
	}
	switch {
	case user == nil:
		return Caller{}, refuse(ErrUnauthenticated, "the token is not known; `hubctl user create NAME --role viewer --token` makes one")
	case user.GetRevoked() != nil:
		return Caller{}, refuse(ErrUnauthenticated, "the token is revoked")
	case r.now().After(user.GetExpires().AsTime()):
		return Caller{}, refuse(ErrUnauthenticated, "the token has expired")
	}
	return Caller{Identity: pki.Identity{Kind: pki.KindUser, Name: name}, Role: user.GetRole()}, nil
}

type openCall struct {
	peer *Peer
	end  func(reason error)
}

// Guard calls end, which must not block, if an authenticated peer's key is revoked, removed or replaced before
// release is called.
func (r *Registry) Guard(peer *Peer, end func(reason error)) (release func()) {
	identity, call := pki.IdentityOf(peer.certificate.Load()), &openCall{peer, end}
	r.mu.Lock()
	if r.calls[identity] == nil {
		r.calls[identity] = map[*openCall]struct{}{}
	}
	r.calls[identity][call] = struct{}{}
	r.mu.Unlock()
	// The record may have changed since the peer was authenticated.
	r.recheck(identity)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if delete(r.calls[identity], call); len(r.calls[identity]) == 0 {
			delete(r.calls, identity)
		}
	}
}

func (r *Registry) recheck(identity pki.Identity) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for call := range r.calls[identity] {
		if _, err := r.registered(call.peer.certificate.Load()); err != nil {
			delete(r.calls[identity], call)
			call.end(err)
		}
	}
}
