package engine

import (
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

func validateProtect(protect *api.Protect, path *field.Path) field.ErrorList {
	if len(protect.Namespaces)+len(protect.Resources)+len(protect.CrdGroups) == 0 && protect.NamespaceSelector == nil {
		return field.ErrorList{field.Required(path, "give namespaces, namespaceSelector, resources or crdGroups")}
	}
	errs := slices.Concat(
		validateNamespacePatterns(protect.Namespaces, path.Child("namespaces")),
		validateNamespaceSelector(protect.NamespaceSelector, path.Child("namespaceSelector")),
		validateEach(protect.CrdGroups, path.Child("crdGroups"), crdGroupProblems),
		validateSubjects(protect.Allow, path.Child("allow")),
	)
	for i, resource := range protect.Resources {
		errs = append(errs, validateProtectedResource(resource, true, path.Child("resources").Index(i))...)
	}
	for i, resource := range protect.ExcludeResources {
		errs = append(errs, validateProtectedResource(resource, false, path.Child("excludeResources").Index(i))...)
	}
	return errs
}

func validateNamespaceSelector(selector *api.LabelSelector, path *field.Path) field.ErrorList {
	if selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
		return field.ErrorList{field.Required(path, `give matchLabels or matchExpressions; for every namespace write namespaces: ["*"]`)}
	}
	return metavalidation.ValidateLabelSelector(LabelSelector(selector), metavalidation.LabelSelectorValidationOptions{}, path)
}

func crdGroupProblems(group string) []string {
	if group != "*" && (!strings.Contains(group, ".") || len(validation.IsDNS1123Subdomain(strings.TrimPrefix(group, "*."))) > 0) {
		return []string{`must be an API group such as "example.com", "*.example.com" for its subgroups, or "*"`}
	}
	return nil
}

func validateProtectedResource(listed *api.ProtectedResource, protected bool, path *field.Path) field.ErrorList {
	groups, resources := listed.GetApiGroups(), listed.GetResources()
	errs := slices.Concat(
		validateWildcardList(groups, path.Child("apiGroups"), `the core group is ""`, apiGroupProblems),
		validateWildcardList(resources, path.Child("resources"), "give plural names such as secrets", resourceProblems),
		validateEach(listed.GetNames(), path.Child("names"), patternProblems),
	)
	if i := slices.Index(groups, "admissionregistration.k8s.io"); i >= 0 {
		errs = append(errs, field.Forbidden(path.Child("apiGroups").Index(i),
			"the API server calls no webhook for admissionregistration.k8s.io; restrict it with RBAC"))
	} else if protected && neverSent(&registrationv1.RuleWithOperations{Rule: registrationv1.Rule{APIGroups: groups, Resources: resources}}) {
		errs = append(errs, field.Forbidden(path.Child("resources"), neverSentReason+"; restrict them with RBAC"))
	}
	return errs
}

// validateWildcardList holds a list to what the API server accepts in a webhook's rule.
func validateWildcardList(items []string, path *field.Path, hint string, problems func(string) []string) field.ErrorList {
	switch {
	case len(items) == 0:
		return field.ErrorList{field.Required(path, hint)}
	case !slices.Contains(items, "*"):
		return validateEach(items, path, problems)
	case len(items) > 1:
		return field.ErrorList{field.Invalid(path, items, `"*" must stand alone`)}
	}
	return nil
}

func apiGroupProblems(group string) []string {
	if group == "core" || group == "v1" || group != "" && len(validation.IsDNS1123Subdomain(group)) > 0 {
		return []string{`must be an API group without a version, such as "apps"; the core group is ""`}
	}
	return nil
}

func resourceProblems(resource string) []string {
	if len(validation.IsDNS1123Label(resource)) > 0 {
		return []string{`must be a plural name in lower case, such as "deployments", with no group or subresource`}
	}
	return nil
}
