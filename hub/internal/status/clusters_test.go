package status

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	everywhere = "clusters: {all: true}, tls: {minVersion: VersionTLS12}"
	inProd     = "clusters: {matchLabels: {env: prod}}, tls: {minVersion: VersionTLS12}"
)

func TestClusterFilters(t *testing.T) {
	r := newRig(t)
	r.join(cluster("east", "prod"), cluster("west", "prod"), cluster("lab", "dev"))
	r.setPolicy("baseline", everywhere)
	r.setPolicy("strict", inProd)
	r.connect("east", nil)
	r.connect("lab", nil)
	r.awaitStates(map[string]api.State{"east": api.State_STATE_ENFORCED, "lab": api.State_STATE_ENFORCED})

	enforced := []api.State{api.State_STATE_ENFORCED}
	for request, want := range map[*api.ListClustersRequest][]string{
		{}:                     {"east", "lab", "west"},
		{Selector: "env=prod"}: {"east", "west"},
		{Selector: "hookfleet.dev/cluster notin (east)"}: {"lab", "west"},
		{Policy: "strict"}:                   {"east", "west"},
		{Policy: "strict", States: enforced}: {"east"},
		{States: enforced}:                   {"east", "lab"},
		{Search: " ENV=Pr  wes"}:             {"west"},
		{Search: ".*"}:                       nil,
	} {
		list := call(r, r.client.ListClusters, request)
		assert.Equal(t, want, each(list.GetClusters(), (*api.ClusterStatus).GetName), request)
		assert.EqualValues(t, len(want), list.GetTotal())
	}
	refused(r, r.client.ListClusters, &api.ListClustersRequest{Selector: "env in"}, codes.InvalidArgument, "selector: ")
	refused(r, r.client.ListClusters, &api.ListClustersRequest{Policy: "strct"}, codes.NotFound, `no policy named "strct"`)
	refused(r, r.client.GetCluster, &api.GetClusterRequest{Name: "north"}, codes.NotFound, `no cluster named "north"`)

	brief := call(r, r.client.ListClusters, &api.ListClustersRequest{Policy: "strict", Brief: true}).GetClusters()[0]
	assert.Equal(t, []string{"strict"}, each(brief.GetPolicies(), (*api.ClusterPolicy).GetPolicy))
	assert.Empty(t, brief.GetReport().GetRunning())
	assert.EqualValues(t, 2, brief.GetPolicyCount())
	assert.Len(t, call(r, r.client.GetCluster, &api.GetClusterRequest{Name: "east"}).GetCluster().GetReport().GetRunning(), 2)

	groups := call(r, r.client.GetClusterMap, &api.GetClusterMapRequest{}).GetGroups()
	assert.Equal(t, [][]string{{"east", "lab"}, {"west"}}, each(groups, (*api.ClusterGroup).GetClusters))
}

func TestPagesNeitherRepeatNorSkipWhileClustersJoin(t *testing.T) {
	r := newRig(t)
	random := rand.New(rand.NewPCG(1, 2))
	fresh := func() *api.ClusterRecord { return cluster(fmt.Sprintf("c%016x", random.Uint64()), "dev") }
	var first []*api.ClusterRecord
	for range maxPageSize + 50 {
		first = append(first, fresh())
	}
	r.join(first...)
	assert.Len(t, call(r, r.client.ListClusters, &api.ListClustersRequest{}).GetClusters(), defaultPageSize)
	assert.Len(t, call(r, r.client.ListClusters, &api.ListClustersRequest{PageSize: 1 << 31}).GetClusters(), maxPageSize)

	var seen []string
	for token, more := "", true; more; more = token != "" {
		list := call(r, r.client.ListClusters, &api.ListClustersRequest{PageSize: 1 + random.Uint32N(200), PageToken: token})
		seen, token = append(seen, each(list.GetClusters(), (*api.ClusterStatus).GetName)...), list.GetNextPageToken()
		r.join(fresh())
	}
	assert.IsIncreasing(t, seen)
	for _, record := range first {
		require.True(t, slices.Contains(seen, record.GetName()))
	}
}

func TestPoliciesAndRevisions(t *testing.T) {
	r := newRig(t)
	r.setPolicy("baseline", everywhere)
	r.setPolicy("baseline", "clusters: {all: true}, tls: {minVersion: VersionTLS13}")
	r.setPolicy("strict", inProd)

	names := func(request *api.ListPoliciesRequest) ([]string, string) {
		list := call(r, r.client.ListPolicies, request)
		return each(list.GetPolicies(), (*api.PolicyStatus).GetName), list.GetNextPageToken()
	}
	got, token := names(&api.ListPoliciesRequest{PageSize: 1})
	assert.Equal(t, []string{"baseline"}, got)
	got, token = names(&api.ListPoliciesRequest{PageSize: 1, PageToken: token})
	assert.Equal(t, []string{"strict"}, got)
	assert.Empty(t, token)
	got, _ = names(&api.ListPoliciesRequest{Search: "LINE"})
	assert.Equal(t, []string{"baseline"}, got)

	assert.Contains(t, call(r, r.client.GetRevision, &api.GetRevisionRequest{Policy: "baseline"}).GetYaml(), "VersionTLS13")
	assert.Contains(t, call(r, r.client.GetRevision, &api.GetRevisionRequest{Policy: "baseline", Number: 1}).GetYaml(), "VersionTLS12")
	diff := func(from, to uint32) string {
		return call(r, r.client.DiffRevisions, &api.DiffRevisionsRequest{Policy: "baseline", From: from, To: to}).GetDiff()
	}
	assert.Regexp(t, `(?m)^-.*VersionTLS12\n\+.*VersionTLS13`, diff(0, 0))
	assert.Regexp(t, `(?m)^-.*VersionTLS13\n\+.*VersionTLS12`, diff(2, 1))
	assert.Contains(t, diff(0, 1), "+kind: FleetPolicy")
	assert.Empty(t, diff(2, 2))
	refused(r, r.client.DiffRevisions, &api.DiffRevisionsRequest{Policy: "baseline", From: 9}, codes.NotFound, "no revision 9 of policy baseline")
	refused(r, r.client.ListRevisions, &api.ListRevisionsRequest{Policy: "other"}, codes.NotFound, `no policy named "other"`)

	require.NoError(t, r.fleet.DeletePolicy(r.ctx, "operator", "baseline"))
	refused(r, r.client.GetPolicy, &api.GetPolicyRequest{Name: "baseline"}, codes.NotFound, `no policy named "baseline"`)
	refused(r, r.client.GetRevision, &api.GetRevisionRequest{Policy: "baseline"}, codes.NotFound, "no revision of policy baseline is in force")
	assert.Len(t, call(r, r.client.ListRevisions, &api.ListRevisionsRequest{Policy: "baseline"}).GetRevisions(), 2)
}
