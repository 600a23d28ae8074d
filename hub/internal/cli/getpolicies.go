package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func newGetPoliciesCommand(a *app) *cobra.Command {
	var number uint32
	cmd := &cobra.Command{
		Use:     "policies [NAME]",
		Aliases: []string{"policy"},
		Short:   "List policies, or show one",
		Long: `List policies, or show one.

With a NAME, -o yaml prints a file that set-policy accepts. The file records the revision that it came from,
so that setting it cannot overwrite someone else's later change. -o json prints the policy's status.`,
		Example: `  hubctl get policies
  hubctl get policies baseline -o yaml > baseline.yaml`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			switch {
			case number != 0 && (len(args) == 0 || a.output == outputJSON):
				return errors.New("--revision prints one policy's file, as YAML: give its NAME, and no -o json")
			case len(args) == 0:
				list, err := h.ListPolicies(ctx, &api.ListPoliciesRequest{})
				if err != nil {
					return err
				}
				return a.print(list, func() { a.listPolicies(list.GetPolicies()) })
			case a.output == outputYAML || number != 0:
				return a.printPolicyFile(ctx, h, args[0], number)
			}
			got, err := h.GetPolicy(ctx, &api.GetPolicyRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return a.print(got.GetPolicy(), func() {
				a.listPolicies([]*api.PolicyStatus{got.GetPolicy()})
				a.note("`hubctl get policies %s -o yaml` prints its rules.", args[0])
			})
		}),
	}
	a.addOutputFlag(cmd)
	cmd.Flags().Uint32Var(&number, "revision", 0, "print the file of this revision")
	return cmd
}

func (a *app) printPolicyFile(ctx context.Context, h hub, name string, number uint32) error {
	got, err := h.GetRevision(ctx, &api.GetRevisionRequest{Policy: name, Number: number})
	if err != nil {
		return err
	}
	base := got.GetRevision().GetId()
	if number != 0 {
		// Whoever asks for an earlier revision knows that the policy has moved on.
		base = ""
	}
	text, err := policy.YAMLAt(got.GetContent(), base)
	if err != nil {
		return err
	}
	_, err = a.stdout.Write(text)
	return err
}

func (a *app) listPolicies(policies []*api.PolicyStatus) {
	if len(policies) == 0 {
		a.note("No policies yet. `hubctl set-policy -f FILE` sets one.")
		return
	}
	t := a.table("NAME", "REVISION", "CLUSTERS", "ENFORCED", "ROLLOUT", "CHANGED", "AUTHOR")
	defer t.flush()
	for _, p := range policies {
		stable, newest := "", cmp.Or(p.GetCandidate(), p.GetStable())
		if p.GetStable() != nil {
			stable = fmt.Sprint(p.GetStable().GetNumber())
		}
		rollout := rolloutStateName(p.GetRollout().GetState())
		if newest == nil {
			rollout = fmt.Sprintf("Deleted (still on %d)", p.GetWithdrawing())
		} else if p.GetCandidate() != nil {
			rollout += fmt.Sprintf(" (revision %d)", p.GetCandidate().GetNumber())
		}
		enforced := fmt.Sprintf("%d/%d", clustersIn(p.GetStates(), api.State_STATE_ENFORCED), p.GetClusters())
		t.row(p.GetName(), stable, p.GetSelector(), enforced, rollout, a.relative(newest.GetCreated()), newest.GetAuthor())
	}
}
