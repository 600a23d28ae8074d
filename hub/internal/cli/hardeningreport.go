package cli

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

const outputCSV outputFormat = "csv"

func newHardeningReportCommand(a *app) *cobra.Command {
	var all bool
	filter := &api.ListHardeningReportsRequest{PageSize: pageSize}
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show the fleet's failing checks, and the settings that stopped passing",
		Long: `Show the fleet's failing checks, and the settings that stopped passing.

The table has only FAIL rows unless --all is given. The other formats always have every result; in CSV, drift
follows as rows with the status DRIFT.`,
		Example: `  hubctl hardening report --cluster prod-eu-1 --all
  hubctl hardening report -o csv > hardening.csv`,
		Args: cobra.NoArgs,
		RunE: a.withHub(func(ctx context.Context, h hub, _ []string) error {
			clusters, err := allPages(func(token string) (*api.ListHardeningReportsResponse, error) {
				filter.PageToken = token
				return h.ListHardeningReports(ctx, filter)
			})
			if err != nil {
				return err
			}
			if a.output == outputCSV {
				return a.writeHardeningCSV(clusters)
			}
			return a.print(&api.ListHardeningReportsResponse{Clusters: clusters}, func() {
				a.listDrift(clusters)
				a.listHardening(clusters, all)
			})
		}),
	}
	a.addOutputFlag(cmd, outputCSV)
	cmd.Flags().StringVar(&filter.Cluster, "cluster", "", "only this cluster")
	cmd.Flags().BoolVar(&all, "all", false, "also list the checks that are not FAIL")
	return cmd
}

func describeNodes(result *api.HardeningResult) string {
	nodes := strings.Join(result.GetNodes(), " ")
	if more := int(result.GetNodeCount()) - len(result.GetNodes()); more > 0 {
		nodes += fmt.Sprintf(" and %d more", more)
	}
	return nodes
}

func (a *app) listHardening(clusters []*api.ClusterHardening, all bool) {
	var remarks clusterRemarks
	counts, rows := map[hardening.Status]int{}, 0
	t := a.tableRows()
	for _, cluster := range clusters {
		report := cluster.GetReport()
		if len(report.GetResults()) == 0 {
			remarks.add("No results: no policy with a hardening section has been checked there", cluster.GetCluster())
		}
		if report.GetIncomplete() != "" {
			remarks.add("Incomplete: "+report.GetIncomplete(), cluster.GetCluster())
		}
		for _, r := range report.GetResults() {
			status := hardening.Status(r.GetStatus())
			if counts[status]++; status != hardening.Fail && !all {
				continue
			}
			if rows++; rows == 1 {
				t.row("CLUSTER", "ID", "STATUS", "COMPONENT", "SETTING", "VALUE", "NODES", "SOURCE", "REMEDY")
			}
			t.row(cluster.GetCluster(), r.GetId(), status, r.GetComponent(), r.GetSetting(), shortValue(r.GetValue()), describeNodes(r), r.GetSource(), r.GetRemedy())
		}
	}
	t.flush()
	if rows > 0 {
		a.say("")
	}
	a.say("%s", describeStatuses(counts))
	remarks.sayAll(a)
}

func (a *app) listDrift(clusters []*api.ClusterHardening) {
	rows := 0
	t := a.tableRows()
	for _, cluster := range clusters {
		for _, d := range cluster.GetReport().GetDrift() {
			if rows++; rows == 1 {
				t.row("DRIFTED", "CLUSTER", "NODE", "ID", "COMPONENT", "SETTING", "FROM", "TO")
			}
			t.row(a.relative(d.GetTime()), cluster.GetCluster(), d.GetNode(), d.GetId(), d.GetComponent(), d.GetSetting(),
				shortValue(d.GetOldValue()), shortValue(d.GetNewValue()))
		}
	}
	if t.flush(); rows > 0 {
		a.say("")
	}
}

func (a *app) writeHardeningCSV(clusters []*api.ClusterHardening) error {
	rows := [][]string{{"cluster", "time", "id", "component", "setting", "status", "value", "old_value", "source", "nodes", "remedy"}}
	for _, cluster := range clusters {
		name, report := cluster.GetCluster(), cluster.GetReport()
		checked := timestamp(report.GetChecked())
		if len(report.GetResults()) == 0 || report.GetIncomplete() != "" {
			rows = append(rows, []string{name, "", "", "", "", string(hardening.Unknown), "", "", cmp.Or(report.GetIncomplete(), "no results"), "", ""})
		}
		for _, r := range report.GetResults() {
			rows = append(rows, []string{name, checked, r.GetId(), r.GetComponent(), r.GetSetting(), r.GetStatus(), r.GetValue(), "",
				r.GetSource(), describeNodes(r), r.GetRemedy()})
		}
		for _, d := range report.GetDrift() {
			rows = append(rows, []string{name, timestamp(d.GetTime()), d.GetId(), d.GetComponent(), d.GetSetting(), "DRIFT",
				d.GetNewValue(), d.GetOldValue(), "", d.GetNode(), ""})
		}
	}
	for _, row := range rows {
		for i, cell := range row {
			row[i] = spreadsheetText(cell)
		}
	}
	return csv.NewWriter(a.stdout).WriteAll(rows)
}

// spreadsheetText keeps a spreadsheet from running a member's text as a formula.
func spreadsheetText(cell string) string {
	cell = printable(cell)
	if trimmed := strings.TrimSpace(cell); trimmed != "" && strings.ContainsAny(trimmed[:1], "=+-@") {
		return "'" + cell
	}
	return cell
}
