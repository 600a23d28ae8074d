// Command devfleet runs a hub and member clusters, each a real API server with an agent, on loopback.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/deploy/policies"
	"hookfleet.dev/hookfleet/pkg/version"
	"hookfleet.dev/hookfleet/test/devfleet"
)

func main() {
	var (
		options     devfleet.Options
		empty, demo bool
	)
	cmd := &cobra.Command{
		Use:   "devfleet --dir DIR --members N",
		Short: "Run a hub and member clusters on loopback until interrupted",
		Long: `Run a hub and member clusters, each a real API server with an agent, on loopback until interrupted.

DIR receives hubctl.yaml, member-K.admin.kubeconfig and member-K.dev.kubeconfig, and for the hub and each
agent a log, a .pid file and a .sh script that starts that part again. ". DIR/env" sets up a shell for the fleet.
Each run starts afresh.`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Members < 0 {
				return errors.New("--members must not be negative")
			}
			err := run(cmd.Context(), options, empty, demo)
			if cmd.Context().Err() != nil {
				return nil //nolint:nilerr // A signal is how the fleet ends, even while it starts.
			}
			return err
		},
	}
	cmd.AddCommand(version.Command(), &cobra.Command{
		Use:    "agent-ready HEALTH-ADDRESS",
		Hidden: true, // It is for the restart scripts, which cannot count on curl.
		Args:   cobra.ExactArgs(1),
		RunE:   func(cmd *cobra.Command, args []string) error { return devfleet.AgentReady(cmd.Context(), args[0]) },
	})
	cmd.Flags().StringVar(&options.Dir, "dir", "", "folder for the fleet's files")
	cmd.Flags().IntVar(&options.Members, "members", 2, "how many member clusters to run")
	cmd.Flags().BoolVar(&empty, "empty", false, "set no policy")
	cmd.Flags().BoolVar(&demo, "demo", false, "show the main job step by step")
	cmd.MarkFlagsMutuallyExclusive("empty", "demo")
	_ = cmd.MarkFlagRequired("dir")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "devfleet:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, options devfleet.Options, empty, demo bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	options.Bin = filepath.Dir(self)
	if options.Dir, err = filepath.Abs(options.Dir); err != nil {
		return err
	}
	lock, err := claimFolder(options.Dir)
	if err != nil {
		return err
	}
	defer lock.Close()

	fmt.Printf("starting a hub and its members (%d) in %s\n", options.Members, options.Dir)
	fleet, err := devfleet.Start(ctx, options)
	if err != nil {
		return err
	}
	defer fleet.Stop()
	defer killRestarted(fleet)
	if err := writeHandles(fleet, self); err != nil {
		return err
	}

	switch {
	case demo:
		err = showDemo(ctx, fleet)
	case !empty:
		err = fleet.Hubctl(ctx, policies.Baseline, "set-policy", "-f", "-", "--wait").Err()
	}
	if err != nil {
		return err
	}
	fmt.Printf("ready: export HUBCTL_CONFIG=%s (Ctrl-C stops the fleet)\n", quote(configPath(fleet)))
	<-ctx.Done()
	return nil
}
