package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newPlanCommand(a *app) *cobra.Command {
	var (
		source  policyFlags
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "plan [NAME] -f FILE|DIR|-",
		Short: "Preview what set-policy would do to the fleet",
		Long: `Preview what set-policy would do: the diff, the clusters gained and lost, TLS conflicts, and which live
objects would violate the policy. It changes nothing. Of several policies, the unchanged ones are left out.

It exits with 1 when the hub or a cluster would refuse the policy, a cluster would be TLSBlocked, or a cluster
did not answer. Violations alone do not change the exit code.`,
		Example: "  hubctl plan -f baseline.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			changes, err := source.load(a, args)
			if err != nil {
				return err
			}
			h, err := a.hub()
			if err != nil {
				return err
			}
			all := &api.Plans{}
			for _, change := range changes {
				plan := &api.Plan{Policy: change.GetPolicy().GetName()}
				if plan.Diff, err = diffWithHub(cmd.Context(), h, change.GetPolicy()); err != nil {
					return err
				}
				// Each plan has every cluster scan its objects, which a folder's hundreds of unchanged policies are not worth.
				if plan.GetDiff() == "" && len(changes) > 1 {
					continue
				}
				if err := a.askClusters(cmd.Context(), h, plan, change.GetPolicy(), timeout); err != nil {
					return err
				}
				all.Plans = append(all.Plans, plan)
			}
			if unchanged := len(changes) - len(all.GetPlans()); unchanged > 0 {
				a.remark("left out " + count(unchanged, "unchanged policy"))
			}
			return a.printPlans(all)
		},
	}
	source.addToChange(cmd)
	a.addOutputFlag(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the clusters' answers")
	return cmd
}

// askClusters fills in a plan's summary and answers.
func (a *app) askClusters(ctx context.Context, h hub, plan *api.Plan, content *api.Policy, timeout time.Duration) error {
	answers, err := h.Plan(ctx, &api.PlanRequest{Policy: content, Timeout: durationpb.New(timeout)})
	if err != nil {
		return err
	}
	display := a.progress()
	defer display.clear()
	for {
		answer, err := answers.Recv()
		switch {
		case errors.Is(err, io.EOF):
			slices.SortFunc(plan.GetClusters(), func(x, y *api.ClusterPlan) int { return strings.Compare(x.GetCluster(), y.GetCluster()) })
			return nil
		case err != nil:
			return err
		case answer.GetSummary() != nil:
			plan.Summary = answer.GetSummary()
		default:
			plan.Clusters = append(plan.Clusters, answer.GetCluster())
		}
		display.show(fmt.Sprintf("%s: %d of %s answered", content.GetName(), len(plan.GetClusters()), count(len(plan.GetSummary().GetSelected()), "cluster")))
	}
}

func (a *app) printPlans(all *api.Plans) error {
	err := a.print(all, func() {
		for i, plan := range all.GetPlans() {
			if i > 0 {
				a.say("")
			}
			a.sayPlan(plan)
		}
	})
	if err == nil && slices.ContainsFunc(all.GetPlans(), hasObstacle) {
		return errNegative
	}
	return err
}

func hasObstacle(plan *api.Plan) bool {
	return len(plan.GetSummary().GetConflicts()) > 0 ||
		slices.ContainsFunc(plan.GetClusters(), func(c *api.ClusterPlan) bool { return obstacle(c) != "" })
}

// obstacle tells why the plan cannot promise that a cluster will enforce the policy.
func obstacle(cluster *api.ClusterPlan) string {
	switch answer := cluster.GetAnswer(); {
	case cluster.GetUnanswered() != "":
		return "No answer: " + cluster.GetUnanswered()
	case answer.GetRejection() != "":
		return "Would be Rejected: " + answer.GetRejection()
	case answer.GetTlsBlocked() != "":
		return "Would be TLSBlocked: " + answer.GetTlsBlocked()
	default:
		return ""
	}
}

func (a *app) sayPlan(plan *api.Plan) {
	summary := plan.GetSummary()
	a.sayDiff(plan.GetDiff())
	a.say("")
	a.say("%s selects %s", plan.GetPolicy(), count(len(summary.GetSelected()), "cluster"))
	if gained := summary.GetGained(); len(gained) > 0 {
		a.say("Gains: %s", someNames(gained))
	}
	if lost := summary.GetLost(); len(lost) > 0 {
		a.say("Loses: %s", someNames(lost))
	}
	for _, conflict := range summary.GetConflicts() {
		a.say("Would be refused: %s", conflict)
	}

	var obstacles clusterRemarks
	var scanned []*api.ClusterViolations
	for _, cluster := range plan.GetClusters() {
		if reason := obstacle(cluster); reason != "" {
			obstacles.add(reason, cluster.GetCluster())
		}
		if report := cluster.GetAnswer().GetViolations(); report != nil {
			scanned = append(scanned, &api.ClusterViolations{Cluster: cluster.GetCluster(), Report: report})
		}
	}
	obstacles.sayAll(a)
	if len(scanned) > 0 {
		a.say("")
		a.listViolations(scanned, true)
	}
}
