package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/google/cel-go/common/types"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

// celCheck is a validate guard rail, or a ValidatingAdmissionPolicy under one binding. It follows the dispatcher
// and the validator of k8s.io/apiserver/pkg/admission/plugin/policy/validating.
type celCheck struct {
	*celPolicy
	bound criteria
	// params is nil when there are none to look for.
	params  *params
	lookups []*api.Lookup
	// guardRail allows updates that add no violation, and never does more than the rule's action.
	guardRail bool
}

func (c *celCheck) addNeeds(needs *Needs) {
	needs.Namespaces = needs.Namespaces || c.constraints.namespaces != nil || c.bound.namespaces != nil || c.reads&expression.ReadsNamespace != 0
	needs.Authorizer = needs.Authorizer || c.reads&expression.ReadsAuthorizer != 0
	needs.Lookups = append(needs.Lookups, c.lookups...)
}

// selects reports whether the request is one to judge, and to judge in this review.
func (c *celCheck) selects(e *evaluation) bool {
	request := e.request
	if !c.constraints.selectsResource(request) || !c.bound.selectsResource(request) || exemptFromPolicies(request) {
		return false
	}
	asSent := hasOneVersion(request.Resource.Group) || namedBy(c.constraints.ResourceRules, request, request.Resource)
	// Each version that a request is converted to has a review of its own, unless there is only one webhook.
	if e.hooks != AllHooks && (!asSent || request.converted() && namedBy(c.constraints.ResourceRules, request, request.RequestResource)) {
		return false
	}
	byPolicy, policyErr := c.constraints.selectsLabels(e)
	if policyErr != nil {
		c.misconfigured(e, fmt.Errorf("failed to configure policy: %w", policyErr))
	}
	if !byPolicy {
		return false
	}
	byBinding, bindingErr := c.bound.selectsLabels(e)
	if bindingErr != nil {
		c.misconfigured(e, fmt.Errorf("failed to configure binding: %w", bindingErr))
	}
	if byBinding && !asSent {
		e.fail(fmt.Errorf("%w to convert the object from %s to a version that the rule names", ErrNoCluster, request.Resource.Version))
	}
	return byBinding && asSent
}

// exemptFromPolicies names what the API server shows to no ValidatingAdmissionPolicy.
func exemptFromPolicies(request *Request) bool {
	switch resource := request.Resource.Resource; request.Resource.Group {
	case registrationv1.GroupName:
		return strings.Contains(resource, "admissionpolic")
	case "authentication.k8s.io", "authorization.k8s.io":
		return strings.HasSuffix(resource, "reviews")
	}
	return false
}

// misconfigured reports an error for which Kubernetes denies whatever the binding's actions.
func (c *celCheck) misconfigured(e *evaluation, err error) {
	before := len(e.result.Violations)
	if e.fail(err); len(e.result.Violations) > before && !c.guardRail {
		e.result.Violations[before].Action = Deny
	}
}

func (c *celCheck) evaluate(e *evaluation) {
	e.lookups = c.lookups
	if c.params == nil {
		c.evaluateWith(e, nil)
		return
	}
	all, err := c.params.of(e.request.Namespace)
	if err != nil {
		c.misconfigured(e, err)
	}
	for _, params := range all {
		c.evaluateWith(e, params)
	}
}

// breach is a validation that did not hold.
type breach struct {
	*celValidation
	err error
}

func (c *celCheck) evaluateWith(e *evaluation, params *document.Value) {
	f := e.frame()
	f.Params = params
	if applies, err := c.conditionsHold(f); !applies {
		if err != nil {
			e.fail(err)
		}
		return
	}
	f.Begin(expression.Validation)
	var breaches []breach
	for i := range c.validations {
		switch value, err := c.validations[i].holds.Eval(f); {
		case errors.Is(err, expression.ErrBudget):
			e.fail(err)
			return
		case value != types.True:
			breaches = append(breaches, breach{&c.validations[i], err})
		}
	}
	for _, b := range breaches {
		c.report(e, b)
	}
	if len(c.annotations) > 0 {
		c.annotate(e, f)
	}
}

// conditionsHold lets a false condition outweigh errors in the others.
func (c *celCheck) conditionsHold(f *expression.Frame) (bool, error) {
	if len(c.conditions) == 0 {
		return true, nil
	}
	f.Begin(expression.MatchCondition)
	var errs []error
	for _, condition := range c.conditions {
		switch value, err := condition.Eval(f); {
		case errors.Is(err, expression.ErrBudget):
			return false, err
		case err != nil:
			errs = append(errs, err)
		case value == types.False:
			return false, nil
		}
	}
	return len(errs) == 0, utilerrors.NewAggregate(errs)
}

