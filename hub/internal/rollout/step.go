package rollout

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Progress counts the clusters of a wave by how they stand with the candidate.
type Progress struct {
	Enforced int
	// Pending clusters are on their way, or have not been reached.
	Pending int
	// Offline clusters can say nothing about the candidate: they are also those held, in break-glass or already broken.
	Offline int
	// Blocked clusters cannot meet the TLS settings.
	Blocked int
	Failed  int
}

func (p Progress) total() int { return p.Enforced + p.Pending + p.Offline + p.Blocked + p.Failed }

func sum(waves []Progress) (all Progress) {
	for _, w := range waves {
		all = Progress{
			all.Enforced + w.Enforced, all.Pending + w.Pending, all.Offline + w.Offline,
			all.Blocked + w.Blocked, all.Failed + w.Failed,
		}
	}
	return all
}

// Evidence is what the fleet has shown of a candidate.
type Evidence struct {
	// Waves has an element for each of the plan's waves.
	Waves []Progress
	// Failure describes a rejection, a failed probe or an evaluation error, if there was one.
	Failure string
	// Counts are the admission results of the current stage.
	Counts *api.RevisionCounts
}

// Step is what to do now. The zero value is to do nothing.
type Step struct {
	// Record replaces the stored one.
	Record *api.RolloutRecord
	// Complete makes the candidate the stable revision.
	Complete bool
	// Event words the step for the audit log; it is empty for bookkeeping.
	Event string
}

// Moves reports whether the step changes anything.
func (s Step) Moves() bool { return s.Record != nil || s.Complete }

// Next returns the step that a rollout takes by itself.
func (p *Plan) Next(r *api.RolloutRecord, e Evidence, now time.Time) Step {
	step, _, _ := p.judge(r, e, now)
	return step
}

// Status describes a rollout for people.
func (p *Plan) Status(r *api.RolloutRecord, e Evidence, now time.Time) *api.RolloutStatus {
	status := &api.RolloutStatus{Wave: r.GetWave(), Counts: e.Counts}
	_, status.State, status.Reason = p.judge(r, e, now)
	if soak := p.stage(r, e).soak; r.GetSoakStarted() != nil && soak > 0 && !r.GetRolledBack() {
		status.SoakEnds = timestamppb.New(r.GetSoakStarted().AsTime().Add(soak))
	}
	for i, w := range e.Waves {
		status.Waves = append(status.Waves, &api.WaveStatus{
			Description: p.waves[i].description, Clusters: uint32(w.total()),
			Enforced: uint32(w.Enforced), Offline: uint32(w.Offline), Failed: uint32(w.Failed + w.Blocked),
		})
	}
	return status
}

// stage is the shadow stage or a wave.
type stage struct {
	Progress
	name   string
	soak   time.Duration
	manual bool
	// later is the number of clusters that depend on this stage's proof.
	later int
	// moving and soaking are the states to show.
	moving, soaking api.RolloutState
}

func (p *Plan) stage(r *api.RolloutRecord, e Evidence) stage {
	if r.GetShadow() {
		all, state := sum(e.Waves), api.RolloutState_ROLLOUT_STATE_SHADOW
		return stage{Progress: all, name: p.stageName(r), soak: p.shadow, later: all.total(), moving: state, soaking: state}
	}
	i := r.GetWave()
	return stage{
		Progress: e.Waves[i], name: p.stageName(r), soak: p.waves[i].soak, manual: p.waves[i].manual,
		later:  sum(e.Waves[i+1:]).total(),
		moving: api.RolloutState_ROLLOUT_STATE_PROGRESSING, soaking: api.RolloutState_ROLLOUT_STATE_SOAKING,
	}
}

func (p *Plan) stageName(r *api.RolloutRecord) string {
	if r.GetShadow() {
		return "the shadow stage"
	}
	return fmt.Sprintf("wave %d (%s)", r.GetWave()+1, p.waves[r.GetWave()].description)
}

// judge gives the next step, and the state and reason that hold until it is taken.
func (p *Plan) judge(r *api.RolloutRecord, e Evidence, now time.Time) (Step, api.RolloutState, string) {
	s := p.stage(r, e)
	switch {
	case r.GetRolledBack():
		return Step{}, api.RolloutState_ROLLOUT_STATE_ROLLED_BACK, r.GetReason()
	case e.Failure != "":
		return rollBack(r, e.Failure), s.moving, e.Failure
	case r.GetPaused():
		return Step{}, api.RolloutState_ROLLOUT_STATE_PAUSED, r.GetReason()
	}
	// Denials only pause: if they rolled back, a tenant could remove a rule by breaking it.
	denied, reviewed := e.Counts.GetDenied(), e.Counts.GetReviewed()
	if !r.GetDenialsAccepted() && reviewed > 0 && float64(min(denied, reviewed))*100 > p.maxDenialPercent*float64(reviewed) {
		reason := fmt.Sprintf("denied %d of %d requests in %s, more than maxDenialPercent (%g)",
			denied, reviewed, s.name, p.maxDenialPercent)
		step := pause(r, reason)
		step.Record.DenialsAccepted = true
		return step, s.moving, reason
	}
	return p.judgeStage(r, s, now)
}

