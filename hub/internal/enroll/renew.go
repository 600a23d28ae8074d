package enroll

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	// renewalBatch fits one transaction.
	renewalBatch = 100
	// minRenewAfter keeps clients calm when the CA is about to expire and no certificate can last longer.
	minRenewAfter = time.Minute
)

// Renew gives a peer that passed AuthenticateKey the trust bundle, and a new certificate if its own is due.
// It does not wait for the store.
func (r *Registry) Renew(peer *Peer) (*api.RenewResponse, error) {
	reply, certificate := &api.RenewResponse{}, peer.certificate.Load()
	if r.authority.due(certificate, r.authority.Signer()) {
		identity := pki.IdentityOf(certificate)
		var err error
		if certificate, err = r.authority.issue(identity, certificate.PublicKey); err != nil {
			return nil, err
		}
		peer.certificate.Store(certificate)
		reply.CertificatePem = pki.EncodeCertificates(certificate)
		r.mu.Lock()
		r.renewed[identity] = certificate.NotAfter
		r.mu.Unlock()
	}
	reply.TrustBundlePem, _ = r.authority.TrustBundle()
	reply.RenewAfter = durationpb.New(max(pki.RenewAt(certificate).Sub(r.now())+time.Second, minRenewAfter))
	return reply, nil
}

// storeRenewals notes in batches how long the latest certificates last. What it cannot write waits for the next call.
func (r *Registry) storeRenewals(ctx context.Context) {
	r.mu.Lock()
	pending := maps.Clone(r.renewed)
	r.mu.Unlock()
	for batch := range slices.Chunk(slices.Collect(maps.Keys(pending)), renewalBatch) {
		_, err := r.store.Update(ctx, func(tx *store.Tx) error {
			for _, identity := range batch {
				if err := noteExpiry(tx, identity, pending[identity]); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return
		}
		r.mu.Lock()
		for _, identity := range batch {
			if r.renewed[identity].Equal(pending[identity]) {
				delete(r.renewed, identity)
			}
		}
		r.mu.Unlock()
	}
}

func noteExpiry(tx *store.Tx, identity pki.Identity, expires time.Time) error {
	if identity.Kind == pki.KindCluster {
		record, err := store.Clusters.Read(tx, identity.Name)
		if record != nil && expires.After(record.GetIdentityExpires().AsTime()) {
			record.IdentityExpires = timestamppb.New(expires)
			store.Clusters.Put(tx, identity.Name, record)
		}
		return err
	}
	record, err := users.Read(tx, identity.Name)
	// A user whose config is read-only renews at every command, and once a day is enough to write.
	if lapses := expires.Add(Grace); record.GetPublicKey() != nil && lapses.Sub(record.GetUser().GetExpires().AsTime()) > day {
		record.User.Expires = timestamppb.New(lapses)
		users.Put(tx, identity.Name, record)
	}
	return err
}
