package cli

import (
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
		RunE: func(cmd *cobra.Command, args []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			if _, err := access.RevokeCluster(cmd.Context(), &api.RevokeClusterRequest{Cluster: args[0]}); err != nil {
				return err
			}
			a.say("Revoked %s. It keeps enforcing what it has; 'hubctl token create --cluster %s' lets it join again.", args[0], args[0])
			return nil
		},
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
		RunE: func(cmd *cobra.Command, args []string) error {
			access, err := a.access()
			if err != nil {
				return err
			}
			if _, err := access.RemoveCluster(cmd.Context(), &api.RemoveClusterRequest{Cluster: args[0]}); err != nil {
				return err
			}
			a.say("Removed %s. Its agent keeps enforcing what it has until it is uninstalled.", args[0])
			return nil
		},
	}
}
