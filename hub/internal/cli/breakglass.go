package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// breakGlassFlags describe a suspension, or its end.
type breakGlassFlags struct {
	clusters            clusterFlags
	wait                waitFlags
	kubeconfig, context string
	duration            time.Duration
	reason              string
	end                 bool
}

func newBreakGlassCommand(a *app) *cobra.Command {
	var flags breakGlassFlags
	cmd := &cobra.Command{
		Use:   "break-glass",
		Short: "Suspend enforcement on some clusters for a stated time",
		Long: `Suspend enforcement on some clusters for a stated time and reason. It ends by itself.

With --kubeconfig it goes straight to that cluster's API server, and works with the hub and every agent dead.
End such a suspension early with --kubeconfig too.`,
		Example: `  hubctl break-glass --cluster prod-eu-1 --for 30m --reason "checkout outage" --wait
  hubctl break-glass --kubeconfig ~/.kube/config --context prod-eu-1 --for 1h --reason "webhook pods cannot start"
  hubctl break-glass --all-clusters --end`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !flags.end && (flags.duration <= 0 || flags.reason == "") {
				return errors.New("say for how long with --for, and why with --reason; or give --end")
			}
			if flags.kubeconfig != "" {
				return a.breakGlassInCluster(cmd.Context(), flags)
			}
			h, err := a.hub()
			if err != nil {
				return err
			}
			return a.breakGlassThroughHub(cmd.Context(), h, flags)
		},
	}
	flags.clusters.addTo(cmd)
	flags.wait.addTo(cmd)
	cmd.Flags().StringVar(&flags.kubeconfig, "kubeconfig", "", "act on the cluster that this `file` reaches, without the hub")
	cmd.Flags().StringVar(&flags.context, "context", "", "the context of --kubeconfig to use")
	cmd.Flags().DurationVar(&flags.duration, "for", 0, "how long enforcement stays suspended")
	cmd.Flags().StringVar(&flags.reason, "reason", "", "why, for status and the audit log")
	cmd.Flags().BoolVar(&flags.end, "end", false, "end a suspension now")
	cmd.MarkFlagsOneRequired("cluster", "clusters", "all-clusters", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("cluster", "clusters", "all-clusters", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("cluster", "clusters", "all-clusters", "context")
	cmd.MarkFlagsMutuallyExclusive("for", "end")
	return cmd
}

func (a *app) breakGlassThroughHub(ctx context.Context, h hub, flags breakGlassFlags) error {
	clusters, err := flags.clusters.parse()
	if err != nil {
		return err
	}
	// A selector passes over a mistyped name, which would leave that cluster as it is.
	for _, name := range flags.clusters.names {
		if _, err := h.GetCluster(ctx, &api.GetClusterRequest{Name: name}); status.Code(err) == codes.NotFound {
			return err
		}
	}
	response, err := h.SetBreakGlass(ctx, &api.SetBreakGlassRequest{Clusters: clusters, Duration: durationpb.New(flags.duration), Reason: flags.reason})
	if err != nil {
		return err
	}
	if unreached := response.GetUnreached(); len(unreached) > 0 {
		a.note("warning: the hub cannot tell %s now; --kubeconfig reaches a cluster without it", someNames(unreached))
	}
	selector := ""
	if !clusters.GetAll() {
		selector = policy.FormatSelector(clusters)
	}
	changed := someNames(response.GetClusters())
	if !flags.end {
		a.say("enforcement is suspended for %s on %s", duration.HumanDuration(flags.duration), changed)
		return a.wait(ctx, h, flags.wait, observeClusters(h, "break-glass", selector, api.State_STATE_BREAK_GLASS, api.State_STATE_HELD))
	}
	if changed == "" {
		a.say("none of these clusters has a break-glass that was set through the hub; --kubeconfig ends one that was set with it")
		return errNegative
	}
	a.say("break-glass ends on %s", changed)
	// A cluster shows as BreakGlass until it has reported again, so that state is waited out here.
	return a.wait(ctx, h, flags.wait, observeClusters(h, "enforcement", selector, api.State_STATE_ENFORCED, faultStates...))
}

func (a *app) breakGlassInCluster(ctx context.Context, flags breakGlassFlags) error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: flags.kubeconfig},
		&clientcmd.ConfigOverrides{CurrentContext: flags.context, Timeout: "30s"},
	).ClientConfig()
	if err != nil {
		return fmt.Errorf("--kubeconfig: %w", err)
	}
	client, err := admissionclient.NewForConfig(config)
	if err != nil {
		return err
	}
	if flags.end {
		wasActive, err := breakglass.End(ctx, client.ValidatingWebhookConfigurations())
		if err != nil {
			return err
		}
		if !wasActive {
			a.say("%s has no break-glass that was set with --kubeconfig", config.Host)
			return errNegative
		}
		a.say("break-glass ends on %s; its agent registers the hooks again", config.Host)
		return nil
	}
	suspension := &api.BreakGlass{Until: timestamppb.New(a.now().Add(flags.duration)), Reason: flags.reason, User: clusterUser(ctx, config)}
	if err := breakglass.Set(ctx, client.ValidatingWebhookConfigurations(), suspension); err != nil {
		return err
	}
	a.say("enforcement is suspended for %s on %s", duration.HumanDuration(flags.duration), config.Host)
	return nil
}

// clusterUser asks the API server who the caller is. An emergency does not wait for that to work.
func clusterUser(ctx context.Context, config *rest.Config) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client, err := authenticationclient.NewForConfig(config)
	if err != nil {
		return "unknown"
	}
	review, err := client.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "unknown"
	}
	return review.Status.UserInfo.Username
}
