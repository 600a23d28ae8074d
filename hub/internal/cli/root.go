package cli

import (
	"fmt"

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
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "file with the hub's address and your credential (default $HUBCTL_CONFIG)")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(version.Command())
	return root
}

// commandGroup returns a command that only holds others. Cobra by itself answers a mistyped subcommand with
// help and exit code 0, which a pipeline would take for success.
func commandGroup(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(children...)
	return cmd
}
