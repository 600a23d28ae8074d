package engine

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	psaapi "k8s.io/pod-security-admission/api"
	psapolicy "k8s.io/pod-security-admission/policy"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/document"
)

var podSecurityEvaluator = sync.OnceValues(func() (psapolicy.Evaluator, error) {
	return psapolicy.NewEvaluator(psapolicy.DefaultChecks(), nil)
})

// podSecurityCheck holds pods, or the templates of workloads, to a Pod Security Standard with Kubernetes' own checks.
type podSecurityCheck struct {
	evaluator psapolicy.Evaluator
	standard  psaapi.LevelVersion
	covers    []registrationv1.RuleWithOperations
}

func compilePodSecurity(source *api.PodSecurity, path *field.Path) (check, field.ErrorList) {
	c := &podSecurityCheck{
		standard: psaapi.LevelVersion{Level: psaapi.Level(source.Level), Version: psaapi.LatestVersion()},
		covers:   []registrationv1.RuleWithOperations{writesTo("", "pods", "pods/ephemeralcontainers")},
	}
	errs := oneOf(path.Child("level"), c.standard.Level, psaapi.LevelPrivileged, psaapi.LevelBaseline, psaapi.LevelRestricted)
	var err error
	if source.Version != "" {
		if c.standard.Version, err = psaapi.ParseVersion(source.Version); err != nil {
			errs = append(errs, field.Invalid(path.Child("version"), source.Version, "must be latest or a minor version such as v1.34"))
		}
	}
	if c.evaluator, err = podSecurityEvaluator(); err != nil {
		errs = append(errs, field.InternalError(path, err))
	}
	if c.standard.Level == psaapi.LevelPrivileged {
		c.covers = nil
	}
	return c, errs
}

func (c *podSecurityCheck) forTemplates() *podSecurityCheck {
	templates := *c
	if c.covers != nil {
		templates.covers = writesToWorkloads()
	}
	return &templates
}

func (c *podSecurityCheck) resources() []registrationv1.RuleWithOperations { return c.covers }

func (c *podSecurityCheck) evaluate(e *evaluation) {
	path := templatePath(e.request.Resource.Resource)
	current, previous := e.request.Object.At(path...), e.request.OldObject.At(path...)
	if current == nil || previous != nil && sameSecurityFields(current, previous) {
		return
	}
	newCode := previous != nil && runsNewCode(current, previous)
	if newCode {
		previous = nil
	}
	failures, err := c.failures(current, previous)
	if err != nil {
		e.fail(err)
		return
	}
	if result := psapolicy.AggregateCheckResults(failures); !result.Allowed {
		subject := "the pod"
		if len(path) > 0 {
			subject = strings.Join(path, ".")
		}
		if newCode {
			subject += " would run a new image or container, and"
		}
		e.violate(fmt.Sprintf("%s violates PodSecurity %q: %s; change that or ask for an exception", subject, c.standard, result.ForbiddenDetail()))
	}
}

// runsNewCode reports whether an update adds a container or changes an image. Old violations then count too, as in
// Kubernetes' own admission, or whoever may edit a privileged pod could run anything in it.
func runsNewCode(current, previous *document.Value) bool {
	type code struct{ container, image string }
	ran := map[code]bool{}
	for container := range containersOf(previous.Get("spec")) {
		ran[code{container.Get("name").Text(), container.Get("image").Text()}] = true
	}
	for container := range containersOf(current.Get("spec")) {
		if !ran[code{container.Get("name").Text(), container.Get("image").Text()}] {
			return true
		}
	}
	return false
}

func sameSecurityFields(a, b *document.Value) bool {
	return a.Get("spec").JSON() == b.Get("spec").JSON() && a.At("metadata", "annotations").JSON() == b.At("metadata", "annotations").JSON()
}

