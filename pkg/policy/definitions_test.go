package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/policy"
)

const library = `apiVersion: admissionregistration.k8s.io/v1beta1
kind: ValidatingAdmissionPolicy
metadata: {name: replicas}
spec:
  paramKind: {apiVersion: example.com/v1, kind: Limit}
  matchConstraints:
    resourceRules:
    - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}
  validations:
  - expression: object.spec.replicas >= params.least && object.spec.replicas <= params.most
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: replicas}
spec:
  policyName: replicas
  validationActions: [Deny]
  paramRef: {name: usual, parameterNotFoundAction: Deny}
---
{apiVersion: example.com/v1, kind: Limit, metadata: {name: usual}, most: 5}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: limits.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Limit, plural: limits}
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        type: object
        properties: {least: {type: integer, default: 2}, most: {type: integer, default: 9}}
`

func TestADefinitionChecksAndDefaultsParameters(t *testing.T) {
	var notes []string
	opts := policy.LoadOptions{Offline: true, Note: func(note string) { notes = append(notes, note) }}
	got, err := policy.Parse("p.yaml", []byte(library), opts)
	require.NoError(t, err)
	assert.Regexp(t, "CustomResourceDefinition at p.yaml:22 is not installed", notes)

	spelledOut := edit(t, library[:strings.LastIndex(library, "---")], "most: 5", "most: 5, least: 2")
	want, err := policy.Parse("p.yaml", []byte(spelledOut), opts)
	require.NoError(t, err)
	requireSameBytes(t, want[0], got[0])

	_, err = policy.Parse("p.yaml", []byte(edit(t, library, "most: 5", "msot: 5")), opts)
	assert.EqualError(t, err, "p.yaml:20: msot: unknown field; the CustomResourceDefinition does not have it")
}
