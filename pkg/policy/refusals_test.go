package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/policy"
)

func TestTheBuiltInPolicysNameIsTaken(t *testing.T) {
	_, err := policy.Parse("p.yaml", []byte(edit(t, cleanText(t), "name: baseline", "name: hookfleet")), policy.LoadOptions{})
	assert.ErrorContains(t, err, `metadata.name: invalid value: "hookfleet": this is the name of the policy that protects the agent's namespace`)
}

func TestARolloutHasAtMostTwentyWaves(t *testing.T) {
	withWaves := func(n int) error {
		text := "{apiVersion: hookfleet.dev/v1, kind: FleetPolicy, spec: {rollout: {waves: [" + strings.Repeat("{clusters: {all: true}},", n) + "]}}}"
		_, err := policy.Parse("p.yaml", []byte(text), policy.LoadOptions{Offline: true})
		return err
	}
	require.NoError(t, withWaves(20))
	assert.EqualError(t, withWaves(21), "p.yaml:1: spec.rollout.waves: too many: 21: must have at most 20 items")
}

func TestAChartMustBeRenderedFirst(t *testing.T) {
	inFolder(t, map[string]string{"chart/Chart.yaml": "apiVersion: v2", "chart/templates/policy.yaml": "{{ .Values.policy }}"})
	_, err := policy.Load([]string{"chart"}, nil, policy.LoadOptions{})
	assert.EqualError(t, err, "chart: this is a Helm chart; pipe the output of `helm template` into -f -")
}