// failures returns the checks that current fails, but for what previous, which may be nil, failed already.
func (c *podSecurityCheck) failures(current, previous *document.Value) ([]psapolicy.CheckResult, error) {
	pod, err := readPod(current)
	if err != nil {
		return nil, err
	}
	failures := slices.DeleteFunc(c.run(pod), func(result psapolicy.CheckResult) bool { return result.Allowed })
	if len(failures) == 0 || previous == nil {
		return failures, nil
	}
	oldPod, err := readPod(previous)
	if err != nil {
		return nil, err
	}
	return c.newFailures(pod, oldPod), nil
}

func (c *podSecurityCheck) run(pod *corev1.PodTemplateSpec) []psapolicy.CheckResult {
	return c.evaluator.EvaluatePod(c.standard, &pod.ObjectMeta, &pod.Spec)
}

// newFailures compares container by container, because some checks name only the worst offenders and would let an
// old container hide a new one.
func (c *podSecurityCheck) newFailures(pod, oldPod *corev1.PodTemplateSpec) (added []psapolicy.CheckResult) {
	seen := map[psapolicy.CheckResult]bool{}
	compare := func(part, oldPart *corev1.PodTemplateSpec) {
		before := c.run(oldPart)
		for i, result := range c.run(part) {
			if !result.Allowed && !seen[result] && (before[i].Allowed || saysMore(result.ForbiddenDetail, before[i].ForbiddenDetail)) {
				added, seen[result] = append(added, result), true
			}
		}
	}
	compare(withoutContainers(pod), withoutContainers(oldPod))
	oldContainers := map[string][]corev1.Container{}
	for _, container := range oldPod.Spec.Containers {
		oldContainers[container.Name] = []corev1.Container{container}
	}
	for i, container := range pod.Spec.Containers {
		compare(withOnly(pod, pod.Spec.Containers[i:i+1]), withOnly(oldPod, oldContainers[container.Name]))
	}
	return added
}

func withoutContainers(pod *corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	part := *pod
	part.Spec.Containers = nil
	return &part
}

// withOnly keeps some containers and what they inherit. It drops the pod's lists, which would make comparing quadratic.
func withOnly(pod *corev1.PodTemplateSpec, containers []corev1.Container) *corev1.PodTemplateSpec {
	part := &corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{}}, Spec: pod.Spec}
	part.Spec.Containers, part.Spec.Volumes = containers, nil
	if pod.Spec.SecurityContext != nil {
		inherited := *pod.Spec.SecurityContext
		inherited.Sysctls, part.Spec.SecurityContext = nil, &inherited
	}
	for _, container := range containers {
		key := corev1.SeccompContainerAnnotationKeyPrefix + container.Name
		if profile, ok := pod.Annotations[key]; ok {
			part.Annotations[key] = profile
		}
	}
	return part
}

// saysMore tells a new offence from a partial fix. A check gives its findings only as a sentence, which lists the
// offending fields and values, so a fix leaves no word that was not there before, plurals aside.
func saysMore(detail, oldDetail string) bool {
	separator := func(r rune) bool { return r == ' ' || r == ',' || r == ';' }
	old := map[string]bool{}
	for word := range strings.FieldsFuncSeq(oldDetail, separator) {
		old[strings.TrimSuffix(word, "s")] = true
	}
	return slices.ContainsFunc(strings.FieldsFunc(detail, separator), func(word string) bool { return !old[strings.TrimSuffix(word, "s")] })
}

func writesToWorkloads() []registrationv1.RuleWithOperations {
	return []registrationv1.RuleWithOperations{
		writesTo("", "podtemplates", "replicationcontrollers"),
		writesTo("apps", "daemonsets", "deployments", "replicasets", "statefulsets"),
		writesTo("batch", "cronjobs", "jobs"),
	}
}

// templatePath leads to the metadata and spec of a Pod, or of a workload's pods.
func templatePath(resource string) []string {
	switch resource {
	case "pods":
		return nil
	case "podtemplates":
		return []string{"template"}
	case "cronjobs":
		return []string{"spec", "jobTemplate", "spec", "template"}
	}
	return []string{"spec", "template"}
}
