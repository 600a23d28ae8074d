package status

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/findings"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
)

type reportRequest interface {
	GetPageSize() uint32
	GetPageToken() string
	GetCluster() string
	GetOnlyProblems() bool
}

// reportPage is a page of clusters with their reports of one kind, and the summary of all pages.
type reportPage[T proto.Message] struct {
	*page[T]
	summary *api.ReportSummary
}

// listReports gives entry each cluster with its report, or with none. entry may leave the cluster out.
func listReports[T proto.Message](ctx context.Context, s *Service, request reportRequest, kind findings.Kind,
	entry func(*fleet.Cluster, *api.Findings) (T, bool),
) (*reportPage[T], error) {
	clusters, err := s.oneOrAll(ctx, request.GetCluster())
	if err != nil {
		return nil, err
	}
	list := &reportPage[T]{newPage[T](request.GetPageSize()), &api.ReportSummary{Clusters: uint32(len(clusters))}}
	for _, cluster := range clusters {
		outline := s.findings.Outline(kind, cluster.Name)
		troubled := outline.Problems > 0 || kind == findings.TLS && cluster.Report.GetTls().GetBlockedReason() != ""
		list.summary.Problems += outline.Problems
		list.summary.ClustersWithProblems += oneIf(troubled)
		list.summary.ClustersIncomplete += oneIf(outline.Incomplete)
		list.summary.ClustersWithoutReport += oneIf(!outline.Exists)
		if cluster.Name <= request.GetPageToken() || list.next != "" || request.GetOnlyProblems() && !troubled {
			continue
		}
		report, err := s.findings.Report(kind, cluster.Name)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		if item, ok := entry(cluster, report); ok {
			list.add(cluster.Name, func() T { return item })
		}
	}
	return list, nil
}

func (s *Service) oneOrAll(ctx context.Context, name string) ([]*fleet.Cluster, error) {
	s.refresh(ctx)
	if name == "" {
		return s.fleet.Clusters(), nil
	}
	cluster, err := s.cluster(name)
	return []*fleet.Cluster{cluster}, err
}

// ListViolations returns each cluster's latest scan.
func (s *Service) ListViolations(ctx context.Context, request *api.ListViolationsRequest) (*api.ListViolationsResponse, error) {
	words := parseSearch(request.GetSearch())
	filtered := request.GetPolicy() != "" || request.GetNamespace() != "" || len(words) > 0
	page, err := listReports(ctx, s, request, findings.Violations, func(cluster *fleet.Cluster, found *api.Findings) (*api.ClusterViolations, bool) {
		report := found.GetViolations()
		entry := &api.ClusterViolations{Cluster: cluster.Name, Report: report}
		if !filtered {
			return entry, true
		}
		if report != nil {
			keepGroups(report, func(group *api.ViolationGroup) bool {
				return allows(request.GetPolicy(), group.GetPolicy()) && allows(request.GetNamespace(), group.GetNamespace()) &&
					words.matchesGroup(cluster.Name, group)
			})
		}
		// No match means none only if the scan saw everything.
		uncertain := report == nil || report.GetTruncated() || len(report.GetGaps()) > 0
		return entry, len(report.GetGroups()) > 0 || uncertain && inStates(cluster, request.GetPolicy(), nil) && words.matches(cluster.Name)
	})
	if err := cmp.Or(err, s.checkPolicyFilter(request.GetPolicy())); err != nil {
		return nil, err
	}
	return &api.ListViolationsResponse{Clusters: page.items, NextPageToken: page.next, Summary: page.summary}, nil
}

func keepGroups(report *api.ViolationReport, keep func(*api.ViolationGroup) bool) {
	report.Groups = slices.DeleteFunc(report.Groups, func(group *api.ViolationGroup) bool { return !keep(group) })
	report.Violations = 0
	for _, group := range report.Groups {
		report.Violations += group.GetCount()
	}
}

func (s search) matchesGroup(cluster string, group *api.ViolationGroup) bool {
	fields := []string{cluster, group.GetPolicy(), group.GetRule(), group.GetNamespace()}
	for _, example := range group.GetExamples() {
		fields = append(fields, example.GetKind(), example.GetName(), example.GetMessage())
	}
	return s.matches(fields...)
}

// ListTLSReports returns each cluster's TLS status and latest scan of its other webhooks.
func (s *Service) ListTLSReports(ctx context.Context, request *api.ListTLSReportsRequest) (*api.ListTLSReportsResponse, error) {
	page, err := listReports(ctx, s, request, findings.TLS, func(cluster *fleet.Cluster, found *api.Findings) (*api.ClusterTLS, bool) {
		return &api.ClusterTLS{Cluster: cluster.Name, Status: cluster.Report.GetTls(), Report: found.GetTls(), Stale: !cluster.Connected}, true
	})
	if err != nil {
		return nil, err
	}
	return &api.ListTLSReportsResponse{Clusters: page.items, NextPageToken: page.next, Summary: page.summary}, nil
}

// ListHardeningReports returns each cluster's latest hardening results.
func (s *Service) ListHardeningReports(ctx context.Context, request *api.ListHardeningReportsRequest) (*api.ListHardeningReportsResponse, error) {
	page, err := listReports(ctx, s, request, findings.Hardening, func(cluster *fleet.Cluster, found *api.Findings) (*api.ClusterHardening, bool) {
		return &api.ClusterHardening{Cluster: cluster.Name, Report: found.GetHardening()}, true
	})
	if err != nil {
		return nil, err
	}
	return &api.ListHardeningReportsResponse{Clusters: page.items, NextPageToken: page.next, Summary: page.summary}, nil
}
