// Package status answers the read-only StatusService from this replica's caches.
package status

import (
	"context"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/findings"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

// Service implements api.StatusServiceServer. It checks no credential: whoever serves it must.
type Service struct {
	api.UnimplementedStatusServiceServer

	fleet    *fleet.Fleet
	findings *findings.Recorder
	now      func() time.Time

	closed    chan struct{}
	closeOnce sync.Once
}

// New returns the service.
func New(f *fleet.Fleet, found *findings.Recorder) *Service {
	return &Service{fleet: f, findings: found, now: time.Now, closed: make(chan struct{})}
}

// Close ends the watch streams, for which a graceful stop would wait without end.
func (s *Service) Close() { s.closeOnce.Do(func() { close(s.closed) }) }

// refresh catches up with what other replicas wrote. When the store does not answer, the cache still does, and
// the answer is marked.
func (s *Service) refresh(ctx context.Context) {
	if err := s.fleet.Refresh(ctx); err != nil {
		// It fails only for a call that has ended.
		_ = grpc.SetHeader(ctx, metadata.Pairs(hubclient.StaleHeader, status.Convert(err).Message()))
	}
}

func (s *Service) cluster(name string) (*fleet.Cluster, error) {
	cluster := s.fleet.Cluster(name)
	if cluster == nil {
		return nil, status.Errorf(codes.NotFound, "there is no cluster named %.100q; `hubctl get clusters` lists them", name)
	}
	return cluster, nil
}

// checkPolicyFilter keeps a mistyped name from reading as "nothing found". A deleted policy is still known.
func (s *Service) checkPolicyFilter(name string) error {
	if name != "" && len(s.fleet.Revisions(name)) == 0 {
		return errNoPolicy(name)
	}
	return nil
}

func errNoPolicy(name string) error {
	return status.Errorf(codes.NotFound, "there is no policy named %.100q; `hubctl get policies` lists them", name)
}

// search is the words that a user typed. Each must occur in some field, in either case.
type search []string

const maxSearchWords = 8

func parseSearch(text string) search {
	words := strings.Fields(strings.ToLower(text))
	if len(words) > maxSearchWords {
		// A pasted message is one phrase.
		words = []string{strings.ToLower(strings.TrimSpace(text))}
	}
	return words
}

func (s search) matches(fields ...string) bool {
	if len(s) == 0 {
		return true
	}
	text := strings.ToLower(strings.Join(fields, " "))
	for _, word := range s {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

// allows reports whether a filter that may be empty lets a value through.
func allows(filter, value string) bool { return filter == "" || filter == value }
