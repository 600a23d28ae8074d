package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/policy"
)

const oneRule = `apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: p}
spec:
  clusters: {all: true}
  guardRails:
  - name: r
    validate:
      matchConstraints: {resourceRules: [{operations: [CREATE], %s}]}
      variables: [{name: pod, expression: %q}]
      validations: [{expression: %q}]
`

func loadNoting(text string) (notes string, err error) {
	_, err = policy.Parse("p.yaml", []byte(text), policy.LoadOptions{Offline: true, Note: func(note string) { notes += note + "\n" }})
	return notes, err
}

func ruleOn(groups, versions, resources string) string {
	return fmt.Sprintf("apiGroups: [%s], apiVersions: [%s], resources: [%s]", groups, versions, resources)
}

func TestARuleThatMatchesNoRequestIsRefused(t *testing.T) {
	const deployments, pods = `write apiGroups: ["apps"], apiVersions: [v1], resources: [deployments]`, `write apiGroups: [""], apiVersions: [v1], resources: [pods]`
	for rule, want := range map[string]string{
		ruleOn("apps", "v1", "Deployment"):                    `p.yaml:9: spec.guardRails[0].validate.matchConstraints.resourceRules[0].resources[0]: "Deployment" matches no request; ` + deployments,
		ruleOn("apps", "v1", "deployment"):                    deployments,
		ruleOn(`""`, "v1", "pods, deployments"):               deployments,
		ruleOn("apps/v1", "v1", "deployments"):                deployments,
		ruleOn("apps", "apps/v1", "deployments"):              deployments,
		ruleOn("apps", "v1beta1", "deployments/scale"):        deployments,
		ruleOn("core", "v1", "pods"):                          pods,
		ruleOn("example.com", "v1", "Widget"):                 "in lower case",
		ruleOn("example.com", "example.com/v1", "widgets"):    "only the version",
		ruleOn(`"", apps`, "v1", "pods, deployments"):         "",
		ruleOn("extensions, apps", `"*"`, "deployments"):      "",
		ruleOn("serving.example.com", "v1", "services"):       "",
		ruleOn(`"*"`, `"*"`, `"*/*"`):                         "",
		ruleOn("apps", "v1", "resourcesofalaterkubernetes"):   "",
		ruleOn("apiregistration.k8s.io", "v1", "apiservices"): "",
	} {
		if _, err := loadNoting(fmt.Sprintf(oneRule, rule, "1", "true")); want == "" {
			assert.NoError(t, err, rule)
		} else {
			assert.ErrorContains(t, err, want, rule)
		}
	}

	notes, err := loadNoting(edit(t, library, "[deployments]", "[Deployment]"))
	require.NoError(t, err, "Kubernetes accepts it")
	assert.Contains(t, notes, `p.yaml:8: spec.matchConstraints.resourceRules[0].resources[0]: "Deployment" matches no request`)
}

func TestAFieldThatTheKindLacksIsNoted(t *testing.T) {
	for expression, want := range map[string]string{
		"object.spec.containers.size() > 0":                                    `p.yaml:11: spec.guardRails[0].validate.validations[0].expression: DeploymentSpec has no field "containers"`,
		"!has(variables.pod.hostNetwrok)":                                      `PodSpec has no field "hostNetwrok"; did you mean "hostNetwork"?`,
		"variables.pod.containers.all(c, c.imgae != '')":                       `Container has no field "imgae"; did you mean "image"?`,
		"variables.pod.?volumes.orValue([]).exists(v, v.?hostpath.hasValue())": `did you mean "hostPath"?`,
		"oldObject.spec.template.spec.containers[0].imge == ''":                `Container has no field "imge"`,
		"object.kind == 'x' && object.metadata.labels.anything == 'x'":         "",
		"has(object.spec.serviceName) || has(object.spec.strategy)":            "",
		"[{'a': 1}].all(object, object.a == 1)":                                "",
		"variables.pod.containers.all(i, c, c.image != '' && i < 9)":           "",
		"variables.pod.containers.all(c, c.resources.limits.memory != '')":     "",
	} {
		notes, err := loadNoting(fmt.Sprintf(oneRule, ruleOn("apps", "v1", "deployments, statefulsets"), "object.spec.template.spec", expression))
		require.NoError(t, err, expression)
		assert.Contains(t, notes, want, expression)
		assert.Equal(t, min(len(want), 1), strings.Count(notes, "\n"), "%s: %s", expression, notes)
	}
	for _, rule := range []string{ruleOn(`""`, "v1", "pods/exec"), ruleOn(`"", example.com`, "v1", "pods"), ruleOn(`""`, "v1", `"*"`)} {
		notes, err := loadNoting(fmt.Sprintf(oneRule, rule, "1", "has(object.command)"))
		require.NoError(t, err)
		assert.Empty(t, notes, rule)
	}
}

func TestAnExceptionThatHasEndedIsNoted(t *testing.T) {
	text := fmt.Sprintf(oneRule, ruleOn(`""`, "v1", "pods"), "1", "true") + "  exceptions: [{guardRail: r, namespaces: [a], owner: b, reason: c, expires: %s}]\n"
	notes, err := loadNoting(fmt.Sprintf(text, "2001-01-01"))
	require.NoError(t, err)
	assert.Equal(t, "p.yaml:12: spec.exceptions[0].expires: 2001-01-01 has passed, so this excuses nothing\n", notes)
	notes, _ = loadNoting(fmt.Sprintf(text, "2999-01-01"))
	assert.Empty(t, notes)
}
