package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

func newStatusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show whether the fleet is protected, and what needs attention",
		Example: "  hubctl status",
		Args:    cobra.NoArgs,
		RunE: a.withHub(func(ctx context.Context, h hub, _ []string) error {
			overview, err := h.GetOverview(ctx, &api.GetOverviewRequest{})
			if err != nil {
				return err
			}
			if a.output != outputTable {
				return a.print(overview, nil)
			}
			a.sayOverview(overview)
			return a.listSmallFleet(ctx, h, overview)
		}),
	}
	a.addOutputFlag(cmd)
	return cmd
}

// listSmallFleet lists clusters and policies, unless they would push what needs attention off the screen.
func (a *app) listSmallFleet(ctx context.Context, h hub, overview *api.GetOverviewResponse) error {
	if overview.GetClusters() <= shownClusters {
		clusters, err := h.ListClusters(ctx, &api.ListClustersRequest{Brief: true})
		if err != nil {
			return err
		}
		a.say("")
		a.listClusters(clusters.GetClusters(), "")
	}
	a.say("")
	if overview.GetPolicies() > shownClusters {
		a.say("%s, %d rolling out; `hubctl get policies` lists them", count(overview.GetPolicies(), "policy"), len(overview.GetRollouts()))
		return nil
	}
	policies, err := h.ListPolicies(ctx, &api.ListPoliciesRequest{})
	if err == nil {
		a.listPolicies(policies.GetPolicies())
	}
	return err
}

func (a *app) sayOverview(overview *api.GetOverviewResponse) {
	if stale := overview.GetStale(); stale != "" {
		a.say("THIS VIEW IS STALE: %s", stale)
	}
	if overview.GetSuspended() {
		a.say("THE HUB WAS RESTORED AND PUSHES NOTHING. `hubctl resume --dry-run` shows what differs.")
	}
	a.say("%s: %s", count(overview.GetClusters(), "cluster"), cmp.Or(describeStates(overview.GetStates()), "none has joined"))
	if bare := overview.GetClustersWithoutPolicy(); bare > 0 {
		a.say("No policy selects %d of them.", bare)
	}
	if len(overview.GetAttention()) == 0 {
		return
	}
	a.say("")
	a.say("Needs attention:")
	for _, item := range overview.GetAttention() {
		a.say("  %s %s: %s", item.GetKind(), cmp.Or(item.GetCluster(), item.GetPolicy(), "hub"), item.GetMessage())
		if item.GetRemedy() != "" {
			a.say("    %s", item.GetRemedy())
		}
	}
	if more := int(overview.GetAttentionTotal()) - len(overview.GetAttention()); more > 0 {
		a.say("  and %d more: see `hubctl get clusters --state STATE`", more)
	}
}

func newResumeCommand(a *app) *cobra.Command {
	request := &api.ResumeRequest{}
	cmd := &cobra.Command{
		Use:   "resume",
		Short: "Let a restored hub push again, and release held clusters",
		Long: `Let a restored hub push again, and release held clusters.

Each of those clusters then gets what this hub holds, and loses any policy that it does not. Look first.`,
		Example: `  hubctl resume --dry-run
  hubctl resume`,
		Args: cobra.NoArgs,
		RunE: a.withHub(func(ctx context.Context, h hub, _ []string) error {
			response, err := h.Resume(ctx, request)
			if err != nil {
				return err
			}
			err = a.print(response, func() {
				for _, difference := range response.GetDifferences() {
					for _, change := range difference.GetChanges() {
						a.say("%s: %s", difference.GetCluster(), change)
					}
				}
				if !response.GetWasSuspended() && len(response.GetDifferences()) == 0 {
					a.say("the hub is pushing, and holds no cluster")
				} else if changed := count(len(response.GetDifferences()), "cluster"); request.GetDryRun() {
					a.say("resuming would change %s", changed)
				} else {
					a.say("resumed, changing %s", changed)
				}
			})
			if err != nil || a.output != outputTable || !request.GetDryRun() || !response.GetWasSuspended() {
				return err
			}
			return a.sayReturningUsers(ctx)
		}),
	}
	a.addOutputFlag(cmd)
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "only show how each cluster would change")
	return cmd
}

// sayReturningUsers warns that a backup knows nothing of later revocations.
func (a *app) sayReturningUsers(ctx context.Context) error {
	access, err := a.access()
	if err != nil {
		return err
	}
	list, err := access.ListUsers(ctx, &api.ListUsersRequest{})
	if err != nil {
		return err
	}
	var users []string
	for _, user := range list.GetUsers() {
		if user.GetName() != "admin" && user.GetRevoked() == nil && a.now().Before(user.GetExpires().AsTime()) {
			users = append(users, user.GetName()+" ("+hubclient.RoleName(user.GetRole())+")")
		}
	}
	if len(users) > 0 {
		a.say("resuming lets these users in again: %s", strings.Join(users, ", "))
	}
	a.say("first revoke every user and cluster that was revoked, removed or replaced after the backup; " +
		"the `restore` entry of `hubctl audit-log` has its time")
	return nil
}
