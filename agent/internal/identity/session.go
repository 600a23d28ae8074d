package identity

import (
	"context"
	"time"

	"google.golang.org/grpc"
)

const (
	// retryAfter is the pause after a renewal that failed.
	retryAfter = 30 * time.Second
	// minRenewAfter keeps a hub with a wrong clock from being asked in a tight loop.
	minRenewAfter = time.Second
)

// Session is a connection that the hub has accepted. It renews the certificate until it is closed.
type Session struct {
	Conn *grpc.ClientConn
	// Cluster is the name that the hub gave this cluster.
	Cluster string

	identity *Identity
	renewNow chan struct{}
	stop     context.CancelFunc
	stopped  chan struct{}
}

func (id *Identity) startSession(ctx context.Context, conn *grpc.ClientConn, renewAfter time.Duration) *Session {
	// The context of Connect may be a timeout for the attempt alone.
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	s := &Session{
		Conn: conn, Cluster: id.credential.Load().Name(),
		identity: id, renewNow: make(chan struct{}, 1), stop: stop, stopped: make(chan struct{}),
	}
	go s.keepRenewed(ctx, renewAfter)
	return s
}

// Trust takes a trust bundle from the stream. A changed one means that the CA is rotating. It does not block.
func (s *Session) Trust(bundlePEM []byte) {
	if credential := s.identity.credential.Load(); credential == nil || credential.Trusts(bundlePEM) {
		return
	}
	select {
	case s.renewNow <- struct{}{}:
	default:
	}
}

// Close ends the connection and the renewals.
func (s *Session) Close() {
	s.stop()
	<-s.stopped
	_ = s.Conn.Close()
}

func (s *Session) keepRenewed(ctx context.Context, after time.Duration) {
	defer close(s.stopped)
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.renewNow:
		case <-time.After(max(after, minRenewAfter)):
		}
		var err error
		if after, err = s.identity.renew(ctx, s.Conn); err != nil && ctx.Err() == nil {
			s.identity.options.Log.Warn("could not renew the certificate", "error", err)
			after = retryAfter
		}
	}
}
