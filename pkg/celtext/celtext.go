// Package celtext writes CEL conditions for a webhook's matchConditions, using only what Kubernetes 1.30 compiles.
// Users' text enters through String alone. Callers keep conditions total, since an error there denies the request.
package celtext

import (
	"slices"
	"strconv"
	"strings"
)

// The constant conditions, which All, Any and Not fold away.
const (
	True  = "true"
	False = "false"
)

// String quotes text. Go's escapes are a subset of CEL's, and mean the same for valid UTF-8.
func String(text string) string { return strconv.QuoteToASCII(text) }

// List quotes texts as a list.
func List(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = String(text)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// All joins conditions with &&.
func All(terms ...string) string { return join(terms, " && ", True, False) }

// Any joins conditions with ||.
func Any(terms ...string) string { return join(terms, " || ", False, True) }

func join(terms []string, operator, neutral, decisive string) string {
	terms = slices.DeleteFunc(slices.Clone(terms), func(term string) bool { return term == neutral })
	switch {
	case slices.Contains(terms, decisive):
		return decisive
	case len(terms) == 0:
		return neutral
	case len(terms) == 1:
		return terms[0]
	}
	return "(" + strings.Join(terms, operator) + ")"
}

// Not negates a condition.
func Not(term string) string {
	switch term {
	case True:
		return False
	case False:
		return True
	}
	return "!(" + term + ")"
}

// In tests whether a string is one of texts.
func In(value string, texts ...string) string {
	switch len(texts) {
	case 0:
		return False
	case 1:
		return value + " == " + String(texts[0])
	}
	return value + " in " + List(texts)
}

// Matches tests a string against names, and prefixes ending in *.
func Matches(value string, patterns []string) string {
	var exact, prefixes []string
	for _, pattern := range patterns {
		if prefix, ok := strings.CutSuffix(pattern, "*"); !ok {
			exact = append(exact, pattern)
		} else if prefix == "" {
			return True
		} else {
			prefixes = append(prefixes, prefix)
		}
	}
	byPrefix := False
	if len(prefixes) == 1 {
		byPrefix = value + ".startsWith(" + String(prefixes[0]) + ")"
	} else if len(prefixes) > 1 {
		byPrefix = List(prefixes) + ".exists(p, " + value + ".startsWith(p))"
	}
	return Any(In(value, exact...), byPrefix)
}
