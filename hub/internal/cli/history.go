package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func newHistoryCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "history NAME",
		Short:             "List a policy's revisions",
		Example:           "  hubctl history baseline",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			list, err := h.ListRevisions(ctx, &api.ListRevisionsRequest{Policy: args[0]})
			if err != nil {
				return err
			}
			// A deleted policy still has a history.
			got, err := h.GetPolicy(ctx, &api.GetPolicyRequest{Name: args[0]})
			if err != nil && status.Code(err) != codes.NotFound {
				return err
			}
			current := got.GetPolicy()
			roles := map[string]string{
				current.GetStable().GetId():    "Stable",
				current.GetCandidate().GetId(): rolloutStateName(current.GetRollout().GetState()),
			}
			return a.print(list, func() {
				t := a.table("REVISION", "STATE", "CREATED", "AUTHOR", "MESSAGE")
				defer t.flush()
				for _, r := range list.GetRevisions() {
					t.row(r.GetNumber(), roles[r.GetId()], a.relative(r.GetCreated()), r.GetAuthor(), r.GetMessage())
				}
			})
		}),
	}
	a.addOutputFlag(cmd)
	return cmd
}

func newDiffCommand(a *app) *cobra.Command {
	source := policyFlags{options: policy.LoadOptions{AllowMissingParams: true}}
	request := &api.DiffRevisionsRequest{}
	cmd := &cobra.Command{
		Use:   "diff [NAME]",
		Short: "Compare two revisions of a policy, or files with what the hub has",
		Example: `  hubctl diff baseline                  # what the newest revision changed
  hubctl diff baseline --from 3 --to 7
  hubctl diff -f policies/`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			response := &api.DiffRevisionsResponse{}
			var err error
			switch {
			case len(source.files) > 0:
				response.Diff, err = a.diffFiles(ctx, h, source, args)
			case len(args) == 0:
				err = errors.New("give a policy's NAME, or its file with -f")
			default:
				request.Policy = args[0]
				response, err = h.DiffRevisions(ctx, request)
			}
			if err != nil {
				return err
			}
			return a.print(response, func() { a.sayDiff(response.GetDiff()) })
		}),
	}
	source.addTo(cmd)
	a.addOutputFlag(cmd)
	cmd.Flags().Uint32Var(&request.From, "from", 0, "the older revision (default: the one before --to)")
	cmd.Flags().Uint32Var(&request.To, "to", 0, "the newer revision (default: the newest)")
	cmd.MarkFlagsMutuallyExclusive("filename", "from")
	cmd.MarkFlagsMutuallyExclusive("filename", "to")
	return cmd
}

func (a *app) diffFiles(ctx context.Context, h hub, source policyFlags, args []string) (diffs string, err error) {
	changes, err := source.load(a, args)
	if err != nil {
		return "", err
	}
	for _, change := range changes {
		diff, err := diffWithHub(ctx, h, change.GetPolicy())
		if err != nil {
			return "", err
		}
		diffs += diff
	}
	return diffs, nil
}

// diffWithHub compares the policy that the hub has, if any, with a new content.
func diffWithHub(ctx context.Context, h hub, content *api.Policy) (string, error) {
	current, err := h.GetRevision(ctx, &api.GetRevisionRequest{Policy: content.GetName()})
	if err != nil && status.Code(err) != codes.NotFound {
		return "", err
	}
	return policy.Diff(current.GetContent(), content), nil
}

func (a *app) sayDiff(diff string) {
	if diff == "" {
		a.note("No difference.")
	}
	_, _ = fmt.Fprint(a.stdout, printableLines(diff))
}

func newRollbackCommand(a *app) *cobra.Command {
	var wait waitFlags
	request := &api.RollbackRequest{}
	cmd := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Return every cluster to an earlier revision, at once",
		Long: `Return every cluster to an earlier revision, at once and without waves.

Without --to, that is the stable revision while another is rolling out, and otherwise the one stable before.`,
		Example: `  hubctl rollback baseline --wait
  hubctl rollback baseline --to 3 -m "4 denies the nightly jobs"`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completePolicy(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			request.Name = args[0]
			response, err := h.Rollback(ctx, request)
			if err != nil {
				return err
			}
			revision := response.GetRevision()
			outcome, observe := fmt.Sprintf("is back at revision %d", revision.GetNumber()), observeRevision(h, revision)
			if revision == nil {
				outcome, observe = "has no earlier revision, so it is withdrawn", observeWithdrawal(h, args[0])
			}
			if err := a.print(response, func() { a.say("%s %s", args[0], outcome) }); err != nil {
				return err
			}
			return a.wait(ctx, h, wait, observe)
		}),
	}
	wait.addTo(cmd)
	a.addOutputFlag(cmd)
	cmd.Flags().Uint32Var(&request.To, "to", 0, "the revision to return to")
	cmd.Flags().StringVarP(&request.Message, "message", "m", "", "why, for the audit log")
	return cmd
}
