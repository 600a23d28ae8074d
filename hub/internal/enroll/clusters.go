package enroll

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

func checkClusterName(name string) error {
	// The name is also the value of a label.
	if name == "" || len(validation.IsValidLabelValue(name)) > 0 {
		return refuse(ErrInvalid, "%.80q is not a cluster name: use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end", name)
	}
	return nil
}

func checkTTL(ttl, limit time.Duration) error {
	if ttl <= 0 || ttl > limit {
		return refuse(ErrInvalid, "a lifetime of %s is not possible; choose more than zero and at most %dh (%d days)", ttl, limit/time.Hour, limit/day)
	}
	return nil
}

// admitted returns the cluster's record with the token's labels, if the token may claim the name.
func (r *Registry) admitted(tx *store.Tx, name string, cluster *api.ClusterRecord, token *api.JoinTokenRecord) (*api.ClusterRecord, error) {
	switch {
	case cluster == nil:
		cluster = &api.ClusterRecord{Name: name}
	case !cluster.GetRevoked() && !token.GetReplace():
		return nil, refuse(ErrExists, "the cluster %s has already joined; if its agent was reinstalled, use "+
			"`hubctl token create --cluster %s --replace`, and otherwise choose another name", name, name)
	}
	if len(token.GetLabels()) > 0 {
		cluster.Labels = token.GetLabels()
	}
	return cluster, r.admit(tx, name, cluster.GetLabels())
}

// Join registers a key in exchange for a token.
func (r *Registry) Join(ctx context.Context, request *api.JoinRequest) (*api.JoinResponse, error) {
	token, err := pki.ParseJoinToken(request.GetToken())
	if err != nil {
		return nil, refuse(ErrUnauthenticated, "%v", err)
	}
	if err := r.limitJoins(ctx, token); err != nil {
		return nil, err
	}
	key, err := pki.RequestedKey(request.GetCsr())
	if err != nil {
		return nil, refuse(ErrInvalid, "the certificate request: %v", err)
	}
	// Signed first, so that a replica which cannot sign does not use up the token.
	certificate, err := r.authority.issue(pki.Identity{Kind: pki.KindCluster, Name: token.Cluster}, key)
	if err != nil {
		return nil, err
	}
	if _, err := r.store.Update(ctx, func(tx *store.Tx) error { return r.redeem(tx, token, certificate) }); err != nil {
		return nil, err
	}
	bundle, _ := r.authority.TrustBundle()
	return &api.JoinResponse{CertificatePem: pki.EncodeCertificates(certificate), TrustBundlePem: bundle}, nil
}

func (r *Registry) limitJoins(ctx context.Context, token pki.JoinToken) error {
	if r.tokens.Get(tokenName(token)) == nil {
		if !r.guesses.Allow() {
			return refuse(ErrRateLimited, "the hub has been sent too many unknown join tokens; try again in a moment")
		}
		return nil
	}
	if err := r.joins.Wait(ctx); err != nil {
		return refuse(ErrRateLimited, "more than %d clusters a second are joining; try again in a moment", joinsPerSecond)
	}
	return nil
}

func (r *Registry) redeem(tx *store.Tx, token pki.JoinToken, certificate *x509.Certificate) error {
	const remedy = "make another with `hubctl token create`"
	name, key := token.Cluster, certificate.RawSubjectPublicKeyInfo
	// In this order, a join that another caller completes in between shows as a used token.
	cluster, err := store.Clusters.Read(tx, name)
	if err != nil {
		return err
	}
	record, err := joinTokens.Read(tx, tokenName(token))
	switch {
	case err != nil:
		return err
	case record == nil:
		return refuse(ErrUnauthenticated, "the hub does not know this join token, or no longer does; %s", remedy)
	case bytes.Equal(record.GetUsedBy(), key):
		// The agent missed the answer. Revoking deletes the token, and a replaced key is refused at its first call.
		return nil
	case record.GetUsedBy() != nil:
		return refuse(ErrUnauthenticated, "the join token has already been used; %s", remedy)
	case r.now().After(record.GetExpires().AsTime()):
		return refuse(ErrUnauthenticated, "the join token expired at %s; %s", record.GetExpires().AsTime().Format(time.RFC3339), remedy)
	}
	if cluster, err = r.admitted(tx, name, cluster, record); err != nil {
		return err
	}
	if cluster.GetRevoked() && bytes.Equal(cluster.GetPublicKey(), key) {
		return refuse(ErrUnauthenticated, "this key of %s is revoked; join with a new one", name)
	}
	cluster.PublicKey, cluster.Revoked = key, false
	cluster.Joined, cluster.IdentityExpires = timestamppb.New(r.now()), timestamppb.New(certificate.NotAfter)
	store.Clusters.Put(tx, name, cluster)
	record.UsedBy = key
	joinTokens.Put(tx, tokenName(token), record)
	tx.Audit(pki.IdentityOf(certificate).String(), "join", name,
		strings.TrimSpace(fmt.Sprintf("key %s, token %s from %s %s",
			pki.CertificateKeyID(certificate).Short(), token.ID(), record.GetCreator(), labels.Set(cluster.GetLabels()))))
	return nil
}

// RevokeCluster refuses a cluster's key from now on.
func (r *Registry) RevokeCluster(ctx context.Context, actor, name string) error {
	return r.expel(ctx, actor, "cluster revoke", name, func(tx *store.Tx, cluster *api.ClusterRecord) {
		cluster.Revoked = true
		store.Clusters.Put(tx, name, cluster)
	})
}

// RemoveCluster forgets a cluster.
func (r *Registry) RemoveCluster(ctx context.Context, actor, name string) error {
	return r.expel(ctx, actor, "cluster remove", name, func(tx *store.Tx, _ *api.ClusterRecord) { store.Clusters.Delete(tx, name) })
}

// expel voids a cluster's tokens, also when it has not joined yet, and changes its record if it has.
func (r *Registry) expel(ctx context.Context, actor, action, name string, change func(*store.Tx, *api.ClusterRecord)) error {
	if err := checkClusterName(name); err != nil {
		return err
	}
	return r.change(ctx, r.clusters.Follower, func(tx *store.Tx) error {
		cluster, err := store.Clusters.Read(tx, name)
		if err != nil {
			return err
		}
		if cluster != nil {
			change(tx, cluster)
		} else if tokens, err := joinTokens.List(ctx, r.store, store.Range{Prefix: name + "/", Limit: 1}); err != nil {
			return err
		} else if len(tokens) == 0 {
			return refuse(ErrNotFound, "there is no cluster named %.120q; `hubctl get clusters` lists them", name)
		}
		joinTokens.DeleteRange(tx, name+"/", name+"0") // '0' follows '/'.
		tx.Audit(actor, action, name, "")
		return nil
	})
}
