package engine

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// evaluation is one review in progress. Checks read the request from it and report to it.
type evaluation struct {
	ctx     context.Context
	request *Request
	options *Options
	hooks   Hooks
	// rule is the one being evaluated.
	rule   *memberRule
	result Result

	fetched struct {
		namespace *corev1.Namespace
		err       error
	}
}

func (e *evaluation) begin(ctx context.Context, request *Request, options *Options, hooks Hooks) {
	*e = e.emptied()
	e.ctx, e.request, e.options, e.hooks = ctx, request, options, hooks
}

func (e *evaluation) end() {}

// emptied keeps only the memory that the next review can use.
func (e *evaluation) emptied() evaluation {
	return evaluation{result: Result{Matched: e.result.Matched[:0]}}
}

func (e *evaluation) apply(r *memberRule) {
	request := e.request
	if request.Namespace != "" && matchesName(r.excludeNamespaces, request.Namespace) {
		return
	}
	if !anyRuleMatches(r.check.resources(), request, request.Resource) {
		return
	}
	e.rule = r
	if len(r.exceptions) > 0 && r.exceptions.excuse(e) {
		return
	}
	e.matched()
	r.check.evaluate(e)
}

func (e *evaluation) matched() {
	if matched := e.result.Matched; len(matched) == 0 || matched[len(matched)-1] != e.rule.member {
		e.result.Matched = append(matched, e.rule.member)
	}
}

// namespace returns the request's namespace, which must not be "". It asks the cluster once for a review.
func (e *evaluation) namespace() (*corev1.Namespace, error) {
	if e.fetched.namespace == nil && e.fetched.err == nil {
		e.fetched.namespace, e.fetched.err = e.options.Cluster.Namespace(e.ctx, e.request.Namespace)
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
	e.result.Violations = append(e.result.Violations, e.violation(message))
	return &e.result.Violations[len(e.result.Violations)-1]
}

// fail reports that the current rule could not be evaluated, under its failure policy.
func (e *evaluation) fail(err error) {
	v := e.violation(err.Error())
	v.Error, v.Reason = true, metav1.StatusReasonInvalid
	switch {
	case errors.Is(err, ErrNoCluster):
		v.Error = false
		e.result.NotEvaluated = append(e.result.NotEvaluated, v)
	case e.rule.ignoreErrors:
		e.result.Ignored = append(e.result.Ignored, v)
	default:
		e.result.Violations = append(e.result.Violations, v)
	}
}
