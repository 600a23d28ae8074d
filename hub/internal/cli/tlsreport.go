package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

// newTLSCommand returns the tls group with any further commands.
func newTLSCommand(a *app, more ...*cobra.Command) *cobra.Command {
	return commandGroup("tls", "Report on webhooks' TLS, and set up certificates",
		append(more, newTLSReportCommand(a), newAPIServerConfigCommand(a))...)
}

func newTLSReportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [CLUSTER]",
		Short: "Show the TLS of every webhook, judged against the policy",
		Long: `Show what each cluster's Hookfleet webhook serves and, where a policy sets tls.scan.enabled, what
handshakes showed of its other admission and conversion webhooks. For one cluster it also shows which policy
set each value. It exits with 1 when a webhook breaks the policy or a cluster's settings are blocked.`,
		Example: `  hubctl tls report
  hubctl tls report member-1 -o json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeCluster(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			var only string
			if len(args) > 0 {
				only = args[0]
			}
			clusters, err := allPages(func(token string) (*api.ListTLSReportsResponse, error) {
				return h.ListTLSReports(ctx, &api.ListTLSReportsRequest{Cluster: only, PageSize: pageSize, PageToken: token})
			})
			if err != nil {
				return err
			}
			err = a.print(&api.ListTLSReportsResponse{Clusters: clusters}, func() {
				a.printWebhooks(clusters)
				if only != "" && len(clusters) == 1 {
					a.printTLSSources(clusters[0].Status.GetEffective())
				}
				a.printTLSRemarks(clusters)
			})
			if err == nil && slices.ContainsFunc(clusters, breaksTLSPolicy) {
				return errNegative
			}
			return err
		}),
	}
	a.addOutputFlag(cmd)
	return cmd
}

func breaksTLSPolicy(cluster *api.ClusterTLS) bool {
	return cluster.Status.GetBlockedReason() != "" ||
		slices.ContainsFunc(cluster.Report.GetWebhooks(), func(w *api.WebhookTLS) bool { return len(w.Problems) > 0 })
}

func (a *app) printWebhooks(clusters []*api.ClusterTLS) {
	t := a.table("CLUSTER", "WEBHOOK", "KIND", "LOWEST", "WEAK SUITES", "EXPIRES", "BUNDLE", "CLIENT CERT", "RESULT")
	defer t.flush()
	for _, cluster := range clusters {
		if status := cluster.Status; status == nil {
			t.row(cluster.Cluster, names.WebhookConfiguration, "Validating", "", "", "", "", "", "not reported")
		} else {
			settings, result := status.Effective.GetSettings(), "ok"
			if status.BlockedReason != "" {
				result = "TLSBlocked"
			}
			t.row(cluster.Cluster, names.WebhookConfiguration, "Validating", cmp.Or(status.LowestVersion, settings.GetMinVersion(), "VersionTLS12"), 0,
				a.relative(status.CertificateExpires), "managed", cmp.Or(settings.GetClientAuth().GetMode(), tlspolicy.ModeNone), result)
		}
		for _, w := range cluster.Report.GetWebhooks() {
			result := "ok"
			if len(w.Problems) > 0 {
				result = count(len(w.Problems), "problem")
			} else if w.NotScanned != "" {
				result = "not scanned"
			}
			if w.NotScanned != "" {
				t.row(cluster.Cluster, w.Name, w.Kind, "", "", "", "", "", result)
				continue
			}
			t.row(cluster.Cluster, w.Name, w.Kind, w.LowestVersion, len(w.WeakSuites), a.relative(w.CertificateExpires),
				map[bool]string{true: "verifies", false: "fails"}[w.BundleVerifies],
				map[bool]string{true: "asked", false: "not asked"}[w.RequestsClientCertificate], result)
		}
	}
}

func (a *app) printTLSSources(effective *api.EffectiveTLS) {
	if len(effective.GetSources()) == 0 {
		return
	}
	settings := effective.Settings
	ca := "inline caBundle"
	if ref := settings.GetClientAuth().GetCaConfigMap(); ref != nil {
		ca = "ConfigMap " + ref.Namespace + "/" + ref.Name + ", key " + ref.Key
	}
	values := map[string]any{
		"minVersion":              settings.GetMinVersion(),
		"cipherSuites":            strings.Join(settings.GetCipherSuites(), ","),
		"curvePreferences":        strings.Join(settings.GetCurvePreferences(), ","),
		"allowInsecure":           settings.GetAllowInsecure(),
		"clientAuth.mode":         cmp.Or(settings.GetClientAuth().GetMode(), tlspolicy.ModeNone),
		"clientAuth.ca":           ca,
		"clientAuth.allowedNames": strings.Join(settings.GetClientAuth().GetAllowedNames(), ","),
		"certificate.keyType":     settings.GetCertificate().GetKeyType(),
		"certificate.lifetime":    settings.GetCertificate().GetLifetime(),
		"scan.enabled":            settings.GetScan().GetEnabled(),
		"scan.includeURLs":        settings.GetScan().GetIncludeUrls(),
	}
	a.say("")
	t := a.table("SETTING", "SET BY", "VALUE")
	for _, field := range slices.Sorted(maps.Keys(effective.Sources)) {
		t.row(field, effective.Sources[field], cmp.Or(values[field], ""))
	}
	t.flush()
}

func (a *app) printTLSRemarks(clusters []*api.ClusterTLS) {
	var remarks []string
	unscanned := 0
	for _, cluster := range clusters {
		remark := func(text string) { remarks = append(remarks, cluster.Cluster+": "+text) }
		if status := cluster.Status; status.GetBlockedReason() != "" {
			remark("TLSBlocked: " + status.BlockedReason + ". " + status.Remedy)
		}
		if cluster.Report.GetScanned() == nil {
			unscanned++
		} else if cluster.Report.Incomplete != "" {
			remark("the list is incomplete: " + cluster.Report.Incomplete)
		}
		for _, w := range cluster.Report.GetWebhooks() {
			about := w.Name + " at " + w.Target + ": "
			for _, problem := range w.Problems {
				remark(about + problem)
			}
			if len(w.WeakSuites) > 0 {
				remark(about + "its weak suites are " + strings.Join(w.WeakSuites, ", "))
			}
			if w.NotScanned != "" && len(w.Problems) == 0 {
				remark(about + "not scanned: " + w.NotScanned)
			}
		}
	}
	if unscanned > 0 {
		remarks = append(remarks, "Other webhooks have not been examined on "+count(unscanned, "cluster")+"; a policy turns that on with tls.scan.enabled.")
	}
	if len(remarks) > 0 {
		a.say("")
	}
	for _, remark := range remarks {
		a.say("%s", remark)
	}
}
