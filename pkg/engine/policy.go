// Package engine compiles policies and judges admission requests by them. It serves the webhook, the offline
// commands and the scans alike.
package engine

import (
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Policy is a compiled policy. It is immutable, and may be a member of many sets.
type Policy struct {
	name       string
	rules      []*rule
	exceptions exceptions
	needs      Needs
	notes      []string
}

// rule is a guard rail, or a ValidatingAdmissionPolicy under one of its bindings.
type rule struct {
	name, binding string
	action        Action
	// audited is a binding's Audit beside a stronger action.
	audited bool
	// ignoreErrors is the failure policy Ignore.
	ignoreErrors      bool
	hook              Hooks
	excludeNamespaces []string
	check             check
}

// check is the part of a rule that differs by kind.
type check interface {
	// resources covers every request that the check may object to. evaluate sees no others.
	resources() []registrationv1.RuleWithOperations
	// evaluate reports what it finds to e. It runs on many goroutines at once.
	evaluate(e *evaluation)
}

// narrowedCheck is a check that can tell the API server more than resources does.
type narrowedCheck interface {
	// scopes need not fill in Policy, Rule and Hook.
	scopes(r *rule, options *Options) []Scope
}

// clusterCheck is a check that calls the Cluster.
type clusterCheck interface {
	addNeeds(needs *Needs)
}

// Compile checks and compiles the guard rails, exceptions and standard documents of a policy. Empty fields mean
// their defaults.
func Compile(source *api.Policy) (*Policy, field.ErrorList) {
	p := &Policy{name: source.GetName()}
	var errs field.ErrorList
	for i, rail := range source.GetSpec().GetGuardRails() {
		r, railErrs := compileGuardRail(rail, field.NewPath("spec", "guardRails").Index(i))
		p.rules, errs = append(p.rules, withCompanions(r)...), append(errs, railErrs...)
	}
	implied, notes, hardeningErrs := compileHardening(source.GetSpec())
	p.rules, p.notes, errs = append(p.rules, implied...), notes, append(errs, hardeningErrs...)
	bound, documentErrs := compileDocuments(source.GetDocuments(), p.rules)
	p.rules, errs = append(p.rules, bound...), append(errs, documentErrs...)

	var exceptionErrs field.ErrorList
	p.exceptions, exceptionErrs = compileExceptions(source.GetSpec().GetExceptions(), p.rules, field.NewPath("spec", "exceptions"))
	if errs = append(errs, exceptionErrs...); len(errs) > 0 {
		return nil, errs
	}
	for _, r := range p.rules {
		if c, ok := r.check.(clusterCheck); ok {
			c.addNeeds(&p.needs)
		}
		if c, ok := r.check.(*celCheck); ok {
			p.notes = append(p.notes, c.note(r)...)
		}
	}
	return p, nil
}

// Name returns the policy's name.
func (p *Policy) Name() string { return p.name }

// Needs says what the policy asks of the cluster.
func (p *Policy) Needs() Needs { return p.needs }

// Notes says where the policy is valid but likely not what its author meant.
func (p *Policy) Notes() []string { return slices.Clone(p.notes) }

// compileGuardRail returns a rule even beside errors, so that an exception that names it is not reported too.
func compileGuardRail(rail *api.GuardRail, path *field.Path) (*rule, field.ErrorList) {
	r := &rule{name: rail.GetName(), action: Deny, excludeNamespaces: rail.GetExcludeNamespaces()}
	var errs field.ErrorList
	if action := Action(rail.GetAction()); action != "" {
		r.action, errs = action, oneOf(path.Child("action"), action, Deny, Warn, Audit)
	}
	if policy := registrationv1.FailurePolicyType(rail.GetFailurePolicy()); policy != "" {
		r.ignoreErrors = policy == registrationv1.Ignore
		errs = append(errs, oneOf(path.Child("failurePolicy"), policy, registrationv1.Fail, registrationv1.Ignore)...)
	}
	var checkErrs field.ErrorList
	r.check, checkErrs = compileCheck(r, rail, path)
	r.chooseHook(rail.GetProtect() != nil)
	return r, append(errs, checkErrs...)
}

func (r *rule) chooseHook(protect bool) {
	switch {
	case r.action != Deny || r.ignoreErrors:
		r.hook = HookOpen
	case protect:
		r.hook = HookProtect
	default:
		r.hook = HookClosed
	}
}

func oneOf[T ~string](path *field.Path, value T, allowed ...T) field.ErrorList {
	for _, candidate := range allowed {
		if value == candidate {
			return nil
		}
	}
	return field.ErrorList{field.NotSupported(path, value, allowed)}
}

// matchesName reports whether one of the patterns, each a name or a prefix ending in *, matches.
func matchesName(patterns []string, name string) bool {
	for _, pattern := range patterns {
		if prefix, wild := strings.CutSuffix(pattern, "*"); pattern == name || wild && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}
