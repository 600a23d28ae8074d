package cli

import (
	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newTokenListCommand(a *app) *cobra.Command {
	request := &api.ListJoinTokensRequest{}
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the join tokens that can still be used, without their secrets",
		Example: "  hubctl token list --cluster prod-eu-1 --all",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			reply, err := access.ListJoinTokens(cmd.Context(), request)
			if err != nil {
				return err
			}
			return a.print(reply, func() {
				if len(reply.GetTokens()) == 0 {
					a.note("No join tokens.")
					return
				}
				t := a.table("ID", "CLUSTER", "LABELS", "CREATOR", "STATE")
				defer t.flush()
				for _, token := range reply.GetTokens() {
					t.row(token.GetId(), token.GetCluster(), describeLabels(token.GetLabels()), token.GetCreator(), a.tokenState(token))
				}
			})
		},
	}
	cmd.Flags().StringVar(&request.Cluster, "cluster", "", "only this cluster's")
	cmd.Flags().BoolVar(&request.All, "all", false, "also those that were used or have expired lately")
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) tokenState(token *api.JoinToken) string {
	switch expiry := a.relative(token.GetExpires()); {
	case token.GetUsed():
		return "used"
	case a.now().After(token.GetExpires().AsTime()):
		return "expired " + expiry
	case token.GetReplace():
		return "expires " + expiry + "; replaces the cluster's key"
	default:
		return "expires " + expiry
	}
}

func newTokenRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke ID|TOKEN",
		Short:   "Withdraw an unused join token",
		Example: `  hubctl token revoke "$(cat join-token)"`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			reply, err := access.RevokeJoinToken(cmd.Context(), &api.RevokeJoinTokenRequest{Id: args[0]})
			if err != nil {
				return err
			}
			// The argument may be the secret itself.
			a.say("the join token %s for %s is revoked", reply.GetToken().GetId(), reply.GetToken().GetCluster())
			return nil
		},
	}
}
