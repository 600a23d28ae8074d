package cli

import (
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/check"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/policy"
)

func newCheckCommand(a *app) *cobra.Command {
	var policyPaths, objectPaths []string
	var strict, validate bool
	var opts check.Options
	cmd := &cobra.Command{
		Use:   "check -p POLICY -f OBJECTS",
		Short: "Judge manifests or AdmissionReviews by policies, with no hub",
		Long: `Judge manifests or AdmissionReviews by policies, with no hub and no cluster.

A manifest is judged as a request to create it, with the API server's defaults applied. Namespaces and
CustomResourceDefinitions among the objects are taken into account. A rule that needs a live cluster is
reported as not evaluated, which makes the verdict at best warn. The exit code is 1 if anything is denied.`,
		Example: `  hubctl check -p baseline.yaml -f manifests/
  helm template ./chart | hubctl check -p policies/ -f - -n team-a
  hubctl check -p baseline.yaml -f pod.yaml --as operator --as-group platform-admins -o json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if slices.Contains(policyPaths, "-") && slices.Contains(objectPaths, "-") {
				return errors.New("standard input can hold the policy or the objects, not both")
			}
			opts.Now, opts.DropUnknownFields = a.now(), !validate
			opts.Note = a.remark
			policies, err := policy.Load(policyPaths, a.stdin, policy.LoadOptions{Offline: true, Note: opts.Note})
			if err != nil {
				return err
			}
			progress := a.progress()
			opts.Progress = func(done, total int) { progress.show(fmt.Sprintf("judged %d of %d objects", done, total)) }
			results, err := check.Objects(cmd.Context(), policies, objectPaths, a.stdin, opts)
			progress.clear()
			if err != nil {
				return err
			}
			return a.reportCheck(results, strict)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&policyPaths, "policy", "p", nil, "file or folder of policies, or - for standard input; may be repeated")
	flags.StringArrayVarP(&objectPaths, "filename", "f", nil, "file or folder of objects, or - for standard input; may be repeated")
	flags.StringVarP(&opts.Namespace, "namespace", "n", "default", "namespace of the manifests that name none")
	flags.StringVar(&opts.User, "as", check.DefaultUser, "user who creates the manifests")
	flags.StringArrayVar(&opts.Groups, "as-group", nil, "a group of that user; may be repeated")
	flags.StringToStringVar(&opts.ClusterLabels, "cluster-label", nil, "judge as a cluster with this KEY=VALUE would, by only the policies that choose it; may be repeated")
	flags.BoolVar(&strict, "strict", false, "also exit with 1 for warnings and rules that were not evaluated")
	flags.BoolVar(&validate, "validate", true, "refuse unknown fields and kinds in the objects; false drops such fields")
	_ = cmd.MarkFlagRequired("policy")
	_ = cmd.MarkFlagRequired("filename")
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) reportCheck(results []check.Result, strict bool) error {
	verdicts := map[engine.Verdict]int{}
	for _, r := range results {
		verdicts[r.Verdict]++
	}
	err := a.print(results, func() {
		for _, r := range results {
			lines := r.Lines()
			if len(lines) > 0 {
				a.say("%s:%d: %s %s", r.File, r.Line, r.Kind, path.Join(r.Namespace, r.Name))
			}
			for _, line := range lines {
				a.say("  %s", line)
			}
		}
		a.say("%s: %d allowed, %d warned, %d denied", count(len(results), "object"), verdicts[engine.Allowed], verdicts[engine.Warned], verdicts[engine.Denied])
	})
	if err == nil && (verdicts[engine.Denied] > 0 || strict && verdicts[engine.Warned] > 0) {
		return errNegative
	}
	return err
}
