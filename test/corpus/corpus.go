// Package corpus reads a library of ValidatingAdmissionPolicies with the verdicts that an API server gave.
//
// A corpus is a folder with a cases.jsonl, one Case a line, and the policy files that the cases name.
package corpus

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// Case is one request and the API server's answer.
type Case struct {
	Name string
	// Policy is the path of a file with a policy, its binding and its parameters.
	Policy string
	// Review is the AdmissionReview that the API server sent to a webhook.
	Review json.RawMessage
	// Verdict is allow, warn or deny.
	Verdict string
	// Message is that of the first failing validation of a denial.
	Message string
}

// Policy is a policy file with its cases.
type Policy struct {
	Path  string
	Cases []Case
}

// Read returns the policies of the corpus in dir, in the order of their first cases.
func Read(dir string) ([]Policy, error) {
	path := filepath.Join(dir, "cases.jsonl")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the corpus (name its folder with CORPUS=DIR): %w", err)
	}
	var policies []Policy
	positions := map[string]int{}
	for i, line := range bytes.Split(text, []byte("\n")) {
		if len(bytes.TrimSpace(line)) == 0 {
			continue
		}
		var c Case
		if err := json.Unmarshal(line, &c); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		if _, seen := positions[c.Policy]; !seen {
			positions[c.Policy] = len(policies)
			policies = append(policies, Policy{Path: filepath.Join(dir, c.Policy)})
		}
		policy := &policies[positions[c.Policy]]
		policy.Cases = append(policy.Cases, c)
	}
	if len(policies) == 0 {
		return nil, fmt.Errorf("%s holds no cases", path)
	}
	return policies, nil
}
