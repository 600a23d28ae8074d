package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/devfleet"
)

// Each rule can read only the version that it names.
const scalerRules = `
  - name: old-version
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [autoscaling], apiVersions: [v1], operations: [CREATE], resources: [horizontalpodautoscalers]}]
      validations: [{expression: object.spec.targetCPUUtilizationPercentage <= 80, message: is too hot}]
  - name: new-version
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [autoscaling], apiVersions: [v2], operations: [CREATE], resources: [horizontalpodautoscalers]}]
      validations: [{expression: "object.spec.metrics[0].resource.target.averageUtilization >= 20", message: is too cold}]
  - name: exact
    validate:
      matchConstraints:
        matchPolicy: Exact
        resourceRules: [{apiGroups: [autoscaling], apiVersions: [v1], operations: [CREATE], resources: [horizontalpodautoscalers]}]
      validations: [{expression: object.spec.targetCPUUtilizationPercentage != 50, message: is half}]`

func createScaler(version, namespace string, percent int) apiCall {
	target := `"targetCPUUtilizationPercentage":%d`
	if version == "v2" {
		target = `"metrics":[{"type":"Resource","resource":{"name":"cpu","target":{"type":"Utilization","averageUtilization":%d}}}]`
	}
	return apiCall(fmt.Sprintf(`POST /apis/autoscaling/%s/namespaces/%s/horizontalpodautoscalers {"metadata":{"name":"app"},`+
		`"spec":{"maxReplicas":2,"scaleTargetRef":{"apiVersion":"apps/v1","kind":"Deployment","name":"app"},`+target+`}}`, version, namespace, percent))
}

func otherVersionsAreConverted(t *testing.T, f fleet, member *devfleet.Member) {
	f.setPolicy(t, guardRails(scalerRules))
	// kube-system is on the floor, which has hooks of its own.
	for _, namespace := range []string{"default", "kube-system"} {
		for _, version := range []string{"v1", "v2"} {
			send := func(percent int) string {
				return fmt.Sprint(createScaler(version, namespace, percent).send(t, member.Dev, true))
			}
			require.Equal(t, "<nil>", send(60), "%s in %s", version, namespace)
			assert.Contains(t, send(90), "is too hot", "%s in %s", version, namespace)
			assert.Contains(t, send(10), "is too cold", "%s in %s", version, namespace)
			assert.Equal(t, version == "v1", strings.Contains(send(50), "is half"), "%s in %s", version, namespace)
		}
	}
}
