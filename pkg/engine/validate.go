package engine

import (
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/json"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

// The API server's limits on a ValidatingAdmissionPolicy. Its validation is in k8s.io/kubernetes, which cannot be
// imported; a test holds ours to a real server's.
const (
	maxMatchConditions      = 64
	maxAuditAnnotations     = 20
	maxValueExpressionBytes = 5 << 10
)

var celIdentifier = regexp.MustCompile(`^[_a-zA-Z][_a-zA-Z0-9]*$`)

// celPolicy is the compiled spec of a ValidatingAdmissionPolicy.
type celPolicy struct {
	constraints criteria
	conditions  []*expression.Program
	validations []celValidation
	annotations []celAnnotation
	// reads covers all expressions, conditionsRead only the match conditions.
	reads, conditionsRead expression.Reads
}

type celValidation struct {
	holds *expression.Program
	// describe may be nil. message stands in when it gives nothing usable.
	describe *expression.Program
	message  string
	reason   metav1.StatusReason
}

type celAnnotation struct {
	key   string
	value *expression.Program
}

// compileValidate compiles a validate guard rail.
func compileValidate(r *rule, rail *api.GuardRail, path *field.Path) (check, field.ErrorList) {
	path = path.Child("validate")
	var spec registrationv1.ValidatingAdmissionPolicySpec
	text, err := protojson.Marshal(rail.GetValidate())
	if err != nil {
		return nil, field.ErrorList{field.Invalid(path, field.OmitValueType{}, err.Error())}
	}
	if errs := decodeStrictly(text, &spec, path); len(errs) > 0 {
		return nil, errs
	}
	declarations := expression.Declarations{Params: spec.ParamKind != nil}
	for _, lookup := range rail.GetLookups() {
		declarations.Lookups = append(declarations.Lookups, lookup.GetName())
	}
	compiled, errs := compileSpec(r.name, &spec, declarations, path)
	if spec.ParamKind != nil {
		errs = append(errs, field.Forbidden(path.Child("paramKind"),
			"a guard rail has no parameters; use variables, or a ValidatingAdmissionPolicy with a binding"))
	}
	if policy := spec.FailurePolicy; policy != nil {
		if outer := rail.GetFailurePolicy(); outer != "" && outer != string(*policy) {
			errs = append(errs, field.Invalid(path.Child("failurePolicy"), *policy, "the guard rail's own failurePolicy is "+outer+"; give only one"))
		}
		r.ignoreErrors = *policy == registrationv1.Ignore
	}
	return &celCheck{celPolicy: compiled, lookups: rail.GetLookups(), guardRail: true}, errs
}

// decodeStrictly refuses unknown fields, which a newer hub may have accepted.
func decodeStrictly(text []byte, into any, path *field.Path) (errs field.ErrorList) {
	problems, err := json.UnmarshalStrict(text, into)
	if err != nil {
		problems = append(problems, err)
	}
	for _, problem := range problems {
		errs = append(errs, field.Invalid(path, field.OmitValueType{}, problem.Error()))
	}
	return errs
}

// specCompiler gathers the errors of one spec.
type specCompiler struct {
	*celPolicy
	expressions *expression.Compiler
	errs        field.ErrorList
}

func compileSpec(name string, spec *registrationv1.ValidatingAdmissionPolicySpec, declarations expression.Declarations, path *field.Path) (*celPolicy, field.ErrorList) {
	c := &specCompiler{celPolicy: &celPolicy{}, expressions: expression.NewCompiler(declarations)}
	switch constraints := path.Child("matchConstraints"); {
	case spec.MatchConstraints == nil:
		c.report(field.Required(constraints, "say which requests the rule judges"))
	case len(spec.MatchConstraints.ResourceRules) == 0:
		c.report(field.Required(constraints.Child("resourceRules"), "say which requests the rule judges"))
	default:
		c.constraints, c.errs = compileCriteria(spec.MatchConstraints, constraints)
	}
	if spec.FailurePolicy != nil {
		c.report(oneOf(path.Child("failurePolicy"), *spec.FailurePolicy, registrationv1.Fail, registrationv1.Ignore)...)
	}
	if len(spec.Validations)+len(spec.AuditAnnotations) == 0 {
		c.report(field.Required(path.Child("validations"), "validations or auditAnnotations must contain at least one item"))
	}
	c.compileConditions(spec.MatchConditions, path.Child("matchConditions"))
	c.compileVariables(spec.Variables, path.Child("variables"))
	for i := range spec.Validations {
		c.compileValidation(&spec.Validations[i], path.Child("validations").Index(i))
	}
	c.compileAnnotations(name, spec.AuditAnnotations, path.Child("auditAnnotations"))
	return c.celPolicy, c.errs
}

func (c *specCompiler) report(errs ...*field.Error) { c.errs = append(c.errs, errs...) }

func (c *specCompiler) compile(source string, purpose expression.Purpose, path *field.Path) *expression.Program {
	if strings.TrimSpace(source) == "" {
		c.report(field.Required(path, "give a CEL expression"))
		return nil
	}
	program, err := c.expressions.Compile(source, purpose)
	if err != nil {
		c.report(field.Invalid(path, field.OmitValueType{}, err.Error()))
		return nil
	}
	c.reads |= program.Reads()
	return program
}

// checkName checks one of a list's names, which must differ.
func (c *specCompiler) checkName(name string, seen map[string]bool, problems []string, path *field.Path) {
	switch {
	case name == "":
		c.report(field.Required(path, ""))
	case len(problems) > 0:
		c.report(field.Invalid(path, name, strings.Join(problems, "; ")))
	case seen[name]:
		c.report(field.Duplicate(path, name))
	}
	seen[name] = true
}

func (c *specCompiler) compileConditions(conditions []registrationv1.MatchCondition, path *field.Path) {
	if len(conditions) > maxMatchConditions {
		c.report(field.TooMany(path, len(conditions), maxMatchConditions))
		return
	}
	seen := map[string]bool{}
	for i, condition := range conditions {
		c.checkName(condition.Name, seen, validation.IsQualifiedName(condition.Name), path.Index(i).Child("name"))
		c.conditions = append(c.conditions, c.compile(condition.Expression, expression.MatchCondition, path.Index(i).Child("expression")))
	}
	c.conditionsRead = c.reads
}

func (c *specCompiler) compileVariables(variables []registrationv1.Variable, path *field.Path) {
	seen := map[string]bool{}
	for i, variable := range variables {
		var problems []string
		if !celIdentifier.MatchString(variable.Name) || expression.IsReserved(variable.Name) {
			problems = []string{"must be a valid CEL identifier"}
		}
		c.checkName(variable.Name, seen, problems, path.Index(i).Child("name"))
		if err := c.expressions.Variable(variable.Name, variable.Expression); err != nil {
			c.report(field.Invalid(path.Index(i).Child("expression"), field.OmitValueType{}, err.Error()))
		}
	}
}

func (c *specCompiler) compileValidation(source *registrationv1.Validation, path *field.Path) {
	v := celValidation{
		holds:   c.compile(source.Expression, expression.Validation, path.Child("expression")),
		message: strings.TrimSpace(source.Message),
		reason:  metav1.StatusReasonInvalid,
	}
	switch {
	case source.Message == "":
		v.message = "failed expression: " + strings.TrimSpace(source.Expression)
	case v.message == "":
		c.report(field.Invalid(path.Child("message"), source.Message, "must be non-empty if specified"))
	case strings.ContainsAny(v.message, "\r\n"):
		c.report(field.Invalid(path.Child("message"), source.Message, "must not contain line breaks"))
	}
	if source.MessageExpression != "" {
		v.describe = c.compile(source.MessageExpression, expression.Message, path.Child("messageExpression"))
	}
	if source.Reason != nil {
		v.reason = *source.Reason
		c.report(oneOf(path.Child("reason"), v.reason,
			metav1.StatusReasonForbidden, metav1.StatusReasonInvalid, metav1.StatusReasonRequestEntityTooLarge)...)
	}
	c.validations = append(c.validations, v)
}

func (c *specCompiler) compileAnnotations(name string, annotations []registrationv1.AuditAnnotation, path *field.Path) {
	if len(annotations) > maxAuditAnnotations {
		c.report(field.TooMany(path, len(annotations), maxAuditAnnotations))
		return
	}
	seen := map[string]bool{}
	for i, annotation := range annotations {
		c.checkName(annotation.Key, seen, validation.IsQualifiedName("policy/"+annotation.Key), path.Index(i).Child("key"))
		valuePath := path.Index(i).Child("valueExpression")
		if len(strings.TrimSpace(annotation.ValueExpression)) > maxValueExpressionBytes {
			c.report(field.Invalid(valuePath, field.OmitValueType{}, fmt.Sprintf("must not exceed %d bytes in length", maxValueExpressionBytes)))
		}
		c.annotations = append(c.annotations, celAnnotation{
			key:   annotationKey(name, annotation.Key),
			value: c.compile(annotation.ValueExpression, expression.Annotation, valuePath),
		})
	}
}
