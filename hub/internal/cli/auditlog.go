package cli

import (
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newAuditLogCommand(a *app) *cobra.Command {
	var (
		request api.ListAuditLogRequest
		since   time.Duration
		limit   uint32
	)
	cmd := &cobra.Command{
		Use:   "audit-log",
		Short: "List who changed what, newest first",
		Example: `  hubctl audit-log --since 24h
  hubctl audit-log --subject baseline --limit 0 -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			if since != 0 {
				request.Since = timestamppb.New(a.now().Add(-since.Abs()))
			}
			all := &api.ListAuditLogResponse{}
			for more := true; more; more = request.PageToken != "" && (limit == 0 || len(all.Entries) < int(limit)) {
				if limit > 0 {
					request.PageSize = limit - uint32(len(all.Entries))
				}
				page, err := access.ListAuditLog(cmd.Context(), &request)
				if err != nil {
					return err
				}
				all.Entries = append(all.Entries, page.GetEntries()...)
				request.PageToken = page.GetNextPageToken()
			}
			if request.PageToken != "" {
				defer a.note("Older entries are left out; --limit 0 shows all.")
			}
			return a.print(all, func() {
				t := a.table("TIME", "USER", "ACTION", "SUBJECT", "DETAIL")
				for _, entry := range all.GetEntries() {
					t.row(timestamp(entry.GetTime()), entry.GetUser(), entry.GetAction(), entry.GetSubject(), entry.GetDetail())
				}
				t.flush()
			})
		},
	}
	cmd.Flags().StringVar(&request.User, "user", "", "only changes by this user")
	cmd.Flags().StringVar(&request.Subject, "subject", "", "only changes to this policy, cluster or user")
	cmd.Flags().DurationVar(&since, "since", 0, "only changes newer than this, such as 24h")
	cmd.Flags().Uint32Var(&limit, "limit", 100, "the most entries to show, or 0 for all")
	a.addOutputFlag(cmd)
	return cmd
}
