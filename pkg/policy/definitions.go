package policy

import (
	"slices"

	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

const definitionKind = "CustomResourceDefinition"

// takeDefinitions takes the CustomResourceDefinitions out of the documents. Policy libraries ship them beside their
// parameter objects, which a cluster would give the schema's defaults.
func takeDefinitions(documents []*manifest.Document, note func(string)) ([]*manifest.Document, apiserver.Definitions, manifest.Problems) {
	if slices.ContainsFunc(documents, func(d *manifest.Document) bool {
		return isAdmission(d, admissionPolicyKind) && d.Root.TextAt("spec", "paramKind", "kind") == definitionKind
	}) {
		return documents, nil, nil // They are parameters themselves.
	}
	var problems manifest.Problems
	definitions := apiserver.Definitions{}
	documents = slices.DeleteFunc(documents, func(d *manifest.Document) bool {
		if d.APIVersion != "apiextensions.k8s.io/v1" || d.Kind != definitionKind {
			return false
		}
		object, found := definitions.Decode(d, apiserver.Options{})
		if problems = append(problems, found...); object == nil {
			return true
		}
		if err := definitions.Add(object); err != nil {
			problems = append(problems, d.Problem("spec", "%v", err))
		}
		note("the " + definitionKind + " at " + d.Place() + " is not installed anywhere; it only gives parameters their fields and defaults")
		return true
	})
	return documents, definitions, problems
}
