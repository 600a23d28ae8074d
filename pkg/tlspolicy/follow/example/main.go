// Command example is a controller-runtime webhook that admits everything, and follows its cluster's TLS policy.
package main

import (
	"context"
	"flag"
	"log/slog"
	"os"

	"github.com/go-logr/logr"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"hookfleet.dev/hookfleet/pkg/tlspolicy/follow"
)

func main() {
	log.SetLogger(logr.FromSlogHandler(slog.Default().Handler()))
	if err := run(signals.SetupSignalHandler(), os.Args[1:]); err != nil {
		slog.Error("the webhook failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	var options follow.Options
	flags := flag.NewFlagSet("example", flag.ExitOnError)
	config.RegisterFlags(flags)
	flags.StringVar(&options.Webhook.Host, "host", "", "address to listen on (default all)")
	flags.IntVar(&options.Webhook.Port, "port", 9443, "port to listen on")
	flags.StringVar(&options.Webhook.CertDir, "cert-dir", "", "folder with tls.crt and tls.key")
	flags.BoolVar(&options.ClientAuth, "client-auth", false, "also follow the policy's clientAuth")

	// The first call adds --tls-min-version and --tls-cipher-suites.
	options.Floor.AddGoFlags(flags)
	if err := flags.Parse(args); err != nil {
		return err
	}
	cluster, err := config.GetConfig()
	if err != nil {
		return err
	}

	// The second takes the place of webhook.NewServer.
	server, err := follow.NewServer(cluster, options)
	if err != nil {
		return err
	}

	mgr, err := manager.New(cluster, manager.Options{WebhookServer: server, Metrics: metrics.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	mgr.GetWebhookServer().Register("/validate", &admission.Webhook{
		Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response { return admission.Allowed("") }),
	})
	return mgr.Start(ctx)
}
