// Command hookfleet-agent enforces the hub's policies in one cluster.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"hookfleet.dev/hookfleet/pkg/version"
)

func main() {
	tuneGarbageCollector()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process without draining.
	context.AfterFunc(ctx, stop)
	if err := newCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "hookfleet-agent:", err)
		os.Exit(2)
	}
}

func newCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "hookfleet-agent",
		Short: "Enforce a Hookfleet hub's policies in this cluster",
		Long: `The agent has two roles, which talk only through the cluster's API server.

sync   One elected process holds the stream to the hub, saves the policies in the
       cluster, keeps the serving certificate and the webhook configuration, and scans.
serve  Every process answers admission reviews from the saved policies.

A third, scan, runs by itself and reads a node's files for hardening checks.`,
		Example: `  # In a pod, behind the Service "hookfleet":
  hookfleet-agent --hub hub.example.com:7443 --join-token-file /etc/hookfleet/token --webhook-service hookfleet

  # Beside the API server:
  hookfleet-agent --hub hub.example.com:7443 --join-token-file token \
    --kubeconfig agent.kubeconfig --webhook-url https://127.0.0.1:9443`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.complete(cmd.Flags()); err != nil {
				return err
			}
			setUpLogging(o.logLevel)
			return run(cmd.Context(), &o)
		},
	}
	o.addFlags(cmd.Flags())
	cmd.AddCommand(version.Command())
	return cmd
}

// setUpLogging writes JSON lines. Kubernetes' libraries narrate their start at the info level, so they are heard
// from warnings up unless debugging.
func setUpLogging(level slog.Level) {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})))
	if level > slog.LevelDebug {
		level = max(level, slog.LevelWarn)
	}
	libraries := slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})
	klog.SetSlogLogger(slog.New(libraries))
	log.SetLogger(logr.FromSlogHandler(libraries))
}
