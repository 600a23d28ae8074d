package status

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/findings"
	"hookfleet.dev/hookfleet/pkg/api"
)

// ListDenials returns a page of the recent records that pass the filters, and the exact totals.
func (s *Service) ListDenials(ctx context.Context, request *api.ListDenialsRequest) (*api.ListDenialsResponse, error) {
	before, beforeErr := parseSequence("page_token", request.GetPageToken())
	after, afterErr := parseSequence("after", request.GetAfter())
	if err := cmp.Or(beforeErr, afterErr, checkAction(request.GetAction())); err != nil {
		return nil, err
	}
	s.refresh(ctx)
	if request.GetCluster() != "" {
		if _, err := s.cluster(request.GetCluster()); err != nil {
			return nil, err
		}
	}

	words := parseSearch(request.GetSearch())
	page := newPage[*api.Denial](request.GetPageSize())
	newest, denials := s.findings.Denials()
	for sequence, denial := range denials {
		if sequence <= after {
			break
		}
		if (before == 0 || sequence < before) && wanted(request, words, denial) &&
			!page.add(strconv.FormatUint(sequence, 10), func() *api.Denial { return denial }) {
			break
		}
	}
	// A held cluster may report on a policy that this hub never had.
	if len(page.items) == 0 && before == 0 && after == 0 {
		if err := s.checkPolicyFilter(request.GetPolicy()); err != nil {
			return nil, err
		}
	}
	totals, dropped := s.findings.Totals(request.GetCluster(), request.GetPolicy())
	return &api.ListDenialsResponse{
		Denials: page.items, NextPageToken: page.next, Cursor: strconv.FormatUint(newest, 10),
		Denied: totals.GetDenied(), Warned: totals.GetWarned(), Audited: totals.GetAudited(), Dropped: dropped,
	}, nil
}

func parseSequence(field, text string) (uint64, error) {
	sequence, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 64)
	if err != nil {
		return 0, status.Errorf(codes.InvalidArgument, "%s: %.100q is not from an earlier response", field, text)
	}
	return sequence, nil
}

func checkAction(action string) error {
	switch strings.ToLower(action) {
	case "", "deny", "warn", "audit":
		return nil
	default:
		return status.Errorf(codes.InvalidArgument, "action: %.100q is not Deny, Warn or Audit", action)
	}
}

func wanted(request *api.ListDenialsRequest, words search, d *api.Denial) bool {
	return allows(request.GetCluster(), d.GetCluster()) && allows(request.GetPolicy(), d.GetPolicy()) &&
		allows(request.GetRule(), d.GetRule()) && allows(request.GetNamespace(), d.GetNamespace()) &&
		allows(request.GetUser(), d.GetUser()) && allows(request.GetRevisionId(), d.GetRevisionId()) &&
		(request.GetAction() == "" || strings.EqualFold(request.GetAction(), d.GetAction())) &&
		(len(words) == 0 || words.matches(d.GetCluster(), d.GetPolicy(), d.GetRule(), d.GetUser(),
			d.GetOperation(), d.GetKind(), d.GetNamespace()+"/"+d.GetName(), d.GetMessage()))
}

// GetDenialSeries returns the fleet's counts over time.
func (s *Service) GetDenialSeries(ctx context.Context, request *api.GetDenialSeriesRequest) (*api.GetDenialSeriesResponse, error) {
	if request.GetHours() > findings.SeriesHours {
		return nil, status.Errorf(codes.InvalidArgument, "hours: the hub keeps %d", findings.SeriesHours)
	}
	s.refresh(ctx)
	return &api.GetDenialSeriesResponse{Periods: s.findings.Series(int(max(request.GetHours(), 1)))}, nil
}
