package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
)

func newClusterLabelCommand(a *app) *cobra.Command {
	var wait waitFlags
	cmd := &cobra.Command{
		Use:               "label NAME KEY=VALUE|KEY- ...",
		Short:             "Set or remove a cluster's labels, which decide its policies",
		Example:           "  hubctl cluster label prod-eu-1 env=prod ring- --wait",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completeCluster(),
		RunE: a.withHub(func(ctx context.Context, h hub, args []string) error {
			request := &api.LabelClusterRequest{Cluster: args[0], Set: map[string]string{}}
			for _, arg := range args[1:] {
				if key, value, ok := strings.Cut(arg, "="); ok {
					request.Set[key] = value
				} else if key, ok := strings.CutSuffix(arg, "-"); ok {
					request.Remove = append(request.Remove, key)
				} else {
					return fmt.Errorf("%q: write KEY=VALUE to set a label, or KEY- to remove one", arg)
				}
			}
			response, err := h.LabelCluster(ctx, request)
			if err != nil {
				return err
			}
			err = a.print(response, func() { a.say("%s has %s", args[0], cmp.Or(describeLabels(response.GetLabels()), "no labels")) })
			if err != nil {
				return err
			}
			return a.wait(ctx, h, wait, observeClusters(h, "the change", names.ClusterLabel+"="+args[0], api.State_STATE_ENFORCED, stuckStates...))
		}),
	}
	wait.addTo(cmd)
	a.addOutputFlag(cmd)
	return cmd
}
