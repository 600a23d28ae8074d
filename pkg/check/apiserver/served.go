package apiserver

import (
	"cmp"
	"reflect"
	"slices"
	"sync"
)

// Served is a resource that a supported Kubernetes can serve by itself, with the Go type of its objects.
type Served struct {
	Resource
	Kind string
	Type reflect.Type
}

// AllServed returns them in order of group and version. Callers must not change the slice.
var AllServed = sync.OnceValue(func() (all []Served) {
	for kind, t := range builtInTypes() {
		resource, _ := BuiltInResource(kind)
		all = append(all, Served{resource, kind.Kind, t})
	}
	slices.SortFunc(all, func(a, b Served) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Version, b.Version), cmp.Compare(a.Kind, b.Kind))
	})
	return all
})
