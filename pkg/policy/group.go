package policy

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

// TestKind is the kind of the documents that `hubctl test` runs. They may lie among policies.
const TestKind = "PolicyTest"

// source is the documents of one policy, and what build makes of them.
type source struct {
	head     *manifest.Document // the FleetPolicy, or nil
	standard []*manifest.Document

	policy   *api.Policy
	compiled *engine.Policy
	problems manifest.Problems
	// doubts are likely mistakes that are no reason to refuse the policy.
	doubts manifest.Problems
}

// IsToolDocument reports whether a document is meant for `hubctl test` or Kustomize, and not for a cluster.
func IsToolDocument(d *manifest.Document) bool {
	return d.APIVersion == APIVersion && d.Kind == TestKind || groupOf(d) == "kustomize.config.k8s.io"
}

// NoteSkipped tells of tool documents, in one note for each kind.
func NoteSkipped(tools []*manifest.Document, note func(string)) {
	byKind := map[string][]*manifest.Document{}
	for _, d := range tools {
		byKind[d.Kind] = append(byKind[d.Kind], d)
	}
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		text := "skipped the " + kind + " at " + byKind[kind][0].Place()
		if more := len(byKind[kind]) - 1; more > 0 {
			text += fmt.Sprintf(", and %d more", more)
		}
		note(text)
	}
}

// group sorts documents into policies. Every document ends up in a policy, in a problem or in a note.
func group(documents []*manifest.Document, note func(string)) ([]*source, manifest.Problems) {
	var sources []*source
	var standard, tools []*manifest.Document
	var problems manifest.Problems
	params := paramKinds(documents)
	for _, d := range documents {
		if d.APIVersion == APIVersion && d.Kind == Kind {
			sources = append(sources, &source{head: d})
		} else if IsToolDocument(d) {
			tools = append(tools, d)
		} else if problem, foreign := refuseForeign(d); foreign && !params[admissionv1.ParamKind{APIVersion: d.APIVersion, Kind: d.Kind}] {
			problems = append(problems, problem)
		} else {
			standard = append(standard, d)
		}
	}
	NoteSkipped(tools, note)
	if len(sources) == 0 && len(standard) > 0 {
		sources = []*source{{}}
	}
	if len(sources) == 1 && sources[0].head == nil {
		sources[0].standard = standard
		return sources, problems
	}
	owners := newOwners(sources)
	for _, d := range standard {
		if owner, problem := owners.find(d); owner != nil {
			owner.standard = append(owner.standard, d)
		} else {
			problems = append(problems, problem)
		}
	}
	return sources, problems
}

// refuseForeign explains the documents that look like policy but that Hookfleet does not enforce.
func refuseForeign(d *manifest.Document) (manifest.Problem, bool) {
	const migrate = "%s is a %s kind, which Hookfleet does not run; docs/migration.md shows how to convert it"
	switch group := "." + groupOf(d); {
	case strings.HasSuffix(group, ".gatekeeper.sh"):
		return d.Problem("kind", migrate, d.Kind, "Gatekeeper"), true
	case strings.HasSuffix(group, ".kyverno.io"):
		return d.Problem("kind", migrate, d.Kind, "Kyverno"), true
	case d.Kind == Kind || d.Kind == TestKind && strings.Contains(group, "hookfleet"):
		return d.Problem("apiVersion", "must be %s, not %s", APIVersion, d.APIVersion), true
	case d.APIVersion == APIVersion && manifest.Suggest(d.Kind, []string{Kind}) != "":
		return d.Problem("kind", "unknown kind %q; did you mean %q?", d.Kind, Kind), true
	case group == ".admissionregistration.k8s.io" && d.Kind != admissionPolicyKind && d.Kind != admissionBindingKind:
		return d.Problem("kind", "%s is not enforced; of this API group, give only %s and %s", d.Kind, admissionPolicyKind, admissionBindingKind), true
	}
	return manifest.Problem{}, false
}

// owners finds the FleetPolicy that a standard document belongs to.
type owners struct {
	all    []*source
	byName map[string]*source
	// within holds the FleetPolicies in each file, and in or below each folder.
	within map[string][]*source
}

func newOwners(sources []*source) *owners {
	o := &owners{sources, map[string]*source{}, map[string][]*source{}}
	for _, s := range sources {
		o.byName[s.head.Name()] = s
		for _, place := range enclosing(s.head.File) {
			o.within[place] = append(o.within[place], s)
		}
	}
	return o
}

// enclosing returns a file and then the folders around it, from the inside out.
func enclosing(file string) []string {
	if absolute, err := filepath.Abs(file); err == nil {
		file = absolute
	}
	places := []string{file}
	for parent := filepath.Dir(file); parent != file; file, parent = parent, filepath.Dir(parent) {
		places = append(places, parent)
	}
	return places
}

// find goes by the annotation, and otherwise by the nearest file or folder that holds any FleetPolicy.
func (o *owners) find(d *manifest.Document) (*source, manifest.Problem) {
	if name := d.Root.TextAt("metadata", "annotations", OwnerAnnotation); name != "" {
		return o.byName[name], d.Problem("metadata.annotations["+OwnerAnnotation+"]", "no FleetPolicy named %q was given", name)
	}
	candidates, places := o.all, enclosing(d.File)
	if i := slices.IndexFunc(places, func(place string) bool { return len(o.within[place]) > 0 }); i >= 0 {
		candidates = o.within[places[i]]
	}
	if len(candidates) == 1 {
		return candidates[0], manifest.Problem{}
	}
	return nil, d.Problem("", "%s %q could belong to the FleetPolicy %q or %q; put it in a file or folder with only one, or annotate it with %s: NAME",
		d.Kind, d.Name(), candidates[0].head.Name(), candidates[1].head.Name(), OwnerAnnotation)
}
