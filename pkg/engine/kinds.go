package engine

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// compileCheck compiles the one kind of check that a guard rail holds.
func compileCheck(r *rule, rail *api.GuardRail, path *field.Path) (check, field.ErrorList) {
	if rail.GetValidate() != nil {
		return compileValidate(r, rail, path)
	}
	return nil, field.ErrorList{field.Required(path, "give one of protect, destinations, podSecurity and validate")}
}
