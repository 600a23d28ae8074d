package store

import (
	"context"
	"errors"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Lease limits the life of the records written with it.
type Lease int64

// LeaseEnded reports whether an error came from using a lease that has expired or was revoked.
func LeaseEnded(err error) bool { return errors.Is(err, rpctypes.ErrLeaseNotFound) }

// Grant starts a lease that ends after ttl unless it is renewed.
func (s *Store) Grant(ctx context.Context, ttl time.Duration) (Lease, error) {
	return request(ctx, s, func(ctx context.Context) (Lease, error) {
		response, err := s.client.Grant(ctx, int64(math.Ceil(ttl.Seconds())))
		if err != nil {
			return 0, err
		}
		return Lease(response.ID), nil
	})
}

// Renew gives a lease its whole time again. It writes nothing.
func (s *Store) Renew(ctx context.Context, lease Lease) error {
	_, err := request(ctx, s, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
		return s.client.KeepAliveOnce(ctx, clientv3.LeaseID(lease))
	})
	return err
}

// Revoke ends a lease now.
func (s *Store) Revoke(ctx context.Context, lease Lease) error {
	_, err := request(ctx, s, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return s.client.Revoke(ctx, clientv3.LeaseID(lease))
	})
	return err
}
