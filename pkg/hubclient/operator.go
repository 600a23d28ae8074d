package hubclient

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

// OperatorProtocol is offered beside h2 in an operator's handshake, and never chosen. It lets a hub that a whole
// fleet is dialling take the operator first.
const OperatorProtocol = "hookfleet-operator"

func announceOperator(config *tls.Config) error {
	config.NextProtos = []string{"h2", OperatorProtocol}
	return nil
}

// Dial returns a connection to any replica that answers. It renews the credential as needed.
func (c *Config) Dial(options ...grpc.DialOption) (*grpc.ClientConn, error) {
	var checked atomic.Bool
	unary := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if method == api.EnrollService_Renew_FullMethodName {
			return invoke(ctx, method, request, reply, conn, options...)
		}
		if !checked.Load() {
			if err := c.renew(ctx, conn); err != nil {
				return err
			}
			checked.Store(true)
		}
		err := invoke(ctx, method, request, reply, conn, options...)
		// The hub refuses before it acts, so repeating the call is safe.
		if RefusalReason(err) == api.RefusalReason_REFUSAL_REASON_RENEW && c.renew(ctx, conn) == nil {
			return invoke(ctx, method, request, reply, conn, options...)
		}
		return err
	}
	// A stream learns of a refusal too late to repeat itself, so it always asks first.
	stream := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
		if err := c.renew(ctx, conn); err != nil {
			return nil, err
		}
		return open(ctx, desc, conn, method, options...)
	}
	return Dialer{Hubs: c.Hubs, ApplyTLS: announceOperator}.Dial(c.Credential, append([]grpc.DialOption{
		grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(stream),
		// Without pings, a command whose hub freezes would wait for ever.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 20 * time.Second}),
	}, options...)...)
}

// renew fails only when no hub can be reached. Any other trouble is left for the call itself to meet: a
// certificate that cannot be renewed just now may still be valid.
func (c *Config) renew(ctx context.Context, conn *grpc.ClientConn) error {
	c.renewing.Lock()
	defer c.renewing.Unlock()
	current := c.Credential()
	renewed, _, err := current.Renew(ctx, conn)
	if status.Code(err) == codes.Unavailable {
		return err
	}
	if err == nil && renewed != current {
		c.credential.Store(renewed)
		// A file that cannot be written, such as a mounted secret, keeps working: the hub remembers the renewal.
		_ = c.saveRenewed(renewed)
	}
	return nil
}
