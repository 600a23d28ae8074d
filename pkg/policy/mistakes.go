package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

// findMistakes looks for rules that are valid and yet cannot do what they say. Kubernetes accepts them all, so in
// its documents they are only noted.
func (s *source) findMistakes(note bool) (refused, noted manifest.Problems) {
	if s.head != nil {
		for i, rail := range s.head.Root.ItemsAt("spec", "guardRails") {
			path := fmt.Sprintf("spec.guardRails[%d].validate", i)
			refused = append(refused, unmatchedResources(s.head, rail.Get("validate", "matchConstraints"), path+".matchConstraints")...)
			if note {
				noted = append(noted, unknownFields(s.head, rail.Get("validate"), path)...)
			}
		}
		for i, exception := range s.policy.GetSpec().GetExceptions() {
			if end, _ := engine.ExceptionEnd(exception.GetExpires()); time.Now().After(end) {
				noted = append(noted, s.head.Problem(fmt.Sprintf("spec.exceptions[%d].expires", i), "%s has passed, so this excuses nothing", exception.GetExpires()))
			}
		}
	}
	for _, d := range s.standard {
		switch spec := d.Root.Get("spec"); {
		case !note:
		case isAdmission(d, admissionPolicyKind):
			noted = slices.Concat(noted, unmatchedResources(d, spec.Get("matchConstraints"), "spec.matchConstraints"), unknownFields(d, spec, "spec"))
		case isAdmission(d, admissionBindingKind):
			noted = append(noted, unmatchedResources(d, spec.Get("matchResources"), "spec.matchResources")...)
		}
	}
	return refused, noted
}

// resourceRule is one of resourceRules.
type resourceRule struct{ groups, versions, resources []string }

func resourceRules(match *manifest.Node) (rules []resourceRule) {
	for _, rule := range match.ItemsAt("resourceRules") {
		texts := func(key string) (list []string) {
			for _, item := range rule.ItemsAt(key) {
				list = append(list, item.Text)
			}
			return list
		}
		rules = append(rules, resourceRule{texts("apiGroups"), texts("apiVersions"), texts("resources")})
	}
	return rules
}

// served returns the built-in resources of a name that the rule matches.
func (r resourceRule) served(name string) (found []apiserver.Served) {
	lists := func(list []string, item string) bool {
		return slices.Contains(list, item) || slices.Contains(list, "*")
	}
	for _, s := range apiserver.AllServed() {
		if s.Resource.Resource == name && lists(r.groups, s.Group) && lists(r.versions, s.Version) {
			found = append(found, s)
		}
	}
	return found
}

// mayBeCustom reports whether the rule reaches a group whose resources are not known. A custom group has a dot.
func (r resourceRule) mayBeCustom() bool {
	return slices.ContainsFunc(r.groups, func(group string) bool {
		builtIn := slices.ContainsFunc(apiserver.AllServed(), func(s apiserver.Served) bool { return s.Group == group })
		return group == "*" || strings.Contains(group, ".") && !strings.Contains(group, "/") && !builtIn
	})
}

// unmatchedResources finds the resources that no request can have. A rule on those shows as enforced and stops nothing.
func unmatchedResources(d *manifest.Document, match *manifest.Node, path string) (problems manifest.Problems) {
	rules := resourceRules(match)
	for i, rule := range rules {
		for j, pattern := range rule.resources {
			name, _, _ := strings.Cut(pattern, "/")
			covered := slices.ContainsFunc(rules, func(other resourceRule) bool {
				return slices.Contains(other.resources, pattern) && len(other.served(name)) > 0
			})
			if advice := rule.advice(name); !covered && advice != "" {
				problems = append(problems, d.Problem(fmt.Sprintf("%s.resourceRules[%d].resources[%d]", path, i, j), "%q matches no request; %s", pattern, advice))
			}
		}
	}
	return problems
}

// advice says how to name a resource that the rule misses. It is empty for what may be custom, or of a newer Kubernetes.
func (r resourceRule) advice(name string) string {
	lower := strings.ToLower(name)
	if slices.ContainsFunc(r.versions, func(version string) bool { return strings.Contains(version, "/") }) && r.mayBeCustom() {
		return "apiVersions takes only the version, such as v1"
	}
	if name == "*" || r.mayBeCustom() && name == lower {
		return ""
	}
	var candidates []apiserver.Served
	for _, s := range apiserver.AllServed() {
		if s.Resource.Resource == lower || strings.ToLower(s.Kind) == lower {
			candidates = append(candidates, s)
		}
	}
	if len(candidates) == 0 || r.mayBeCustom() {
		if name != lower {
			return "give the plural name in lower case, as `kubectl api-resources` shows it"
		}
		return ""
	}
	meant := candidates[max(slices.IndexFunc(candidates, func(s apiserver.Served) bool { return slices.Contains(r.groups, s.Group) }), 0)]
	return fmt.Sprintf("write apiGroups: [%q], apiVersions: [%s], resources: [%s]", meant.Group, meant.Version, meant.Resource.Resource)
}
