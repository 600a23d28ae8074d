// Command hookfleet-hub holds a fleet's policies and pushes them to its agents.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/hub/internal/server"
	"hookfleet.dev/hookfleet/pkg/version"
)

// recoverWait is how long recover-admin waits for a running hub to answer.
const recoverWait = 5 * time.Second

// gcPercent is below Go's default because nearly all of a large hub's memory is connections, which are never garbage.
const gcPercent = 25

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal kills.
	context.AfterFunc(ctx, stop)
	root := &cobra.Command{
		Use:           "hookfleet-hub",
		Short:         "Hold a fleet's admission policies and push them to its agents",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(serveCommand(), restoreCommand(), adminConfigCommand(), recoverAdminCommand(), version.Command())
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "hookfleet-hub:", err)
		os.Exit(2)
	}
}

func serveCommand() *cobra.Command {
	var (
		config server.Config
		level  slog.Level
	)
	cmd := &cobra.Command{
		Use:   "serve --data-dir DIR",
		Short: "Run the hub",
		Long:  "Run the hub. The first start makes the CA in DIR/ca, and DIR/hubctl.yaml for the first administrator.",
		Example: `  hookfleet-hub serve --data-dir /var/lib/hookfleet --advertise hub.example.com:7443
  export HUBCTL_CONFIG=/var/lib/hookfleet/hubctl.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(gcPercent)
			}
			hub, err := server.Start(cmd.Context(), config)
			if err != nil {
				return err
			}
			defer hub.Close()
			config.Log.Info("serving", "grpc", hub.Address, "https", hub.HTTPAddress, "version", version.Version())
			select {
			case <-cmd.Context().Done():
				return nil
			case err := <-hub.Failed():
				return err
			}
		},
	}
	config.AddFlags(cmd.Flags())
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "debug, info, warn or error; debug logs every call")
	return cmd
}

func restoreCommand() *cobra.Command {
	var storage server.Storage
	cmd := &cobra.Command{
		Use:   "restore FILE --data-dir DIR",
		Short: "Fill an empty store from a backup",
		Long: `Fill an empty store, embedded or external, from a file that 'hubctl backup' wrote.

The CA folder of the hub that was backed up must be in place. The restored hub sends nothing to its clusters,
and obeys only the user admin, until 'hubctl resume'.`,
		Example: `  mkdir -p /var/lib/hookfleet && cp -r /safe/ca /var/lib/hookfleet/ca
  hookfleet-hub restore fleet.backup --data-dir /var/lib/hookfleet`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			header, err := server.Restore(cmd.Context(), storage, args[0])
			if err != nil {
				return err
			}
			_, err = fmt.Printf("Restored the hub as of %s. It knows of no later revocation, so until it is resumed it obeys only the user admin "+
				"(`hookfleet-hub recover-admin` gives that user a new key).\n"+
				"Start it with the same flags, look at `hubctl resume --dry-run`, then run `hubctl resume`.\n", header.GetTaken().AsTime().Format(time.RFC3339))
			return err
		},
	}
	storage.AddFlags(cmd.Flags())
	return cmd
}

func adminConfigCommand() *cobra.Command {
	return dataDirCommand("admin-config", "Print DIR/hubctl.yaml, for an image that has no shell", func(_ context.Context, dataDir string) error {
		text, err := os.ReadFile(server.AdminConfigPath(dataDir))
		if err != nil {
			return fmt.Errorf("%w; `hookfleet-hub recover-admin` makes a new one", err)
		}
		_, err = os.Stdout.Write(text)
		return err
	})
}

func recoverAdminCommand() *cobra.Command {
	return dataDirCommand("recover-admin", "Replace the key of the user admin, and write DIR/hubctl.yaml anew", func(ctx context.Context, dataDir string) error {
		ctx, cancel := context.WithTimeout(ctx, recoverWait)
		defer cancel()
		written, err := server.RecoverAdmin(ctx, dataDir)
		if err != nil {
			return err
		}
		if written {
			_, err = fmt.Printf("Wrote %s. The earlier key of the user admin no longer works.\n", server.AdminConfigPath(dataDir))
		} else {
			_, err = fmt.Printf("No hub has answered on %s. It will write %s when it starts; if it is running, see its log.\n", dataDir, server.AdminConfigPath(dataDir))
		}
		return err
	})
}

func dataDirCommand(name, short string, run func(ctx context.Context, dataDir string) error) *cobra.Command {
	var dataDir string
	cmd := &cobra.Command{
		Use:   name + " --data-dir DIR",
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), dataDir) },
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "the hub's data folder")
	_ = cmd.MarkFlagRequired("data-dir")
	return cmd
}
