package engine

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// exceptions are a policy's, compiled.
type exceptions []struct{}

func compileExceptions(source []*api.Exception, _ []*rule, path *field.Path) (exceptions, field.ErrorList) {
	if len(source) > 0 {
		return nil, field.ErrorList{field.Forbidden(path, "not supported")}
	}
	return nil, nil
}

// of returns those that apply to a rule in a cluster, given the indexes of those that do not choose the cluster.
func (exceptions) of(*rule, []uint32) exceptions { return nil }

// excuse reports whether one of them covers the request.
func (exceptions) excuse(*evaluation) bool { return false }
