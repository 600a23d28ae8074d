package enroll

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	// FirstAdmin is the user whose config the hub writes to its own disk.
	FirstAdmin = "admin"

	viewerTokenPrefix = "hfview_"
	maxViewerTTL      = 366 * day
)

var userNamePattern = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._@+-]{0,99}$`)

// CreateUser registers a user's key, or makes a viewer's token. The name of a revoked or expired user is free again.
func (r *Registry) CreateUser(ctx context.Context, actor string, request *api.CreateUserRequest) (*api.CreateUserResponse, error) {
	record, reply, err := r.newUser(request)
	if err != nil {
		return nil, err
	}
	name := request.GetName()
	return reply, r.change(ctx, r.users.Follower, func(tx *store.Tx) error {
		existing, err := users.Read(tx, name)
		if err != nil {
			return err
		}
		if r.active(existing) {
			return refuse(ErrExists, "the user %s exists; choose another name, or run `hubctl user revoke %s` first", name, name)
		}
		users.Put(tx, name, record)
		detail := hubclient.RoleName(request.GetRole())
		if record.GetUser().GetToken() {
			detail += " token"
		}
		tx.Audit(actor, "user create", name, detail)
		return nil
	})
}

// ResetAdmin gives FirstAdmin a new key, whatever it had before. It is for someone who holds the hub's disk.
func (r *Registry) ResetAdmin(ctx context.Context, key crypto.Signer) (*hubclient.Credential, error) {
	csr, err := pki.NewRequest(key)
	if err != nil {
		return nil, err
	}
	record, reply, err := r.newUser(&api.CreateUserRequest{
		Name: FirstAdmin, Role: api.Role_ROLE_ADMIN, Credential: &api.CreateUserRequest_Csr{Csr: csr},
	})
	if err != nil {
		return nil, err
	}
	err = r.change(ctx, r.users.Follower, func(tx *store.Tx) error {
		users.Put(tx, FirstAdmin, record)
		tx.Audit(HubActor, "user create", FirstAdmin, "admin, from the hub's disk")
		return nil
	})
	if err != nil {
		return nil, err
	}
	return hubclient.NewCredential(key, reply.GetCertificatePem(), reply.GetTrustBundlePem())
}

func (r *Registry) newUser(request *api.CreateUserRequest) (*api.UserRecord, *api.CreateUserResponse, error) {
	if !userNamePattern.MatchString(request.GetName()) {
		return nil, nil, refuse(ErrInvalid, "%.120q is not a user name: use up to 100 letters, digits and . _ @ + -, starting with a letter or digit", request.GetName())
	}
	if hubclient.RoleName(request.GetRole()) == "" {
		return nil, nil, refuse(ErrInvalid, "a user needs a role: viewer, policy-writer or admin")
	}
	user := &api.User{Name: request.GetName(), Role: request.GetRole(), Created: timestamppb.New(r.now())}
	record, reply := &api.UserRecord{User: user}, &api.CreateUserResponse{User: user}
	reply.TrustBundlePem, _ = r.authority.TrustBundle()

	if ttl := request.GetTokenTtl(); ttl != nil {
		if user.GetRole() != api.Role_ROLE_VIEWER {
			return nil, nil, refuse(ErrInvalid, "only a viewer can have a token; other roles need a key")
		}
		reply.Token = viewerTokenPrefix + user.GetName() + "_" + rand.Text()
		record.TokenHash = pki.HashSecret(reply.GetToken())
		user.Token, user.Expires = true, timestamppb.New(r.now().Add(ttl.AsDuration()))
		return record, reply, checkTTL(ttl.AsDuration(), maxViewerTTL)
	}
	key, err := pki.RequestedKey(request.GetCsr())
	if err != nil {
		return nil, nil, refuse(ErrInvalid, "the certificate request: %v", err)
	}
	certificate, err := r.authority.issue(pki.Identity{Kind: pki.KindUser, Name: user.GetName()}, key)
	if err != nil {
		return nil, nil, err
	}
	record.PublicKey, reply.CertificatePem = certificate.RawSubjectPublicKeyInfo, pki.EncodeCertificates(certificate)
	user.Expires = timestamppb.New(certificate.NotAfter.Add(Grace))
	return record, reply, nil
}

func (r *Registry) active(record *api.UserRecord) bool {
	return record != nil && record.GetUser().GetRevoked() == nil && r.now().Before(record.GetUser().GetExpires().AsTime())
}

// RevokeUser refuses a user's key or token from now on, and withdraws their unused join tokens. It keeps one
// administrator. Repeating it finishes one that was interrupted.
func (r *Registry) RevokeUser(ctx context.Context, actor, name string) (withdrawn []*api.JoinToken, err error) {
	if err := r.markRevoked(ctx, actor, name); err != nil {
		return nil, err
	}
	if withdrawn, err = r.withdrawTokensOf(ctx, actor, name); err != nil {
		return nil, fmt.Errorf("%s is revoked, but some of their join tokens may be left; repeat the command: %w", name, err)
	}
	return withdrawn, nil
}

func (r *Registry) markRevoked(ctx context.Context, actor, name string) error {
	return r.change(ctx, r.users.Follower, func(tx *store.Tx) error {
		record, err := users.Read(tx, name)
		switch {
		case err != nil:
			return err
		case record == nil:
			return refuse(ErrNotFound, "there is no user named %.120q; `hubctl user list` lists them", name)
		case record.GetUser().GetRevoked() != nil:
			return nil
		case record.GetUser().GetRole() == api.Role_ROLE_ADMIN:
			if err := r.expectAnotherAdmin(tx, name); err != nil {
				return err
			}
		}
		record.User.Revoked = timestamppb.New(r.now())
		users.Put(tx, name, record)
		tx.Audit(actor, "user revoke", name, "")
		return nil
	})
}

func (r *Registry) expectAnotherAdmin(tx *store.Tx, name string) error {
	records, err := users.List(tx.Context(), r.store, store.Range{})
	if err != nil {
		return err
	}
	for _, other := range records {
		if other.Name != name && other.Value.GetUser().GetRole() == api.Role_ROLE_ADMIN && r.active(other.Value) {
			users.Expect(tx, other.Name, other.Revision)
			return nil
		}
	}
	return refuse(ErrNotNow, "%s is the last administrator; create another first", name)
}

// Users lists users by name.
func (r *Registry) Users(ctx context.Context) ([]*api.User, error) {
	if err := r.users.Sync(ctx); err != nil {
		return nil, err
	}
	var list []*api.User
	for _, record := range r.users.All() {
		list = append(list, record.GetUser())
	}
	slices.SortFunc(list, func(a, b *api.User) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return list, nil
}
