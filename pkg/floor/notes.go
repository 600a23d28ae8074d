package floor

import (
	"fmt"
	"slices"
	"strings"

	"hookfleet.dev/hookfleet/pkg/engine"
)

const maxNamedRules = 5

// Notes says, in a few sentences, where the floor or Kubernetes itself weakens the policies' rules.
func (f Floor) Notes(policies ...*engine.Policy) []string {
	var all, closed []engine.Scope
	for _, policy := range policies {
		for _, scope := range policy.Scopes() {
			if all = append(all, scope); scope.Hook == engine.HookClosed {
				closed = append(closed, scope)
			}
		}
	}
	var notes []string
	if len(closed) > 0 {
		notes = append(notes, fmt.Sprintf("%s: while the webhook is down, requests in %s, and those from nodes or the API server, are admitted unchecked",
			ruleNames(closed), strings.Join(f.Namespaces(), ", ")))
	}
	notes = append(notes, note(closed, failOpen, "%s: also admitted unchecked while the webhook is down: %s")...)
	return append(notes, note(all, append(slices.Clip(unhooked), unseen), "%s: never checked: %s")...)
}

// note names the rules that match any of the kinds, and those kinds.
func note(scopes []engine.Scope, kinds []kind, format string) []string {
	var titles []string
	var weakened []engine.Scope
	for _, k := range kinds {
		before := len(weakened)
		for _, scope := range scopes {
			if k.overlaps(scope.Rules) {
				weakened = append(weakened, scope)
			}
		}
		if len(weakened) > before {
			titles = append(titles, k.title)
		}
	}
	if len(titles) == 0 {
		return nil
	}
	return []string{fmt.Sprintf(format, ruleNames(weakened), strings.Join(titles, "; "))}
}

func ruleNames(scopes []engine.Scope) string {
	var rules []string
	for _, scope := range scopes {
		rules = append(rules, strings.TrimPrefix(scope.Policy+"/"+scope.Rule, "/"))
	}
	slices.Sort(rules)
	if rules = slices.Compact(rules); len(rules) > maxNamedRules {
		return fmt.Sprintf("%s and %d more", strings.Join(rules[:maxNamedRules], ", "), len(rules)-maxNamedRules)
	}
	return strings.Join(rules, ", ")
}
