package engine

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
)

const (
	// failuresKey holds the violations of rules that audit.
	failuresKey = "validation_failure"
	// The API server's limits for its own policies, and for any key.
	maxAuditedFailures = 50
	maxAnnotationBytes = 10 << 10
	maxKeyBytes        = 63
)

// audit gathers a review's audit annotations.
type audit struct {
	values   map[string][]string
	failures []auditedFailure
}

type auditedFailure struct {
	Policy  string `json:"policy"`
	Rule    string `json:"rule"`
	Binding string `json:"binding,omitempty"`
	Message string `json:"message"`
}

// annotationKey stands for Kubernetes' RULE/KEY. A webhook's keys get its own name as their prefix, so hold no slash.
func annotationKey(rule, key string) string {
	joined := rule + "_" + key
	if len(joined) <= maxKeyBytes {
		return joined
	}
	sum := fmt.Sprintf("%08x_", crc32.ChecksumIEEE([]byte(joined)))
	return sum + joined[len(joined)-(maxKeyBytes-len(sum)):]
}

func (e *evaluation) annotate(key, value string) {
	value = value[:min(len(value), maxAnnotationBytes)]
	if value == "" || e.rule.shadow || slices.Contains(e.audit.values[key], value) {
		return
	}
	if e.audit.values == nil {
		e.audit.values = map[string][]string{}
	}
	e.audit.values[key] = append(e.audit.values[key], value)
}

func (a *audit) addFailure(v *Violation) {
	if len(a.failures) < maxAuditedFailures {
		a.failures = append(a.failures, auditedFailure{v.Policy, v.Rule, v.Binding, v.Message})
	}
}

func (a *audit) annotations() map[string]string {
	if len(a.values)+len(a.failures) == 0 {
		return nil
	}
	annotations := map[string]string{}
	for key, values := range a.values {
		annotations[key] = strings.Join(values, ", ")
	}
	if len(a.failures) > 0 {
		text, _ := json.Marshal(a.failures) // Strings always marshal.
		annotations[failuresKey] = string(text)
	}
	return annotations
}
