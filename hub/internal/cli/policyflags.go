package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// clusterFlags are --clusters and --all-clusters.
type clusterFlags struct {
	selector string
	all      bool
}

func (c *clusterFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.selector, "clusters", "", "choose clusters by a label `selector`, such as env=prod or hookfleet.dev/cluster=NAME")
	cmd.Flags().BoolVar(&c.all, "all-clusters", false, "choose every cluster")
	cmd.MarkFlagsMutuallyExclusive("clusters", "all-clusters")
}

// parse returns nil when neither flag was given.
func (c *clusterFlags) parse() (*api.ClusterSelector, error) {
	switch {
	case c.all:
		return &api.ClusterSelector{All: true}, nil
	case c.selector == "":
		return nil, nil
	}
	selector, err := policy.ParseSelector(c.selector)
	if err != nil {
		return nil, fmt.Errorf("--clusters: %w", err)
	}
	return selector, nil
}

// policyFlags tell where policies are read from.
type policyFlags struct {
	files    []string
	clusters clusterFlags
}

func (p *policyFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&p.files, "filename", "f", nil, "a `file` or folder of policies, or - for standard input; may be repeated")
	p.clusters.addTo(cmd)
}

// load reads and validates the policies. args may hold a name.
func (p *policyFlags) load(a *app, args []string) ([]*api.PolicyChange, error) {
	if len(p.files) == 0 {
		return nil, errors.New("name the policy's file or folder with -f")
	}
	options := policy.LoadOptions{Note: func(text string) { a.note("%s", text) }}
	if len(args) > 0 {
		options.Name = args[0]
	}
	var err error
	if options.Clusters, err = p.clusters.parse(); err != nil {
		return nil, err
	}
	return policy.LoadChanges(p.files, a.stdin, options)
}

// noteLimits says where a valid policy does less than it seems to, such as where the floor weakens a rule.
func (a *app) noteLimits(content *api.Policy) {
	compiled, _ := engine.Compile(content)
	for _, note := range append(compiled.Notes(), floor.Floor{AgentNamespace: names.DefaultNamespace}.Notes(compiled)...) {
		a.note("note: %s", note)
	}
}
