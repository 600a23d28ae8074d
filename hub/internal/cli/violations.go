package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newViolationsCommand(a *app) *cobra.Command {
	filter := &api.ListViolationsRequest{PageSize: pageSize}
	cmd := &cobra.Command{
		Use:   "violations",
		Short: "Show existing objects that violate a policy",
		Long: `Show existing objects that violate a policy, by cluster, namespace and rule.

Agents scan after every change and periodically. What an agent could not read is listed as not scanned.
-o json has more examples.`,
		Example: "  hubctl violations --policy baseline --cluster prod-eu-1",
		Args:    cobra.NoArgs,
		RunE: a.withHub(func(ctx context.Context, h hub, _ []string) error {
			clusters, err := allPages(func(token string) (*api.ListViolationsResponse, error) {
				filter.PageToken = token
				return h.ListViolations(ctx, filter)
			})
			if err != nil {
				return err
			}
			return a.print(&api.ListViolationsResponse{Clusters: clusters}, func() { a.listViolations(clusters, false) })
		}),
	}
	a.addOutputFlag(cmd)
	cmd.Flags().StringVar(&filter.Cluster, "cluster", "", "only this cluster")
	cmd.Flags().StringVar(&filter.Policy, "policy", "", "only this policy")
	cmd.Flags().StringVarP(&filter.Namespace, "namespace", "n", "", "only this namespace")
	cmd.Flags().StringVar(&filter.Search, "search", "", "only groups that hold this text")
	return cmd
}

// listViolations prints scan reports. Those of a plan also tell how many violations are new.
func (a *app) listViolations(clusters []*api.ClusterViolations, planned bool) {
	var rows int
	var total, fresh, objects uint64
	t := a.tableRows()
	for _, cluster := range clusters {
		objects += cluster.GetReport().GetObjects()
		total, fresh = total+cluster.GetReport().GetViolations(), fresh+cluster.GetReport().GetNewViolations()
		for _, group := range cluster.GetReport().GetGroups() {
			if rows++; rows == 1 {
				t.row("CLUSTER", "NAMESPACE", "RULE", "ACTION", "OBJECTS", "EXAMPLE")
			}
			t.row(cluster.GetCluster(), group.GetNamespace(), group.GetPolicy()+"/"+group.GetRule(), group.GetAction(),
				describeCount(group.GetCount(), group.GetNewCount(), planned), describeExample(group.GetExamples()))
		}
	}
	t.flush()
	if rows > 0 {
		a.say("")
	}
	a.say("Violations: %s, in %s scanned", describeCount(total, fresh, planned), count(objects, "object"))
	a.listGaps(clusters)
}

func describeCount(all, fresh uint64, planned bool) string {
	if planned {
		return fmt.Sprintf("%d (%d new)", all, fresh)
	}
	return fmt.Sprint(all)
}

func describeExample(examples []*api.ViolationExample) string {
	if len(examples) == 0 {
		return ""
	}
	return fmt.Sprintf("%s %s: %s", examples[0].GetKind(), examples[0].GetName(), examples[0].GetMessage())
}

// listGaps says what the counts leave out.
func (a *app) listGaps(clusters []*api.ClusterViolations) {
	var remarks clusterRemarks
	for _, cluster := range clusters {
		report := cluster.GetReport()
		if report == nil {
			remarks.add("Not scanned yet", cluster.GetCluster())
		}
		if report.GetTruncated() {
			remarks.add("The list was cut to fit its size limit, so it lacks some groups", cluster.GetCluster())
		}
		for _, gap := range report.GetGaps() {
			remarks.add("Not scanned: "+gap.GetSubject()+": "+gap.GetReason(), cluster.GetCluster())
		}
	}
	remarks.sayAll(a)
}
