package engine

import (
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// compileCheck compiles the one kind of check that a guard rail holds.
func compileCheck(r *rule, rail *api.GuardRail, path *field.Path) (check, field.ErrorList) {
	errs := validateNamespacePatterns(rail.GetExcludeNamespaces(), path.Child("excludeNamespaces"))
	errs = append(errs, validateLookups(rail, path.Child("lookups"))...)

	var compiled check
	var kindErrs field.ErrorList
	switch kinds := kindsOf(rail); {
	case len(kinds) == 0:
		kindErrs = field.ErrorList{field.Required(path, "give one of protect, destinations, podSecurity and validate")}
	case len(kinds) > 1:
		kindErrs = field.ErrorList{field.Forbidden(path.Child(kinds[1]), "this guard rail already has "+kinds[0]+"; give each its own")}
	case rail.Protect != nil:
		compiled, kindErrs = compileProtect(rail, path.Child("protect"))
	case rail.Destinations != nil:
		compiled, kindErrs = compileDestinations(rail.Destinations, path.Child("destinations"))
	case rail.PodSecurity != nil:
		compiled, kindErrs = compilePodSecurity(rail.PodSecurity, path.Child("podSecurity"))
	default:
		compiled, kindErrs = compileValidate(r, rail, path)
	}
	return compiled, append(errs, kindErrs...)
}

func kindsOf(rail *api.GuardRail) (kinds []string) {
	for kind, given := range map[string]bool{
		"protect":      rail.GetProtect() != nil,
		"destinations": rail.GetDestinations() != nil,
		"podSecurity":  rail.GetPodSecurity() != nil,
		"validate":     rail.GetValidate() != nil,
	} {
		if given {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return kinds
}

// withCompanions returns the rules that a guard rail stands for. Pod Security only warns about templates, and in
// a rule of their own they reach a hook that fails open.
func withCompanions(r *rule) []*rule {
	pods, ok := r.check.(*podSecurityCheck)
	if !ok {
		return []*rule{r}
	}
	templates := *r
	templates.check, templates.hook = pods.forTemplates(), HookOpen
	if r.action == Deny {
		templates.action = Warn
	}
	return []*rule{r, &templates}
}

// writesTo matches the creation and update of resources, in any version.
func writesTo(group string, resources ...string) registrationv1.RuleWithOperations {
	return registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{registrationv1.Create, registrationv1.Update},
		Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: resources},
	}
}

// validateEach reports the items of which problems, a validator in Kubernetes' style, has something to say.
func validateEach(items []string, path *field.Path, problems func(string) []string) (errs field.ErrorList) {
	for i, item := range items {
		if found := problems(item); len(found) > 0 {
			errs = append(errs, field.Invalid(path.Index(i), item, strings.Join(found, "; ")))
		}
	}
	return errs
}
