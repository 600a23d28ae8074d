package status

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

func (r *rig) deny(cluster string, denials ...*api.Denial) {
	for _, denial := range denials {
		r.findings.RecordActivity(cluster, &api.Activity{Denials: []*api.Denial{denial}, Counts: []*api.RevisionCounts{{Policy: denial.GetPolicy(), Denied: 1}}})
	}
	r.flush()
}

func TestDenials(t *testing.T) {
	r := newRig(t)
	r.join(cluster("east", "prod"), cluster("west", "prod"))
	const message = "container app must set allowPrivilegeEscalation to false and must drop every capability"
	r.deny("east",
		&api.Denial{Name: "a", Policy: "baseline", Rule: "pods", Namespace: "shop", User: "dev", Action: "Deny", Message: message},
		&api.Denial{Name: "b", Policy: "strict", Action: "Warn", RevisionId: "r2"})
	r.deny("west", &api.Denial{Name: "c", Policy: "baseline", Action: "Deny"})

	names := func(list *api.ListDenialsResponse) string {
		return strings.Join(each(list.GetDenials(), (*api.Denial).GetName), "")
	}
	for request, want := range map[*api.ListDenialsRequest]string{
		{}: "cba", {Cluster: "east"}: "ba", {Policy: "baseline"}: "ca", {Rule: "pods"}: "a", {Namespace: "shop"}: "a", {User: "dev"}: "a",
		{Action: "warn"}: "b", {RevisionId: "r2"}: "b", {Search: "shop/a PRIVILEGE"}: "a", {Search: message}: "a", {Search: "west shop"}: "",
	} {
		assert.Equal(t, want, names(call(r, r.client.ListDenials, request)), request)
	}
	assert.EqualValues(t, 1, call(r, r.client.ListDenials, &api.ListDenialsRequest{Cluster: "east", Policy: "baseline"}).GetDenied())
	assert.Len(t, call(r, r.client.GetDenialSeries, &api.GetDenialSeriesRequest{}).GetPeriods(), 60)

	first := call(r, r.client.ListDenials, &api.ListDenialsRequest{PageSize: 2})
	r.deny("west", &api.Denial{Name: "d"})
	second := call(r, r.client.ListDenials, &api.ListDenialsRequest{PageSize: 2, PageToken: first.GetNextPageToken()})
	assert.Equal(t, []string{"cb", "a", ""}, []string{names(first), names(second), second.GetNextPageToken()})
	assert.Equal(t, "d", names(call(r, r.client.ListDenials, &api.ListDenialsRequest{After: first.GetCursor()})))

	refused(r, r.client.ListDenials, &api.ListDenialsRequest{After: "yesterday"}, codes.InvalidArgument, `after: "yesterday" is not from an earlier response`)
	refused(r, r.client.ListDenials, &api.ListDenialsRequest{Action: "Denied"}, codes.InvalidArgument, "is not Deny, Warn or Audit")
	refused(r, r.client.ListDenials, &api.ListDenialsRequest{Cluster: "eats"}, codes.NotFound, `no cluster named "eats"`)
	refused(r, r.client.ListDenials, &api.ListDenialsRequest{Policy: "basline"}, codes.NotFound, `no policy named "basline"`)
	refused(r, r.client.GetDenialSeries, &api.GetDenialSeriesRequest{Hours: 25}, codes.InvalidArgument, "the hub keeps 24")
}

func (r *rig) scanned(cluster string, report *api.ViolationReport) {
	r.findings.RecordFindings(cluster, &api.Findings{Kind: &api.Findings_Violations{Violations: report}})
	r.flush()
}

func TestFilteredViolationsNeverPassUnscannedForClean(t *testing.T) {
	r := newRig(t)
	r.join(cluster("clean", "prod"), cluster("dirty", "prod"), cluster("partial", "prod"), cluster("unscanned", "prod"), cluster("lab", "dev"))
	r.setPolicy("strict", inProd)
	r.scanned("clean", &api.ViolationReport{})
	r.scanned("partial", &api.ViolationReport{Gaps: []*api.ScanGap{{Subject: "secrets"}}})
	r.scanned("dirty", &api.ViolationReport{Violations: 7, Groups: []*api.ViolationGroup{
		{Policy: "strict", Namespace: "shop", Count: 3, Examples: []*api.ViolationExample{{Name: "cart"}}}, {Policy: "other", Count: 4},
	}})
	for request, want := range map[*api.ListViolationsRequest][]string{
		{}:                   {"clean 0", "dirty 7", "lab 0", "partial 0", "unscanned 0"},
		{Cluster: "dirty"}:   {"dirty 7"},
		{Policy: "strict"}:   {"dirty 3", "partial 0", "unscanned 0"},
		{Namespace: "shop"}:  {"dirty 3", "lab 0", "partial 0", "unscanned 0"},
		{Search: "cart"}:     {"dirty 3"},
		{OnlyProblems: true}: {"dirty 7"},
	} {
		assert.Equal(t, want, each(call(r, r.client.ListViolations, request).GetClusters(), func(c *api.ClusterViolations) string {
			return fmt.Sprint(c.GetCluster(), " ", c.GetReport().GetViolations())
		}), request)
	}
	assert.EqualExportedValues(t, &api.ReportSummary{Problems: 7, Clusters: 5, ClustersWithProblems: 1, ClustersIncomplete: 1, ClustersWithoutReport: 2},
		call(r, r.client.ListViolations, &api.ListViolationsRequest{PageSize: 1}).GetSummary())
	assert.Nil(t, call(r, r.client.ListViolations, &api.ListViolationsRequest{Cluster: "unscanned"}).GetClusters()[0].GetReport())
	refused(r, r.client.ListViolations, &api.ListViolationsRequest{Policy: "strct"}, codes.NotFound, "no policy named")
	refused(r, r.client.ListViolations, &api.ListViolationsRequest{Cluster: "north"}, codes.NotFound, "no cluster named")
}

