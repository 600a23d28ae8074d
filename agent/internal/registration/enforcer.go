package registration

import (
	"slices"

	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// enforcerLabel asks AKS's admissions enforcer to leave the configuration alone. Where it adds its exclusions to
// every namespaceSelector anyway, they are kept: removing them would start a fight without end.
const enforcerLabel = "admissions.enforcer/disabled"

func fromEnforcer(expression metav1.LabelSelectorRequirement) bool {
	notIn := func(value string) bool {
		return expression.Operator == metav1.LabelSelectorOpNotIn && slices.Equal(expression.Values, []string{value})
	}
	switch expression.Key {
	case "control-plane":
		return expression.Operator == metav1.LabelSelectorOpDoesNotExist || notIn("true")
	case "kubernetes.azure.com/managedby":
		return notIn("aks")
	}
	return false
}

// withEnforcer returns the wanted hooks with the exclusions that the enforcer has added to the live ones, and the
// labels that those exclude. Nothing is carried over from another registration, where the same expression may have
// been a policy's own.
func withEnforcer(wanted, live []v1.ValidatingWebhook) ([]v1.ValidatingWebhook, []string) {
	if len(live) == 0 || !sameStamp(live, wanted) {
		return wanted, nil
	}
	present := map[string][]metav1.LabelSelectorRequirement{}
	for _, hook := range live {
		if hook.NamespaceSelector != nil {
			present[hook.Name] = hook.NamespaceSelector.MatchExpressions
		}
	}
	excluded := sets.New[string]()
	hooks := slices.Clone(wanted)
	for i, hook := range hooks {
		expressions := slices.Clone(hook.NamespaceSelector.MatchExpressions)
		for _, expression := range present[hook.Name] {
			same := func(other metav1.LabelSelectorRequirement) bool { return encoded(&other) == encoded(&expression) }
			if fromEnforcer(expression) && !slices.ContainsFunc(expressions, same) {
				expressions = append(expressions, expression)
				excluded.Insert(expression.Key)
			}
		}
		hooks[i].NamespaceSelector = &metav1.LabelSelector{MatchExpressions: expressions}
	}
	return hooks, sets.List(excluded)
}

// sameStamp compares the selectors of the probe's hook, which is the last and holds the stamp.
func sameStamp(a, b []v1.ValidatingWebhook) bool {
	return equality.Semantic.DeepEqual(a[len(a)-1].ObjectSelector, b[len(b)-1].ObjectSelector)
}
