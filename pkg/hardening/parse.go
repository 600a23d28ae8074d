package hardening

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

var settingName = regexp.MustCompile(`^[A-Za-z0-9][\w-]*(\.[\w-]+)*$`)

// parseRequirement reads what a policy wrote after a setting's name: a value, absent, present, or {OPERATOR: VALUE}.
func parseRequirement(s *setting, written any, path *field.Path) (requirement, *field.Error) {
	if !settingName.MatchString(s.name()) {
		return requirement{}, field.Invalid(path, s.name(), "not the name of a flag or a field")
	}
	r := requirement{opEquals, textOf(written)}
	object, isObject := written.(map[string]any)
	switch keys := slices.Collect(maps.Keys(object)); {
	case written == nil || written == string(opAbsent):
		return requirement{operator: opAbsent}, nil
	case written == string(opPresent):
		return requirement{operator: opPresent}, nil
	case len(keys) == 1 && phrases[operator(keys[0])] != "":
		r = requirement{operator(keys[0]), textOf(object[keys[0]])}
	case isObject && s.kind != kindPairs:
		operators := strings.Join(toStrings(slices.Sorted(maps.Keys(phrases))), ", ")
		return r, field.Invalid(path, r.operand, "give a value, or one of "+operators+"; write a nested field's name with dots")
	}
	if problem := r.problemFor(s.kind); problem != "" {
		return r, field.Invalid(path, r.operand, problem)
	}
	if !r.operator.takesOperand() {
		r.operand = ""
	}
	return r, nil
}

func (r requirement) problemFor(k kind) string {
	_, fits := k.canonical(r.operand)
	_, ordered := magnitude(r.operand)
	switch {
	case strings.ContainsFunc(r.operand, unicode.IsControl):
		return "must be one line of text"
	case !r.operator.takesOperand():
		if r.operand != "true" {
			return "write " + string(r.operator) + ": true"
		}
	case r.operator != opEquals && r.operator != opNot && len(k.items(r.operand)) == 0:
		return string(r.operator) + " needs a value"
	case (r.operator == opAtLeast || r.operator == opAtMost) && !ordered:
		return "must be a number or a duration"
	case !fits && r.operator != opOnly:
		return "must be " + cmp.Or(map[kind]string{kindBool: "true or false", kindDuration: "a duration such as 5m"}[k], "a number")
	}
	return ""
}

func toStrings[T ~string](items []T) (texts []string) {
	for _, item := range items {
		texts = append(texts, string(item))
	}
	return texts
}
