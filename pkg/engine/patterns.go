package engine

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Guard rails and exceptions choose namespaces, objects and users by patterns: a name, or a prefix ending in *.

func validateNamespacePatterns(patterns []string, path *field.Path) field.ErrorList {
	return validateEach(patterns, path, func(pattern string) []string {
		if len(validation.IsDNS1123Label(sampleOf(pattern))) > 0 {
			return []string{`must be a namespace's name, or a prefix ending in * such as "team-*"`}
		}
		return nil
	})
}

// sampleOf returns a name that a pattern matches, for validators that know only names.
func sampleOf(pattern string) string {
	if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
		return prefix + "a"
	}
	return pattern
}

func patternProblems(pattern string) []string {
	if pattern == "" || strings.Contains(sampleOf(pattern), "*") {
		return []string{"must be a name, or a prefix ending in *"}
	}
	return nil
}

func validateSubjects(subjects *api.Subjects, path *field.Path) field.ErrorList {
	return slices.Concat(
		validateEach(subjects.GetUsers(), path.Child("users"), patternProblems),
		validateEach(subjects.GetGroups(), path.Child("groups"), func(group string) []string {
			if group == "" || strings.Contains(group, "*") {
				return []string{"must be a group's whole name"}
			}
			return nil
		}),
		validateEach(subjects.GetServiceAccounts(), path.Child("serviceAccounts"), func(account string) []string {
			if _, _, err := serviceaccount.SplitUsername(sampleOf(serviceAccountUser(account))); err != nil || !strings.Contains(account, "/") {
				return []string{"must be NAMESPACE/NAME or NAMESPACE/*"}
			}
			return nil
		}),
	)
}

// userPatterns returns the users and the service accounts, as patterns of user names.
func userPatterns(subjects *api.Subjects) []string {
	patterns := slices.Clone(subjects.GetUsers())
	for _, account := range subjects.GetServiceAccounts() {
		patterns = append(patterns, serviceAccountUser(account))
	}
	return patterns
}

func serviceAccountUser(account string) string {
	namespace, name, _ := strings.Cut(account, "/")
	return serviceaccount.MakeUsername(namespace, name)
}

// targetName is the object's name also when a collection is deleted, where only the old object carries it.
func targetName(request *Request) string {
	if name := request.ObjectName(); name != "" {
		return name
	}
	return request.OldObject.At("metadata", "name").Text()
}
