package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const celRails = `
  - name: in-v1
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [autoscaling], apiVersions: [v1], operations: [CREATE], resources: [horizontalpodautoscalers]}]
      validations: [{expression: "object.spec.targetCPUUtilizationPercentage <= 90", message: too busy}]
  - name: in-v2
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [autoscaling], apiVersions: [v2], operations: [CREATE], resources: [horizontalpodautoscalers]}]
      validations: [{expression: "object.spec.metrics[0].resource.target.averageUtilization >= 10", message: too idle}]
  - name: endless
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: ["*"]}]
        excludeResourceRules: [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [configmaps], resourceNames: [spared]}]
        objectSelector: {matchLabels: {errors: fail}}
      validations: [{expression: "ENDLESS"}]
  - name: endless-ignored
    failurePolicy: Ignore
    validate:
      matchConstraints:
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
        objectSelector: {matchLabels: {errors: ignore}}
      validations: [{expression: "ENDLESS"}]`

func TestCELRulesThroughAnAPIServer(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	member, dryRun := f.Members[0], metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	const endless = "[lists.range(5000)].all(l, l.all(a, l.all(b, l.all(c, a + b + c >= 0))))"
	f.setPolicy(t, guardRails(strings.ReplaceAll(celRails, "ENDLESS", endless)))

	t.Run("each rule sees the version that it names", func(t *testing.T) {
		for percent, want := range map[int32]string{50: "", 95: `rule "in-v1": too busy`, 5: `rule "in-v2": too idle`} {
			named := metav1.ObjectMeta{Name: "web"}
			_, asV1 := member.Dev.AutoscalingV1().HorizontalPodAutoscalers("default").Create(t.Context(), &autoscalingv1.HorizontalPodAutoscaler{
				ObjectMeta: named, Spec: autoscalingv1.HorizontalPodAutoscalerSpec{
					ScaleTargetRef: autoscalingv1.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"},
					MaxReplicas:    3, TargetCPUUtilizationPercentage: &percent,
				},
			}, dryRun)
			_, asV2 := member.Dev.AutoscalingV2().HorizontalPodAutoscalers("default").Create(t.Context(), &autoscalingv2.HorizontalPodAutoscaler{
				ObjectMeta: named, Spec: autoscalingv2.HorizontalPodAutoscalerSpec{
					ScaleTargetRef: autoscalingv2.CrossVersionObjectReference{APIVersion: "apps/v1", Kind: "Deployment", Name: "web"},
					MaxReplicas:    3, Metrics: []autoscalingv2.MetricSpec{{Type: autoscalingv2.ResourceMetricSourceType, Resource: &autoscalingv2.ResourceMetricSource{
						Name: corev1.ResourceCPU, Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: &percent},
					}}},
				},
			}, dryRun)
			for _, err := range []error{asV1, asV2} {
				if want == "" {
					assert.NoError(t, err)
				} else if assert.ErrorContains(t, err, want) {
					assert.Equal(t, 1, strings.Count(err.Error(), `rule "`), err.Error())
				}
			}
		}
	})

	t.Run("a runaway expression ends under its failure policy", func(t *testing.T) {
		require.ErrorContains(t, writeConfigMap(t, member.Dev, "default", map[string]string{"errors": "fail"}), "actual cost limit exceeded")
		require.NoError(t, writeConfigMap(t, member.Dev, "default", map[string]string{"errors": "ignore"}))
		require.True(t, member.Agent.Running())
	})

	t.Run("what a rule excludes needs no agent", func(t *testing.T) {
		member.Agent.Kill()
		labels := map[string]string{"errors": "fail"}
		require.ErrorContains(t, writeConfigMap(t, member.Dev, "default", labels), "failed calling webhook")
		_, err := member.Dev.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "spared", Labels: labels}}, dryRun)
		require.NoError(t, err)
	})
}
