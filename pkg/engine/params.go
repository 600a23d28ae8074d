package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// In the words of k8s.io/apiserver/pkg/admission/plugin/policy/generic.
var (
	errNoParams         = errors.New("failed to configure binding: no params found for policy binding with `Deny` parameterNotFoundAction")
	errNamespacedParams = errors.New("failed to configure binding: cannot use namespaced paramRef in policy binding that matches cluster-scoped resources")
)

// params are the documents that a binding's paramRef chooses.
type params struct {
	// byNamespace has only the key "" unless perNamespace is set.
	byNamespace map[string][]*document.Value
	// perNamespace: each request has the parameters of its own namespace.
	perNamespace bool
	required     bool
}

func validateParamKind(kind *registrationv1.ParamKind, path *field.Path) (errs field.ErrorList) {
	if version, err := schema.ParseGroupVersion(kind.APIVersion); err != nil || len(validation.IsDNS1035Label(version.Version)) > 0 {
		errs = append(errs, field.Invalid(path.Child("apiVersion"), kind.APIVersion, "must be a version such as v1 or example.com/v1"))
	}
	if len(validation.IsDNS1035Label(strings.ToLower(kind.Kind))) > 0 {
		errs = append(errs, field.Invalid(path.Child("kind"), kind.Kind, "must be a kind such as ConfigMap"))
	}
	return errs
}

// compileParams returns nil if the policy takes no parameters: Kubernetes then ignores the reference.
func compileParams(kind *registrationv1.ParamKind, ref *registrationv1.ParamRef, candidates []*standardDocument, path *field.Path) (*params, field.ErrorList) {
	selector, errs := compileSelector(ref.Selector, path.Child("selector"))
	if (ref.Name == "") == (ref.Selector == nil) {
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, "give exactly one of name and selector"))
	}
	action := path.Child("parameterNotFoundAction")
	if ref.ParameterNotFoundAction == nil {
		return nil, append(errs, field.Required(action, "give Deny or Allow"))
	}
	errs = append(errs, oneOf(action, *ref.ParameterNotFoundAction, registrationv1.DenyAction, registrationv1.AllowAction)...)
	if kind == nil {
		return nil, errs
	}
	// With no cluster to ask, the documents have to tell whether their kind is namespaced.
	namespaced := ref.Namespace != "" || kind.APIVersion == "v1" && (kind.Kind == "ConfigMap" || kind.Kind == "Secret") ||
		slices.ContainsFunc(candidates, func(d *standardDocument) bool { return d.namespace != "" })
	p := &params{
		byNamespace:  map[string][]*document.Value{},
		perNamespace: namespaced && ref.Namespace == "",
		required:     *ref.ParameterNotFoundAction == registrationv1.DenyAction,
	}
	for _, d := range candidates {
		switch namespace := cmp.Or(d.namespace, ref.Namespace, metav1.NamespaceDefault); {
		case ref.Name != "" && d.name != ref.Name, selector != nil && !selector.Matches(labelsOf(d.json)):
		case p.perNamespace:
			p.byNamespace[namespace] = append(p.byNamespace[namespace], d.in(namespace))
		case ref.Namespace == "" || ref.Namespace == namespace:
			p.byNamespace[""] = append(p.byNamespace[""], d.in(ref.Namespace))
		}
	}
	return p, errs
}

// in returns a parameter document as it reads in a namespace, which it gets if it names none.
func (d *standardDocument) in(namespace string) *document.Value {
	if d.namespace != "" || namespace == "" {
		return d.json
	}
	if d.placed[namespace] == nil {
		object, _ := d.json.Interface().(map[string]any)
		placed := unstructured.Unstructured{Object: object}
		placed.SetNamespace(namespace)
		text, _ := json.Marshal(placed.Object) // It was decoded from JSON.
		d.placed[namespace], _ = document.Parse(string(text))
	}
	return d.placed[namespace]
}

// of returns the parameters for a request in a namespace. The policy is evaluated once for each.
func (p *params) of(namespace string) ([]*document.Value, error) {
	switch {
	case !p.perNamespace:
		namespace = ""
	case namespace == "":
		return nil, errNamespacedParams
	}
	found := p.byNamespace[namespace]
	if len(found) == 0 && p.required {
		return nil, errNoParams
	}
	return found, nil
}

// onlyParams returns the one document that all of a policy's bindings choose, or nil.
func onlyParams(checks []*celCheck) (only *document.Value) {
	for _, c := range checks {
		if c.params == nil {
			return nil
		}
		for _, documents := range c.params.byNamespace {
			for _, d := range documents {
				if only != nil && d != only {
					return nil
				}
				only = d
			}
		}
	}
	return only
}
