package policy

import (
	"regexp"
	"strings"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

var minorVersion = regexp.MustCompile(`^[vV]?(1\.\d+)$`)

// normalize corrects the spellings that can mean only one thing. Validate accepts the right ones alone.
func normalize(spec *api.PolicySpec) {
	tlspolicy.Normalize(spec.GetTls())
	normalizeOperators(spec.GetClusters().GetMatchExpressions())
	for _, wave := range spec.GetRollout().GetWaves() {
		normalizeOperators(wave.GetClusters().GetMatchExpressions())
	}
	for _, exception := range spec.GetExceptions() {
		normalizeOperators(exception.GetClusters().GetMatchExpressions())
	}
	for _, rail := range spec.GetGuardRails() {
		respell(&rail.Action, "Deny", "Warn", "Audit")
		respell(&rail.FailurePolicy, "Fail", "Ignore")
		normalizeOperators(rail.GetProtect().GetNamespaceSelector().GetMatchExpressions())
		if security := rail.GetPodSecurity(); security != nil {
			respell(&security.Level, "privileged", "baseline", "restricted")
			respell(&security.Version, "latest")
			security.Version = minorVersion.ReplaceAllString(security.Version, "v$1")
		}
	}
}

func normalizeOperators(requirements []*api.LabelRequirement) {
	for _, r := range requirements {
		respell(&r.Operator, selectorOperators...)
	}
}

func respell(value *string, spellings ...string) {
	for _, spelling := range spellings {
		if strings.EqualFold(*value, spelling) {
			*value = spelling
		}
	}
}
