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
		source  = policyFlags{noteCaveats: true}
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "plan [NAME] -f FILE|DIR|-",
		Short: "Preview what set-policy would do to the fleet",
		Long: `Preview what set-policy would do: the diff, the clusters gained and lost, TLS conflicts, and which live
objects would violate the policy. It changes nothing.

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
				plan, err := a.makePlan(cmd.Context(), h, change.GetPolicy(), timeout)
				if err != nil {
					return err
				}
				all.Plans = append(all.Plans, plan)
			}
			return a.printPlans(all)
		},
	}
	source.addTo(cmd)
	a.addOutputFlag(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for the clusters' answers")
	return cmd
}

func (a *app) makePlan(ctx context.Context, h hub, content *api.Policy, timeout time.Duration) (*api.Plan, error) {
	diff, err := diffWithHub(ctx, h, content)
	if err != nil {
		return nil, err
	}
	answers, err := h.Plan(ctx, &api.PlanRequest{Policy: content, Timeout: durationpb.New(timeout)})
	if err != nil {
		return nil, err
	}
	plan := &api.Plan{Policy: content.GetName(), Diff: diff}
	display := a.progress()
	defer display.clear()
	for {
		answer, err := answers.Recv()
		switch {
		case errors.Is(err, io.EOF):
			slices.SortFunc(plan.GetClusters(), func(x, y *api.ClusterPlan) int { return strings.Compare(x.GetCluster(), y.GetCluster()) })
			return plan, nil
		case err != nil:
			return nil, err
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
