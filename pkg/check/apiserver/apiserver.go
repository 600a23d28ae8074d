// Package apiserver does to a manifest what kube-apiserver does before validating admission, as far as that needs no
// cluster: it finds the resource, decodes, and applies defaults. Kubernetes publishes no library of its defaults, so
// they are restated here, and a test compares them with a real API server's.
package apiserver

import (
	"cmp"
	"encoding/json"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

// Stand-ins for what the API server makes up.
const (
	generatedSuffix = "xxxxx"
	generatedUID    = "00000000-0000-4000-8000-000000000000"
)

// Options describe the request that carries a manifest.
type Options struct {
	// Namespace is for namespaced objects that name none. It defaults to "default".
	Namespace string
	// Create adds what happens on creation only: status is reset, and the default admission plugins run.
	Create bool
	// Now is the creation time.
	Now time.Time
	// DropUnknownFields does that instead of refusing them.
	DropUnknownFields bool
}

// Object is a manifest as validating admission sees it.
type Object struct {
	Kind            schema.GroupVersionKind
	Resource        Resource
	Namespace, Name string
	JSON            []byte
	// Guessed says that no CustomResourceDefinition was known, so Resource is a guess and JSON has no defaults.
	Guessed bool
}

// IsBuiltIn reports whether Decode can do without definitions for a document.
func IsBuiltIn(d *manifest.Document) bool {
	return builtInTypes()[schema.FromAPIVersionAndKind(d.APIVersion, d.Kind)] != nil
}

// Decode turns a manifest into an object. It may be called concurrently, and on nil definitions.
func (defs Definitions) Decode(d *manifest.Document, opts Options) (*Object, manifest.Problems) {
	o := &Object{Kind: schema.FromAPIVersionAndKind(d.APIVersion, d.Kind)}
	if o.Kind.Version == "" {
		return nil, manifest.Problems{d.Problem("apiVersion", "must be GROUP/VERSION or v1, not %q", d.APIVersion)}
	}
	t := builtInTypes()[o.Kind]
	if t == nil {
		return defs.decodeCustom(d, o, opts)
	}
	if problems := d.Conform(d.Root, "", t, manifest.Leniency{UnknownFields: opts.DropUnknownFields}); len(problems) > 0 {
		return nil, problems
	}
	value := reflect.New(t)
	object := value.Interface().(metav1.Object)
	if err := kjson.Unmarshal(d.Root.JSON(), object); err != nil {
		return nil, manifest.Problems{d.Problem("", "%v", err)}
	}
	o.Resource, _ = BuiltInResource(o.Kind)
	o.identify(object, opts)
	applyDefaults(value)
	if opts.Create {
		prepareForCreate(object)
	}
	return o.encode(d, object)
}

// identify settles the metadata of an object whose resource is known.
func (o *Object) identify(object metav1.Object, opts Options) {
	if o.Resource.Namespaced {
		o.Namespace = cmp.Or(object.GetNamespace(), opts.Namespace, metav1.NamespaceDefault)
	}
	if o.Name = object.GetName(); o.Name == "" && object.GetGenerateName() != "" {
		o.Name = object.GetGenerateName() + generatedSuffix
	}
	object.SetNamespace(o.Namespace)
	object.SetName(o.Name)
	if opts.Create {
		object.SetUID(generatedUID)
		object.SetCreationTimestamp(metav1.NewTime(opts.Now))
		object.SetResourceVersion("")
		object.SetGeneration(0)
		object.SetManagedFields(nil)
		object.SetDeletionTimestamp(nil)
		object.SetDeletionGracePeriodSeconds(nil)
	}
}

func (o *Object) encode(d *manifest.Document, object any) (*Object, manifest.Problems) {
	var err error
	if o.JSON, err = json.Marshal(object); err != nil {
		return nil, manifest.Problems{d.Problem("", "%v", err)}
	}
	return o, nil
}
