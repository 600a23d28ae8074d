package engine

import (
	"fmt"
	"slices"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

const (
	policyKind  = "ValidatingAdmissionPolicy"
	bindingKind = "ValidatingAdmissionPolicyBinding"
)

// standardDocument is one of the documents given with a policy.
type standardDocument struct {
	documentID
	path *field.Path
	text string
	json *document.Value
	used bool
	// placed holds copies of json, by the namespace that each was given.
	placed map[string]*document.Value
}

type documentID struct{ apiVersion, kind, namespace, name string }

// bundle sorts a policy's documents by their part.
type bundle struct {
	policies []*standardDocument
	// bindings are by their policy's name.
	bindings map[string][]*binding
	params   map[registrationv1.ParamKind][]*standardDocument
	all      []*standardDocument
}

type binding struct {
	*standardDocument
	spec registrationv1.ValidatingAdmissionPolicyBindingSpec
}

// compileDocuments returns a rule for each binding. Their names must differ from those of the guard rails.
func compileDocuments(texts []string, guardRails []*rule) ([]*rule, field.ErrorList) {
	l, errs := readBundle(texts)
	var rules []*rule
	for _, policy := range l.policies {
		if slices.ContainsFunc(guardRails, func(r *rule) bool { return r.name == policy.name }) {
			errs = append(errs, field.Invalid(policy.path.Child("metadata", "name"), policy.name, "a guard rail has the same name"))
		}
		bound, policyErrs := l.compile(policy)
		rules, errs = append(rules, bound...), append(errs, policyErrs...)
	}
	for _, d := range l.all {
		switch {
		case d.used:
		case d.kind == bindingKind:
			errs = append(errs, notFound(d.path.Child("spec", "policyName"), d.json.At("spec", "policyName").Text(),
				"give that "+policyKind+" together with its binding"))
		default:
			errs = append(errs, notFound(d.path.Child("kind"), d.kind,
				"no "+policyKind+" given here has this kind and apiVersion as its paramKind, so the document would have no effect"))
		}
	}
	return rules, errs
}

func notFound(path *field.Path, value, advice string) *field.Error {
	err := field.NotFound(path, value)
	err.Detail = advice
	return err
}

func readBundle(texts []string) (*bundle, field.ErrorList) {
	l := &bundle{bindings: map[string][]*binding{}, params: map[registrationv1.ParamKind][]*standardDocument{}}
	var errs field.ErrorList
	seen := map[documentID]bool{}
	for i, text := range texts {
		path := field.NewPath("documents").Index(i)
		json, err := document.Parse(text)
		if err != nil {
			errs = append(errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
			continue
		}
		d := &standardDocument{path: path, text: text, json: json, placed: map[string]*document.Value{}, documentID: documentID{
			apiVersion: json.Get("apiVersion").Text(), kind: json.Get("kind").Text(),
			namespace: json.At("metadata", "namespace").Text(), name: json.At("metadata", "name").Text(),
		}}
		id, name := d.documentID, path.Child("metadata", "name")
		if d.isAdmissionKind() {
			id.apiVersion, id.namespace = "", ""
		}
		switch {
		case d.name == "":
			errs = append(errs, field.Required(name, ""))
		case seen[id]:
			errs = append(errs, field.Duplicate(name, d.name))
			continue
		}
		seen[id] = true
		errs = append(errs, l.add(d)...)
	}
	return l, errs
}

func (d *standardDocument) isAdmissionKind() bool {
	return strings.HasPrefix(d.apiVersion, registrationv1.GroupName+"/") && (d.kind == policyKind || d.kind == bindingKind)
}

func (l *bundle) add(d *standardDocument) (errs field.ErrorList) {
	l.all = append(l.all, d)
	if !d.isAdmissionKind() {
		kind := registrationv1.ParamKind{APIVersion: d.apiVersion, Kind: d.kind}
		l.params[kind] = append(l.params[kind], d)
		return nil
	}
	// Rules outlive the text, which the name would otherwise keep in memory.
	d.name = strings.Clone(d.name)
	if problems := validation.IsDNS1123Subdomain(d.name); d.name != "" && len(problems) > 0 {
		errs = field.ErrorList{field.Invalid(d.path.Child("metadata", "name"), d.name, strings.Join(problems, "; "))}
	}
	if d.kind == policyKind {
		l.policies, d.used = append(l.policies, d), true
		return errs
	}
	var source registrationv1.ValidatingAdmissionPolicyBinding
	errs = append(errs, decodeStrictly([]byte(d.text), &source, d.path)...)
	l.bindings[source.Spec.PolicyName] = append(l.bindings[source.Spec.PolicyName], &binding{d, source.Spec})
	return errs
}

// compile returns a policy's rules even beside errors, so that an exception that names it is not reported too.
func (l *bundle) compile(policy *standardDocument) ([]*rule, field.ErrorList) {
	var source registrationv1.ValidatingAdmissionPolicy
	errs := decodeStrictly([]byte(policy.text), &source, policy.path)
	spec, path := &source.Spec, policy.path.Child("spec")

	var candidates []*standardDocument
	if kind := spec.ParamKind; kind != nil {
		errs = append(errs, validateParamKind(kind, path.Child("paramKind"))...)
		candidates = l.params[*kind]
		for _, d := range candidates {
			d.used = true
		}
	}
	var rules []*rule
	var checks []*celCheck
	for _, b := range l.bindings[policy.name] {
		r, c, bindingErrs := b.compile(spec, candidates)
		rules, checks, errs = append(rules, r), append(checks, c), append(errs, bindingErrs...)
	}
	if len(rules) == 0 {
		rules = []*rule{{name: policy.name}}
		errs = append(errs, notFound(policy.path.Child("metadata", "name"), policy.name,
			"no "+bindingKind+" names this policy, so it would have no effect; give one with it"))
	}
	declarations := expression.Declarations{Params: spec.ParamKind != nil, FixedParams: onlyParams(checks)}
	compiled, specErrs := compileSpec(policy.name, spec, declarations, path)
	for _, c := range checks {
		c.celPolicy = compiled
	}
	return rules, append(errs, specErrs...)
}

func (b *binding) compile(policy *registrationv1.ValidatingAdmissionPolicySpec, candidates []*standardDocument) (*rule, *celCheck, field.ErrorList) {
	b.used = true
	path, c := b.path.Child("spec"), &celCheck{}
	r := &rule{
		name: b.spec.PolicyName, binding: b.name, check: c,
		ignoreErrors: policy.FailurePolicy != nil && *policy.FailurePolicy == registrationv1.Ignore,
	}
	errs := r.setActions(b.spec.ValidationActions, path.Child("validationActions"))
	r.chooseHook(false)
	if b.spec.MatchResources != nil {
		var criteriaErrs field.ErrorList
		c.bound, criteriaErrs = compileCriteria(b.spec.MatchResources, path.Child("matchResources"))
		errs = append(errs, criteriaErrs...)
	}
	if b.spec.ParamRef != nil {
		params, paramErrs := compileParams(policy.ParamKind, b.spec.ParamRef, candidates, path.Child("paramRef"))
		c.params, errs = params, append(errs, paramErrs...)
	}
	return r, c, errs
}

func (r *rule) setActions(actions []registrationv1.ValidationAction, path *field.Path) (errs field.ErrorList) {
	for i, action := range actions {
		errs = append(errs, oneOf(path.Index(i), Action(action), Deny, Warn, Audit)...)
		if slices.Contains(actions[:i], action) {
			errs = append(errs, field.Duplicate(path.Index(i), action))
		}
	}
	denies, warns := slices.Contains(actions, registrationv1.Deny), slices.Contains(actions, registrationv1.Warn)
	r.action, r.audited = Audit, slices.Contains(actions, registrationv1.Audit)
	switch {
	case len(actions) == 0:
		errs = append(errs, field.Required(path, "give Deny, Warn or Audit"))
	case denies && warns:
		errs = append(errs, field.Invalid(path, actions, "must not contain both Deny and Warn"))
	case denies:
		r.action = Deny
	case warns:
		r.action = Warn
	}
	return errs
}

// note warns of a binding that is valid but likely a mistake.
func (c *celCheck) note(r *rule) []string {
	if c.params == nil || len(c.params.byNamespace) > 0 {
		return nil
	}
	outcome := "passes"
	if c.params.required && !r.ignoreErrors {
		outcome = "is denied"
	}
	return []string{fmt.Sprintf("binding %q finds no parameters among the policy's documents, so every request "+
		"that it matches %s; parameters are never read from a cluster", r.binding, outcome)}
}
