package e2e

import (
	"errors"
	"strings"
	"testing"

	"hookfleet.dev/hookfleet/test/devfleet"
)

// Each form has another name and reaches the webhook by another hook, and all refuse the same request.
func changesOfClassAdmitNothing(t *testing.T, f fleet, member *devfleet.Member) {
	forms := []string{
		strings.Replace(ownerRule, "owner-label", "open", 1) + "\n    failurePolicy: Ignore",
		"\n  guardRails:\n  - {name: locked, protect: {namespaces: [default]}}",
		ownerRule,
	}
	violations := steadily(t, func() error {
		for range 5 {
			if writeConfigMap(t, member.Dev, "default", nil) == nil {
				return errors.New("a violation was admitted")
			}
		}
		return nil
	})
	for _, form := range []int{0, 1, 2, 1, 0, 2} {
		f.setPolicy(t, fleetPolicy("owners", everywhere+forms[form]))
	}
	violations.requireNoFailure()
}
