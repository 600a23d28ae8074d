package server

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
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
	return enroll.WithCaller(ctx, caller), authorize(caller, method)
}

// authorizeHTTP applies the same table to the JSON API, whose callers have a bearer token or a client certificate.
func (h *Hub) authorizeHTTP(r *http.Request, method string) error {
	var (
		caller enroll.Caller
		err    error
	)
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		caller, err = h.registry.AuthenticateToken(r.Context(), strings.TrimSpace(token))
	} else {
		caller, err = h.registry.Authenticate(r.Context(), h.authority.Recognize(r.TLS.PeerCertificates))
	}
	if err != nil {
		return toStatus(err)
	}
	return authorize(caller, method)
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
