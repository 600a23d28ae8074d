package server

import (
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionalphapb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// audience is who may call a method.
type audience int

const (
	nobody audience = iota
	anyone
	// keyHolders are clusters and users, even with an out-of-date certificate.
	keyHolders
	agents
	viewers
	policyWriters
	admins
)

// audiences is the role table, for gRPC and for the JSON API. A method that is not in it is refused to everyone.
var audiences = map[string]audience{
	healthpb.Health_Check_FullMethodName: anyone,
	healthpb.Health_List_FullMethodName:  anyone,
	healthpb.Health_Watch_FullMethodName: anyone,

	api.EnrollService_Join_FullMethodName:  anyone, // The token is the credential.
	api.EnrollService_Renew_FullMethodName: keyHolders,
	api.SyncService_Sync_FullMethodName:    agents,

	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:      viewers,
	reflectionalphapb.ServerReflection_ServerReflectionInfo_FullMethodName: viewers,

	api.StatusService_GetOverview_FullMethodName:          viewers,
	api.StatusService_ListClusters_FullMethodName:         viewers,
	api.StatusService_GetCluster_FullMethodName:           viewers,
	api.StatusService_ListPolicies_FullMethodName:         viewers,
	api.StatusService_GetPolicy_FullMethodName:            viewers,
	api.StatusService_ListRevisions_FullMethodName:        viewers,
	api.StatusService_GetRevision_FullMethodName:          viewers,
	api.StatusService_DiffRevisions_FullMethodName:        viewers,
	api.StatusService_ListDenials_FullMethodName:          viewers,
	api.StatusService_GetDenialSeries_FullMethodName:      viewers,
	api.StatusService_GetClusterMap_FullMethodName:        viewers,
	api.StatusService_ListViolations_FullMethodName:       viewers,
	api.StatusService_ListTLSReports_FullMethodName:       viewers,
	api.StatusService_ListHardeningReports_FullMethodName: viewers,
	api.StatusService_Watch_FullMethodName:                viewers,

	api.AdminService_SetPolicies_FullMethodName:  policyWriters,
	api.AdminService_DeletePolicy_FullMethodName: policyWriters,
	api.AdminService_Rollback_FullMethodName:     policyWriters,
	api.AdminService_SteerRollout_FullMethodName: policyWriters,
	api.AdminService_Plan_FullMethodName:         policyWriters,

	api.AdminService_LabelCluster_FullMethodName:     admins,
	api.AdminService_SetBreakGlass_FullMethodName:    admins,
	api.AdminService_Resume_FullMethodName:           admins,
	api.AccessService_CreateJoinToken_FullMethodName: admins,
	api.AccessService_ListJoinTokens_FullMethodName:  admins,
	api.AccessService_RevokeJoinToken_FullMethodName: admins,
	api.AccessService_RevokeCluster_FullMethodName:   admins,
	api.AccessService_RemoveCluster_FullMethodName:   admins,
	api.AccessService_CreateUser_FullMethodName:      admins,
	api.AccessService_RevokeUser_FullMethodName:      admins,
	api.AccessService_ListUsers_FullMethodName:       admins,
	api.AccessService_ListAuditLog_FullMethodName:    admins,
	api.AccessService_RotateCA_FullMethodName:        admins,
	api.BackupService_Backup_FullMethodName:          admins,
}

var lowestRoles = map[audience]api.Role{
	viewers:       api.Role_ROLE_VIEWER,
	policyWriters: api.Role_ROLE_POLICY_WRITER,
	admins:        api.Role_ROLE_ADMIN,
}

// authorize applies the role table to an authenticated caller.
func authorize(caller enroll.Caller, method string) error {
	allowed := audiences[method]
	role, forUsers := lowestRoles[allowed]
	switch {
	case allowed == anyone, allowed == keyHolders, allowed == agents && caller.Kind == pki.KindCluster:
		return nil
	case !forUsers || caller.Kind != pki.KindUser:
		return status.Errorf(codes.PermissionDenied, "%s may not call %s", caller.Identity, method)
	case caller.Role < role || caller.Role > api.Role_ROLE_ADMIN:
		return status.Errorf(codes.PermissionDenied, "this needs the role %s, and %s has the role %s",
			hubclient.RoleName(role), caller.Name, hubclient.RoleName(caller.Role))
	}
	return nil
}
