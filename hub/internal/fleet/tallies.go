package fleet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
)

// tallyOf returns a new tally for the policy's current stage, with what still counts of an earlier one.
func tallyOf(p *policyState, earlier *api.TallyRecord) *api.TallyRecord {
	r := p.record.GetRollout()
	tally := &api.TallyRecord{
		Started: r.GetStarted(), StageStarted: r.GetStageStarted(),
		Counts: &api.RevisionCounts{Policy: p.name(), RevisionId: p.candidate.id(), Shadow: r.GetShadow()},
	}
	addTally(tally, earlier)
	return tally
}

// addTally adds nothing of another attempt, and of another stage only the errors.
func addTally(sum, more *api.TallyRecord) {
	if !proto.Equal(sum.GetStarted(), more.GetStarted()) {
		return
	}
	sum.FirstError = cmp.Or(sum.GetFirstError(), more.GetFirstError())
	sum.Counts.Errors += more.GetCounts().GetErrors()
	if proto.Equal(sum.GetStageStarted(), more.GetStageStarted()) && sum.Counts.Shadow == more.GetCounts().GetShadow() {
		sum.Counts.Reviewed += more.GetCounts().GetReviewed()
		sum.Counts.Denied += more.GetCounts().GetDenied()
		sum.Counts.Warned += more.GetCounts().GetWarned()
		sum.Counts.Audited += more.GetCounts().GetAudited()
	}
}

// count keeps the admission results of the candidates that the stream's cluster was given.
func (f *Fleet) count(s *stream, activity *api.Activity) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, counts := range activity.GetCounts() {
		name, id := counts.GetPolicy(), counts.GetRevisionId()
		p := f.catalog.policy(name)
		if s.over || p.rolling().id() != id || !s.member.target.hasRevision(name, id) {
			continue
		}
		tally := tallyOf(p, f.counted[name])
		more := &api.TallyRecord{Started: tally.GetStarted(), StageStarted: tally.GetStageStarted(), Counts: counts}
		if counts.GetErrors() > 0 {
			more.FirstError = firstError(s.member.record.GetName(), id, activity)
		}
		addTally(tally, more)
		f.counted[name] = tally
	}
}

func firstError(cluster, revisionID string, activity *api.Activity) string {
	for _, denial := range activity.GetDenials() {
		if denial.GetError() && denial.GetRevisionId() == revisionID {
			return clip.Text(fmt.Sprintf("on cluster %s: rule %s: %s", cluster, denial.GetRule(), denial.GetMessage()), textLimit)
		}
	}
	return "on cluster " + cluster
}

// saveTallies adds this replica's counts to the store's.
func (f *Fleet) saveTallies(ctx context.Context) error {
	f.mu.Lock()
	names := slices.Collect(maps.Keys(f.counted))
	f.mu.Unlock()
	for _, name := range names {
		if err := f.saveTally(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (f *Fleet) saveTally(ctx context.Context, name string) error {
	f.mu.Lock()
	counted := f.counted[name]
	delete(f.counted, name)
	f.mu.Unlock()

	revision, err := f.store.Update(ctx, func(tx *store.Tx) error {
		stored, err := tallyTable.Read(tx, name)
		if err != nil {
			return err
		}
		// The catalog must be no older than the tally, or this would put an earlier stage back.
		if err := f.follower.Sync(ctx); err != nil {
			return err
		}
		if p := f.currentCatalog().policy(name); p.rolling() != nil {
			tally := tallyOf(p, stored)
			addTally(tally, counted)
			tallyTable.Put(tx, name, tally)
		}
		return nil
	})
	if err == nil {
		return f.follower.Wait(ctx, revision)
	}
	// If the write did land, these count twice; that is better than losing an error.
	f.mu.Lock()
	defer f.mu.Unlock()
	if newer := f.counted[name]; newer != nil {
		addTally(newer, counted)
	} else {
		f.counted[name] = counted
	}
	return err
}
