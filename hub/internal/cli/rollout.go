package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newRolloutCommand(a *app) *cobra.Command {
	return commandGroup("rollout", "Follow and steer a revision's way through the waves",
		newRolloutStatusCommand(a),
		newSteerCommand(a, "pause", "Hold a rollout where it is", api.RolloutCommand_ROLLOUT_COMMAND_PAUSE),
		newSteerCommand(a, "resume", "Let a paused rollout go on", api.RolloutCommand_ROLLOUT_COMMAND_RESUME),
		newSteerCommand(a, "promote", "End the current stage and begin the next", api.RolloutCommand_ROLLOUT_COMMAND_PROMOTE),
		newSteerCommand(a, "abort", "Return every cluster to the stable revision", api.RolloutCommand_ROLLOUT_COMMAND_ABORT),
	)
}

func newSteerCommand(a *app, verb, short string, command api.RolloutCommand) *cobra.Command {
	var wait waitFlags
	cmd := &cobra.Command{
		Use:               verb + " NAME",
		Short:             short,
		Example:           "  hubctl rollout " + verb + " baseline",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			response, err := h.SteerRollout(ctx, &api.SteerRolloutRequest{Name: args[0], Command: command})
			if err != nil {
				return err
			}
			policy := response.GetPolicy()
			if err := a.print(policy, func() { a.sayRollout(policy) }); err != nil {
				return err
			}
			return a.wait(ctx, h, wait, observeRevision(h, newestRevision(policy)))
		}),
	}
	if command == api.RolloutCommand_ROLLOUT_COMMAND_PROMOTE || command == api.RolloutCommand_ROLLOUT_COMMAND_RESUME {
		wait.addTo(cmd)
	}
	a.addOutputFlag(cmd)
	return cmd
}

func newRolloutStatusCommand(a *app) *cobra.Command {
	var wait waitFlags
	cmd := &cobra.Command{
		Use:               "status NAME",
		Short:             "Show a rollout wave by wave",
		Example:           "  hubctl rollout status baseline --wait",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			got, err := h.GetPolicy(ctx, &api.GetPolicyRequest{Name: args[0]})
			if err != nil {
				return err
			}
			policy := got.GetPolicy()
			if err := a.print(policy, func() { a.sayRollout(policy) }); err != nil {
				return err
			}
			if err := a.sayCandidateDenials(ctx, h, policy); err != nil {
				return err
			}
			return a.wait(ctx, h, wait, observeRevision(h, newestRevision(policy)))
		}),
	}
	wait.addTo(cmd)
	a.addOutputFlag(cmd)
	return cmd
}

func newestRevision(policy *api.PolicyStatus) *api.Revision {
	return cmp.Or(policy.GetCandidate(), policy.GetStable())
}

// describeRollout words a rollout's stage in one line.
func describeRollout(policy *api.PolicyStatus) string {
	rollout := policy.GetRollout()
	line := rolloutStateName(rollout.GetState())
	if waves, at := rollout.GetWaves(), int(rollout.GetWave()); at < len(waves) && inWaves(rollout) {
		line += fmt.Sprintf(", wave %d of %d, enforced on %d of its %s",
			at+1, len(waves), waves[at].GetEnforced(), count(waves[at].GetClusters(), "cluster"))
	}
	if rollout.GetReason() != "" {
		line += ": " + rollout.GetReason()
	}
	return line
}

func inWaves(rollout *api.RolloutStatus) bool {
	switch rollout.GetState() {
	case api.RolloutState_ROLLOUT_STATE_COMPLETE, api.RolloutState_ROLLOUT_STATE_ROLLED_BACK, api.RolloutState_ROLLOUT_STATE_SHADOW:
		return false
	default:
		return true
	}
}

func (a *app) sayRollout(policy *api.PolicyStatus) {
	rollout := policy.GetRollout()
	a.say("%s revision %d: %s", policy.GetName(), newestRevision(policy).GetNumber(), describeRollout(policy))
	if policy.GetCandidate() != nil && policy.GetStable() != nil {
		a.say("Stable revision: %d", policy.GetStable().GetNumber())
	}
	a.say("Clusters: %s", cmp.Or(describeStates(policy.GetStates()), "none"))
	if rollout.GetSoakEnds().AsTime().After(a.now()) && rollout.GetState() != api.RolloutState_ROLLOUT_STATE_PAUSED {
		a.say("This stage ends %s", a.relative(rollout.GetSoakEnds()))
	}
	switch rollout.GetState() {
	case api.RolloutState_ROLLOUT_STATE_WAITING:
		a.say("`hubctl rollout promote %s` begins the next stage", policy.GetName())
	case api.RolloutState_ROLLOUT_STATE_PAUSED:
		a.say("`hubctl rollout resume %s` goes on, and `hubctl rollout abort %[1]s` goes back", policy.GetName())
	}
	if counts := rollout.GetCounts(); counts.GetReviewed() > 0 {
		a.say("Requests in this stage: %d reviewed, %d denied, %d warned, %d not evaluated",
			counts.GetReviewed(), counts.GetDenied(), counts.GetWarned(), counts.GetErrors())
	}
	if policy.GetCandidate() == nil || len(rollout.GetWaves()) == 0 {
		return
	}
	a.say("")
	t := a.table("WAVE", "CHOOSES", "CLUSTERS", "ENFORCED", "OFFLINE", "FAILED")
	defer t.flush()
	for i, wave := range rollout.GetWaves() {
		t.row(i+1, wave.GetDescription(), wave.GetClusters(), wave.GetEnforced(), wave.GetOffline(), wave.GetFailed())
	}
}

// sayCandidateDenials shows the requests behind a pause or a rollback, and those that a shadow would deny.
func (a *app) sayCandidateDenials(ctx context.Context, h hub, policy *api.PolicyStatus) error {
	if a.output != outputTable || policy.GetCandidate() == nil {
		return nil
	}
	list, err := h.ListDenials(ctx, &api.ListDenialsRequest{Policy: policy.GetName(), RevisionId: policy.GetCandidate().GetId(), PageSize: 10})
	if len(list.GetDenials()) > 0 {
		a.say("")
		listDenials(a.denialsTable(), list.GetDenials())
	}
	return err
}
