package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// A client other than hubctl must not be able to store what hubctl would refuse.
func TestHubAndHubctlRefuseTheSamePolicies(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 0)
	config, err := hubclient.LoadConfig(f.ConfigPath())
	require.NoError(t, err)
	conn, err := config.Dial()
	require.NoError(t, err)
	defer conn.Close()

	all := &api.ClusterSelector{All: true}
	for field, spec := range map[string]*api.PolicySpec{
		"spec.clusters":              {},
		"spec.tls.cipherSuites[0]":   {Clusters: all, Tls: &api.TLS{CipherSuites: []string{"TLS_MADE_UP"}}},
		"spec.rollout.waves[0].soak": {Clusters: all, Rollout: &api.RolloutSpec{Waves: []*api.Wave{{Percent: 10, Soak: "soon"}}}},
		"spec.guardRails[0].action":  {Clusters: all, GuardRails: []*api.GuardRail{{Name: "a", Action: "Block", Destinations: &api.Destinations{}}}},
	} {
		bad := &api.Policy{Name: "bad", Spec: spec}
		_, err := api.NewAdminServiceClient(conn).SetPolicies(t.Context(), &api.SetPoliciesRequest{Changes: []*api.PolicyChange{{Policy: bad}}})
		assert.Equal(t, codes.InvalidArgument, status.Code(err), field)
		assert.ErrorContains(t, err, field)

		text, err := policy.YAML(bad)
		require.NoError(t, err)
		result := f.trySetPolicy(t, string(text))
		assert.Equal(t, 2, result.Code, field)
		assert.Regexp(t, `:\d+: \Q`+field+`\E: `, result.Stderr)
	}
	assert.NotContains(t, f.hubctl(t, "get", "policies"), "bad")
}
