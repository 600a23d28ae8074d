package cli

import (
	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/version"
)

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "hubctl",
		Short: "Set admission policy for a fleet of Kubernetes clusters",
		Long: `hubctl sets admission policy for a fleet of Kubernetes clusters and shows where it is enforced.

It exits with 0 when done, 1 for a negative answer (denied, failed a check, did not converge),
and 2 for unusable input or no hub.`,
		Version:       version.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&a.configPath, "config", "",
		"`file` with the hub's address and your credential (default $HUBCTL_CONFIG, else hookfleet/hubctl.yaml in your config folder, such as ~/.config)")
	addSection := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	addSection("Change the fleet",
		newSetPolicyCommand(a), newPlanCommand(a), newRolloutCommand(a), newRollbackCommand(a),
		newDeletePolicyCommand(a), newBreakGlassCommand(a))
	addSection("Look at the fleet",
		newStatusCommand(a),
		commandGroup("get", "List policies or clusters", newGetPoliciesCommand(a), newGetClustersCommand(a)),
		newHistoryCommand(a), newDiffCommand(a), newDenialsCommand(a), newViolationsCommand(a),
		newDashboardCommand(a))
	addSection("Test and harden", newCheckCommand(a), newTestCommand(a), newHardeningCommand(a))
	addSection("Manage clusters, people and the hub",
		newTokenCommand(a),
		commandGroup("cluster", "Label, revoke or remove a cluster",
			newClusterLabelCommand(a), newClusterRevokeCommand(a), newClusterRemoveCommand(a)),
		newUserCommand(a), newTLSCommand(a, newRotateCACommand(a)), newAuditLogCommand(a),
		newBackupCommand(a), newResumeCommand(a))
	root.AddCommand(version.Command())
	root.SetOut(a.stdout) // The completion command keeps the writer that it finds.
	root.InitDefaultCompletionCmd()
	walk(root, explainUsage)
	walk(root, a.completeFlags)
	return root
}

// commandGroup returns a command that only holds others.
func commandGroup(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short}
	cmd.AddCommand(children...)
	return cmd
}

// Commands returns the tree of commands, for the generated reference.
func Commands() *cobra.Command { return newRootCommand(&app{output: outputTable}) }
