package engine

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

func compileValidate(_ *rule, _ *api.GuardRail, path *field.Path) (check, field.ErrorList) {
	return nil, field.ErrorList{field.Forbidden(path.Child("validate"), "not supported")}
}

func compileDocuments(documents []string, _ []*rule) ([]*rule, field.ErrorList) {
	if len(documents) > 0 {
		return nil, field.ErrorList{field.Forbidden(field.NewPath("documents"), "not supported")}
	}
	return nil, nil
}
