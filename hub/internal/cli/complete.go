package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

// completeName completes a command's first argument from what the hub knows.
func (a *app) completeName(list func(ctx context.Context, h hub, prefix string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		h, err := a.hub()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
		defer cancel()
		return list(ctx, h, prefix), cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) completePolicy() cobra.CompletionFunc {
	return a.completeName(func(ctx context.Context, h hub, _ string) (names []string) {
		list, _ := h.ListPolicies(ctx, &api.ListPoliciesRequest{})
		for _, policy := range list.GetPolicies() {
			names = append(names, policy.GetName())
		}
		return names
	})
}

func (a *app) completeCluster() cobra.CompletionFunc {
	return a.completeName(func(ctx context.Context, h hub, prefix string) (names []string) {
		list, _ := h.ListClusters(ctx, &api.ListClustersRequest{Search: prefix, PageSize: pageSize, Brief: true})
		for _, cluster := range list.GetClusters() {
			names = append(names, cluster.GetName())
		}
		return names
	})
}