func (p *Plan) judgeStage(r *api.RolloutRecord, s stage, now time.Time) (Step, api.RolloutState, string) {
	const waiting = api.RolloutState_ROLLOUT_STATE_WAITING
	offlineUntil := r.GetStageStarted().AsTime().Add(p.offlineTimeout)
	awaitOffline := s.Offline > 0 && now.Before(offlineUntil)
	offline := fmt.Sprintf("waiting until %s for clusters that are offline, held or in break-glass (%d)",
		offlineUntil.UTC().Format(time.RFC3339), s.Offline)

	switch {
	case s.Blocked > 0:
		return Step{}, waiting, fmt.Sprintf("clusters in %s cannot meet the TLS settings (%d); fix them, promote or abort", s.name, s.Blocked)
	case s.Pending > 0:
		return Step{}, s.moving, ""
	case s.Enforced == 0 && r.GetSoakStarted() != nil:
		return with(r, "", func(r *api.RolloutRecord) { r.SoakStarted = nil }), s.moving, ""
	case s.Enforced == 0 && s.later > 0 && !awaitOffline:
		return Step{}, waiting, fmt.Sprintf("%s has no cluster that can enforce the revision, so it proves nothing; bring one back or promote", s.name)
	case s.Enforced > 0 && s.soak > 0 && r.GetSoakStarted() == nil:
		return with(r, "", func(r *api.RolloutRecord) { r.SoakStarted = timestamppb.New(now) }), s.moving, ""
	case r.GetSoakStarted() != nil && now.Before(r.GetSoakStarted().AsTime().Add(s.soak)):
		return Step{}, s.soaking, ""
	case awaitOffline:
		return Step{}, s.moving, offline
	case s.manual:
		return Step{}, waiting, s.name + " is done and waits for promote"
	}
	return p.advance(r, now), s.moving, ""
}

func (p *Plan) advance(r *api.RolloutRecord, now time.Time) Step {
	if !r.GetShadow() && int(r.GetWave()) == len(p.waves)-1 {
		return Step{Complete: true, Event: "completed"}
	}
	next := &api.RolloutRecord{Cutoffs: r.GetCutoffs(), Started: r.GetStarted(), StageStarted: timestamppb.New(now)}
	if !r.GetShadow() {
		next.Wave = r.GetWave() + 1
	}
	return Step{Record: next, Event: "began " + p.stageName(next)}
}

// Steer returns the step for an operator's command. A rollout that was rolled back takes none: it needs a new Begin.
func (p *Plan) Steer(r *api.RolloutRecord, command api.RolloutCommand, user string, now time.Time) (Step, error) {
	if r.GetRolledBack() {
		return Step{}, errors.New("it was rolled back; resume tries it again")
	}
	switch command {
	case api.RolloutCommand_ROLLOUT_COMMAND_PAUSE:
		if r.GetPaused() {
			return Step{}, nil
		}
		return pause(r, "paused by "+user), nil
	case api.RolloutCommand_ROLLOUT_COMMAND_RESUME:
		if !r.GetPaused() {
			return Step{}, errors.New("it is not paused; promote ends the current stage")
		}
		return with(r, "resumed", func(r *api.RolloutRecord) { r.Paused, r.Reason = false, "" }), nil
	case api.RolloutCommand_ROLLOUT_COMMAND_PROMOTE:
		return p.advance(r, now), nil
	case api.RolloutCommand_ROLLOUT_COMMAND_ABORT:
		return rollBack(r, "aborted by "+user), nil
	default:
		return Step{}, fmt.Errorf("unknown command %v", command)
	}
}

func pause(r *api.RolloutRecord, reason string) Step {
	return with(r, "paused: "+reason, func(r *api.RolloutRecord) { r.Paused, r.Reason = true, reason })
}

func rollBack(r *api.RolloutRecord, reason string) Step {
	return with(r, "rolled back: "+reason, func(r *api.RolloutRecord) { r.RolledBack, r.Paused, r.Reason = true, false, reason })
}

func with(r *api.RolloutRecord, event string, change func(*api.RolloutRecord)) Step {
	next := proto.CloneOf(r)
	change(next)
	return Step{Record: next, Event: event}
}
