package status

import (
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	// mergeWindow follows each message. Changes within it make one message at its end.
	mergeWindow = 50 * time.Millisecond
	// keepAliveInterval lets a client tell a quiet fleet from a dead connection.
	keepAliveInterval = 15 * time.Second
)

// Watch tells a client when to read again. It queues nothing, so a client that stops reading costs nothing.
func (s *Service) Watch(_ *api.WatchRequest, stream grpc.ServerStreamingServer[api.WatchResponse]) error {
	fleetSeen, fleetChanged := s.fleet.Changes()
	foundSeen, foundChanged := s.findings.Changes()
	message := &api.WatchResponse{Clusters: true, Policies: true, Denials: true, Findings: true}
	for {
		if err := stream.Send(message); err != nil {
			return err
		}
		windowEnds := time.Now().Add(mergeWindow)
		select {
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		case <-s.closed:
			return status.Error(codes.Unavailable, "the hub is stopping")
		case <-time.After(keepAliveInterval):
		case <-fleetChanged:
		case <-foundChanged:
		}
		time.Sleep(time.Until(windowEnds))

		fleetBefore, foundBefore := fleetSeen, foundSeen
		fleetSeen, fleetChanged = s.fleet.Changes()
		foundSeen, foundChanged = s.findings.Changes()
		message = &api.WatchResponse{
			Clusters: fleetSeen.Clusters != fleetBefore.Clusters, Policies: fleetSeen.Policies != fleetBefore.Policies,
			Denials: foundSeen.Denials != foundBefore.Denials, Findings: foundSeen.Reports != foundBefore.Reports,
		}
	}
}
