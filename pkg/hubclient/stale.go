package hubclient

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// StaleHeader comes with an answer from a replica that could not reach its store, and says why. Any other answer
// shows every change made before the call. The suffix lets gRPC carry any text.
const StaleHeader = "hookfleet-stale-bin"

// OnStale calls report before a unary call returns an answer that may be out of date.
func OnStale(report func(reason string)) grpc.DialOption {
	return grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
		invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		var header metadata.MD
		err := invoke(ctx, method, request, reply, conn, append([]grpc.CallOption{grpc.Header(&header)}, options...)...)
		for _, reason := range header.Get(StaleHeader) {
			report(reason)
		}
		return err
	})
}
