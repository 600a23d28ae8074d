package policy

import (
	"fmt"
	"maps"
	"slices"
	"time"

	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

// Validate reports everything that is wrong with a policy. It is the one validator of hubctl and the hub.
// Paths are those of the file; standard documents are under documents[i].
func Validate(p *api.Policy) field.ErrorList {
	_, errs := compile(p)
	return errs
}

// compile is Validate that keeps the compiled rules.
func compile(p *api.Policy) (*engine.Policy, field.ErrorList) {
	spec := field.NewPath("spec")
	if errs := validateSize(p, spec); len(errs) > 0 {
		return nil, errs // Compiling a policy past the limits could take long.
	}
	name := field.NewPath("metadata", "name")
	errs := validateName(p.GetName(), name)
	if p.GetName() == names.BuiltInPolicy {
		errs = append(errs, field.Invalid(name, p.GetName(), "this is the name of the policy that protects the agent's namespace; choose another"))
	}
	errs = append(errs, validateSelector(p.GetSpec().GetClusters(), spec.Child("clusters"))...)
	errs = append(errs, validateRollout(p.GetSpec().GetRollout(), spec.Child("rollout"))...)
	errs = append(errs, tlspolicy.Validate(p.GetSpec().GetTls(), spec.Child("tls"))...)
	for i, exception := range p.GetSpec().GetExceptions() {
		if exception.GetClusters() != nil {
			errs = append(errs, validateSelector(exception.GetClusters(), spec.Child("exceptions").Index(i).Child("clusters"))...)
		}
	}
	errs = append(errs, validateGuardRailNames(p.GetSpec().GetGuardRails(), spec.Child("guardRails"))...)
	compiled, compileErrs := engine.Compile(p)
	return compiled, append(errs, compileErrs...)
}

func validateGuardRailNames(rails []*api.GuardRail, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	seen := map[string]bool{}
	for i, rail := range rails {
		at := path.Index(i).Child("name")
		if errs = append(errs, validateName(rail.GetName(), at)...); seen[rail.GetName()] && rail.GetName() != "" {
			errs = append(errs, field.Duplicate(at, rail.GetName()))
		}
		seen[rail.GetName()] = true
	}
	return errs
}

func validateSize(p *api.Policy, spec *field.Path) field.ErrorList {
	if len(p.GetDocuments()) > MaxDocuments {
		return field.ErrorList{field.TooMany(field.NewPath("documents"), len(p.GetDocuments()), MaxDocuments)}
	}
	_, err := Encode(p)
	if err == nil {
		err = refuseUnknownFields(p)
	}
	if err != nil {
		return field.ErrorList{field.Forbidden(spec, err.Error())}
	}
	return nil
}

func validateName(name string, path *field.Path) field.ErrorList {
	if name == "" {
		return field.ErrorList{field.Required(path, "give a name, which denials will show")}
	}
	if len(name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return field.ErrorList{field.Invalid(path, name, "use up to 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end")}
	}
	return nil
}

func validateSelector(s *api.ClusterSelector, path *field.Path) field.ErrorList {
	switch {
	case s.GetAll() && hasConditions(s):
		return field.ErrorList{field.Forbidden(path.Child("all"), "give either all: true or conditions on labels, not both")}
	case !s.GetAll() && !hasConditions(s):
		return field.ErrorList{field.Required(path, "choose clusters with matchLabels, matchExpressions or all: true")}
	}
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(s.GetMatchLabels())) {
		errs = append(errs, metavalidation.ValidateLabels(map[string]string{key: s.GetMatchLabels()[key]}, path.Child("matchLabels").Key(key))...)
	}
	for i, r := range labelSelector(s).MatchExpressions {
		at := path.Child("matchExpressions").Index(i)
		if !slices.Contains(selectorOperators, string(r.Operator)) {
			errs = append(errs, field.NotSupported(at.Child("operator"), string(r.Operator), selectorOperators))
			continue
		}
		errs = append(errs, metavalidation.ValidateLabelSelectorRequirement(r, metavalidation.LabelSelectorValidationOptions{}, at)...)
	}
	return errs
}

var selectorOperators = []string{"In", "NotIn", "Exists", "DoesNotExist"}

// maxWaves bounds what the hub works out for every cluster at each step of a rollout.
const maxWaves = 20

func validateRollout(rollout *api.RolloutSpec, path *field.Path) field.ErrorList {
	errs := validateDuration(rollout.GetShadow(), path.Child("shadow"))
	errs = append(errs, validateDuration(rollout.GetOfflineTimeout(), path.Child("offlineTimeout"))...)
	if percent := rollout.GetMaxDenialPercent(); !(percent >= 0 && percent <= 100) {
		errs = append(errs, field.Invalid(path.Child("maxDenialPercent"), percent, "use a number from 0 to 100"))
	}
	if len(rollout.GetWaves()) > maxWaves {
		return append(errs, field.TooMany(path.Child("waves"), len(rollout.GetWaves()), maxWaves))
	}
	var reached uint32
	for i, wave := range rollout.GetWaves() {
		at := path.Child("waves").Index(i)
		errs = append(errs, validateDuration(wave.GetSoak(), at.Child("soak"))...)
		switch percent := wave.GetPercent(); {
		case wave.GetClusters() != nil && percent != 0:
			errs = append(errs, field.Forbidden(at.Child("percent"), "a wave has either clusters or percent, not both"))
		case wave.GetClusters() != nil:
			errs = append(errs, validateSelector(wave.GetClusters(), at.Child("clusters"))...)
		case percent == 0:
			errs = append(errs, field.Required(at, "give the wave clusters, or a percent from 1 to 100"))
		case percent > 100:
			errs = append(errs, field.Invalid(at.Child("percent"), int64(percent), "use a number from 1 to 100"))
		case percent <= reached:
			errs = append(errs, field.Invalid(at.Child("percent"), int64(percent),
				fmt.Sprintf("a percentage includes the earlier waves, so it must be above %d", reached)))
		default:
			reached = percent
		}
	}
	return errs
}

func validateDuration(text string, path *field.Path) field.ErrorList {
	if d, err := time.ParseDuration(text); text != "" && (err != nil || d < 0) {
		return field.ErrorList{field.Invalid(path, text, "use a duration in s, m or h, such as 30s, 10m or 48h")}
	}
	return nil
}

// Duration returns the value of a validated duration field, and zero for an empty one.
func Duration(text string) time.Duration {
	d, _ := time.ParseDuration(text)
	return d
}

// Caveats says where valid policies do less than they seem to, such as where the floor weakens a rule.
func Caveats(policies ...*engine.Policy) (notes []string) {
	for _, p := range policies {
		notes = append(notes, p.Notes()...)
	}
	return append(notes, floor.Floor{AgentNamespace: names.DefaultNamespace}.Notes(policies...)...)
}
