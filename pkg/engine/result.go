package engine

import (
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Action is what a violation does to its request.
type Action string

// The actions, strongest first.
const (
	Deny  Action = "Deny"
	Warn  Action = "Warn"
	Audit Action = "Audit"
)

// Verdict is the outcome of a review.
type Verdict string

// The verdicts. Audit violations and those of shadow revisions leave a request allowed.
const (
	Allowed Verdict = "allow"
	Warned  Verdict = "warn"
	Denied  Verdict = "deny"
)

// maxListed keeps a denial readable, and inside what the API server passes on.
const maxListed = 10

// Violation is one way in which a request breaks a rule.
type Violation struct {
	// Member is the policy's index among those given to NewSet.
	Member int
	Policy string
	// Rule names a guard rail or a ValidatingAdmissionPolicy, and Binding the latter's binding.
	Rule, Binding string
	Action        Action
	// Message is, for a CEL rule, exactly what Kubernetes would say.
	Message string
	// Detail names the offending field where Message may not.
	Detail string
	Reason metav1.StatusReason
	// Shadow marks a revision that only records what it would have done.
	Shadow bool
	// Error marks a rule that could not be evaluated.
	Error bool
}

// Text is the message with its detail.
func (v *Violation) Text() string {
	if v.Detail == "" {
		return v.Message
	}
	return v.Message + " [" + v.Detail + "]"
}

// String names the policy and the rule before the text.
func (v *Violation) String() string {
	return "policy " + strconv.Quote(v.Policy) + ", rule " + strconv.Quote(v.Rule) + ": " + v.Text()
}

func (v *Violation) does(action Action) bool { return v.Action == action && !v.Shadow }

// Result is all that a review found.
type Result struct {
	// Violations are in the order of the policies and their rules.
	Violations []Violation
	// Ignored holds the errors of rules whose failure policy is Ignore.
	Ignored []Violation
	// NotEvaluated holds the rules that need a live cluster; Message says for what.
	NotEvaluated []Violation
	// AuditAnnotations has keys that a webhook may return.
	AuditAnnotations map[string]string
	// Matched lists, in order, the members with a rule that applied. It is valid until the request is released
	// or reviewed again.
	Matched []int
}

// Verdict is decided by the strongest violation.
func (r *Result) Verdict() Verdict {
	switch {
	case r.first(Deny) != nil:
		return Denied
	case r.first(Warn) != nil:
		return Warned
	}
	return Allowed
}

func (r *Result) first(action Action) *Violation {
	for i := range r.Violations {
		if r.Violations[i].does(action) {
			return &r.Violations[i]
		}
	}
	return nil
}

// Message is the text of a denial, a line for each violation, or "" if the request is not denied.
func (r *Result) Message() string { return strings.Join(r.lines(Deny), "\n") }

// Warnings returns the warnings for the reply, each on one line as the API server demands.
func (r *Result) Warnings() []string {
	warnings := r.lines(Warn)
	for i, warning := range warnings {
		warnings[i] = strings.Join(strings.Fields(warning), " ")
	}
	return warnings
}

func (r *Result) lines(action Action) []string {
	var lines []string
	more := 0
	for i := range r.Violations {
		switch v := &r.Violations[i]; {
		case !v.does(action):
		case len(lines) < maxListed:
			lines = append(lines, v.String())
		default:
			more++
		}
	}
	if more > 0 {
		lines = append(lines, "and "+strconv.Itoa(more)+" more")
	}
	return lines
}

// Status returns the reason and HTTP code of a denial. As in Kubernetes, the first violation decides them.
func (r *Result) Status() (metav1.StatusReason, int32) {
	denial := r.first(Deny)
	if denial == nil {
		return "", http.StatusOK
	}
	switch denial.Reason {
	case metav1.StatusReasonForbidden:
		return denial.Reason, http.StatusForbidden
	case metav1.StatusReasonUnauthorized:
		return denial.Reason, http.StatusUnauthorized
	case metav1.StatusReasonRequestEntityTooLarge:
		return denial.Reason, http.StatusRequestEntityTooLarge
	}
	return metav1.StatusReasonInvalid, http.StatusUnprocessableEntity
}
