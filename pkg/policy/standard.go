package policy

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

const (
	admissionPolicyKind  = "ValidatingAdmissionPolicy"
	admissionBindingKind = "ValidatingAdmissionPolicyBinding"
)

// OwnerAnnotation on a standard document names the FleetPolicy that it belongs to.
const OwnerAnnotation = "hookfleet.dev/policy"

func groupOf(d *manifest.Document) string {
	group, _, _ := strings.Cut(d.APIVersion, "/")
	return group
}

func isAdmission(d *manifest.Document, kind string) bool {
	return groupOf(d) == admissionv1.GroupName && d.Kind == kind
}

// cleanStandard checks a standard document, and removes from it what a server or a tool added, so that the same
// content is stored the same way wherever it came from.
func cleanStandard(d *manifest.Document) manifest.Problems {
	var problems manifest.Problems
	switch {
	case isAdmission(d, admissionPolicyKind):
		d.Root.Delete("status")
		problems = d.Conform(d.Root, "", reflect.TypeFor[admissionv1.ValidatingAdmissionPolicy](), asWritten)
		dropNulls(d.Root)
		dropSpecDefaults(d.Root.Get("spec"))
		d.Root.Get("metadata").Delete("namespace") // The API server, too, ignores it on a cluster-scoped kind.
	case isAdmission(d, admissionBindingKind):
		problems = d.Conform(d.Root, "", reflect.TypeFor[admissionv1.ValidatingAdmissionPolicyBinding](), asWritten)
		dropNulls(d.Root)
		dropMatchDefaults(d.Root.Get("spec", "matchResources"))
		dropEmpty(d.Root.Get("spec"), "matchResources")
		d.Root.Get("metadata").Delete("namespace")
	case d.APIVersion == "v1" && d.Kind == "ConfigMap":
		problems = d.Conform(d.Root, "", reflect.TypeFor[corev1.ConfigMap](), asWritten)
	default:
		if metadata := d.Root.Get("metadata"); metadata != nil {
			problems = d.Conform(metadata, "metadata", reflect.TypeFor[metav1.ObjectMeta](), asWritten)
		}
		problems = append(problems, ambiguousScalars(d, d.Root, "")...)
	}
	metadata := d.Root.Get("metadata")
	metadata.Delete("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
	metadata.Get("annotations").Delete(corev1.LastAppliedConfigAnnotation, OwnerAnnotation)
	dropEmpty(metadata, "annotations", "labels")
	return problems
}

// dropSpecDefaults removes what the API server fills into the spec of a ValidatingAdmissionPolicy.
func dropSpecDefaults(spec *manifest.Node) {
	dropDefault(spec, "failurePolicy", string(admissionv1.Fail))
	dropMatchDefaults(spec.Get("matchConstraints"))
}

func dropMatchDefaults(match *manifest.Node) {
	dropDefault(match, "matchPolicy", string(admissionv1.Equivalent))
	dropEmpty(match, "namespaceSelector", "objectSelector")
	for _, rule := range slices.Concat(match.ItemsAt("resourceRules"), match.ItemsAt("excludeResourceRules")) {
		dropDefault(rule, "scope", string(admissionv1.AllScopes))
	}
}

func dropDefault(n *manifest.Node, key, value string) {
	if n.TextAt(key) == value {
		n.Delete(key)
	}
}

func dropEmpty(n *manifest.Node, keys ...string) {
	for _, key := range keys {
		if n.Get(key).IsEmpty() {
			n.Delete(key)
		}
	}
}

// dropNulls removes fields without a value, but for labels, where Kubernetes reads none as empty text.
func dropNulls(n *manifest.Node) {
	n.Fields = slices.DeleteFunc(n.Fields, func(f manifest.Field) bool { return f.Value.Kind == manifest.Null })
	for _, f := range n.Fields {
		if f.Name != "matchLabels" {
			dropNulls(f.Value)
		}
	}
	for _, item := range n.Items {
		dropNulls(item)
	}
}

var versionLike = regexp.MustCompile(`^[1-9]\d*\.\d*[1-9]0+$`)

// ambiguousScalars refuses what may be meant as text but is not read so, in a parameter object. No schema tells
// whether its `no` is a country or its 1.10 a version, and the wrong guess would change verdicts.
func ambiguousScalars(d *manifest.Document, n *manifest.Node, at string) manifest.Problems {
	var problems manifest.Problems
	refuse := func(line int, at, text, literal string) {
		problems = append(problems, manifest.Problem{File: d.File, Line: line, Field: strings.TrimPrefix(at, "."),
			Message: fmt.Sprintf("unquoted %s is read as %s; write %q for text, or %s", text, literal, text, literal)})
	}
	if n.Kind == manifest.Bool && !strings.EqualFold(n.Text, n.Literal) ||
		n.Kind == manifest.Number && (versionLike.MatchString(n.Text) || hasLeadingZero(n.Text)) {
		refuse(n.Line, at, n.Text, n.Literal)
	}
	for i, item := range n.Items {
		problems = append(problems, ambiguousScalars(d, item, fmt.Sprintf("%s[%d]", at, i))...)
	}
	for _, f := range n.Fields {
		if f.Name != f.Text {
			refuse(f.Value.Line, at+"."+f.Text, f.Text, f.Name)
		}
		problems = append(problems, ambiguousScalars(d, f.Value, at+"."+f.Text)...)
	}
	return problems
}

// compareStandard orders policies, then bindings, then parameters, each by name. Helm, Kustomize and folders all
// reorder documents, and that must not make a new revision.
func compareStandard(a, b *manifest.Document) int {
	rank := func(d *manifest.Document) int {
		return -slices.Index([]string{admissionBindingKind, admissionPolicyKind}, d.Kind)
	}
	return cmp.Or(
		cmp.Compare(rank(a), rank(b)),
		cmp.Compare(groupOf(a), groupOf(b)),
		cmp.Compare(a.Kind, b.Kind),
		cmp.Compare(a.Root.TextAt("metadata", "namespace"), b.Root.TextAt("metadata", "namespace")),
		cmp.Compare(a.Name(), b.Name()),
	)
}
