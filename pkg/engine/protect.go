package engine

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/names"
)

// maxProtectCondition leaves room under CEL's limit on one expression for the registration's own conditions.
const maxProtectCondition = 32 << 10

// protectCheck lets only some callers change something. It evaluates the very conditions that it registers, so the
// API server comes to the same verdict alone while the webhook is down.
type protectCheck struct {
	protection
	// parts holds what needs no namespace's labels and then, if there is a selector, what does.
	parts  []protectPart
	covers []registrationv1.RuleWithOperations
	// remedy ends a denial.
	remedy         string
	asksAuthorizer bool
}

type protectPart struct {
	scope   Scope
	refuses *condition
}

func compileProtect(rail *api.GuardRail, path *field.Path) (check, field.ErrorList) {
	if errs := validateProtect(rail.Protect, path); len(errs) > 0 {
		return nil, errs
	}
	c := &protectCheck{
		protection: protection{Protect: rail.Protect, excluded: rail.ExcludeNamespaces},
		remedy:     "ask a cluster administrator" + orOneOf(rail.Protect.Allow),
	}
	selector := LabelSelector(c.NamespaceSelector)
	if selector != nil {
		var err error
		if c.selector, err = metav1.LabelSelectorAsSelector(selector); err != nil {
			return nil, field.ErrorList{field.Invalid(path.Child("namespaceSelector"), field.OmitValueType{}, err.Error())}
		}
	}
	err := c.add(Scope{Rules: c.rules(), Condition: c.condition()})
	if err == nil && selector != nil {
		err = c.add(Scope{Rules: c.selectedRules(), Condition: c.selectedCondition(), NamespaceSelector: selector})
	}
	if err != nil {
		return nil, field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	return c, nil
}

// AgentNamespacePolicy returns the policy that always protects the agent's own namespace. It also allows whoever
// may edit the webhook configuration: they could switch the agent off anyway, and Helm and GitOps controllers must
// be able to upgrade it.
func AgentNamespacePolicy(namespace string) *Policy {
	c := &protectCheck{
		protection:     protection{Protect: &api.Protect{Namespaces: []string{namespace}}},
		remedy:         "ask someone who may update the ValidatingWebhookConfiguration " + celtext.String(names.WebhookConfiguration),
		asksAuthorizer: true,
	}
	mayEditWebhooks := `authorizer.group("admissionregistration.k8s.io").resource("validatingwebhookconfigurations")` +
		".name(" + celtext.String(names.WebhookConfiguration) + `).check("update").allowed()`
	if err := c.add(Scope{Rules: c.rules(), Condition: celtext.All(c.condition(), celtext.Not(mayEditWebhooks))}); err != nil {
		panic(err) // The namespace is quoted, and the rest is constant.
	}
	p := &Policy{name: names.BuiltInPolicy, rules: []*rule{{name: "agent-namespace", action: Deny, hook: HookProtect, check: c}}}
	c.addNeeds(&p.needs)
	return p
}

func (c *protectCheck) add(scope Scope) error {
	if len(scope.Condition) > maxProtectCondition {
		return fmt.Errorf("becomes a condition longer than the limit of %d KiB; use prefixes or labels, or split the rule", maxProtectCondition>>10)
	}
	refuses, err := compileCondition(scope.Condition)
	if err != nil {
		return err
	}
	if c.selector == nil && !slices.ContainsFunc(c.Namespaces, func(name string) bool { return strings.HasSuffix(name, "*") }) {
		scope.Namespaces = c.Namespaces
	}
	c.parts, c.covers = append(c.parts, protectPart{scope, refuses}), append(c.covers, scope.Rules...)
	return nil
}

func (c *protectCheck) resources() []registrationv1.RuleWithOperations { return c.covers }

func (c *protectCheck) scopes(*rule, *Options) (scopes []Scope) {
	for _, part := range c.parts {
		scopes = append(scopes, part.scope)
	}
	return scopes
}

func (c *protectCheck) addNeeds(needs *Needs) {
	needs.Namespaces = needs.Namespaces || c.selector != nil
	needs.Authorizer = needs.Authorizer || c.asksAuthorizer
}

func (c *protectCheck) evaluate(e *evaluation) {
	if e.request.Namespace == e.options.AgentNamespace && slices.Contains(e.options.AgentUsers, e.request.Username) {
		return
	}
	for _, part := range c.parts {
		refused, err := part.refuses.holds(e)
		if refused && part.scope.NamespaceSelector != nil {
			refused, err = c.selectsNamespace(e)
		}
		if err != nil {
			e.fail(err)
			return
		}
		if refused {
			e.violate(fmt.Sprintf("user %q may not %s; %s", e.request.Username, c.attempt(e.request), c.remedy))
			return
		}
	}
}

func (c *protectCheck) selectsNamespace(e *evaluation) (bool, error) {
	namespace, err := e.namespace()
	if err != nil {
		return false, err
	}
	return c.selector.Matches(labels.Set(namespace.Labels)), nil
}

// attempt says what the request tried, and what about it is protected.
func (c *protectCheck) attempt(request *Request) string {
	verb := strings.ToLower(string(request.Operation))
	if request.Operation == admissionv1.Connect {
		verb = "connect to"
	}
	target := request.Resource.Resource
	if request.SubResource != "" {
		target += "/" + request.SubResource
	}
	target = fmt.Sprintf("%s %q", target, targetName(request))
	switch {
	case request.Namespace == "" || request.isNamespace():
		return fmt.Sprintf("%s protected %s", verb, target)
	case c.wholeNamespaces():
		return fmt.Sprintf("%s %s in protected namespace %q", verb, target, request.Namespace)
	}
	return fmt.Sprintf("%s protected %s in namespace %q", verb, target, request.Namespace)
}

// orOneOf names the first allowed group or user, as someone to turn to.
func orOneOf(allowed *api.Subjects) string {
	if groups := allowed.GetGroups(); len(groups) > 0 {
		return fmt.Sprintf(" or a member of %q", groups[0])
	}
	if users := allowed.GetUsers(); len(users) > 0 && !strings.HasSuffix(users[0], "*") {
		return fmt.Sprintf(" or %q", users[0])
	}
	return ""
}

// LabelSelector returns Kubernetes' form of a selector, or nil for nil.
func LabelSelector(selector *api.LabelSelector) *metav1.LabelSelector {
	if selector == nil {
		return nil
	}
	converted := &metav1.LabelSelector{MatchLabels: selector.MatchLabels}
	for _, r := range selector.MatchExpressions {
		converted.MatchExpressions = append(converted.MatchExpressions, metav1.LabelSelectorRequirement{
			Key: r.GetKey(), Operator: metav1.LabelSelectorOperator(r.GetOperator()), Values: r.GetValues(),
		})
	}
	return converted
}
