// Package floor defines the requests that no policy may block while the webhook is down, so that a cluster can
// always start, and the agent can always be repaired or removed. The floor is written into the webhook's
// registration, because a dead webhook exempts nothing.
package floor

import (
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"hookfleet.dev/hookfleet/pkg/celtext"
)

// InstallPrefix starts the names of the ClusterRoles and bindings that install the agent.
const InstallPrefix = "hookfleet"

// Floor holds what differs between installations.
type Floor struct {
	AgentNamespace string
	// AgentUsers reach no hook in AgentNamespace, the only place where the agent writes.
	AgentUsers []string
	// CriticalNamespaces are treated like kube-system. They are names, since anyone may give a namespace a label.
	CriticalNamespaces []string
}

// Namespaces returns, in order, the namespaces in which rules fail open.
func (f Floor) Namespaces() []string {
	namespaces := append([]string{metav1.NamespaceSystem, f.AgentNamespace}, f.CriticalNamespaces...)
	slices.Sort(namespaces)
	return slices.Compact(namespaces)
}

// Unhooked reports whether such a request reaches no hook, whoever makes it.
func Unhooked(group, resource, operation string) bool {
	return slices.ContainsFunc(unhooked, func(k kind) bool { return k.has(group, resource, operation) })
}

// UnhookedCondition returns CEL for those of the rules' requests that must reach no hook, the agent's own aside.
func UnhookedCondition(rules []admissionregistrationv1.RuleWithOperations) string {
	return condition(unhooked, rules)
}

// AgentCondition returns CEL for the agent's own requests.
func (f Floor) AgentCondition() string {
	return celtext.All(inNamespaces(f.AgentNamespace), byUsers(f.AgentUsers...))
}

// FailOpenCondition returns CEL for those of the rules' requests that must pass while the webhook is down.
func (f Floor) FailOpenCondition(rules []admissionregistrationv1.RuleWithOperations) string {
	return celtext.Any(
		inNamespaces(f.Namespaces()...),
		byUsers(user.APIServerUser),
		celtext.All("has(request.userInfo.groups)", celtext.String(user.NodesGroup)+" in request.userInfo.groups"),
		condition(failOpen, rules),
	)
}

// The API server leaves empty fields out of request, hence has(). A Namespace is in the namespace of its own name.
func inNamespaces(namespaces ...string) string {
	return celtext.All("has(request.namespace)", celtext.In("request.namespace", namespaces...))
}

func byUsers(users ...string) string {
	return celtext.All("has(request.userInfo.username)", celtext.In("request.userInfo.username", users...))
}