func (c *celCheck) report(e *evaluation, b breach) {
	if errors.Is(b.err, ErrNoCluster) {
		e.fail(b.err)
		return
	}
	if c.guardRail && e.request.Operation == admissionv1.Update && c.brokenBefore(e, b.holds) {
		return
	}
	if b.err != nil {
		e.fail(b.err)
		return
	}
	f := e.frame()
	v := e.violate(b.text(e))
	v.Reason = b.reason
	if explanation, ok := b.holds.Explain(f); ok {
		v.Detail = e.conceal(describeFacts(e.request, explanation.Facts, v.Message))
	}
}

func (v *celValidation) text(e *evaluation) string {
	if v.describe == nil {
		return v.message
	}
	f := e.frame()
	f.Begin(expression.Message)
	value, _ := v.describe.Eval(f)
	result, _ := value.(types.String)
	text := strings.TrimSpace(string(result))
	if text == "" || len(text) > celconfig.MaxEvaluatedMessageExpressionSizeBytes || strings.Contains(text, "\n") {
		return v.message
	}
	return e.conceal(text)
}

func (c *celCheck) annotate(e *evaluation, f *expression.Frame) {
	f.Begin(expression.Annotation)
	for _, annotation := range c.annotations {
		value, err := annotation.value.Eval(f)
		text, isText := value.(types.String)
		switch {
		case errors.Is(err, expression.ErrBudget):
			e.fail(err)
			return
		case err != nil:
			c.misconfigured(e, err)
		case isText:
			e.annotate(annotation.key, e.conceal(strings.TrimSpace(string(text))))
		case value != types.NullValue:
			//nolint:staticcheck // The API server's words.
			c.misconfigured(e, fmt.Errorf("valueExpression '%v' resulted in unsupported return type: %v. "+
				"Return type must be either string or null.", annotation.value, value.Type()))
		}
	}
}

// brokenBefore reports whether creating the old object would break a validation, and for every reason that the
// new one does. A validation that is about the change or its author has no such past.
func (c *celCheck) brokenBefore(e *evaluation, holds *expression.Program) bool {
	const aboutChange = expression.ReadsOldObject | expression.ReadsUser | expression.ReadsAuthorizer
	request, f := e.request, e.frame()
	if (holds.Reads()|c.conditionsRead)&aboutChange != 0 || !c.selectsCreation(request) {
		return false
	}
	now, explained := holds.Explain(f)
	if !explained {
		return false
	}
	reasons := identifyFacts(request.Object, now.Facts)

	f.Object, f.OldObject, f.Request = request.OldObject, nil, request.fields.With("operation", string(admissionv1.Create))
	defer func() { f.Object, f.OldObject, f.Request = request.Object, request.OldObject, request.fields }()
	if applied, _ := c.conditionsHold(f); !applied {
		return false
	}
	before, explained := holds.Explain(f)
	if !explained || before.Failed != now.Failed {
		return false
	}
	oldReasons := identifyFacts(request.OldObject, before.Facts)
	for reason := range reasons {
		if !oldReasons[reason] {
			return false
		}
	}
	return true
}

// selectsCreation reports whether the rule would judge the creation of an update's old object.
func (c *celCheck) selectsCreation(update *Request) bool {
	old, constraints := update.OldObject, &c.constraints
	creation := &Request{
		Operation: admissionv1.Create, Resource: update.Resource, RequestResource: update.RequestResource,
		SubResource: update.SubResource, Namespace: update.Namespace, Name: update.Name,
	}
	selectedNamespace := !update.isNamespace() || constraints.namespaces == nil || constraints.namespaces.Matches(labelsOf(old))
	return old != nil && selectedNamespace && constraints.selectsObject(old) && constraints.selectsResource(creation)
}

// condition is a CEL match condition of the engine's own making.
type condition struct{ program *expression.Program }

func compileCondition(source string) (*condition, error) {
	program, err := expression.NewCompiler(expression.Declarations{}).Compile(source, expression.MatchCondition)
	return &condition{program}, err
}

func (c *condition) holds(e *evaluation) (bool, error) {
	f := e.frame()
	f.Begin(expression.MatchCondition)
	value, err := c.program.Eval(f)
	return value == types.True, err
}
