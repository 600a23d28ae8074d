package enroll

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// HubActor stands in the audit log for the hub itself, or someone at its disk. No user can have this name.
const HubActor = "system:hub"

const (
	// A token that the hub knows is never refused for the sake of others, only made to wait.
	joinsPerSecond = 1000
	// An unknown token costs a read of the store, in case it is newer than this replica's copy.
	guessesPerSecond = 10
	guessBurst       = 50

	sweepInterval = time.Hour
	// tokenMemory is how long after expiry a join token is kept, so that a join can still be repeated.
	tokenMemory = 7 * day
)

var (
	joinTokens = store.NewTable[*api.JoinTokenRecord]("access/join-tokens")
	users      = store.NewTable[*api.UserRecord]("access/users")
)

// Admit says, within the transaction that would do it, whether a cluster may have these labels.
type Admit func(tx *store.Tx, cluster string, labels map[string]string) error

// Registry holds the keys of clusters and users. It authenticates from memory, so that a storm of reconnections
// costs the store nothing, and status can be read while the store is down.
type Registry struct {
	store     *store.Store
	authority *Authority
	admit     Admit
	now       func() time.Time
	log       *slog.Logger

	clusters *store.Mirror[*api.ClusterRecord]
	users    *store.Mirror[*api.UserRecord]
	tokens   *store.Mirror[*api.JoinTokenRecord]
	signIns  *store.Mirror[*api.SignInRecord]

	joins, guesses *rate.Limiter

	mu    sync.Mutex
	calls map[pki.Identity]map[*openCall]struct{}
	// renewed has the expiry of certificates whose issue is not stored yet.
	renewed map[pki.Identity]time.Time
}

// OpenRegistry loads the registered keys and follows them until ctx ends.
func OpenRegistry(ctx context.Context, s *store.Store, authority *Authority, admit Admit) (r *Registry, err error) {
	r = &Registry{
		store: s, authority: authority, admit: admit, now: authority.config.Now, log: authority.config.Log,
		joins: rate.NewLimiter(joinsPerSecond, joinsPerSecond), guesses: rate.NewLimiter(guessesPerSecond, guessBurst),
		calls: map[pki.Identity]map[*openCall]struct{}{}, renewed: map[pki.Identity]time.Time{},
	}
	r.clusters, err = store.Clusters.Mirror(ctx, s, func(name string, _, _ *api.ClusterRecord) {
		r.recheck(pki.Identity{Kind: pki.KindCluster, Name: name})
	})
	if err != nil {
		return nil, err
	}
	r.users, err = users.Mirror(ctx, s, func(name string, _, _ *api.UserRecord) {
		r.recheck(pki.Identity{Kind: pki.KindUser, Name: name})
	})
	if err != nil {
		return nil, err
	}
	if r.tokens, err = joinTokens.Mirror(ctx, s, nil); err != nil {
		return nil, err
	}
	if r.signIns, err = signIns.Mirror(ctx, s, nil); err != nil {
		return nil, err
	}
	return r, nil
}

// Run stores renewals and deletes what has long expired, until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	var swept time.Time
	every(ctx, time.Second, nil, func() {
		r.storeRenewals(ctx)
		if r.now().Sub(swept) < sweepInterval {
			return
		}
		swept = r.now()
		if err := r.sweep(ctx); err != nil && ctx.Err() == nil {
			r.log.Warn("could not delete expired tokens", "error", err)
		}
	})
}

func (r *Registry) sweep(ctx context.Context) error {
	var expired []string
	for name, token := range r.tokens.All() {
		if r.now().Sub(token.GetExpires().AsTime()) > tokenMemory {
			expired = append(expired, name)
		}
	}
	if _, err := r.store.Batch(ctx, len(expired), func(tx *store.Tx, i int) { joinTokens.Delete(tx, expired[i]) }); err != nil {
		return err
	}
	forgotten := func(record *api.UserRecord) bool {
		return record != nil && r.now().Sub(record.GetUser().GetExpires().AsTime()) > Grace
	}
	for name, record := range r.users.All() {
		if !forgotten(record) {
			continue
		}
		_, err := r.store.Update(ctx, func(tx *store.Tx) error {
			latest, err := users.Read(tx, name)
			if forgotten(latest) {
				users.Delete(tx, name)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// change commits a transaction and waits until this replica authenticates by it.
func (r *Registry) change(ctx context.Context, follower *store.Follower, write func(*store.Tx) error) error {
	revision, err := r.store.Update(ctx, write)
	if err == nil {
		_ = follower.Wait(ctx, revision) // The change is made, whether or not the copy is quick to show it.
	}
	return err
}
