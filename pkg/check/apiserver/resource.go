package apiserver

import "k8s.io/apimachinery/pkg/runtime/schema"

// Resource returns the resource of a kind, and whether the kind is built in or defined.
func (defs Definitions) Resource(kind schema.GroupVersionKind) (Resource, bool) {
	if def, known := defs[kind]; known {
		return def.resource, true
	}
	return BuiltInResource(kind)
}
