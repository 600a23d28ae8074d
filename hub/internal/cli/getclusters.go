package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newGetClustersCommand(a *app) *cobra.Command {
	var states []string
	filter := &api.ListClustersRequest{PageSize: pageSize}
	cmd := &cobra.Command{
		Use:     "clusters [NAME]",
		Aliases: []string{"cluster"},
		Short:   "List clusters, or show one",
		Example: `  hubctl get clusters --clusters env=prod --state Stale,NotEnforced
  hubctl get clusters prod-eu-1`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeCluster(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) (err error) {
			if len(args) == 1 {
				got, err := h.GetCluster(ctx, &api.GetClusterRequest{Name: args[0]})
				if err != nil {
					return err
				}
				return a.print(got.GetCluster(), func() { a.describeCluster(got.GetCluster()) })
			}
			if filter.States, err = parseStates(states); err != nil {
				return err
			}
			filter.Brief = filter.GetBrief() || a.output == outputTable
			clusters, err := allPages(func(token string) (*api.ListClustersResponse, error) {
				filter.PageToken = token
				return h.ListClusters(ctx, filter)
			})
			if err != nil {
				return err
			}
			list := &api.ListClustersResponse{Clusters: clusters, Total: uint32(len(clusters))}
			return a.print(list, func() {
				if filtered := filter.GetSelector()+filter.GetPolicy() != "" || len(states) > 0; filtered && len(clusters) == 0 {
					a.note("No cluster matches.")
					return
				}
				a.listClusters(clusters, filter.GetPolicy())
			})
		}),
	}
	a.addOutputFlag(cmd)
	cmd.Flags().StringVarP(&filter.Selector, "clusters", "l", "", "only clusters that a label `selector` chooses")
	cmd.Flags().StringVar(&filter.Policy, "policy", "", "only clusters that should run this policy, each with its state for it")
	cmd.Flags().StringSliceVar(&states, "state", nil, "only clusters in these states: "+strings.Join(stateNames(), ", "))
	cmd.Flags().BoolVar(&filter.Brief, "brief", false, "leave each cluster's policies and revisions out of JSON and YAML, which is quicker in a large fleet")
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(stateNames(), cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) listClusters(clusters []*api.ClusterStatus, policy string) {
	if len(clusters) == 0 {
		a.note("No clusters yet. `hubctl token create --cluster NAME` lets one join.")
		return
	}
	t := a.table("NAME", "STATE", "PODS", "POLICIES", "KUBERNETES", "LABELS")
	defer t.flush()
	for _, c := range clusters {
		t.row(c.GetName(), stateName(stateWith(c, policy)), describePods(c), c.GetPolicyCount(), c.GetKubernetesVersion(), describeLabels(c.GetLabels()))
	}
}

func (a *app) describeCluster(c *api.ClusterStatus) {
	t := a.table("Cluster:", c.GetName())
	field := func(name, value string) {
		if value != "" {
			t.row(name+":", value)
		}
	}
	report := c.GetReport()
	field("State", stateName(c.GetState()))
	field("Problem", c.GetProblem().GetMessage())
	field("Remedy", c.GetProblem().GetRemedy())
	if glass := cmp.Or(report.GetBreakGlass(), c.GetBreakGlass()); glass != nil {
		field("Break-glass", fmt.Sprintf("ends %s, by %s: %s", a.relative(glass.GetUntil()), glass.GetUser(), glass.GetReason()))
	}
	field("Labels", describeLabels(c.GetLabels()))
	field("Stream", map[bool]string{true: "opened ", false: "closed "}[c.GetConnected()]+a.relative(c.GetConnectionChanged()))
	field("Kubernetes", c.GetKubernetesVersion())
	field("Agent", c.GetAgentVersion())
	field("Pods serving", describePods(c))
	field("Proved", a.relative(report.GetEnforcedSince()))

	tls := report.GetTls().GetEffective()
	setting := func(name, key, value string) {
		if value != "" {
			field(name, fmt.Sprintf("%s (%s)", value, cmp.Or(tls.GetSources()[key], "default")))
		}
	}
	setting("TLS minimum", "minVersion", cmp.Or(tls.GetSettings().GetMinVersion(), report.GetTls().GetLowestVersion()))
	setting("TLS suites", "cipherSuites", strings.Join(tls.GetSettings().GetCipherSuites(), ", "))
	setting("TLS curves", "curvePreferences", strings.Join(tls.GetSettings().GetCurvePreferences(), ", "))
	setting("Client certificates", "clientAuth", tls.GetSettings().GetClientAuth().GetMode())
	field("Certificate expires", a.relative(report.GetTls().GetCertificateExpires()))
	for _, reduced := range report.GetReducedCoverage() {
		field("Reduced coverage", reduced)
	}
	t.flush()

	if len(c.GetPolicies()) == 0 {
		return
	}
	a.say("")
	t = a.table("POLICY", "REVISION", "STATE")
	defer t.flush()
	for _, p := range c.GetPolicies() {
		t.row(p.GetPolicy(), describeRevisionNumber(p.GetRevisionNumber(), p.GetShadow()), stateName(p.GetState()))
	}
}

func describeRevisionNumber(number uint32, shadow bool) string {
	if shadow {
		return fmt.Sprintf("%d (shadow)", number)
	}
	return fmt.Sprint(number)
}
