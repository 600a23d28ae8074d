package server

import (
	"context"

	"google.golang.org/grpc"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
)

func registerFleetServices(server grpc.ServiceRegistrar, f *fleet.Fleet) {
	api.RegisterAdminServiceServer(server, &adminService{fleet: f})
	api.RegisterSyncServiceServer(server, &syncService{fleet: f})
}

// adminService gives the fleet each request with its caller's name.
type adminService struct {
	api.UnimplementedAdminServiceServer
	fleet *fleet.Fleet
}

func (s *adminService) SetPolicies(ctx context.Context, request *api.SetPoliciesRequest) (*api.SetPoliciesResponse, error) {
	return s.fleet.SetPolicies(ctx, enroll.CallerFrom(ctx).Name, request)
}

func (s *adminService) DeletePolicy(ctx context.Context, request *api.DeletePolicyRequest) (*api.DeletePolicyResponse, error) {
	return &api.DeletePolicyResponse{}, s.fleet.DeletePolicy(ctx, enroll.CallerFrom(ctx).Name, request.GetName())
}

func (s *adminService) Rollback(ctx context.Context, request *api.RollbackRequest) (*api.RollbackResponse, error) {
	stable, err := s.fleet.Rollback(ctx, enroll.CallerFrom(ctx).Name, request)
	return &api.RollbackResponse{Revision: stable}, err
}

func (s *adminService) SteerRollout(ctx context.Context, request *api.SteerRolloutRequest) (*api.SteerRolloutResponse, error) {
	if err := s.fleet.SteerRollout(ctx, enroll.CallerFrom(ctx).Name, request.GetName(), request.GetCommand()); err != nil {
		return nil, err
	}
	return &api.SteerRolloutResponse{Policy: s.fleet.Policy(request.GetName())}, nil
}

func (s *adminService) Plan(request *api.PlanRequest, stream api.AdminService_PlanServer) error {
	return s.fleet.Plan(stream.Context(), request, stream.Send)
}

func (s *adminService) LabelCluster(ctx context.Context, request *api.LabelClusterRequest) (*api.LabelClusterResponse, error) {
	labels, err := s.fleet.LabelCluster(ctx, enroll.CallerFrom(ctx).Name, request)
	return &api.LabelClusterResponse{Labels: labels}, err
}

func (s *adminService) SetBreakGlass(ctx context.Context, request *api.SetBreakGlassRequest) (*api.SetBreakGlassResponse, error) {
	return s.fleet.SetBreakGlass(ctx, enroll.CallerFrom(ctx).Name, request)
}

func (s *adminService) Resume(ctx context.Context, request *api.ResumeRequest) (*api.ResumeResponse, error) {
	return s.fleet.Resume(ctx, enroll.CallerFrom(ctx).Name, request.GetDryRun())
}
