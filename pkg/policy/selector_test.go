package policy_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestParsedSelectorsChooseAsKubectlsDo(t *testing.T) {
	cluster := policy.ClusterLabels("member-1", map[string]string{"env": "prod", "hookfleet.dev/cluster": "member-2"})
	for text, want := range map[string]bool{
		"env=prod": true, "env==dev": false, "env=dev,env=prod": false, "ring!=canary": true, "env in (dev, prod)": true, "env notin (prod)": false,
		"env": true, "!env": false, "env=": false, "hookfleet.dev/cluster=member-1": true, "hookfleet.dev/cluster=member-2": false,
	} {
		parsed, err := policy.ParseSelector(text)
		require.NoError(t, err, text)
		selector, err := policy.Selector(parsed)
		require.NoError(t, err, text)
		assert.Equal(t, want, selector.Matches(cluster), text)
	}
	for _, text := range []string{"", " ", "size>3", "a b"} {
		_, err := policy.ParseSelector(text)
		assert.Error(t, err, text)
	}
}

func TestEmptySelectorChoosesNothing(t *testing.T) {
	for _, empty := range []*api.ClusterSelector{nil, {}} {
		selector, err := policy.Selector(empty)
		require.NoError(t, err)
		assert.False(t, selector.Matches(policy.ClusterLabels("a", nil)))
	}
}

func TestSkippedExceptions(t *testing.T) {
	p := &api.Policy{Spec: &api.PolicySpec{Exceptions: []*api.Exception{
		{},
		{Clusters: &api.ClusterSelector{MatchLabels: map[string]string{"env": "dev"}}},
		{Clusters: &api.ClusterSelector{MatchLabels: map[string]string{"env": "prod"}}},
	}}}
	assert.Equal(t, []uint32{1}, policy.SkippedExceptions(p, policy.ClusterLabels("a", map[string]string{"env": "prod"})))
}
