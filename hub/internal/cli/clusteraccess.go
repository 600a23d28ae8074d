package cli

import (
	"context"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newClusterRevokeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME",
		Short: "Refuse a cluster's key from now on",
		Long: `Refuse a cluster's key from now on, end its stream and void its unused join tokens.

The cluster stays listed with its labels, and keeps enforcing the policies that it has. A new join token brings it back.`,
		Example:           "  hubctl cluster revoke prod-eu-1",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeCluster(),
		RunE: a.withAccess("%s revoked; it keeps enforcing what it has, and `hubctl token create --cluster %[1]s` lets it join again",
			func(ctx context.Context, access api.AccessServiceClient, name string) (any, error) {
				return access.RevokeCluster(ctx, &api.RevokeClusterRequest{Cluster: name})
			}),
	}
}

func newClusterRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NAME",
		Short: "Forget a cluster",
		Long: `Forget a cluster: its key, labels, status and unused join tokens.

Its agent keeps enforcing the policies that it has until it is uninstalled.`,
		Example:           "  hubctl cluster remove prod-eu-1",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeCluster(),
		RunE: a.withAccess("%s removed; its agent keeps enforcing what it has until it is uninstalled",
			func(ctx context.Context, access api.AccessServiceClient, name string) (any, error) {
				return access.RemoveCluster(ctx, &api.RemoveClusterRequest{Cluster: name})
			}),
	}
}

// withAccess makes one call about the command's argument, and then says done, a format that takes that argument.
func (a *app) withAccess(done string, call func(context.Context, api.AccessServiceClient, string) (any, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		access, err := a.access()
		if err != nil {
			return err
		}
		if _, err := call(cmd.Context(), access, args[0]); err != nil {
			return err
		}
		a.say(done, args[0])
		return nil
	}
}
