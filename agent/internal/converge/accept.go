package converge

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

// Assigned is a revision that a cluster runs.
type Assigned struct {
	*api.Assignment
	*state.Revision
}

// Policies is a set of revisions that can be enforced together. It is immutable.
type Policies struct {
	Assigned []Assigned
	// TLS is what the policies ask for, which may not be in force yet.
	TLS *api.EffectiveTLS

	plan  *registration.Plan
	notes []string
}

// Stable returns the revisions that are not shadows.
func (p *Policies) Stable() []Assigned {
	return slices.DeleteFunc(slices.Clone(p.Assigned), func(a Assigned) bool { return a.Shadow })
}

// Same reports whether other, which may be nil, has the same revisions.
func (p *Policies) Same(other *Policies) bool {
	return other != nil && slices.EqualFunc(p.Assigned, other.Assigned, func(a, b Assigned) bool { return proto.Equal(a.Assignment, b.Assignment) })
}

// Members returns the revisions as the engine takes them.
func Members(assigned []Assigned) []engine.Member {
	members := make([]engine.Member, len(assigned))
	for i, a := range assigned {
		members[i] = engine.Member{Policy: a.Engine, Assignment: a.Assignment}
	}
	return members
}

// Assignments returns the revisions with their bodies. p may be nil.
func (p *Policies) Assignments() []*api.Assignment {
	if p == nil {
		return nil
	}
	assignments := make([]*api.Assignment, len(p.Assigned))
	for i, a := range p.Assigned {
		assignments[i] = a.Assignment
	}
	return assignments
}

// Acceptor decides which revisions a cluster can run.
type Acceptor struct {
	Compiler *state.Compiler
	Site     registration.Site
}

// Accept returns the wanted revisions, except that one which cannot be enforced is rejected and its policy keeps
// the revision it has in current, which may be nil.
func (a Acceptor) Accept(current *Policies, wanted []*api.Assignment) (*Policies, []*api.Rejection) {
	previous := map[string]Assigned{}
	if current != nil {
		for _, old := range current.Stable() {
			previous[old.Policy] = old
		}
	}
	var rejections []*api.Rejection
	reject := func(assignment *api.Assignment, err error) {
		rejections = append(rejections, &api.Rejection{Policy: assignment.Policy, RevisionId: assignment.RevisionId, Reason: clip.Text(err.Error(), maxReasonBytes)})
	}
	// Both lists have a place for each wanted revision. An empty place runs nothing.
	next, kept := make([]Assigned, len(wanted)), make([]Assigned, len(wanted))
	for i, assignment := range wanted {
		if !assignment.Shadow {
			kept[i] = previous[assignment.Policy]
		}
		if revision, err := a.compile(assignment); err != nil {
			reject(assignment, err)
			next[i] = kept[i]
		} else {
			next[i] = Assigned{assignment, revision}
		}
	}
	if policies, err := a.combine(next); err == nil {
		return policies, rejections
	}
	// The revisions do not go together, so those that changed are let in by halves until the ones at fault are found.
	policies, err := a.combine(kept)
	if err != nil {
		policies = current // Only at the very edge of a limit does a part of what ran together not fit.
	}
	var admit func(places []int)
	admit = func(places []int) {
		trial := slices.Clone(kept)
		for _, i := range places {
			trial[i] = next[i]
		}
		switch combined, err := a.combine(trial); {
		case err == nil:
			policies, kept = combined, trial
		case len(places) == 1:
			reject(wanted[places[0]], err)
		case len(places) > 1:
			admit(places[:len(places)/2])
			admit(places[len(places)/2:])
		}
	}
	admit(changedPlaces(kept, next))
	return policies, rejections
}

func changedPlaces(kept, next []Assigned) (places []int) {
	for i := range next {
		if next[i].Revision != nil && !proto.Equal(next[i].Assignment, kept[i].Assignment) {
			places = append(places, i)
		}
	}
	return places
}

func (a Acceptor) compile(assignment *api.Assignment) (*state.Revision, error) {
	if len(assignment.ProtoReflect().GetUnknown()) > 0 {
		return nil, fmt.Errorf("the hub assigned policy %s in a way that only a newer agent knows; upgrade the agent", assignment.Policy)
	}
	revision, err := a.Compiler.Compile(assignment)
	if err != nil {
		return nil, err
	}
	if problems := tlspolicy.Validate(revision.Source.GetSpec().GetTls(), field.NewPath("spec", "tls")); len(problems) > 0 {
		return nil, problems.ToAggregate()
	}
	return revision, nil
}

func (a Acceptor) combine(places []Assigned) (policies *Policies, err error) {
	policies = &Policies{Assigned: slices.DeleteFunc(slices.Clone(places), func(place Assigned) bool { return place.Revision == nil })}
	size := 0
	for _, assigned := range policies.Assigned {
		size += len(assigned.Body)
	}
	if size > policy.MaxClusterBytes {
		return nil, fmt.Errorf("the cluster's policies would take %d KiB compressed and the limit is %d KiB", (size+1023)>>10, policy.MaxClusterBytes>>10)
	}
	settings := map[string]*api.TLS{}
	var enforced []*engine.Policy
	for _, assigned := range policies.Stable() {
		settings[assigned.Policy] = assigned.Source.GetSpec().GetTls()
		enforced = append(enforced, assigned.Engine)
	}
	if policies.TLS, err = tlspolicy.Merge(settings); err != nil {
		return nil, err
	}
	policies.plan, policies.notes = a.Site.Plan(Members(policies.Assigned)), a.Site.Floor.Notes(enforced...)
	if err := a.Site.Fits(policies.plan); err != nil {
		return nil, err
	}
	return policies, nil
}

// Preview returns the policies that the cluster would run with candidate as its policy's stable revision, or why
// candidate would be rejected.
func (a Acceptor) Preview(current *Policies, candidate *api.Assignment) (*Policies, string) {
	candidate = proto.CloneOf(candidate)
	candidate.Shadow = false
	others := slices.DeleteFunc(current.Assignments(), func(other *api.Assignment) bool { return other.Policy == candidate.Policy })
	policies, rejections := a.Accept(current, append(others, candidate))
	for _, rejection := range rejections {
		if rejection.Policy == candidate.Policy {
			return nil, rejection.Reason
		}
	}
	return policies, ""
}
