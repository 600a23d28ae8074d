package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
)

// completeFlags makes --cluster and --policy complete from the hub's names. Where they are required, they
// name a new cluster or a file instead.
func (a *app) completeFlags(cmd *cobra.Command) {
	for name, complete := range map[string]cobra.CompletionFunc{"cluster": a.completeCluster(), "policy": a.completePolicy()} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Annotations[cobra.BashCompOneRequiredFlag] == nil {
			_ = cmd.RegisterFlagCompletionFunc(name, func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
				return complete(cmd, nil, prefix)
			})
		}
	}
}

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
