package engine

import (
	"cmp"
	"slices"
	"strings"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

const hidden = "(hidden)"

func (r *Request) isSecret() bool { return r.Resource.Resource == "secrets" && r.Resource.Group == "" }

// conceal takes a Secret's values out of a text that an expression made. Errors quote their operands, and texts go
// to audit logs and to callers who may delete a Secret but not read it.
func (e *evaluation) conceal(text string) string {
	if !e.request.isSecret() || text == "" {
		return text
	}
	if e.concealer == nil {
		e.concealer = newConcealer(e.request.Object, e.request.OldObject)
	}
	return e.concealer.Replace(text)
}

func newConcealer(secrets ...*document.Value) *strings.Replacer {
	var values, pairs []string
	for _, secret := range secrets {
		for _, value := range secret.Get("data").All {
			if value.Text() != "" {
				values = append(values, value.Text())
			}
		}
	}
	// One value may be the start of another.
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, value := range values {
		pairs = append(pairs, value, hidden)
	}
	return strings.NewReplacer(pairs...)
}
