package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/duration"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func newSetPolicyCommand(a *app) *cobra.Command {
	var (
		source  policyFlags
		wait    waitFlags
		force   bool
		request = &api.SetPoliciesRequest{}
	)
	cmd := &cobra.Command{
		Use:   "set-policy [NAME] -f FILE|DIR|-",
		Short: "Store policies and send them to the clusters they select",
		Long: `Store policies and send them to the clusters they select. All are validated before any is stored.

ValidatingAdmissionPolicies, their bindings and parameters belong to the FleetPolicy given with them.
Without a FleetPolicy, give a NAME, and --cluster, --clusters or --all-clusters.`,
		Example: `  hubctl set-policy -f baseline.yaml --wait
  hubctl set-policy image-rules -f admission-policies/ --clusters env=prod --wait
  hubctl set-policy -f policies/ --prune -m "$(git log -1 --format=%s)"`,
		Args:       cobra.MaximumNArgs(1),
		SuggestFor: []string{"apply", "create"},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if request.Changes, err = source.load(a, args); err != nil {
				return err
			}
			if force {
				for _, change := range request.GetChanges() {
					change.BaseRevisionId = nil
				}
			}
			h, err := a.hub()
			if err != nil {
				return err
			}
			return a.setPolicies(cmd.Context(), h, request, wait)
		},
	}
	source.addToChange(cmd)
	wait.addTo(cmd)
	a.addOutputFlag(cmd)
	cmd.Flags().StringVarP(&request.Message, "message", "m", "", "why, for the history")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "validate and tell what would change, but store nothing")
	cmd.Flags().BoolVar(&request.Prune, "prune", false, "delete every policy that the files do not hold")
	cmd.Flags().BoolVar(&force, "force", false, "store a file from 'get policies -o yaml' even if the policy has changed since")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "wait")
	return cmd
}

func (a *app) setPolicies(ctx context.Context, h hub, request *api.SetPoliciesRequest, wait waitFlags) error {
	response, err := h.SetPolicies(ctx, request)
	if status.Code(err) == codes.Aborted {
		return fmt.Errorf("%s\nGet the policy again and repeat your edit, or overwrite it with --force", explain(err))
	}
	if err != nil {
		return err
	}
	if err := a.print(response, func() { a.sayOutcomes(response, request.GetDryRun()) }); err != nil {
		return err
	}
	var observers []observer
	for _, outcome := range response.GetOutcomes() {
		if outcome.GetClusters() == 0 {
			a.note("warning: %s selects no cluster yet; `hubctl get clusters` shows their labels", outcome.GetPolicy())
		}
		if note := outcome.GetNote(); note != "" {
			a.note("note: %s: %s", outcome.GetPolicy(), note)
		}
		observers = append(observers, observeRevision(h, outcome.GetRevision()))
	}
	a.noteStages(ctx, h, request, response)
	for _, name := range response.GetPruned() {
		observers = append(observers, observeWithdrawal(h, name))
	}
	return a.wait(ctx, h, wait, observers...)
}

// noteStages keeps "stored" from being read as "on its way to every cluster", and a long wait from seeming hung.
func (a *app) noteStages(ctx context.Context, h hub, request *api.SetPoliciesRequest, response *api.SetPoliciesResponse) {
	specs := map[string]*api.PolicySpec{}
	for _, change := range request.GetChanges() {
		specs[change.GetPolicy().GetName()] = change.GetPolicy().GetSpec()
	}
	for _, outcome := range response.GetOutcomes() {
		name, rollout := outcome.GetPolicy(), specs[outcome.GetPolicy()].GetRollout()
		if outcome.GetUnchanged() {
			continue
		}
		least := policy.Duration(rollout.GetShadow())
		for i, wave := range rollout.GetWaves() {
			least += policy.Duration(wave.GetSoak())
			if outcome.GetClusters() > 0 && wave.GetClusters() != nil && choosesNone(ctx, h, specs[name].GetClusters(), wave.GetClusters()) {
				a.note("warning: wave %d of %s (%s) has none of its clusters, and an empty wave holds up later ones; `hubctl get clusters` shows their labels",
					i+1, name, policy.FormatSelector(wave.GetClusters()))
			}
		}
		stages := "stages"
		if least > 0 {
			stages += " that soak for " + duration.HumanDuration(least)
		}
		if (least > 0 || len(rollout.GetWaves()) > 0) && !request.GetDryRun() {
			a.note("note: %s rolls out in %s; `hubctl rollout status %[1]s` shows how far it is", name, stages)
		}
	}
}

// choosesNone reports whether the hub knows that no cluster meets all the selectors.
func choosesNone(ctx context.Context, h hub, selectors ...*api.ClusterSelector) bool {
	var terms []string
	for _, selector := range selectors {
		if !selector.GetAll() {
			terms = append(terms, policy.FormatSelector(selector))
		}
	}
	list, err := h.ListClusters(ctx, &api.ListClustersRequest{Selector: strings.Join(terms, ","), PageSize: 1, Brief: true})
	return err == nil && list.GetTotal() == 0
}

func (a *app) sayOutcomes(response *api.SetPoliciesResponse, dryRun bool) {
	tense := ""
	if dryRun {
		tense = "would be "
	}
	for _, outcome := range response.GetOutcomes() {
		verb := tense + "stored"
		if outcome.GetUnchanged() {
			verb = "unchanged"
		}
		a.say("%s revision %d %s, for %s", outcome.GetPolicy(), outcome.GetRevision().GetNumber(), verb, count(outcome.GetClusters(), "cluster"))
	}
	for _, name := range response.GetPruned() {
		a.say("%s %sdeleted", name, tense)
	}
}

func newDeletePolicyCommand(a *app) *cobra.Command {
	var wait waitFlags
	cmd := &cobra.Command{
		Use:               "delete-policy NAME",
		Short:             "Withdraw a policy from every cluster",
		Long:              "Withdraw a policy from every cluster. Its history stays, so 'hubctl rollback NAME --to N' brings it back.",
		Example:           "  hubctl delete-policy baseline --wait",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			if _, err := h.DeletePolicy(ctx, &api.DeletePolicyRequest{Name: args[0]}); err != nil {
				return err
			}
			a.say("%s deleted", args[0])
			return a.wait(ctx, h, wait, observeWithdrawal(h, args[0]))
		}),
	}
	wait.addTo(cmd)
	return cmd
}
