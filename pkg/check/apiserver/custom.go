package apiserver

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

// Definitions holds what CustomResourceDefinitions say of their kinds.
type Definitions map[schema.GroupVersionKind]definition

type definition struct {
	resource  Resource
	schema    *structural.Structural // nil for none
	hasStatus bool
}

// Add learns from an object if it is a CustomResourceDefinition.
func (defs Definitions) Add(o *Object) error {
	if o.Kind != apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition") {
		return nil
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := json.Unmarshal(o.JSON, &crd); err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		groupVersion := schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}
		shape, err := structuralSchema(version.Schema)
		if err != nil {
			return fmt.Errorf("the schema of version %s: %w", version.Name, err)
		}
		defs[groupVersion.WithKind(crd.Spec.Names.Kind)] = definition{
			resource:  Resource{groupVersion.WithResource(crd.Spec.Names.Plural), crd.Spec.Scope != apiextensionsv1.ClusterScoped},
			schema:    shape,
			hasStatus: version.Subresources != nil && version.Subresources.Status != nil,
		}
	}
	return nil
}

func structuralSchema(validation *apiextensionsv1.CustomResourceValidation) (*structural.Structural, error) {
	if validation == nil || validation.OpenAPIV3Schema == nil {
		return nil, nil
	}
	var props apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(validation.OpenAPIV3Schema, &props, nil); err != nil {
		return nil, err
	}
	return structural.NewStructural(&props)
}

func (defs Definitions) decodeCustom(d *manifest.Document, o *Object, opts Options) (*Object, manifest.Problems) {
	def, known := defs[o.Kind]
	if !known && !opts.DropUnknownFields {
		if problems := refuseUnserved(d, o.Kind); problems != nil {
			return nil, problems
		}
	}
	if !known {
		if def.resource, known = BuiltInResource(o.Kind); !known {
			def.resource.Namespaced = d.Root.TextAt("metadata", "namespace") != "" || d.Kind == "Cluster" || !strings.Contains(d.Kind, "Cluster")
		}
	}
	o.Resource, o.Guessed = def.resource, !known

	var problems manifest.Problems
	if metadata := d.Root.Get("metadata"); metadata != nil {
		problems = d.Conform(metadata, "metadata", reflect.TypeFor[metav1.ObjectMeta](), manifest.Leniency{UnknownFields: opts.DropUnknownFields})
	}
	object, found := def.decode(d, opts)
	if problems = append(problems, found...); len(problems) > 0 {
		return nil, problems
	}
	if object.Object["metadata"] == nil {
		object.Object["metadata"] = map[string]any{}
	}
	if o.identify(object, opts); opts.Create {
		object.SetGeneration(1)
		if def.hasStatus {
			delete(object.Object, "status")
		}
	}
	return o.encode(d, object.Object)
}

// WithDefaults returns a document's canonical JSON, with the defaults of its kind's schema if that is known.
func (defs Definitions) WithDefaults(d *manifest.Document) ([]byte, manifest.Problems) {
	def, known := defs[schema.FromAPIVersionAndKind(d.APIVersion, d.Kind)]
	if !known {
		return d.Root.JSON(), nil
	}
	object, problems := def.decode(d, Options{})
	if len(problems) > 0 {
		return d.Root.JSON(), problems
	}
	text, _ := json.Marshal(object.Object) // It was decoded from JSON.
	root, err := manifest.ParseJSON(text)
	if err != nil {
		return d.Root.JSON(), manifest.Problems{d.Problem("", "with its schema's defaults: %v", err)}
	}
	return root.JSON(), nil
}

// decode prunes and defaults a custom resource by its schema.
func (def definition) decode(d *manifest.Document, opts Options) (*unstructured.Unstructured, manifest.Problems) {
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(d.Root.JSON()); err != nil {
		return nil, manifest.Problems{d.Problem("", "%v", err)}
	}
	if def.schema == nil {
		return object, nil
	}
	var problems manifest.Problems
	tracking := structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: !opts.DropUnknownFields}
	for _, path := range pruning.PruneWithOptions(object.Object, def.schema, true, tracking) {
		problems = append(problems, d.Problem(path, "unknown field; the CustomResourceDefinition does not have it"))
	}
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, def.schema)
	defaulting.Default(object.Object, def.schema)
	return object, problems
}
