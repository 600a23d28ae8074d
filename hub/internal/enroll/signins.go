package enroll

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	signInLifetime = 8 * time.Hour
	// MaxSignIns is how many browsers one user may have signed in. A team may share one viewer token.
	MaxSignIns = 100
)

// signIns are leased, which also keeps them out of backups.
var signIns = store.NewTable[*api.SignInRecord]("access/sign-ins")

// SignInWithToken returns the secret of a new dashboard session, which ends with the viewer's token at the latest.
func (r *Registry) SignInWithToken(ctx context.Context, token string) (string, error) {
	caller, err := r.AuthenticateToken(ctx, token)
	if err != nil {
		return "", err
	}
	return r.signIn(ctx, &api.SignInRecord{User: caller.Name, TokenHash: pki.HashSecret(token)})
}

// SignInWithGrant returns the secret of a new dashboard session for someone whom an identity provider vouched for.
func (r *Registry) SignInWithGrant(ctx context.Context, user, grant string) (string, error) {
	return r.signIn(ctx, &api.SignInRecord{User: user, Grant: grant})
}

func (r *Registry) signIn(ctx context.Context, record *api.SignInRecord) (string, error) {
	lease, err := r.store.Grant(ctx, signInLifetime)
	if err != nil {
		return "", err
	}
	// etcd starts a lease's time again when its leader changes, so the record has the true end.
	record.Lease, record.Expires = int64(lease), timestamppb.New(r.now().Add(signInLifetime))
	secret := rand.Text()
	err = r.change(ctx, r.signIns.Follower, func(tx *store.Tx) error {
		signIns.PutLeased(tx, pki.HashSecret(secret), record, lease)
		return nil
	})
	if err != nil {
		return "", errors.Join(err, r.endSignIn(ctx, record))
	}
	return secret, r.endOldestSignIns(ctx, record)
}

func (r *Registry) endOldestSignIns(ctx context.Context, newest *api.SignInRecord) error {
	var same []*api.SignInRecord
	for _, record := range r.signIns.All() {
		if record.GetUser() == newest.GetUser() && record.GetTokenHash() == newest.GetTokenHash() {
			same = append(same, record)
		}
	}
	slices.SortFunc(same, func(a, b *api.SignInRecord) int { return a.GetExpires().AsTime().Compare(b.GetExpires().AsTime()) })
	for _, record := range same[:max(0, len(same)-MaxSignIns)] {
		if err := r.endSignIn(ctx, record); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) endSignIn(ctx context.Context, record *api.SignInRecord) error {
	if err := r.store.Revoke(ctx, store.Lease(record.GetLease())); err != nil && !store.LeaseEnded(err) {
		return err
	}
	return r.signIns.Sync(ctx)
}

// AuthenticateSignIn returns the viewer whose session this is, and the grant if they have no token.
func (r *Registry) AuthenticateSignIn(ctx context.Context, secret string) (caller Caller, grant string, err error) {
	hash := pki.HashSecret(secret)
	if r.signIns.Get(hash) == nil && r.guesses.Allow() {
		_ = r.signIns.Sync(ctx) // It may have begun on another replica. Without the store, the copy decides.
	}
	switch record := r.signIns.Get(hash); {
	case record == nil || r.now().After(record.GetExpires().AsTime()):
		return Caller{}, "", refuse(ErrUnauthenticated, "your session has ended; sign in again")
	case record.GetGrant() != "":
		return Caller{Identity: pki.Identity{Kind: pki.KindUser, Name: record.GetUser()}, Role: api.Role_ROLE_VIEWER}, record.GetGrant(), nil
	default:
		caller, err = r.tokenHolder(ctx, record.GetUser(), record.GetTokenHash())
		return caller, "", err
	}
}

// SignOut ends a session on every replica.
func (r *Registry) SignOut(ctx context.Context, secret string) error {
	record, err := signIns.Get(ctx, r.store, pki.HashSecret(secret))
	if record == nil {
		return err
	}
	return r.endSignIn(ctx, record)
}
