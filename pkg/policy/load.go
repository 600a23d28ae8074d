package policy

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/manifest"
)

// LoadOptions hold what the command line says. It may complete a file, but not contradict it.
type LoadOptions struct {
	// Name names the one policy in the input.
	Name string
	// Clusters is for the policies that choose none.
	Clusters *api.ClusterSelector
	// Offline is for policies that are only evaluated. They need neither a name nor clusters.
	Offline bool
	// AllowMissingParams accepts a binding that denies for want of parameters. Offline does too.
	AllowMissingParams bool
	// Note is told of the files and documents that were passed over.
	Note func(message string)
	// NoteCaveats has Note told of the policies' Caveats too.
	NoteCaveats bool
}

// offlineName stands in for the name that an offline policy lacks.
const offlineName = "local"

// maxLoadBytes limits the files of all the policies that are read at once.
const maxLoadBytes = 8 * MaxBytes

// Load reads the policies in files, folders and standard input ("-"), and returns them validated and ordered by
// name. Its error is manifest.Problems, with everything that is wrong; it then returns no policy.
func Load(paths []string, stdin io.Reader, opts LoadOptions) ([]*api.Policy, error) {
	return policiesOf(LoadChanges(paths, stdin, opts))
}

// LoadChanges is Load that also returns the revision that each file was printed from, if it says.
func LoadChanges(paths []string, stdin io.Reader, opts LoadOptions) ([]*api.PolicyChange, error) {
	documents, problems := manifest.Read(paths, opts.reading(stdin))
	return assemble(manifest.DescribePaths(paths), documents, problems, opts)
}

// Parse is Load for a text.
func Parse(filename string, text []byte, opts LoadOptions) ([]*api.Policy, error) {
	documents, problems := manifest.Parse(filename, text, opts.reading(nil))
	return policiesOf(assemble(filename, documents, problems, opts))
}

func policiesOf(changes []*api.PolicyChange, err error) ([]*api.Policy, error) {
	var policies []*api.Policy
	for _, change := range changes {
		policies = append(policies, change.GetPolicy())
	}
	return policies, err
}

func (o LoadOptions) reading(stdin io.Reader) manifest.Options {
	return manifest.Options{Stdin: stdin, MaxFileBytes: MaxBytes, MaxBytes: maxLoadBytes, Note: o.Note}
}

func (o LoadOptions) note(message string) {
	if o.Note != nil {
		o.Note(message)
	}
}

func assemble(input string, documents []*manifest.Document, problems manifest.Problems, opts LoadOptions) ([]*api.PolicyChange, error) {
	documents, definitions, undefined := takeDefinitions(documents, opts.note)
	sources, ungrouped := group(documents, opts.note)
	problems = slices.Concat(problems, undefined, ungrouped)
	switch {
	case len(sources)+len(problems) == 0:
		return nil, manifest.Problems{{File: input, Message: "found no FleetPolicy or ValidatingAdmissionPolicy"}}
	case len(sources) > 1 && opts.Name != "":
		message := fmt.Sprintf("found %d FleetPolicies, which name themselves; leave %q off the command line", len(sources), opts.Name)
		return nil, append(problems, manifest.Problem{File: input, Message: message}).Err()
	}

	var building errgroup.Group
	building.SetLimit(runtime.GOMAXPROCS(0))
	for _, s := range sources {
		building.Go(func() error {
			s.build(opts, definitions, len(problems) > 0)
			return nil
		})
	}
	_ = building.Wait() // Each source keeps its own problems.

	var changes []*api.PolicyChange
	var compiled []*engine.Policy
	named := map[string]*source{}
	for _, s := range sources {
		name := s.policy.GetName()
		if first := named[name]; first != nil && name != "" {
			problems = append(problems, s.head.Problem("metadata.name", "the policy %q is also defined at %s", name, first.head.Place()))
		}
		named[name] = s
		changes = append(changes, &api.PolicyChange{Policy: s.policy, BaseRevisionId: s.baseRevision()})
		compiled, problems = append(compiled, s.compiled), append(problems, s.problems...)
	}
	if err := problems.Err(); err != nil {
		return nil, err
	}
	for _, s := range sources {
		for _, doubt := range s.doubts {
			opts.note(doubt.String())
		}
	}
	if opts.NoteCaveats {
		for _, caveat := range Caveats(compiled...) {
			opts.note(caveat)
		}
	}
	slices.SortFunc(changes, func(a, b *api.PolicyChange) int { return cmp.Compare(a.Policy.Name, b.Policy.Name) })
	return changes, nil
}

