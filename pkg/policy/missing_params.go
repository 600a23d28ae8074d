package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

const orAllowMissing = "; --allow-missing-params stores it as it is"

var (
	readsParams      = regexp.MustCompile(`\bparams\s*[.\[]`)
	expectsNullParam = regexp.MustCompile(`\bparams\s*([!=]=|\.\?|\[\?)|[!=]=\s*params\b|\b(has|type)\(\s*params(\.\w+)?\s*\)`)
)

// missingParams refuses the bindings that would deny requests only for want of parameters. In a cluster someone may
// create those later. Here nobody can, so such a binding is an outage on every cluster at once.
func (s *source) missingParams() (problems manifest.Problems) {
	policies, bindings := map[string]*manifest.Document{}, map[string]*manifest.Document{}
	for _, d := range s.standard {
		if isAdmission(d, admissionPolicyKind) {
			policies[d.Name()] = d
		} else if isAdmission(d, admissionBindingKind) {
			bindings[d.Name()] = d
		}
	}
	policyOf := func(binding *manifest.Document) *manifest.Node {
		return policies[binding.Root.TextAt("spec", "policyName")].Root.Get("spec")
	}
	for _, found := range s.compiled.Unparameterized() {
		binding := bindings[found.Binding]
		wanted := describeParams(policyOf(binding), binding.Root.Get("spec", "paramRef"))
		if len(found.Except) == 0 {
			problems = append(problems, binding.Problem("spec.paramRef", "the policy's files hold no %s, and none is read from a cluster, "+
				"so every request that this binding matches would be denied; add it to the files"+orAllowMissing, wanted))
			continue
		}
		problems = append(problems, binding.Problem("spec.paramRef", "with no namespace here, each request needs a %s in its own, "+
			"so every request outside %s would be denied; add `namespace: %s` or a namespaceSelector"+orAllowMissing,
			wanted, strings.Join(found.Except, ", "), found.Except[0]))
	}
	for _, binding := range bindings {
		denies := slices.ContainsFunc(binding.Root.ItemsAt("spec", "validationActions"), func(n *manifest.Node) bool { return n.Text == string(admissionv1.Deny) })
		if spec := policyOf(binding); denies && binding.Root.Get("spec", "paramRef").IsEmpty() && needsParams(spec) {
			problems = append(problems, binding.Problem("spec", "there is no paramRef, so params is null and every request for which %q reads it "+
				"would be denied; add a paramRef and its %s"+orAllowMissing, binding.Root.TextAt("spec", "policyName"), spec.TextAt("paramKind", "kind")))
		}
	}
	return problems
}

// needsParams reports whether a policy fails on a null params. It errs towards no.
func needsParams(spec *manifest.Node) bool {
	if spec.Get("paramKind").IsEmpty() || spec.TextAt("failurePolicy") == string(admissionv1.Ignore) {
		return false
	}
	var expressions strings.Builder
	for _, list := range []string{"matchConditions", "variables", "validations"} {
		for _, item := range spec.ItemsAt(list) {
			expressions.WriteString(item.TextAt("expression") + "\n")
		}
	}
	return readsParams.MatchString(expressions.String()) && !expectsNullParam.MatchString(expressions.String())
}

func describeParams(spec, ref *manifest.Node) string {
	text := spec.TextAt("paramKind", "kind") + " with the selector's labels"
	if name := ref.TextAt("name"); name != "" {
		text = fmt.Sprintf("%s named %q", spec.TextAt("paramKind", "kind"), name)
	}
	if namespace := ref.TextAt("namespace"); namespace != "" {
		text += " in the namespace " + namespace
	}
	return text
}
