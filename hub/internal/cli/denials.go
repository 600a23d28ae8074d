package cli

import (
	"cmp"
	"context"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newDenialsCommand(a *app) *cobra.Command {
	var (
		keepFollowing bool
		limit         uint32
		filter        = &api.ListDenialsRequest{}
	)
	cmd := &cobra.Command{
		Use:   "denials",
		Short: "Show recent denials and warnings across the fleet",
		Long: `Show recent denials and warnings across the fleet, oldest first.

The hub keeps a bounded number of records; the totals count every request. Each agent also logs its denials
as JSON, for long-term keeping. With --follow, -o json prints one record a line.`,
		Example: `  hubctl denials --cluster prod-eu-1 --namespace shop
  hubctl denials --policy baseline --follow`,
		Args: cobra.NoArgs,
		RunE: a.withHub(func(ctx context.Context, h hub, _ []string) error {
			list, err := latestDenials(ctx, h, filter, cmp.Or(int(limit), math.MaxInt))
			if err != nil {
				return err
			}
			if keepFollowing {
				return a.followDenials(ctx, h, filter, list)
			}
			return a.print(list, func() {
				listDenials(a.denialsTable(), list.GetDenials())
				a.note("In all: %d denied, %d warned, %d audited; %s dropped.",
					list.GetDenied(), list.GetWarned(), list.GetAudited(), count(list.GetDropped(), "record"))
			})
		}),
	}
	a.addOutputFlag(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&keepFollowing, "follow", false, "keep printing records as they arrive")
	flags.Uint32Var(&limit, "limit", 50, "how many of the latest records to show, or 0 for all")
	flags.StringVar(&filter.Cluster, "cluster", "", "only this cluster")
	flags.StringVar(&filter.Policy, "policy", "", "only this policy")
	flags.StringVar(&filter.Rule, "rule", "", "only this rule")
	flags.StringVarP(&filter.Namespace, "namespace", "n", "", "only this namespace")
	flags.StringVar(&filter.User, "user", "", "only this user's requests")
	flags.StringVar(&filter.Action, "action", "", "only Deny, Warn or Audit")
	flags.StringVar(&filter.Search, "search", "", "only records that hold this text")
	_ = cmd.RegisterFlagCompletionFunc("action", cobra.FixedCompletions([]string{"Deny", "Warn", "Audit"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

// latestDenials reads up to limit records, newest first. The totals and the cursor are the first page's.
func latestDenials(ctx context.Context, h hub, filter *api.ListDenialsRequest, limit int) (list *api.ListDenialsResponse, err error) {
	filter.PageToken = ""
	for {
		filter.PageSize = uint32(max(1, min(pageSize, limit-len(list.GetDenials()))))
		page, err := h.ListDenials(ctx, filter)
		if err != nil {
			return nil, err
		}
		if list == nil {
			list = page
		} else {
			list.Denials = append(list.Denials, page.GetDenials()...)
		}
		if filter.PageToken = page.GetNextPageToken(); filter.GetPageToken() == "" || len(list.GetDenials()) >= limit {
			list.NextPageToken = ""
			return list, nil
		}
	}
}

func (a *app) followDenials(ctx context.Context, h hub, filter *api.ListDenialsRequest, first *api.ListDenialsResponse) error {
	const mostAtOnce = 100 * pageSize
	dropped, rows := first.GetDropped(), a.denialsTable()
	show := func(list *api.ListDenialsResponse) error {
		filter.After = list.GetCursor()
		if list.GetDropped() > dropped {
			a.note("%s dropped", count(list.GetDropped()-dropped, "record"))
		}
		dropped = list.GetDropped()
		if a.output == outputTable {
			listDenials(rows, list.GetDenials())
			return nil
		}
		for _, denial := range slices.Backward(list.GetDenials()) {
			if err := a.printRecord(denial); err != nil {
				return err
			}
		}
		return nil
	}
	if terminalWidth(a.stdout) > 0 {
		a.note("Following; Ctrl-C stops.")
	}
	if err := show(first); err != nil {
		return err
	}
	err := follow(ctx, h, func(ctx context.Context) (bool, error) {
		list, err := latestDenials(ctx, h, filter, mostAtOnce)
		if err != nil {
			return false, err
		}
		return false, show(list)
	})
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Ctrl-C is how following ends.
	}
	return err
}

func (a *app) denialsTable() *table {
	return a.table("TIME", "CLUSTER", "ACTION", "RULE", "REVISION", "USER", "REQUEST", "MESSAGE")
}

// listDenials prints records that are given newest first, so that the newest ends up next to the prompt.
func listDenials(t *table, denials []*api.Denial) {
	if len(denials) == 0 {
		return
	}
	defer t.flush()
	for _, d := range slices.Backward(denials) {
		request := strings.Join([]string{d.GetOperation(), d.GetKind(), path.Join(d.GetNamespace(), cmp.Or(d.GetName(), "*"))}, " ")
		if d.GetDryRun() {
			request += " (dry run)"
		}
		t.row(timestamp(d.GetTime()), d.GetCluster(), d.GetAction(), d.GetPolicy()+"/"+d.GetRule(),
			describeRevisionNumber(d.GetRevisionNumber(), d.GetShadow()), d.GetUser(), request, d.GetMessage())
	}
}
