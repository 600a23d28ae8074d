package status

import (
	"context"
	"fmt"
	"math"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// ListPolicies returns the policies, or a page of them.
func (s *Service) ListPolicies(ctx context.Context, request *api.ListPoliciesRequest) (*api.ListPoliciesResponse, error) {
	s.refresh(ctx)
	words := parseSearch(request.GetSearch())
	page := newPage[*api.PolicyStatus](request.GetPageSize())
	if request.GetPageSize() == 0 {
		page.size = math.MaxInt
	}
	var total uint32
	for _, p := range s.fleet.Policies() {
		if !words.matches(p.GetName()) {
			continue
		}
		total++
		if p.GetName() > request.GetPageToken() {
			page.add(p.GetName(), func() *api.PolicyStatus { return p })
		}
	}
	return &api.ListPoliciesResponse{Policies: page.items, NextPageToken: page.next, Total: total}, nil
}

// GetPolicy returns one policy.
func (s *Service) GetPolicy(ctx context.Context, request *api.GetPolicyRequest) (*api.GetPolicyResponse, error) {
	s.refresh(ctx)
	p := s.fleet.Policy(request.GetName())
	if p == nil {
		return nil, errNoPolicy(request.GetName())
	}
	return &api.GetPolicyResponse{Policy: p}, nil
}

// ListRevisions returns a policy's history.
func (s *Service) ListRevisions(ctx context.Context, request *api.ListRevisionsRequest) (*api.ListRevisionsResponse, error) {
	revisions, err := s.history(ctx, request.GetPolicy())
	if err != nil {
		return nil, err
	}
	return &api.ListRevisionsResponse{Revisions: revisions}, nil
}

// GetRevision returns a revision's content.
func (s *Service) GetRevision(ctx context.Context, request *api.GetRevisionRequest) (*api.GetRevisionResponse, error) {
	revisions, err := s.history(ctx, request.GetPolicy())
	if err != nil {
		return nil, err
	}
	revision := s.fleet.Current(request.GetPolicy())
	if request.GetNumber() != 0 {
		i, err := indexOf(revisions, request.GetNumber())
		if err != nil {
			return nil, err
		}
		revision = revisions[i]
	} else if revision == nil {
		return nil, status.Errorf(codes.NotFound, "no revision of policy %s is in force; `hubctl history %[1]s` lists the earlier ones", request.GetPolicy())
	}
	content, err := s.content(ctx, revision)
	if err != nil {
		return nil, err
	}
	text, err := policy.YAML(content)
	if err != nil {
		return nil, fmt.Errorf("print policy %s: %w", request.GetPolicy(), err)
	}
	return &api.GetRevisionResponse{Revision: revision, Content: content, Yaml: string(text)}, nil
}

// DiffRevisions compares two revisions. Before the oldest there is nothing.
func (s *Service) DiffRevisions(ctx context.Context, request *api.DiffRevisionsRequest) (*api.DiffRevisionsResponse, error) {
	revisions, err := s.history(ctx, request.GetPolicy())
	if err != nil {
		return nil, err
	}
	to := 0
	if request.GetTo() != 0 {
		if to, err = indexOf(revisions, request.GetTo()); err != nil {
			return nil, err
		}
	}
	from := to + 1
	if request.GetFrom() != 0 {
		if from, err = indexOf(revisions, request.GetFrom()); err != nil {
			return nil, err
		}
	}
	var before *api.Policy
	if from < len(revisions) {
		if before, err = s.content(ctx, revisions[from]); err != nil {
			return nil, err
		}
	}
	after, err := s.content(ctx, revisions[to])
	if err != nil {
		return nil, err
	}
	return &api.DiffRevisionsResponse{Diff: policy.Diff(before, after)}, nil
}

// history returns at least one revision, the newest first.
func (s *Service) history(ctx context.Context, name string) ([]*api.Revision, error) {
	s.refresh(ctx)
	revisions := s.fleet.Revisions(name)
	if len(revisions) == 0 {
		return nil, errNoPolicy(name)
	}
	return revisions, nil
}

func (s *Service) content(ctx context.Context, revision *api.Revision) (*api.Policy, error) {
	return s.fleet.Content(ctx, revision.GetPolicy(), revision.GetId())
}

func indexOf(revisions []*api.Revision, number uint32) (int, error) {
	i := slices.IndexFunc(revisions, func(r *api.Revision) bool { return r.GetNumber() == number })
	if i < 0 {
		return 0, status.Errorf(codes.NotFound, "the hub has no revision %d of policy %s; `hubctl history %[2]s` lists those it keeps",
			number, revisions[0].GetPolicy())
	}
	return i, nil
}
