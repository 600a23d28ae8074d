package engine

import (
	"regexp"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

var (
	lookupName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)
	apiVersion = regexp.MustCompile(`^(v1|[a-z0-9.-]+/[a-z][a-z0-9-]*)$`)
)

func validateLookups(rail *api.GuardRail, path *field.Path) (errs field.ErrorList) {
	if len(rail.GetLookups()) > 0 && rail.GetValidate() == nil {
		return field.ErrorList{field.Forbidden(path, "only a validate rule reads look-ups")}
	}
	seen := map[string]bool{}
	for i, lookup := range rail.GetLookups() {
		errs = append(errs, validateLookup(lookup, path.Index(i))...)
		if seen[lookup.GetName()] {
			errs = append(errs, field.Duplicate(path.Index(i).Child("name"), lookup.GetName()))
		}
		seen[lookup.GetName()] = true
	}
	return errs
}

func validateLookup(lookup *api.Lookup, path *field.Path) (errs field.ErrorList) {
	if !lookupName.MatchString(lookup.GetName()) {
		errs = append(errs, field.Invalid(path.Child("name"), lookup.GetName(), "must be a CEL identifier, such as memberClusters"))
	}
	if !apiVersion.MatchString(lookup.GetApiVersion()) {
		errs = append(errs, field.Invalid(path.Child("apiVersion"), lookup.GetApiVersion(), "must be as in a manifest, such as v1 or apps/v1"))
	}
	for _, problem := range resourceProblems(lookup.GetResource()) {
		errs = append(errs, field.Invalid(path.Child("resource"), lookup.GetResource(), problem))
	}
	// A message can quote what a rule reads, and messages go to the caller and to the hub.
	version, _ := schema.ParseGroupVersion(lookup.GetApiVersion())
	if version.Group == "" && lookup.GetResource() == "secrets" {
		errs = append(errs, field.Forbidden(path.Child("resource"), "Secrets cannot be looked up: every webhook pod would hold a copy of them all"))
	}
	return errs
}
