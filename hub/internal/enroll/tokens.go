package enroll

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	defaultJoinTTL = day
	maxJoinTTL     = 90 * day
)

// CreateJoinToken returns a token that lets one cluster join once.
func (r *Registry) CreateJoinToken(ctx context.Context, actor string, request *api.CreateJoinTokenRequest) (*api.CreateJoinTokenResponse, error) {
	name, ttl := request.GetCluster(), defaultJoinTTL
	if request.Ttl != nil {
		ttl = request.GetTtl().AsDuration()
	}
	if err := checkClusterName(name); err != nil {
		return nil, err
	}
	if err := checkTTL(ttl, maxJoinTTL); err != nil {
		return nil, err
	}
	token := pki.NewJoinToken(name, pki.CertificateKeyID(r.authority.Signer()))
	record := &api.JoinTokenRecord{
		Labels: request.GetLabels(), Expires: timestamppb.New(r.now().Add(ttl)), Replace: request.GetReplace(), Creator: actor,
	}
	err := r.change(ctx, r.tokens.Follower, func(tx *store.Tx) error {
		cluster, err := store.Clusters.Get(ctx, r.store, name)
		if err != nil {
			return err
		}
		// A trial, never committed, tells the operator now what the agent would be told later.
		if _, err := r.admitted(r.store.Begin(ctx), name, cluster, record); err != nil {
			return err
		}
		joinTokens.Put(tx, tokenName(token), record)
		tx.Audit(actor, "token create", name, auditDetail(describeToken(tokenName(token), record)))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &api.CreateJoinTokenResponse{Token: token.Text(), Expires: record.GetExpires(), Id: token.ID()}, nil
}

func tokenName(token pki.JoinToken) string { return token.Cluster + "/" + token.Hash() }

func describeToken(name string, record *api.JoinTokenRecord) *api.JoinToken {
	cluster, hash, _ := strings.Cut(name, "/")
	return &api.JoinToken{
		Id: pki.JoinTokenID(hash), Cluster: cluster, Labels: record.GetLabels(), Replace: record.GetReplace(),
		Creator: record.GetCreator(), Expires: record.GetExpires(), Used: record.GetUsedBy() != nil,
	}
}

func auditDetail(token *api.JoinToken) string {
	detail := "token " + token.GetId()
	if token.GetReplace() {
		detail += " --replace"
	}
	return strings.TrimSpace(detail + " " + labels.Set(token.GetLabels()).String())
}

// storedToken is a token with the name of its record.
type storedToken struct {
	*api.JoinToken
	name string
}

// findTokens returns the tokens that pass a test, by cluster and expiry.
func (r *Registry) findTokens(ctx context.Context, wanted func(*api.JoinToken) bool) ([]storedToken, error) {
	if err := r.tokens.Sync(ctx); err != nil {
		return nil, err
	}
	var found []storedToken
	for name, record := range r.tokens.All() {
		if token := describeToken(name, record); wanted(token) {
			found = append(found, storedToken{token, name})
		}
	}
	slices.SortFunc(found, func(a, b storedToken) int {
		return cmp.Or(cmp.Compare(a.GetCluster(), b.GetCluster()), a.GetExpires().AsTime().Compare(b.GetExpires().AsTime()))
	})
	return found, nil
}

func (r *Registry) usable(token *api.JoinToken) bool {
	return !token.GetUsed() && !r.now().After(token.GetExpires().AsTime())
}

// JoinTokens lists tokens without their secrets.
func (r *Registry) JoinTokens(ctx context.Context, request *api.ListJoinTokensRequest) (list []*api.JoinToken, err error) {
	found, err := r.findTokens(ctx, func(token *api.JoinToken) bool {
		return cmp.Or(request.GetCluster(), token.GetCluster()) == token.GetCluster() && (request.GetAll() || r.usable(token))
	})
	for _, token := range found {
		list = append(list, token.JoinToken)
	}
	return list, err
}

// RevokeJoinToken withdraws an unused token, given by its ID or whole. No error repeats the text, which may be secret.
func (r *Registry) RevokeJoinToken(ctx context.Context, actor, id string) (*api.JoinToken, error) {
	if whole, err := pki.ParseJoinToken(id); err == nil {
		id = whole.ID()
	}
	found, err := r.findTokens(ctx, func(token *api.JoinToken) bool { return token.GetId() == id })
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, refuse(ErrNotFound, "there is no such join token; `hubctl token list` shows their IDs")
	}
	token := found[0]
	used, err := r.withdraw(ctx, actor, token)
	if err == nil && used {
		err = refuse(ErrNotNow, "the token %s has been used; if that join was not yours, run `hubctl cluster revoke %s`", id, token.GetCluster())
	}
	return token.JoinToken, err
}

// withdrawTokensOf keeps someone who has lost their access from coming back as a cluster.
func (r *Registry) withdrawTokensOf(ctx context.Context, actor, creator string) (withdrawn []*api.JoinToken, err error) {
	found, err := r.findTokens(ctx, func(token *api.JoinToken) bool { return token.GetCreator() == creator && r.usable(token) })
	if err != nil {
		return nil, err
	}
	for _, token := range found {
		if used, err := r.withdraw(ctx, actor, token); err != nil {
			return nil, err
		} else if !used {
			withdrawn = append(withdrawn, token.JoinToken)
		}
	}
	return withdrawn, nil
}

// withdraw deletes a token, unless a join got there first.
func (r *Registry) withdraw(ctx context.Context, actor string, token storedToken) (used bool, err error) {
	_, err = r.store.Update(ctx, func(tx *store.Tx) error {
		record, err := joinTokens.Read(tx, token.name)
		if used = record.GetUsedBy() != nil; record != nil && !used {
			joinTokens.Delete(tx, token.name)
			tx.Audit(actor, "token revoke", token.GetCluster(), auditDetail(token.JoinToken))
		}
		return err
	})
	return used, err
}

// VoidJoinTokens belongs in a restore: a token in a backup may have been used or withdrawn since.
func VoidJoinTokens(tx *store.Tx) { joinTokens.DeleteRange(tx, "", "\x7f") } // Cluster names are ASCII.
