package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
)

// Selector compiles a cluster selector. A nil or empty one chooses nothing.
func Selector(s *api.ClusterSelector) (labels.Selector, error) {
	switch {
	case s.GetAll() && hasConditions(s):
		return nil, errors.New("a selector has either all or conditions on labels, not both")
	case s.GetAll():
		return labels.Everything(), nil
	case !hasConditions(s):
		return labels.Nothing(), nil
	}
	return metav1.LabelSelectorAsSelector(labelSelector(s))
}

func hasConditions(s *api.ClusterSelector) bool {
	return len(s.GetMatchLabels())+len(s.GetMatchExpressions()) > 0
}

func labelSelector(s *api.ClusterSelector) *metav1.LabelSelector {
	return engine.LabelSelector(&api.LabelSelector{MatchLabels: s.GetMatchLabels(), MatchExpressions: s.GetMatchExpressions()})
}

// ParseSelector reads kubectl's selector syntax, such as "env=prod,ring notin (canary)". It refuses empty text,
// which is more often an unset shell variable than a wish for every cluster.
func ParseSelector(text string) (*api.ClusterSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, fmt.Errorf("selector %q: %w", text, err)
	}
	if len(requirements) == 0 {
		return nil, errors.New("the selector is empty; write one such as env=prod")
	}
	s := &api.ClusterSelector{MatchLabels: map[string]string{}}
	for _, r := range requirements {
		var operator metav1.LabelSelectorOperator
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals:
			if _, repeated := s.MatchLabels[r.Key()]; !repeated {
				s.MatchLabels[r.Key()] = r.ValuesUnsorted()[0]
				continue
			}
			operator = metav1.LabelSelectorOpIn
		case selection.In:
			operator = metav1.LabelSelectorOpIn
		case selection.NotEquals, selection.NotIn:
			operator = metav1.LabelSelectorOpNotIn
		case selection.Exists:
			operator = metav1.LabelSelectorOpExists
		case selection.DoesNotExist:
			operator = metav1.LabelSelectorOpDoesNotExist
		default:
			return nil, fmt.Errorf("selector %q: use =, !=, in, notin, KEY or !KEY", text)
		}
		s.MatchExpressions = append(s.MatchExpressions, &api.LabelRequirement{
			Key: r.Key(), Operator: string(operator), Values: slices.Sorted(slices.Values(r.ValuesUnsorted())),
		})
	}
	return s, nil
}

// FormatSelector words a selector for people: "all", "none", or kubectl's syntax.
func FormatSelector(s *api.ClusterSelector) string {
	switch {
	case s.GetAll():
		return "all"
	case !hasConditions(s):
		return "none"
	}
	return metav1.FormatLabelSelector(labelSelector(s))
}

// ClusterLabels returns what selectors see of a cluster: its labels and its name.
func ClusterLabels(name string, clusterLabels map[string]string) labels.Set {
	set := make(labels.Set, len(clusterLabels)+1)
	maps.Copy(set, clusterLabels)
	set[names.ClusterLabel] = name
	return set
}

// SkippedExceptions returns the indexes of the exceptions that are meant for other clusters.
func SkippedExceptions(p *api.Policy, cluster labels.Set) []uint32 {
	var skipped []uint32
	for i, exception := range p.GetSpec().GetExceptions() {
		if exception.GetClusters() == nil {
			continue
		}
		if selector, err := Selector(exception.GetClusters()); err != nil || !selector.Matches(cluster) {
			skipped = append(skipped, uint32(i))
		}
	}
	return skipped
}
