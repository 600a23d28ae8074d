package status

import (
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
}

// listReports pages through the clusters, each with its report of one kind or none. entry may leave one out.
func listReports[T proto.Message](ctx context.Context, s *Service, request reportRequest, kind findings.Kind,
	entry func(*fleet.Cluster, *api.Findings) (T, bool),
) (*page[T], error) {
	s.refresh(ctx)
	clusters := s.fleet.Clusters()
	if request.GetCluster() != "" {
		cluster, err := s.cluster(request.GetCluster())
		if err != nil {
			return nil, err
		}
		clusters = []*fleet.Cluster{cluster}
	}
	page := newPage[T](request.GetPageSize())
	for _, cluster := range clusters {
		if cluster.Name <= request.GetPageToken() {
			continue
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		report, err := s.findings.Report(kind, cluster.Name)
		if err != nil {
			return nil, err
		}
		if item, ok := entry(cluster, report); ok && !page.add(cluster.Name, func() T { return item }) {
			break
		}
	}
	return page, nil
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
	if err != nil {
		return nil, err
	}
	return &api.ListViolationsResponse{Clusters: page.items, NextPageToken: page.next}, nil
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
		return &api.ClusterTLS{Cluster: cluster.Name, Status: cluster.Report.GetTls(), Report: found.GetTls()}, true
	})
	if err != nil {
		return nil, err
	}
	return &api.ListTLSReportsResponse{Clusters: page.items, NextPageToken: page.next}, nil
}

// ListHardeningReports returns each cluster's latest hardening results.
func (s *Service) ListHardeningReports(ctx context.Context, request *api.ListHardeningReportsRequest) (*api.ListHardeningReportsResponse, error) {
	page, err := listReports(ctx, s, request, findings.Hardening, func(cluster *fleet.Cluster, found *api.Findings) (*api.ClusterHardening, bool) {
		return &api.ClusterHardening{Cluster: cluster.Name, Report: found.GetHardening()}, true
	})
	if err != nil {
		return nil, err
	}
	return &api.ListHardeningReportsResponse{Clusters: page.items, NextPageToken: page.next}, nil
}
