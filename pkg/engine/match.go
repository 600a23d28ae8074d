package engine

import (
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func anyRuleMatches(rules []registrationv1.RuleWithOperations, request *Request, resource metav1.GroupVersionResource) bool {
	for i := range rules {
		if ruleMatches(&rules[i], request, resource) {
			return true
		}
	}
	return false
}

// ruleMatches follows k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules, which allocates on each call.
// An empty version stands for any.
func ruleMatches(rule *registrationv1.RuleWithOperations, request *Request, resource metav1.GroupVersionResource) bool {
	if !listed(rule.APIGroups, resource.Group) || resource.Version != "" && !listed(rule.APIVersions, resource.Version) ||
		!listed(rule.Operations, registrationv1.OperationType(request.Operation)) {
		return false
	}
	if rule.Scope != nil && *rule.Scope != registrationv1.AllScopes {
		clusterScoped := request.Namespace == "" || request.isNamespace()
		if clusterScoped != (*rule.Scope == registrationv1.ClusterScope) {
			return false
		}
	}
	for _, pattern := range rule.Resources {
		name, sub, _ := strings.Cut(pattern, "/")
		if (name == "*" || name == resource.Resource) && (sub == "*" || sub == request.SubResource) {
			return true
		}
	}
	return false
}

func listed[T ~string](items []T, wanted T) bool {
	for _, item := range items {
		if item == wanted || item == "*" {
			return true
		}
	}
	return false
}
