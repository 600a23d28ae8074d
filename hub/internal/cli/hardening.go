package cli

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/hardening"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func newHardeningCommand(a *app) *cobra.Command {
	return commandGroup("hardening", "Check, render and follow the settings of control planes and nodes",
		newHardeningCheckCommand(a), newHardeningRenderCommand(a), newHardeningReportCommand(a))
}

// hardeningFlags tell the offline commands what to require, and of which version.
type hardeningFlags struct {
	policies []string
	version  string
}

func (f *hardeningFlags) addTo(cmd *cobra.Command, versionDefault string) {
	cmd.Flags().StringArrayVarP(&f.policies, "policy", "p", nil, "a `file` or folder of policies, or - for standard input; may be repeated")
	cmd.Flags().StringVar(&f.version, "kubernetes-version", "", "the version whose flags and defaults apply, such as 1.34 (default: "+versionDefault+")")
	_ = cmd.MarkFlagRequired("policy")
}

func (f *hardeningFlags) load(a *app) (checks []hardening.Check, version hardening.Version, err error) {
	if f.version != "" {
		if version, err = hardening.ParseVersion(f.version); err != nil {
			return nil, 0, fmt.Errorf("--kubernetes-version: %w", err)
		}
	}
	policies, err := policy.Load(f.policies, a.stdin, policy.LoadOptions{Offline: true, Note: a.remark})
	if err != nil {
		return nil, 0, err
	}
	for _, p := range policies {
		compiled, _ := hardening.Compile(p.GetSpec()) // Load has reported any mistake.
		for _, text := range compiled.Notes {
			a.remark(text)
		}
	}
	if checks = hardening.CompileAll(policies); len(checks) == 0 {
		return nil, 0, fmt.Errorf("%s has no hardening section: add `hardening: {profile: cis-1.12}` under spec", strings.Join(f.policies, ", "))
	}
	return checks, version, nil
}

func newHardeningCheckCommand(a *app) *cobra.Command {
	var (
		flags  hardeningFlags
		root   string
		strict bool
	)
	cmd := &cobra.Command{
		Use:   "check -p POLICY --root DIR",
		Short: "Check one node's files, with no hub",
		Long: `Check one node's files by the values that its components would really run with, with no hub and no cluster.

What cannot be read is UNKNOWN. The exit code is 1 if any check is FAIL.`,
		Example: `  sudo hubctl hardening check -p cis.yaml --root /
  hubctl hardening check -p cis.yaml --root ./node-image --kubernetes-version 1.33 -o json`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			checks, version, err := flags.load(a)
			if err != nil {
				return err
			}
			node, err := hardening.ReadNode(root)
			if err != nil {
				return err
			}
			results := node.Judge(checks, version)
			err = a.print(results, func() { a.listNodeResults(results) })
			if err == nil && slices.ContainsFunc(results, func(r hardening.Result) bool {
				return r.Status == hardening.Fail || strict && r.Status == hardening.Unknown
			}) {
				return errNegative
			}
			return err
		},
	}
	flags.addTo(cmd, "that of the API server's image")
	a.addOutputFlag(cmd)
	cmd.Flags().StringVar(&root, "root", "", "the `folder` that stands for the node's /")
	cmd.Flags().BoolVar(&strict, "strict", false, "also exit with 1 for checks that are UNKNOWN")
	_ = cmd.MarkFlagRequired("root")
	return cmd
}

func (a *app) listNodeResults(results []hardening.Result) {
	counts := map[hardening.Status]int{}
	t := a.table("ID", "STATUS", "COMPONENT", "SETTING", "VALUE", "SOURCE")
	for _, r := range results {
		counts[r.Status]++
		t.row(r.ID, r.Status, r.Component, r.Setting, shortValue(r.Value), r.Source)
	}
	t.flush()
	a.say("")
	for _, r := range results {
		if r.Status == hardening.Fail {
			a.say("%s %s: %s", r.ID, r.Component, r.Remedy)
		}
	}
	a.say("%s", describeStatuses(counts))
}

// shortValue keeps a list of cipher suites from pushing every row's last column off the screen.
func shortValue(value string) string { return clip.Text(value, 48) }

func describeStatuses(counts map[hardening.Status]int) string {
	return fmt.Sprintf("%d PASS, %d FAIL, %d UNKNOWN, %d NOT_APPLICABLE",
		counts[hardening.Pass], counts[hardening.Fail], counts[hardening.Unknown], counts[hardening.NotApplicable])
}

func newHardeningRenderCommand(a *app) *cobra.Command {
	var (
		flags         hardeningFlags
		target, merge string
	)
	cmd := &cobra.Command{
		Use:   "render -p POLICY --for " + strings.Join(hardening.Targets, "|"),
		Short: "Print the installer configuration that makes the checks pass",
		Long: `Print the installer configuration that makes the checks pass. No file and no node is changed.

With --merge it prints your file with the changes made, and its other content and comments kept. What the
installer cannot express is listed on standard error, with the way round.`,
		Example: `  hubctl hardening render -p cis.yaml --for kubeadm --merge kubeadm.yaml > kubeadm-hardened.yaml
  hubctl hardening render -p cis.yaml --for flags`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			checks, version, err := flags.load(a)
			if err != nil {
				return err
			}
			var existing []byte
			if merge != "" {
				if existing, err = os.ReadFile(merge); err != nil {
					return err
				}
				// The shell empties a file before the command starts, in --merge FILE > FILE.
				if len(existing) == 0 {
					return fmt.Errorf("%s is empty: leave out --merge to start from nothing, and never redirect to the same file", merge)
				}
			}
			rendering, err := hardening.Render(checks, target, existing, version)
			if err != nil {
				return fmt.Errorf("%s: %w", cmp.Or(merge, "--for"), err)
			}
			if _, err := a.stdout.Write(rendering.Text); err != nil {
				return err
			}
			for _, unmet := range rendering.Unmet {
				a.note("not rendered: %s", unmet)
			}
			for _, advice := range rendering.Advice {
				a.remark(advice)
			}
			return nil
		},
	}
	flags.addTo(cmd, "that of the merged file")
	cmd.Flags().StringVar(&target, "for", "", "what to write: "+strings.Join(hardening.Targets, ", "))
	cmd.Flags().StringVar(&merge, "merge", "", "your kubeadm configuration or kops Cluster `file`, to make the changes in")
	_ = cmd.MarkFlagRequired("for")
	_ = cmd.RegisterFlagCompletionFunc("for", cobra.FixedCompletions(hardening.Targets, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
