package engine

import (
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

// hardeningCheck refuses an edit to kubeadm's ConfigMaps that would undo a required setting at the next upgrade.
type hardeningCheck struct {
	checks  []hardening.Check
	guarded []hardening.Guarded
}

// compileHardening returns the rule that a hardening section implies, if any, and the section's notes.
func compileHardening(spec *api.PolicySpec) ([]*rule, []string, field.ErrorList) {
	checks, errs := hardening.Compile(spec)
	c := &hardeningCheck{checks.List, hardening.GuardedConfigMaps(checks.List)}
	if len(c.guarded) == 0 {
		return nil, checks.Notes, errs
	}
	return []*rule{{name: "hardening", action: Deny, hook: HookClosed, check: c}}, checks.Notes, errs
}

// resources leaves creation out: kubeadm tries that first at every upgrade, with nothing to compare it to.
func (c *hardeningCheck) resources() []registrationv1.RuleWithOperations {
	updates := writesTo("", "configmaps")
	updates.Operations = []registrationv1.OperationType{registrationv1.Update}
	return []registrationv1.RuleWithOperations{updates}
}

func (c *hardeningCheck) scopes(*rule, *Options) []Scope {
	var names []string
	for _, guarded := range c.guarded {
		names = append(names, guarded.Name)
	}
	return []Scope{{
		Rules:             c.resources(),
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"kubernetes.io/metadata.name": metav1.NamespaceSystem}},
		Condition:         celtext.All("has(request.name)", celtext.Matches("request.name", names)),
	}}
}

func (c *hardeningCheck) evaluate(e *evaluation) {
	for _, guarded := range c.guarded {
		if e.request.Namespace != metav1.NamespaceSystem || e.request.Name != guarded.Name {
			continue
		}
		before, after := e.request.OldObject.At("data", guarded.Key).Text(), e.request.Object.At("data", guarded.Key).Text()
		for _, regression := range guarded.Regressions(c.checks, before, after) {
			e.violate(regression)
		}
	}
}
