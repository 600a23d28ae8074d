package check

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"slices"
	"strings"

	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// SuiteResult is the outcome of one PolicyTest.
type SuiteResult struct {
	Name  string       `json:"name"`
	File  string       `json:"file"`
	Cases []CaseResult `json:"cases"`
}

// CaseResult is the outcome of one of its cases.
type CaseResult struct {
	Name string `json:"name"`
	Line int    `json:"line"`
	// Failure says what was not as expected, or is empty.
	Failure string `json:"failure,omitempty"`
	// Found words what the policies said.
	Found []string `json:"found,omitempty"`
}

// Failures counts the cases that failed.
func (s SuiteResult) Failures() int {
	failures := 0
	for _, c := range s.Cases {
		if c.Failure != "" {
			failures++
		}
	}
	return failures
}

// RunTests runs every PolicyTest in files and folders. It runs none if one is unusable, or if there are none.
func RunTests(ctx context.Context, paths []string) ([]SuiteResult, error) {
	suites, problems := manifest.Convert(paths, manifest.Options{}, func(d *manifest.Document) (*suite, manifest.Problems) {
		switch {
		case d.APIVersion == policy.APIVersion && d.Kind == policy.TestKind:
			return loadSuite(d, Options{})
		case d.Root.Get("cases") != nil && d.Root.Get("policies") != nil: // A misspelt test must not pass by not running.
			return nil, manifest.Problems{d.Problem("kind", "a test has apiVersion: %s and kind: %s", policy.APIVersion, policy.TestKind)}
		}
		return nil, nil
	})
	if err := problems.Err(); err != nil {
		return nil, err
	}
	var results []SuiteResult
	for _, s := range slices.DeleteFunc(suites, func(s *suite) bool { return s == nil }) {
		answers, err := judgeAll(ctx, s.set, s.inputs, s.opts)
		if err != nil {
			return nil, err
		}
		result := SuiteResult{Name: cmp.Or(s.Metadata.Name, s.document.File), File: s.document.File}
		for i, answer := range answers {
			result.Cases = append(result.Cases, CaseResult{s.Cases[i].Name, answer.Line, s.Cases[i].Expect.failure(answer), answer.Lines()})
		}
		results = append(results, result)
	}
	if len(results) == 0 {
		return nil, fmt.Errorf("found no document of kind %s in %s; `hubctl test --help` shows one", policy.TestKind, strings.Join(paths, ", "))
	}
	return results, nil
}

// Lines words everything that was found, for people.
func (r Result) Lines() []string {
	var lines []string
	for _, v := range r.Violations {
		lines = append(lines, strings.ToLower(string(v.Action))+": "+v.String())
	}
	for _, v := range r.NotEvaluated {
		lines = append(lines, "not evaluated: "+v.String())
	}
	for _, note := range r.Notes {
		lines = append(lines, "note: "+note)
	}
	return lines
}

func (e expectation) failure(r Result) string {
	if r.Verdict != e.Verdict {
		return fmt.Sprintf("expected %s, got %s", e.Verdict, r.Verdict)
	}
	var rules []string
	for _, v := range r.Violations {
		rules = append(rules, v.Rule)
	}
	if got, want := sortedSet(rules), sortedSet(e.Rules); e.Rules != nil && !slices.Equal(got, want) {
		return fmt.Sprintf("expected violations of the rules %v, got %v", want, got)
	}
	if e.Message != "" && !slices.ContainsFunc(r.Violations, func(v Violation) bool { return strings.Contains(v.String(), e.Message) }) {
		return fmt.Sprintf("expected a message that contains %q", e.Message)
	}
	return ""
}

func sortedSet(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

type junitCounts struct {
	Tests    int `xml:"tests,attr"`
	Failures int `xml:"failures,attr"`
}

type junitReport struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suites []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name string `xml:"name,attr"`
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	File    string        `xml:"file,attr"`
	Line    int           `xml:"line,attr"`
	Failure *junitFailure `xml:"failure"`
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes results in the XML that CI systems display.
func WriteJUnit(w io.Writer, results []SuiteResult) error {
	var report junitReport
	for _, result := range results {
		s := junitSuite{Name: result.Name, junitCounts: junitCounts{len(result.Cases), result.Failures()}}
		for _, c := range result.Cases {
			entry := junitCase{Name: c.Name, Class: result.Name, File: result.File, Line: c.Line}
			if c.Failure != "" {
				entry.Failure = &junitFailure{c.Failure, strings.Join(c.Found, "\n")}
			}
			s.Cases = append(s.Cases, entry)
		}
		report.Suites = append(report.Suites, s)
		report.Tests, report.Failures = report.Tests+s.Tests, report.Failures+s.Failures
	}
	text, err := xml.MarshalIndent(report, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
