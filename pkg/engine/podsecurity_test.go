package engine

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	psapolicy "k8s.io/pod-security-admission/policy"

	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/test/podfixtures"
)

// If a later release of the checks reads a field that readPod leaves out, its fixtures fail here.
func TestPodSecurityReadsAllThatTheChecksDo(t *testing.T) {
	evaluator, err := podSecurityEvaluator()
	require.NoError(t, err)
	for _, fixture := range podfixtures.Load(t, "*") {
		text, err := json.Marshal(fixture.Pod)
		require.NoError(t, err)
		parsed, err := document.Parse(string(text))
		require.NoError(t, err)
		c := podSecurityCheck{evaluator: evaluator, standard: fixture.Standard}
		failures, err := c.failures(parsed, nil)
		require.NoError(t, err)

		want := psapolicy.AggregateCheckResults(evaluator.EvaluatePod(fixture.Standard, &fixture.Pod.ObjectMeta, &fixture.Pod.Spec))
		require.Equal(t, want, psapolicy.AggregateCheckResults(failures), fixture.Name)
	}
}

func TestPodSecurityChecksEveryKindOfContainer(t *testing.T) {
	set := railSet(t, `podSecurity: {level: baseline, version: v1.34}`, Options{})
	const (
		bad  = `[{name: shell, securityContext: {privileged: true}}]`
		want = `the pod violates PodSecurity "baseline:v1.34": privileged (container "shell" must not set securityContext.privileged=true); ` +
			`change that or ask for an exception`
	)
	for _, request := range []railRequest{
		{resource: "pods", object: `{spec: {containers: ` + bad + `}}`},
		{resource: "pods", object: `{spec: {initContainers: ` + bad + `}}`},
	} {
		assert.Equal(t, want, request.messages(t, set))
	}
	ephemeral := railRequest{resource: "pods/ephemeralcontainers", object: `{spec: {ephemeralContainers: ` + bad + `}}`, oldObject: `{spec: {}}`}
	assert.Equal(t, "the pod would run a new image or container, and"+want[len("the pod"):], ephemeral.messages(t, set))
}

func TestPodSecurityOnlyWarnsAboutTemplates(t *testing.T) {
	set := railSet(t, `podSecurity: {level: baseline}`, Options{})
	const template = `{template: {spec: {hostPID: true}}}`
	for path, request := range map[string]railRequest{
		"template":                       {resource: "podtemplates", object: template},
		"spec.template":                  {resource: "deployments.apps", object: `{spec: ` + template + `}`},
		"spec.jobTemplate.spec.template": {resource: "cronjobs.batch", object: `{spec: {jobTemplate: {spec: ` + template + `}}}`},
	} {
		assert.Equal(t, path+` violates PodSecurity "baseline:latest": host namespaces (hostPID=true); change that or ask for an exception`, request.messages(t, set))
		result := request.review(t, set)
		assert.Equal(t, Warned, result.Verdict())
	}
	for _, scope := range set.Scopes() {
		assert.Equal(t, scope.Rules[0].Resources[0] == "pods", scope.Hook == HookClosed, "only pods may fail closed")
	}
	assert.Empty(t, railRequest{resource: "replicationcontrollers", object: `{spec: {}}`}.messages(t, railSet(t, `podSecurity: {level: restricted}`, Options{})))
}

func TestPodSecurityDeniesOnlyWhatAnUpdateAdds(t *testing.T) {
	set := railSet(t, `podSecurity: {level: restricted}`, Options{})
	const (
		locked = `allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}`
		root   = `containers: [{name: app, securityContext: {runAsNonRoot: false}}]`
		caps   = `containers: [{name: app, securityContext: {capabilities: {add: [%s]}}}]`
	)
	for _, c := range []struct{ name, before, after, want string }{
		{"nothing", root, root, ""},
		{"another field", root, root + `, activeDeadlineSeconds: 1`, ""},
		{"a partial fix", `hostPID: true, hostIPC: true, volumes: [{name: a, nfs: {}}, {name: b, hostPath: {}}]`, `hostPID: true, volumes: [{name: a, nfs: {}}]`, ""},
		{"a dropped capability", fmt.Sprintf(caps, "BPF, NET_RAW"), fmt.Sprintf(caps, "BPF"), ""},
		{"a good container, which shares what the pod has", root, root + `, ephemeralContainers: [{name: debug, securityContext: {runAsNonRoot: true, ` + locked + `}}]`, `"app" must`},
		{"a new image", `hostPID: true, containers: [{name: app, image: a}]`, `hostPID: true, containers: [{name: app, image: b}]`, "new image"},
		{"a new image for an init container", `initContainers: [{name: app, image: a}]`, `initContainers: [{name: app, image: b}]`, "new image"},
		{"another capability", fmt.Sprintf(caps, "BPF"), fmt.Sprintf(caps, "BPF, NET_RAW"), `must not include "BPF", "NET_RAW"`},
		{"another host namespace", `hostPID: true`, `hostPID: true, hostIPC: true`, `: host namespaces (hostPID=true, hostIPC=true);`},
		{
			"an offence that an old one would hide",
			`containers: [{name: a, securityContext: {runAsNonRoot: false}}, {name: b, securityContext: {runAsNonRoot: true}}]`,
			`containers: [{name: a, securityContext: {runAsNonRoot: false}}, {name: b}]`,
			`: runAsNonRoot != true (pod or container "b" must set securityContext.runAsNonRoot=true);`,
		},
	} {
		got := railRequest{resource: "pods", oldObject: `{spec: {` + c.before + `}}`, object: `{spec: {` + c.after + `}}`}.messages(t, set)
		assert.Equal(t, c.want == "", got == "", "%s: %s", c.name, got)
		assert.Contains(t, got, c.want, c.name)
	}
}

func TestPodSecurityRefusesAPodOfTooManyParts(t *testing.T) {
	pod, err := document.Parse(`{"spec":{"volumes":[{}],"containers":[{}` + strings.Repeat(",{}", maxPodParts-1) + `]}}`)
	require.NoError(t, err)
	_, err = readPod(pod)
	assert.ErrorContains(t, err, "100001 containers and volumes, and the limit is 100000")
}

func TestPodSecurityFailsOnAnUnreadableSecurityContext(t *testing.T) {
	set := railSet(t, `podSecurity: {level: baseline}`, Options{})
	result := railRequest{resource: "pods", object: `{spec: {containers: [{name: app, securityContext: {privileged: "true"}}]}}`}.review(t, set)
	assert.Contains(t, result.Message(), `read the securityContext of container "app"`)
}

func BenchmarkPodGuardRails(b *testing.B) {
	container := `{name: app, image: "example.com/app:1", ports: [{containerPort: 80}], livenessProbe: {httpGet: {port: 80}},
  securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, readOnlyRootFilesystem: true}}`
	pod := railRequest{resource: "pods", namespace: "team-a", object: `{metadata: {annotations: {a: b}}, spec: {
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}},
  volumes: [{name: a, emptyDir: {}}, {name: b, projected: {}}], containers: [` + container + `, ` + container + `]}}`}
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: pod.admissionRequest(b)})
	require.NoError(b, err)
	body = append([]byte(`{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview",`), body[1:]...)
	for _, rail := range []string{`podSecurity: {level: restricted}`, `destinations: {}`, `protect: {namespaces: [infra]}`} {
		set := railSet(b, rail, Options{})
		b.Run(rail, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				request, err := ParseReview(body)
				if err != nil || len(set.Review(b.Context(), request, AllHooks).Violations) > 0 {
					b.Fatal("not admitted", err)
				}
				request.Release()
			}
		})
	}
}
