package engine

import (
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// criteria are a policy's matchConstraints or a binding's matchResources. The zero value selects everything.
type criteria struct {
	registrationv1.MatchResources
	// A nil selector chooses everything.
	namespaces, objects labels.Selector
}

func compileCriteria(source *registrationv1.MatchResources, path *field.Path) (criteria, field.ErrorList) {
	namespaces, errs := compileSelector(source.NamespaceSelector, path.Child("namespaceSelector"))
	objects, objectErrs := compileSelector(source.ObjectSelector, path.Child("objectSelector"))
	errs = append(errs, objectErrs...)
	if source.MatchPolicy != nil {
		errs = append(errs, oneOf(path.Child("matchPolicy"), *source.MatchPolicy, registrationv1.Equivalent, registrationv1.Exact)...)
	}
	for i, rule := range source.ResourceRules {
		errs = append(errs, validateResourceRule(rule, path.Child("resourceRules").Index(i))...)
		if slices.Contains(rule.APIGroups, registrationv1.GroupName) && slices.ContainsFunc(rule.Resources, namesWebhookConfigurations) {
			errs = append(errs, field.Forbidden(path.Child("resourceRules").Index(i).Child("resources"),
				"the API server never sends webhook configurations to a webhook; install this policy in the cluster itself"))
		}
	}
	// Libraries list these among many other resources. Such a rule has its effect, and a note from the floor.
	hooked := func(rule registrationv1.NamedRuleWithOperations) bool { return !neverSent(&rule.RuleWithOperations) }
	if len(source.ResourceRules) > 0 && !slices.ContainsFunc(source.ResourceRules, hooked) {
		errs = append(errs, field.Forbidden(path.Child("resourceRules"), neverSentReason+"; install this policy in the cluster itself"))
	}
	for i, rule := range source.ExcludeResourceRules {
		errs = append(errs, validateResourceRule(rule, path.Child("excludeResourceRules").Index(i))...)
	}
	return criteria{*source, namespaces, objects}, errs
}

func namesWebhookConfigurations(resource string) bool {
	return resource == "validatingwebhookconfigurations" || resource == "mutatingwebhookconfigurations"
}

const neverSentReason = "Events and Lease updates never reach the webhook, so this would have no effect"

// neverSent reports whether a rule names only requests that the floor keeps from every hook.
func neverSent(rule *registrationv1.RuleWithOperations) bool {
	for _, group := range rule.APIGroups {
		for _, resource := range rule.Resources {
			events := (group == "" || group == "events.k8s.io") && resource == "events"
			leaseUpdates := group == "coordination.k8s.io" && resource == "leases" &&
				slices.Equal(rule.Operations, []registrationv1.OperationType{registrationv1.Update})
			if !events && !leaseUpdates {
				return false
			}
		}
	}
	return len(rule.APIGroups) > 0 && len(rule.Resources) > 0
}

// compileSelector returns nil for a selector that chooses everything.
func compileSelector(source *metav1.LabelSelector, path *field.Path) (labels.Selector, field.ErrorList) {
	if source == nil {
		return nil, nil
	}
	errs := metavalidation.ValidateLabelSelector(source, metavalidation.LabelSelectorValidationOptions{}, path)
	selector, err := metav1.LabelSelectorAsSelector(source)
	if err != nil && len(errs) == 0 {
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	if err != nil || selector.Empty() {
		return nil, errs
	}
	return selector, errs
}

func validateResourceRule(rule registrationv1.NamedRuleWithOperations, path *field.Path) field.ErrorList {
	var operations []string
	var errs field.ErrorList
	for i, operation := range rule.Operations {
		operations = append(operations, string(operation))
		errs = append(errs, oneOf(path.Child("operations").Index(i), operation,
			registrationv1.Create, registrationv1.Update, registrationv1.Delete, registrationv1.Connect, registrationv1.OperationAll)...)
	}
	if rule.Scope != nil {
		errs = append(errs, oneOf(path.Child("scope"), *rule.Scope, registrationv1.AllScopes, registrationv1.ClusterScope, registrationv1.NamespacedScope)...)
	}
	for i, name := range rule.ResourceNames {
		if slices.Contains(rule.ResourceNames[:i], name) {
			errs = append(errs, field.Duplicate(path.Child("resourceNames").Index(i), name))
		}
	}
	anything := func(string) []string { return nil }
	return slices.Concat(errs,
		validateWildcardList(operations, path.Child("operations"), "give CREATE, UPDATE, DELETE, CONNECT or *", anything),
		validateWildcardList(rule.APIGroups, path.Child("apiGroups"), `give API groups or *; the core group is ""`, anything),
		validateWildcardList(rule.APIVersions, path.Child("apiVersions"), "give versions such as v1, or *", notEmpty),
		validateResourcePatterns(rule.Resources, path.Child("resources")),
		validateEach(rule.ResourceNames, path.Child("resourceNames"), content.IsPathSegmentName),
	)
}

func notEmpty(text string) []string {
	if text == "" {
		return []string{"must not be empty"}
	}
	return nil
}

// validateResourcePatterns refuses the overlaps that the API server does, which sees some only in one order.
func validateResourcePatterns(patterns []string, path *field.Path) field.ErrorList {
	if len(patterns) == 0 {
		return field.ErrorList{field.Required(path, "give plural names such as pods, or *")}
	}
	errs := validateEach(patterns, path, notEmpty)
	seen, lastPlain := map[string]bool{}, ""
	for i, pattern := range patterns {
		name, sub, hasSub := strings.Cut(pattern, "/")
		if !hasSub {
			lastPlain = pattern
		} else if seen[name+"/*"] || seen["*/"+sub] {
			errs = append(errs, field.Invalid(path.Index(i), pattern, "an earlier wildcard already covers it"))
		}
		seen[pattern] = true
	}
	if seen["*/*"] && len(patterns) > 1 || seen["*"] && lastPlain != "*" {
		errs = append(errs, field.Invalid(path, patterns, "a wildcard must not stand beside what it covers"))
	}
	return errs
}

// labelSet reads an object's labels in place.
type labelSet document.Value

func labelsOf(object *document.Value) *labelSet {
	return (*labelSet)(object.Get("metadata").Get("labels"))
}

func (l *labelSet) Has(key string) bool   { return (*document.Value)(l).Get(key) != nil }
func (l *labelSet) Get(key string) string { return (*document.Value)(l).Get(key).Text() }

func (l *labelSet) Lookup(key string) (string, bool) {
	value := (*document.Value)(l).Get(key)
	return value.Text(), value != nil
}

// selectsObject is false for what has no metadata, such as the options of an exec.
func (s *criteria) selectsObject(object *document.Value) bool {
	return s.objects == nil || object.Get("metadata") != nil && s.objects.Matches(labelsOf(object))
}

// selectsLabels applies both selectors, as k8s.io/apiserver/pkg/admission/plugin/webhook/predicates does.
func (s *criteria) selectsLabels(e *evaluation) (bool, error) {
	request := e.request
	switch {
	case !s.selectsObject(request.Object) && !s.selectsObject(request.OldObject):
		return false, nil
	case s.namespaces == nil, request.Namespace == "" && !request.isNamespace():
		return true, nil
	case request.isNamespace() && request.SubResource == "" && request.Object != nil:
		return s.namespaces.Matches(labelsOf(request.Object)), nil
	case request.isNamespace() && request.OldObject != nil:
		return s.namespaces.Matches(labelsOf(request.OldObject)), nil
	}
	namespace, err := e.namespace()
	if err != nil {
		return false, err
	}
	return s.namespaces.Matches(labels.Set(namespace.Labels)), nil
}

func (s *criteria) equivalent() bool {
	return s.MatchPolicy == nil || *s.MatchPolicy == registrationv1.Equivalent
}

// namedBy reports whether one of the rules names the request as a resource. An empty version stands for any.
func namedBy(rules []registrationv1.NamedRuleWithOperations, request *Request, resource metav1.GroupVersionResource) bool {
	for i := range rules {
		rule := &rules[i]
		if ruleMatches(&rule.RuleWithOperations, request, resource) &&
			(len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, request.Name)) {
			return true
		}
	}
	return false
}

// equivalents is the request's resource in all the versions that the match policy lets it stand for.
func (s *criteria) equivalents(request *Request) metav1.GroupVersionResource {
	resource := request.RequestResource
	if s.equivalent() && !hasOneVersion(resource.Group) {
		resource.Version = ""
	}
	return resource
}

// selectsResource leaves aside whether the object is in a version that the rules name.
func (s *criteria) selectsResource(request *Request) bool {
	if len(s.ResourceRules)+len(s.ExcludeResourceRules) == 0 {
		return true
	}
	resource := s.equivalents(request)
	return (len(s.ResourceRules) == 0 || namedBy(s.ResourceRules, request, resource)) && !namedBy(s.ExcludeResourceRules, request, resource)
}

// hasOneVersion names the groups that every supported Kubernetes serves only as v1.
func hasOneVersion(group string) bool {
	switch group {
	case "", "apps", "batch", "policy", "rbac.authorization.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io",
		"discovery.k8s.io", "node.k8s.io":
		return true
	}
	return false
}
