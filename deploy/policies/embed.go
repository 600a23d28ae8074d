// Package policies holds the ready-made policies.
package policies

import _ "embed"

// Baseline is the policy that the demo and the development fleet start with.
//
//go:embed baseline/policy.yaml
var Baseline string
