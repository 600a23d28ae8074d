package engine

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

// evaluation is one review in progress. Checks read the request from it and report to it.
type evaluation struct {
	ctx      context.Context
	deadline time.Time
	request  *Request
	options  *Options
	hooks    Hooks
	// rule is the one being evaluated, and lookups are its own.
	rule    *memberRule
	lookups []*api.Lookup

	result  Result
	audit   audit
	fetched fetched
	cel     *expression.Frame
	// concealer is made when a text about a Secret first needs it.
	concealer *strings.Replacer
}

func (e *evaluation) begin(ctx context.Context, request *Request, options *Options, hooks Hooks) {
	e.reset()
	e.ctx, e.deadline, e.request, e.options, e.hooks = ctx, time.Now().Add(options.Timeout), request, options, hooks
}

func (e *evaluation) end() Result {
	e.result.AuditAnnotations = e.audit.annotations()
	return e.result
}

// reset keeps only the memory that the next review can use.
func (e *evaluation) reset() {
	if e.cel != nil && e.cel.Source != nil {
		e.cel.Reset()
	}
	*e = evaluation{result: Result{Matched: e.result.Matched[:0]}, cel: e.cel}
}

func (e *evaluation) apply(r *memberRule) {
	if e.applies(r) {
		e.matched()
		r.check.evaluate(e)
	}
}

// applies makes r the current rule, and reports whether it has to judge the request.
func (e *evaluation) applies(r *memberRule) bool {
	if namespace := e.request.Namespace; namespace != "" && matchesName(r.excludeNamespaces, namespace) {
		return false
	}
	e.rule = r
	c, isCEL := r.check.(*celCheck)
	return (isCEL || e.covers(r)) && (len(r.exceptions) == 0 || !r.exceptions.excuse(e)) && (!isCEL || c.selects(e))
}

// covers matches a rule that is not written in CEL. Those name every version, or the only one, so a converted
// request has had a review already unless there is only one webhook.
func (e *evaluation) covers(r *memberRule) bool {
	return (e.hooks == AllHooks || !e.request.converted()) && anyRuleMatches(r.resources, e.request, e.request.Resource)
}

func (e *evaluation) matched() {
	if n := len(e.result.Matched); n == 0 || e.result.Matched[n-1] != e.rule.member {
		e.result.Matched = append(e.result.Matched, e.rule.member)
	}
}

// namespace returns the request's namespace, which must not be "". It asks the cluster once for a review.
func (e *evaluation) namespace() (*corev1.Namespace, error) {
	if e.fetched.namespace == nil && e.fetched.err == nil {
		ctx, cancel := e.clusterContext()
		defer cancel()
		e.fetched.namespace, e.fetched.err = e.options.Cluster.Namespace(ctx, e.request.Namespace)
	}
	return e.fetched.namespace, e.fetched.err
}

func (e *evaluation) violation(message string) Violation {
	r := e.rule
	return Violation{
		Member: r.member, Policy: r.policy, Rule: r.name, Binding: r.binding, Shadow: r.shadow,
		Action: r.action, Message: message, Reason: metav1.StatusReasonForbidden,
	}
}

// violate reports a violation of the current rule. The caller may adjust it, until it reports another.
func (e *evaluation) violate(message string) *Violation {
	e.record(e.violation(message))
	return &e.result.Violations[len(e.result.Violations)-1]
}

// fail reports that the current rule could not be evaluated, under its failure policy.
func (e *evaluation) fail(err error) {
	v := e.violation(e.conceal(err.Error()))
	v.Error, v.Reason = true, metav1.StatusReasonInvalid
	switch {
	case errors.Is(err, ErrNoCluster):
		v.Error = false
		e.result.NotEvaluated = append(e.result.NotEvaluated, v)
	case e.rule.ignoreErrors:
		e.result.Ignored = append(e.result.Ignored, v)
	default:
		e.record(v)
	}
}

func (e *evaluation) record(v Violation) {
	e.result.Violations = append(e.result.Violations, v)
	if (v.Action == Audit || e.rule.audited) && !v.Shadow {
		e.audit.addFailure(&v)
	}
}
