package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/pkg/api"
)

func newTokenCommand(a *app) *cobra.Command {
	return commandGroup("token", "Let clusters join", newTokenCreateCommand(a))
}

func newTokenCreateCommand(a *app) *cobra.Command {
	var (
		request api.CreateJoinTokenRequest
		labels  []string
		ttl     time.Duration
	)
	cmd := &cobra.Command{
		Use:   "create --cluster NAME",
		Short: "Print a token with which one cluster can join, once",
		Example: `  hubctl token create --cluster prod-eu-1 --label env=prod --label ring=canary > join-token
  hookfleet-agent --hub hub.example.com:7443 --join-token-file join-token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if request.Labels, err = parseLabelFlags(labels); err != nil {
				return err
			}
			request.Ttl = durationpb.New(ttl)
			access, err := a.access()
			if err != nil {
				return err
			}
			reply, err := access.CreateJoinToken(cmd.Context(), &request)
			if err != nil {
				return err
			}
			return a.print(reply, func() {
				a.say("%s", reply.GetToken())
				if terminalWidth(a.stdout) > 0 {
					a.note("Give it to the agent of %s with --join-token-file. It expires %s.", request.GetCluster(), a.relative(reply.GetExpires()))
				}
			})
		},
	}
	cmd.Flags().StringVar(&request.Cluster, "cluster", "", "the name that the cluster will have")
	cmd.Flags().StringSliceVar(&labels, "label", nil, "a label that the cluster will have, as KEY=VALUE; repeatable")
	cmd.Flags().DurationVar(&ttl, "ttl", 24*time.Hour, "how long the token can be used")
	cmd.Flags().BoolVar(&request.Replace, "replace", false, "let the token replace the key of a cluster that has already joined")
	_ = cmd.MarkFlagRequired("cluster")
	a.addOutputFlag(cmd)
	return cmd
}

func parseLabelFlags(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--label %s: write KEY=VALUE", pair)
		}
		if earlier, twice := labels[key]; twice && earlier != value {
			return nil, fmt.Errorf("--label %s is given as both %q and %q", key, earlier, value)
		}
		labels[key] = value
	}
	return labels, nil
}

func (a *app) access() (api.AccessServiceClient, error) {
	conn, err := a.dial()
	if err != nil {
		return nil, err
	}
	return api.NewAccessServiceClient(conn), nil
}
