package server

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

var errorCodes = []struct {
	kind error
	code codes.Code
}{
	{enroll.ErrInvalid, codes.InvalidArgument},
	{enroll.ErrNotFound, codes.NotFound},
	{enroll.ErrExists, codes.AlreadyExists},
	{enroll.ErrNotNow, codes.FailedPrecondition},
	{enroll.ErrCannotSign, codes.FailedPrecondition},
	{enroll.ErrUnauthenticated, codes.Unauthenticated},
	{enroll.ErrRateLimited, codes.ResourceExhausted},
	{store.ErrUnavailable, codes.Unavailable},
	{store.ErrFull, codes.ResourceExhausted},
	{store.ErrConflict, codes.Aborted},
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
}

// toStatus gives an error its gRPC code, unless it has one.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, enroll.ErrMustRenew) {
		refusal, _ := status.New(codes.Unauthenticated, err.Error()).WithDetails(&api.Refusal{Reason: api.RefusalReason_REFUSAL_REASON_RENEW})
		return refusal.Err()
	}
	for _, known := range errorCodes {
		if errors.Is(err, known.kind) {
			return status.Error(known.code, err.Error())
		}
	}
	if _, coded := status.FromError(err); coded {
		return err
	}
	return status.Error(codes.Internal, err.Error())
}

func codeUnary(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	reply, err := handle(ctx, request)
	return reply, toStatus(err)
}

func codeStream(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	return toStatus(handle(service, stream))
}
