package server

import (
	"cmp"
	"context"
	"strings"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const maxAuditPage = 5000

type enrollService struct {
	api.UnimplementedEnrollServiceServer
	registry *enroll.Registry
}

func (s enrollService) Join(ctx context.Context, request *api.JoinRequest) (*api.JoinResponse, error) {
	return s.registry.Join(ctx, request)
}

func (s enrollService) Renew(ctx context.Context, _ *api.RenewRequest) (*api.RenewResponse, error) {
	return s.registry.Renew(connectionOf(ctx).peer)
}

type accessService struct {
	api.UnimplementedAccessServiceServer
	registry  *enroll.Registry
	authority *enroll.Authority
	store     *store.Store
}

func (s accessService) CreateJoinToken(ctx context.Context, request *api.CreateJoinTokenRequest) (*api.CreateJoinTokenResponse, error) {
	return s.registry.CreateJoinToken(ctx, enroll.CallerFrom(ctx).Name, request)
}

func (s accessService) ListJoinTokens(ctx context.Context, request *api.ListJoinTokensRequest) (*api.ListJoinTokensResponse, error) {
	tokens, err := s.registry.JoinTokens(ctx, request)
	return &api.ListJoinTokensResponse{Tokens: tokens}, err
}

func (s accessService) RevokeJoinToken(ctx context.Context, request *api.RevokeJoinTokenRequest) (*api.RevokeJoinTokenResponse, error) {
	token, err := s.registry.RevokeJoinToken(ctx, enroll.CallerFrom(ctx).Name, request.GetId())
	return &api.RevokeJoinTokenResponse{Token: token}, err
}

func (s accessService) RevokeCluster(ctx context.Context, request *api.RevokeClusterRequest) (*api.RevokeClusterResponse, error) {
	return &api.RevokeClusterResponse{}, s.registry.RevokeCluster(ctx, enroll.CallerFrom(ctx).Name, request.GetCluster())
}

func (s accessService) RemoveCluster(ctx context.Context, request *api.RemoveClusterRequest) (*api.RemoveClusterResponse, error) {
	return &api.RemoveClusterResponse{}, s.registry.RemoveCluster(ctx, enroll.CallerFrom(ctx).Name, request.GetCluster())
}

func (s accessService) CreateUser(ctx context.Context, request *api.CreateUserRequest) (*api.CreateUserResponse, error) {
	return s.registry.CreateUser(ctx, enroll.CallerFrom(ctx).Name, request)
}

func (s accessService) RevokeUser(ctx context.Context, request *api.RevokeUserRequest) (*api.RevokeUserResponse, error) {
	withdrawn, err := s.registry.RevokeUser(ctx, enroll.CallerFrom(ctx).Name, request.GetName())
	return &api.RevokeUserResponse{WithdrawnTokens: withdrawn}, err
}

func (s accessService) ListUsers(ctx context.Context, _ *api.ListUsersRequest) (*api.ListUsersResponse, error) {
	users, err := s.registry.Users(ctx)
	return &api.ListUsersResponse{Users: users}, err
}

func (s accessService) RotateCA(ctx context.Context, request *api.RotateCARequest) (*api.RotateCAResponse, error) {
	return s.authority.Rotate(ctx, enroll.CallerFrom(ctx).Name, request)
}

// ListAuditLog looks at a bounded number of entries, so a filtered page may be short or empty and still have a next.
func (s accessService) ListAuditLog(ctx context.Context, request *api.ListAuditLogRequest) (*api.ListAuditLogResponse, error) {
	records, err := store.Audit.List(ctx, s.store, store.Range{After: request.GetPageToken(), Limit: maxAuditPage + 1, Descending: true})
	if err != nil {
		return nil, err
	}
	reply, size := &api.ListAuditLogResponse{}, int(cmp.Or(request.GetPageSize(), maxAuditPage))
	for i, record := range records {
		entry := record.Value
		if request.Since != nil && entry.GetTime().AsTime().Before(request.GetSince().AsTime()) {
			break
		}
		matches := cmp.Or(request.GetUser(), entry.GetUser()) == entry.GetUser() && concerns(entry, request.GetSubject())
		if i == maxAuditPage || matches && len(reply.Entries) == size {
			reply.NextPageToken = records[i-1].Name
			break
		}
		if matches {
			reply.Entries = append(reply.Entries, entry)
		}
	}
	return reply, nil
}

// concerns also finds a subject among the several that one change lists.
func concerns(entry *api.AuditEntry, subject string) bool {
	return subject == "" || strings.Contains(","+entry.GetSubject()+",", ","+subject+",")
}
