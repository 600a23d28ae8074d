package cli

import (
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
)

func newTokenCommand(a *app) *cobra.Command {
	return commandGroup("token", "Let clusters join", newTokenCreateCommand(a), newTokenListCommand(a), newTokenRevokeCommand(a))
}

func newTokenCreateCommand(a *app) *cobra.Command {
	const outputToken = "token"
	var (
		request api.CreateJoinTokenRequest
		install installFlags
		labels  []string
		ttl     time.Duration
	)
	cmd := &cobra.Command{
		Use:   "create --cluster NAME",
		Short: "Print the command that joins one cluster, once",
		Example: `  # Install the agent in the cluster of the current kubectl context:
  hubctl token create --cluster prod-eu-1 --label env=prod --label ring=canary | sh

  # Only the token, for hookfleet-agent --join-token-file:
  hubctl token create --cluster prod-eu-1 -o token > join-token`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if request.Labels, err = parseLabelFlags(labels); err != nil {
				return err
			}
			request.Ttl = durationpb.New(ttl)
			if err := install.complete(a); err != nil {
				return err
			}
			access, err := a.access()
			if err != nil {
				return err
			}
			reply, err := access.CreateJoinToken(cmd.Context(), &request)
			switch {
			case err != nil:
				return err
			case a.output == outputToken:
				a.say("%s", reply.GetToken())
				return nil
			case a.output == outputTable:
				return a.printInstall(install, request.GetCluster(), reply.GetToken(), ttl)
			default:
				return a.print(reply, nil)
			}
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Cluster, "cluster", "", "the name that the cluster will have")
	flags.StringSliceVar(&labels, "label", nil, "a label that the cluster will have, as KEY=VALUE; may be repeated")
	flags.DurationVar(&ttl, "ttl", 24*time.Hour, "how long the token can be used")
	flags.BoolVar(&request.Replace, "replace", false, "let the token replace the key of a cluster that has already joined")
	flags.StringVar(&install.chart, "chart", "deploy/charts/hookfleet-agent", "the agent's Helm chart")
	flags.StringVar(&install.registry, "registry", "", "the registry that holds the agent's image")
	flags.StringSliceVar(&install.hubs, "hub", nil, "HOST:PORT at which the cluster reaches the hub (default: as in your config)")
	_ = cmd.MarkFlagRequired("cluster")
	a.addOutputFlag(cmd, outputToken)
	return cmd
}

// installFlags shape the command that installs an agent.
type installFlags struct {
	chart, registry string
	hubs            []string
}

func (f *installFlags) complete(a *app) error {
	config, err := a.config()
	if err != nil {
		return err
	}
	if len(f.hubs) == 0 {
		f.hubs = slices.Clone(config.Hubs)
	}
	for i, address := range f.hubs {
		if f.hubs[i], err = hubclient.Address(address); err != nil {
			return fmt.Errorf("--hub: %w", err)
		}
	}
	return nil
}

// printInstall prints a shell script. The token goes through standard input, to stay off command lines.
func (a *app) printInstall(install installFlags, cluster, token string, ttl time.Duration) error {
	values := map[string]any{"hubs": install.hubs, "joinToken": token}
	if install.registry != "" {
		values["image"] = map[string]string{"registry": install.registry}
	}
	// YAML indents every line of a nested value, so none can end the here-document.
	text, err := yaml.Marshal(values)
	if err != nil {
		return err
	}
	a.say("# Joins the cluster of your current kubectl context as %s. The token works once and expires in %s.", cluster, duration.HumanDuration(ttl))
	_, err = fmt.Fprintf(a.stdout, "helm upgrade --install hookfleet %s --namespace %s --create-namespace --reuse-values --wait --values - <<'EOF'\n%sEOF\n",
		shellWord(install.chart), names.DefaultNamespace, text)
	if host, _, _ := net.SplitHostPort(install.hubs[0]); host == "localhost" || net.ParseIP(host).IsLoopback() {
		a.note("A pod cannot reach the hub at %s; name an address that it can reach with --hub.", install.hubs[0])
	}
	return err
}

var plainShellWord = regexp.MustCompile(`^[\w./:@-]+$`)

func shellWord(text string) string {
	if plainShellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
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
