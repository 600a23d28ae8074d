package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// clusterFlags are --cluster, --clusters and --all-clusters.
type clusterFlags struct {
	names    []string
	selector string
	all      bool
}

func (c *clusterFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&c.names, "cluster", nil, "choose a cluster by its `name`; may be repeated")
	cmd.Flags().StringVar(&c.selector, "clusters", "", "choose clusters by a label `selector`, such as env=prod")
	cmd.Flags().BoolVar(&c.all, "all-clusters", false, "choose every cluster")
	cmd.MarkFlagsMutuallyExclusive("cluster", "clusters", "all-clusters")
}

// parse returns nil when none of the flags was given.
func (c *clusterFlags) parse() (*api.ClusterSelector, error) {
	switch {
	case c.all:
		return &api.ClusterSelector{All: true}, nil
	case len(c.names) == 1:
		return &api.ClusterSelector{MatchLabels: map[string]string{names.ClusterLabel: c.names[0]}}, nil
	case len(c.names) > 1:
		named := &api.LabelRequirement{Key: names.ClusterLabel, Operator: "In", Values: slices.Sorted(slices.Values(c.names))}
		return &api.ClusterSelector{MatchExpressions: []*api.LabelRequirement{named}}, nil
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
	options  policy.LoadOptions
}

func (p *policyFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&p.files, "filename", "f", nil, "a `file` or folder of policies, or - for standard input; may be repeated")
	p.clusters.addTo(cmd)
}

// addToChange is addTo for the commands that store policies, or tell what storing them would do.
func (p *policyFlags) addToChange(cmd *cobra.Command) {
	p.addTo(cmd)
	p.options.NoteCaveats = true
	cmd.Flags().BoolVar(&p.options.AllowMissingParams, "allow-missing-params", false,
		"accept a binding that denies requests because the files hold no parameters for them")
}

// load reads and validates the policies. args may hold a name.
func (p *policyFlags) load(a *app, args []string) ([]*api.PolicyChange, error) {
	if len(p.files) == 0 {
		return nil, errors.New("name the policy's file or folder with -f")
	}
	options := p.options
	options.Note = a.remark
	if len(args) > 0 {
		options.Name = args[0]
	}
	var err error
	if options.Clusters, err = p.clusters.parse(); err != nil {
		return nil, err
	}
	return policy.LoadChanges(p.files, a.stdin, options)
}