func TestOnlyProblems(t *testing.T) {
	r := newRig(t)
	r.join(cluster("blocked", "prod"), cluster("fine", "prod"), cluster("weak", "prod"))
	r.connect("blocked", func(report *api.ClusterReport) { report.Tls = &api.TLSStatus{BlockedReason: "no client certificate"} })
	r.awaitStates(map[string]api.State{"blocked": api.State_STATE_TLS_BLOCKED})
	for name, found := range map[string]struct {
		webhook *api.WebhookTLS
		check   string
	}{"fine": {&api.WebhookTLS{}, "UNKNOWN"}, "weak": {&api.WebhookTLS{Problems: []string{"accepts TLS 1.0"}}, "FAIL"}} {
		r.findings.RecordFindings(name, &api.Findings{Kind: &api.Findings_Tls{Tls: &api.TLSReport{Webhooks: []*api.WebhookTLS{found.webhook}}}})
		r.findings.RecordFindings(name, &api.Findings{Kind: &api.Findings_Hardening{Hardening: &api.HardeningReport{Results: []*api.HardeningResult{{Status: found.check}}}}})
	}
	r.flush()

	tls := call(r, r.client.ListTLSReports, &api.ListTLSReportsRequest{OnlyProblems: true})
	assert.Equal(t, []string{"blocked", "weak"}, each(tls.GetClusters(), (*api.ClusterTLS).GetCluster))
	hardening := call(r, r.client.ListHardeningReports, &api.ListHardeningReportsRequest{OnlyProblems: true})
	assert.Equal(t, []string{"weak"}, each(hardening.GetClusters(), (*api.ClusterHardening).GetCluster))
	assert.EqualValues(t, 1, hardening.GetSummary().GetClustersIncomplete())
}

func TestLargeReportsMakeShortPages(t *testing.T) {
	r := newRig(t)
	report := &api.HardeningReport{Results: []*api.HardeningResult{{Value: strings.Repeat("x", 900<<10)}}}
	for i := range 10 {
		r.join(cluster(fmt.Sprint("member-", i), "dev"))
		r.findings.RecordFindings(fmt.Sprint("member-", i), &api.Findings{Kind: &api.Findings_Hardening{Hardening: report}})
	}
	r.flush()
	var sizes []int
	for token, more := "", true; more; more = token != "" {
		list := call(r, r.client.ListHardeningReports, &api.ListHardeningReportsRequest{PageToken: token})
		sizes, token = append(sizes, len(list.GetClusters())), list.GetNextPageToken()
	}
	assert.Equal(t, []int{3, 3, 3, 1}, sizes)
}

func TestAWithdrawnReportNeverPassesForClean(t *testing.T) {
	r := newRig(t)
	r.join(cluster("member", "prod"))
	listAfter := func(report *api.TLSReport) *api.ListTLSReportsResponse {
		r.findings.RecordFindings("member", &api.Findings{Kind: &api.Findings_Tls{Tls: report}})
		r.flush()
		return call(r, r.client.ListTLSReports, &api.ListTLSReportsRequest{})
	}
	for range 2 {
		off := listAfter(&api.TLSReport{})
		assert.Nil(t, off.GetClusters()[0].GetReport())
		assert.EqualValues(t, 1, off.GetSummary().GetClustersWithoutReport())
		assert.True(t, off.GetClusters()[0].GetStale(), "the cluster has never connected")

		on := listAfter(&api.TLSReport{Scanned: timestamppb.Now()})
		assert.NotNil(t, on.GetClusters()[0].GetReport().GetScanned(), "a scan that found no webhook")
		assert.Zero(t, on.GetSummary().GetClustersWithoutReport())
	}
}
