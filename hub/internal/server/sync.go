package server

import (
	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
)

// syncService gives the fleet each stream with the cluster that its certificate names.
type syncService struct {
	api.UnimplementedSyncServiceServer
	fleet *fleet.Fleet
}

func (s *syncService) Sync(stream api.SyncService_SyncServer) error {
	return s.fleet.Serve(enroll.CallerFrom(stream.Context()).Name, stream)
}