// baseRevision returns the revision ID that YAMLAt wrote. A number there comes from Kubernetes, not from a hub.
func (s *source) baseRevision() *string {
	if s.head == nil {
		return nil
	}
	id := s.head.Root.TextAt("metadata", "resourceVersion")
	if _, err := strconv.ParseInt(id, 10, 40); id == "" || err == nil {
		return nil
	}
	return &id
}

// build makes and validates the policy. With incomplete, some document of the input could not be used.
func (s *source) build(opts LoadOptions, definitions apiserver.Definitions, incomplete bool) {
	if len(s.standard) > MaxDocuments {
		s.problems = manifest.Problems{s.standard[MaxDocuments].Problem("",
			"the policy has %d standard documents and the limit is %d; split it into several policies", len(s.standard), MaxDocuments)}
		return
	}
	p := &api.Policy{Spec: &api.PolicySpec{}}
	var problems manifest.Problems
	if s.head != nil {
		p, problems = decodeFleetPolicy(s.head)
	}
	explained := explainedFields{}
	explained.add("", problems)

	settleParameters(s.standard, definitions)
	slices.SortStableFunc(s.standard, compareStandard)
	for i, d := range s.standard {
		found := cleanStandard(d)
		text, misfits := storedForm(d, definitions)
		found = append(found, misfits...)
		explained.add(fmt.Sprintf("documents[%d].", i), found)
		p.Documents, problems = append(p.Documents, string(text)), append(problems, found...)
	}
	problems = append(problems, s.complete(p, opts)...)

	compiled, errs := compile(p)
	for _, err := range errs {
		// What seems to be absent may be in the part that could not be read.
		absent := err.Type == field.ErrorTypeNotFound || err.Type == field.ErrorTypeRequired && s.head == nil
		if !explained.covers(err) && (!incomplete || !absent) {
			problems = append(problems, s.locate(err))
		}
	}
	s.policy, s.compiled, s.problems = p, compiled, problems
	if len(problems) > 0 || compiled == nil || incomplete {
		return
	}
	if s.problems, s.doubts = s.findMistakes(opts.Note != nil); !opts.Offline && !opts.AllowMissingParams {
		s.problems = append(s.problems, s.missingParams()...)
	}
}

// complete fills in the name and the clusters from the command line.
func (s *source) complete(p *api.Policy, opts LoadOptions) manifest.Problems {
	var problems manifest.Problems
	if p.Name = cmp.Or(p.Name, opts.Name); opts.Name != "" && p.Name != opts.Name {
		problems = append(problems, s.head.Problem("metadata.name",
			"the file names the policy %q and the command line %q; leave one out", p.Name, opts.Name))
	}
	p.Spec.Clusters = cmp.Or(p.Spec.Clusters, opts.Clusters)
	if inFile, given := FormatSelector(p.Spec.Clusters), FormatSelector(opts.Clusters); opts.Clusters != nil && inFile != given {
		problems = append(problems, s.head.Problem("spec.clusters",
			"the file chooses the clusters %q and the command line %q; leave one out", inFile, given))
	}
	if opts.Offline {
		p.Name = cmp.Or(p.Name, offlineName)
		p.Spec.Clusters = cmp.Or(p.Spec.Clusters, &api.ClusterSelector{All: true})
	}
	return problems
}
