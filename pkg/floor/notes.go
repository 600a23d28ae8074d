package floor

import (
	"fmt"
	"slices"
	"strings"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/engine"
)

const maxNamedRules = 3

// Notes says, in at most two lines, where the floor or Kubernetes itself weakens the policies' rules.
func (f Floor) Notes(policies ...*engine.Policy) []string {
	open, never := gaps{}, gaps{}
	const callers = "requests by nodes or the API server"
	neverSeen := append(slices.Clip(unhooked), unseen)
	for _, policy := range policies {
		for _, scope := range policy.Scopes() {
			rule := scope.Rule
			if len(policies) > 1 {
				rule = scope.Policy + "/" + rule
			}
			never.addKinds(neverSeen, scope, rule)
			if scope.Hook != engine.HookClosed {
				continue
			}
			for _, namespace := range f.Namespaces() {
				if mayMatchIn(scope, namespace) && !policy.Excludes(scope.Rule, namespace) {
					open[namespace] = append(open[namespace], rule)
				}
			}
			open.addKinds(failOpen, scope, rule)
			open[callers] = append(open[callers], rule)
		}
	}
	return slices.Concat(
		open.note("unchecked while the webhook is down", slices.Concat(f.Namespaces(), titles(failOpen), []string{callers})),
		never.note("never checked", titles(neverSeen)))
}

// clusterResources are those without a namespace that rules often name.
var clusterResources = []string{"nodes", "persistentvolumes", "clusterroles", "clusterrolebindings", "customresourcedefinitions", "storageclasses"}

// mayMatchIn goes by the namespace's name alone, since its other labels are not known.
func mayMatchIn(scope engine.Scope, namespace string) bool {
	namespaced := slices.ContainsFunc(scope.Rules, func(rule admissionregistrationv1.RuleWithOperations) bool {
		return slices.ContainsFunc(rule.Resources, func(path string) bool {
			resource, _, _ := strings.Cut(path, "/")
			clusterWide := hasScope(rule, admissionregistrationv1.ClusterScope) || slices.Contains(clusterResources, resource)
			return !clusterWide || resource == "namespaces" || resource == "*" // A Namespace is in its own.
		})
	})
	selector, err := metav1.LabelSelectorAsSelector(scope.NamespaceSelector)
	if scope.NamespaceSelector == nil || err != nil {
		return namespaced
	}
	requirements, _ := selector.Requirements()
	return namespaced && !slices.ContainsFunc(requirements, func(r labels.Requirement) bool {
		return r.Key() == corev1.LabelMetadataName && !r.Matches(labels.Set{corev1.LabelMetadataName: namespace})
	})
}

func titles(kinds []kind) (list []string) {
	for _, k := range kinds {
		list = append(list, k.title)
	}
	return list
}

// gaps holds the rules that miss each sort of request.
type gaps map[string][]string

func (g gaps) addKinds(kinds []kind, scope engine.Scope, rule string) {
	for _, k := range kinds {
		if k.overlaps(scope.Rules) {
			g[k.title] = append(g[k.title], rule)
		}
	}
}

// note lists the gaps in the given order. Neighbours that concern the same rules name them once.
func (g gaps) note(what string, order []string) []string {
	order = slices.DeleteFunc(order, func(title string) bool { return g[title] == nil })
	if len(order) == 0 {
		return nil
	}
	for title, rules := range g {
		slices.Sort(rules)
		g[title] = slices.Compact(rules)
	}
	var text strings.Builder
	for i, title := range order {
		switch {
		case i+1 == len(order):
			fmt.Fprintf(&text, "%s (%s)", title, someRules(g[title]))
		case slices.Equal(g[title], g[order[i+1]]):
			fmt.Fprintf(&text, "%s, ", title)
		default:
			fmt.Fprintf(&text, "%s (%s); ", title, someRules(g[title]))
		}
	}
	return []string{what + ": " + text.String()}
}

func someRules(rules []string) string {
	if len(rules) > maxNamedRules {
		return fmt.Sprintf("%s and %d more", rules[0], len(rules)-1)
	}
	return strings.Join(rules, ", ")
}
