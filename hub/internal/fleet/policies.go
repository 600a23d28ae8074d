package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// SetPolicies validates every policy, then stores all of them or none.
func (f *Fleet) SetPolicies(ctx context.Context, user string, request *api.SetPoliciesRequest) (*api.SetPoliciesResponse, error) {
	if err := checkMessage("message", request.GetMessage()); err != nil {
		return nil, err
	}
	proposals, err := f.prepare(ctx, request.GetChanges())
	if err != nil {
		return nil, err
	}
	var response *api.SetPoliciesResponse
	err = f.edit(ctx, user, "set-policy", func(d *draft) error {
		response = &api.SetPoliciesResponse{}
		for i, proposal := range proposals {
			outcome, err := f.setPolicy(d, proposal, request.GetChanges()[i].BaseRevisionId, user, request)
			if err != nil {
				return err
			}
			response.Outcomes = append(response.Outcomes, outcome)
		}
		if request.GetPrune() {
			response.Pruned = d.prune(proposals)
		}
		d.changed = d.changed && !request.GetDryRun()
		return d.check()
	})
	return response, err
}

// prepare validates and encodes the changes. The revisions that it returns have no ID or number.
func (f *Fleet) prepare(ctx context.Context, changes []*api.PolicyChange) ([]*revision, error) {
	if len(changes) == 0 {
		return nil, status.Error(codes.InvalidArgument, "no policy was given")
	}
	if len(changes) > MaxPolicies {
		return nil, errTooManyPolicies(len(changes))
	}
	known, seen := f.currentCatalog(), map[string]bool{}
	proposals, problems := make([]*revision, len(changes)), make([]error, len(changes))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, change := range changes {
		name := change.GetPolicy().GetName()
		if seen[name] {
			problems[i] = fmt.Errorf("policy %q is given twice", clip.Text(name, nameLimit))
			continue
		}
		seen[name] = true
		group.Go(func() error {
			if ctx.Err() == nil {
				proposals[i], problems[i] = propose(change.GetPolicy(), known.policy(name).current())
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if err := errors.Join(problems...); err != nil {
		return nil, status.Error(codes.InvalidArgument, clip.Text(err.Error(), 2*textLimit))
	}
	return proposals, nil
}

// propose does not compile again what is already in force, which is most of a folder that is applied on each commit.
func propose(content *api.Policy, current *revision) (*revision, error) {
	meta := &api.Revision{Policy: content.GetName()}
	if current != nil && proto.Equal(current.content, content) {
		return current.as(meta), nil
	}
	var problems []error
	for _, problem := range policy.Validate(content) {
		problems = append(problems, fmt.Errorf("policy %q: %w", clip.Text(content.GetName(), nameLimit), problem))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	body, err := policy.Encode(content)
	if err != nil {
		return nil, err
	}
	return newRevision(meta, content, body)
}

func (r *revision) as(meta *api.Revision) *revision {
	renamed := *r
	renamed.meta = meta
	return &renamed
}

func (r *revision) sameAs(other *revision) bool {
	return other != nil && proto.Equal(r.content, other.content)
}

func (f *Fleet) setPolicy(d *draft, proposal *revision, base *string, user string, request *api.SetPoliciesRequest) (*api.PolicyOutcome, error) {
	name := proposal.meta.GetPolicy()
	p := cmp.Or(d.catalog.policy(name), &policyState{})
	outcome := &api.PolicyOutcome{Policy: name}
	for range d.base.selectedBy(proposal) {
		outcome.Clusters++
	}
	switch {
	case proposal.sameAs(p.current()):
		outcome.Revision, outcome.Unchanged = p.current().meta, true
		return outcome, nil
	case proposal.sameAs(p.candidate):
		// A pipeline that applies its folder again must not send a revision that failed to the canaries each time.
		outcome.Revision, outcome.Unchanged = p.candidate.meta, true
		outcome.Note = fmt.Sprintf("this revision was rolled back (%s); `hubctl rollout resume %s` tries it again",
			p.record.GetRollout().GetReason(), name)
		return outcome, nil
	case base != nil && *base != p.current().id() && (p.candidate == nil || *base != p.candidate.id()):
		return nil, errMovedOn(name, p.current().describe())
	}
	if rolling := p.rolling(); rolling != nil {
		outcome.Note = fmt.Sprintf("ends the rollout of revision %d, whose clusters return to the stable revision "+
			"until this one reaches them", rolling.meta.GetNumber())
	}
	alreadyStaged := len(d.staged)
	r, err := f.revisionFor(d, p, proposal, user, request.GetMessage())
	if err != nil {
		return nil, err
	}
	isNew := len(d.staged) > alreadyStaged
	d.change(name, func(p *policyState) {
		if isNew {
			p.record.Newest = r.id()
		}
		d.introduce(p, r)
	})
	d.audit(name, "%s", withMessage(fmt.Sprintf("revision %d", r.meta.GetNumber()), request.GetMessage()))
	outcome.Revision = r.meta
	if request.GetDryRun() && isNew {
		outcome.Revision = &api.Revision{Policy: name, Number: r.meta.GetNumber(), Author: user, Message: request.GetMessage()}
	}
	return outcome, nil
}

// revisionFor returns the stable or the newest revision if it has the proposal's content, and else stages a new one.
func (f *Fleet) revisionFor(d *draft, p *policyState, proposal *revision, user, message string) (*revision, error) {
	if proposal.sameAs(p.stable) {
		return p.stable, nil
	}
	newest, err := f.loadRevision(d.tx.Context(), d.catalog, proposal.meta.GetPolicy(), p.record.GetNewest())
	if err != nil || proposal.sameAs(newest) {
		return newest, err
	}
	r := proposal.as(&api.Revision{
		Policy: proposal.meta.GetPolicy(), Id: newID(), Number: newest.describe().GetNumber() + 1,
		Author: user, Message: message, Created: timestamppb.New(d.now),
	})
	d.staged = append(d.staged, stagedRevision{r, newest.id()})
	return r, nil
}

func errMovedOn(name string, current *api.Revision) error {
	if current == nil {
		return status.Errorf(codes.Aborted, "policy %s has been deleted since you read it", name)
	}
	return status.Errorf(codes.Aborted,
		"policy %s has changed since you read it: it is now at revision %d, by %s; get it again and repeat your edit",
		name, current.GetNumber(), current.GetAuthor())
}

func errTooManyPolicies(count int) error {
	return status.Errorf(codes.InvalidArgument, "that would make %d policies and a hub holds %d; combine some", count, MaxPolicies)
}

// introduce makes the revision the one that the policy is heading for.
func (d *draft) introduce(p *policyState, r *revision) {
	if r == p.stable || !r.plan.Staged() {
		p.settle(r)
	} else {
		d.begin(p, r)
	}
}

// begin starts a rollout of the revision.
func (d *draft) begin(p *policyState, r *revision) {
	var clusters []labels.Set
	for c := range d.base.selectedBy(r) {
		clusters = append(clusters, c.SelectorLabels)
	}
	p.candidate, p.record.Rollout = r, r.plan.Begin(clusters, d.now)
}

// selectedBy leaves revoked clusters out.
func (s *snapshot) selectedBy(r *revision) iter.Seq[*Cluster] {
	return func(yield func(*Cluster) bool) {
		for _, c := range s.clusters {
			if c.State != api.State_STATE_REVOKED && r.selects(c.SelectorLabels) && !yield(c) {
				return
			}
		}
	}
}

func (d *draft) prune(kept []*revision) (pruned []string) {
	keep := map[string]bool{}
	for _, r := range kept {
		keep[r.meta.GetPolicy()] = true
	}
	for _, p := range d.base.catalog.policies {
		if p.exists() && !keep[p.name()] {
			d.delete(p.name(), "pruned")
			pruned = append(pruned, p.name())
		}
	}
	return pruned
}

func (d *draft) delete(name, detail string) {
	d.change(name, func(p *policyState) { p.settle(nil) })
	d.audit(name, "%s", detail)
}

// DeletePolicy withdraws a policy from every cluster at once. Its history stays, so Rollback brings it back.
func (f *Fleet) DeletePolicy(ctx context.Context, user, name string) error {
	return f.edit(ctx, user, "delete-policy", func(d *draft) error {
		if !d.catalog.policy(name).exists() {
			return errNoPolicy(name)
		}
		d.delete(name, "deleted")
		return nil
	})
}

// Rollback makes an earlier revision the stable one on every cluster at once, and returns it.
func (f *Fleet) Rollback(ctx context.Context, user string, request *api.RollbackRequest) (stable *api.Revision, err error) {
	if err := checkMessage("message", request.GetMessage()); err != nil {
		return nil, err
	}
	name := request.GetName()
	err = f.edit(ctx, user, "rollback", func(d *draft) error {
		p := d.catalog.policy(name)
		if p == nil {
			return errNoPolicy(name)
		}
		if request.GetTo() == 0 && p.rolling() != nil {
			stable = p.stable.describe()
			return d.steer(p, api.RolloutCommand_ROLLOUT_COMMAND_ABORT, user, request.GetMessage())
		}
		r, err := f.rollbackTarget(d, p, request.GetTo())
		if err != nil {
			return err
		}
		if stable = r.meta; r == p.stable && p.candidate == nil {
			return nil
		}
		d.change(name, func(p *policyState) { p.settle(r) })
		d.audit(name, "%s", withMessage(fmt.Sprintf("to revision %d", r.meta.GetNumber()), request.GetMessage()))
		return d.check()
	})
	return stable, err
}

func (f *Fleet) rollbackTarget(d *draft, p *policyState, number uint32) (*revision, error) {
	id := p.record.GetPrevious()
	switch {
	case number != 0:
		history := f.Revisions(p.name())
		i := slices.IndexFunc(history, func(r *api.Revision) bool { return r.GetNumber() == number })
		if i < 0 {
			return nil, status.Errorf(codes.NotFound, "policy %s has no revision %d; `hubctl history %[1]s` lists them", p.name(), number)
		}
		id = history[i].GetId()
	case p.candidate != nil:
		// Whoever races the automatic rollback must not go back twice.
		return nil, status.Errorf(codes.FailedPrecondition,
			"revision %d of policy %s is already rolled back; to go further back, name a revision with --to",
			p.candidate.meta.GetNumber(), p.name())
	case id == "":
		return nil, status.Errorf(codes.FailedPrecondition,
			"policy %s had no stable revision before; `hubctl delete-policy %[1]s` withdraws it", p.name())
	}
	return f.loadRevision(d.tx.Context(), d.catalog, p.name(), id)
}
