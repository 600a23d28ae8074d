package engine

import (
	"slices"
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
// An empty version stands for any that is served.
func ruleMatches(rule *registrationv1.RuleWithOperations, request *Request, resource metav1.GroupVersionResource) bool {
	if !listed(rule.APIGroups, resource.Group) || !listed(rule.Operations, registrationv1.OperationType(request.Operation)) ||
		!namesVersion(rule.APIVersions, request, resource) {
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

func namesVersion(versions []string, request *Request, resource metav1.GroupVersionResource) bool {
	if resource.Version != "" {
		return listed(versions, resource.Version)
	}
	return listed(versions, request.RequestResource.Version) ||
		slices.ContainsFunc(versions, func(version string) bool { return mayServe(resource, version) })
}

// mayServe is false for the versions of a built-in resource that no supported Kubernetes has, to which nothing is
// equivalent. Other resources are taken to be served in the versions that a policy names.
func mayServe(resource metav1.GroupVersionResource, version string) bool {
	switch resource.Group {
	case "autoscaling":
		return version == "v1" || version == "v2"
	case "networking.k8s.io", "storage.k8s.io", "certificates.k8s.io", "scheduling.k8s.io", "coordination.k8s.io":
		switch resource.Resource {
		case "ingresses", "ingressclasses", "networkpolicies", "storageclasses", "csidrivers", "csinodes", "csistoragecapacities",
			"volumeattachments", "certificatesigningrequests", "priorityclasses", "leases":
			return version == "v1"
		}
	}
	return true
}

func listed[T ~string](items []T, wanted T) bool {
	for _, item := range items {
		if item == wanted || item == "*" {
			return true
		}
	}
	return false
}
