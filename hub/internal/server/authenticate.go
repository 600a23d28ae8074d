package server

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// revocationGrace is how long a revoked caller's handlers get to say why they end, before the connection is cut.
// One that is blocked on the stream sees no context.
const revocationGrace = 250 * time.Millisecond

func connectionOf(ctx context.Context) *connection {
	client, _ := peer.FromContext(ctx)
	return client.AuthInfo.(*connection)
}

// admit authenticates and authorizes a gRPC call, and puts the caller into its context.
func (h *Hub) admit(ctx context.Context) (context.Context, error) {
	method, _ := grpc.Method(ctx)
	authenticate := h.registry.Authenticate
	switch audiences[method] {
	case anyone:
		return ctx, nil
	case keyHolders:
		authenticate = h.registry.AuthenticateKey
	case policyWriters, admins:
		authenticate = h.registry.AuthenticateWriter
	}
	conn := connectionOf(ctx)
	caller, err := authenticate(ctx, conn.peer)
	if err != nil {
		return nil, err
	}
	conn.accepted()
	return enroll.WithCaller(ctx, caller), h.authorizeRegistered(ctx, caller, method)
}

// authorizeRegistered is authorize for a caller whose record is in the store. A backup knows of no revocation that
// followed it, so until a restored hub is resumed it obeys only the one user whose key its disk can replace.
func (h *Hub) authorizeRegistered(ctx context.Context, caller enroll.Caller, method string) error {
	if caller.Kind == pki.KindUser && caller.Name != enroll.FirstAdmin && audiences[method] != keyHolders && h.awaitsResume(ctx) {
		return status.Errorf(codes.PermissionDenied, "the hub was restored, and until `hubctl resume` only the user %s may call it; "+
			"`hookfleet-hub recover-admin` writes that user's config", enroll.FirstAdmin)
	}
	return authorize(caller, method)
}

func (h *Hub) awaitsResume(ctx context.Context) bool {
	// Another replica may have resumed a moment ago.
	return h.fleet.Suspended() && (h.fleet.Refresh(ctx) != nil || h.fleet.Suspended())
}

// guardStream ends a stream when its caller's key is revoked, removed or replaced.
func (h *Hub) guardStream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	if audiences[info.FullMethod] == anyone {
		return handle(service, stream)
	}
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	conn := connectionOf(ctx)
	defer h.registry.Guard(conn.peer, func(reason error) {
		cancel(reason)
		conn.closeAfter(revocationGrace)
	})()
	err := handle(service, &guardedStream{stream, ctx, conn})
	if reason := context.Cause(ctx); errors.Is(reason, enroll.ErrUnauthenticated) {
		return reason
	}
	return err
}

type guardedStream struct {
	grpc.ServerStream
	ctx  context.Context
	conn *connection
}

func (s *guardedStream) Context() context.Context { return s.ctx }

func (s *guardedStream) RecvMsg(message any) error {
	if err := s.ServerStream.RecvMsg(message); err != nil {
		return err
	}
	s.conn.accepted()
	return context.Cause(s.ctx)
}

func (s *guardedStream) SendMsg(message any) error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}
