package cli

import (
	"github.com/spf13/cobra"

	"hookfleet.dev/hookfleet/pkg/check"
)

const outputJUnit outputFormat = "junit"

func newTestCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test DIR...",
		Short: "Run the tests of policies, with no hub",
		Long: `Run every PolicyTest document in the given folders and files, with no hub and no cluster.

A test names policies, and lists objects with the verdict that each should get:

  apiVersion: hookfleet.dev/v1
  kind: PolicyTest
  policies: [baseline.yaml]
  cases:
  - name: developers stay out of kube-system
    object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: kube-system}}
    expect: {verdict: deny, rules: [platform]}

The exit code is 1 if a case fails, and 2 if a test is unusable or there is none.`,
		Example: `  hubctl test policies/
  hubctl test policies/ -o junit > report.xml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			suites, err := check.RunTests(cmd.Context(), paths)
			if err != nil {
				return err
			}
			return a.reportTests(suites)
		},
	}
	a.addOutputFlag(cmd, outputJUnit)
	return cmd
}

func (a *app) reportTests(suites []check.SuiteResult) (err error) {
	cases, failures := 0, 0
	for _, suite := range suites {
		cases, failures = cases+len(suite.Cases), failures+suite.Failures()
	}
	if a.output == outputJUnit {
		err = check.WriteJUnit(a.stdout, suites)
	} else {
		err = a.print(suites, func() {
			for _, suite := range suites {
				a.saySuite(suite)
			}
			a.say("%s: %d passed, %d failed", count(cases, "case"), cases-failures, failures)
		})
	}
	if err == nil && failures > 0 {
		return errNegative
	}
	return err
}

func (a *app) saySuite(suite check.SuiteResult) {
	if suite.Failures() == 0 {
		a.say("ok    %s (%s)", suite.Name, count(len(suite.Cases), "case"))
		return
	}
	a.say("FAIL  %s (%d of %s)", suite.Name, suite.Failures(), count(len(suite.Cases), "case"))
	for _, c := range suite.Cases {
		if c.Failure != "" {
			a.say("  %s:%d: %s: %s", suite.File, c.Line, c.Name, c.Failure)
			for _, line := range c.Found {
				a.say("    %s", line)
			}
		}
	}
}
