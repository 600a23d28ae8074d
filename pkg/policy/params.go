package policy

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

// paramKinds returns the kinds that policies take as parameters. Those that Gatekeeper generates take its constraints.
func paramKinds(documents []*manifest.Document) map[admissionv1.ParamKind]bool {
	kinds := map[admissionv1.ParamKind]bool{}
	for _, d := range documents {
		if kind := d.Root.Get("spec", "paramKind"); kind != nil && isAdmission(d, admissionPolicyKind) {
			kinds[admissionv1.ParamKind{APIVersion: kind.TextAt("apiVersion"), Kind: kind.TextAt("kind")}] = true
		}
	}
	return kinds
}

// settleParameters does to parameter documents what `kubectl apply` would. The engine tells a kind's scope from
// whether its documents have a namespace, so where the scope is known they are made to agree with it.
func settleParameters(documents []*manifest.Document, definitions apiserver.Definitions) {
	bindingsPlace := slices.ContainsFunc(documents, func(d *manifest.Document) bool {
		return isAdmission(d, admissionBindingKind) && d.Root.TextAt("spec", "paramRef", "namespace") != ""
	})
	for _, d := range documents {
		metadata := d.Root.Get("metadata")
		if groupOf(d) == admissionv1.GroupName || metadata.IsEmpty() {
			continue
		}
		if !apiserver.IsBuiltIn(d) {
			dropNulls(d.Root)
		}
		switch resource, known := definitions.Resource(schema.FromAPIVersionAndKind(d.APIVersion, d.Kind)); {
		case !known:
		case !resource.Namespaced:
			metadata.Delete("namespace")
		case !bindingsPlace && metadata.TextAt("namespace") == "":
			metadata.SetText("namespace", metav1.NamespaceDefault)
		}
	}
}

// storedForm returns a standard document's canonical JSON. A parameter has the defaults that a cluster would store.
func storedForm(d *manifest.Document, definitions apiserver.Definitions) ([]byte, manifest.Problems) {
	if groupOf(d) == admissionv1.GroupName || !apiserver.IsBuiltIn(d) {
		return definitions.WithDefaults(d)
	}
	object, problems := definitions.Decode(d, apiserver.Options{})
	if len(problems) > 0 {
		return d.Root.JSON(), problems
	}
	root, err := manifest.ParseJSON(object.JSON)
	if err != nil {
		return d.Root.JSON(), manifest.Problems{d.Problem("", "with its defaults: %v", err)}
	}
	if d.Root.TextAt("metadata", "namespace") == "" {
		root.Get("metadata").Delete("namespace") // A binding gives it one.
	}
	return root.JSON(), nil
}
