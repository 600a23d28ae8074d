package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/admission"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/client-go/kubernetes/scheme"
	listersv1 "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	webhookadmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// upstreamPolicy is a policy file in k8s.io/apiserver's own evaluator.
type upstreamPolicy struct {
	path      string
	policy    registrationv1.ValidatingAdmissionPolicy
	binding   registrationv1.ValidatingAdmissionPolicyBinding
	params    runtime.Object
	validator validating.Validator

	// These keep their parsed selectors.
	policyAccessor  generic.PolicyAccessor
	bindingAccessor generic.BindingAccessor
}

// typedParams is read in place by reflection, as a Go type would be. The evaluator would serialise an
// Unstructured for every review, which nearly doubles its cost.
type typedParams map[string]any

func (typedParams) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }
func (p typedParams) DeepCopyObject() runtime.Object { return typedParams(runtime.DeepCopyJSON(p)) }

func readUpstreamPolicy(path string) (*upstreamPolicy, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	p := &upstreamPolicy{path: path}
	for documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text))); ; {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = p.add(document)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	p.policy.Spec.MatchConstraints, p.binding.Spec.MatchResources = defaulted(p.policy.Spec.MatchConstraints), defaulted(p.binding.Spec.MatchResources)
	p.policyAccessor = validating.NewValidatingAdmissionPolicyAccessor(&p.policy)
	p.bindingAccessor = validating.NewValidatingAdmissionPolicyBindingAccessor(&p.binding)
	return p, p.compile()
}

func (p *upstreamPolicy) add(document []byte) error {
	var fields map[string]any
	if err := yaml.Unmarshal(document, &fields); err != nil || fields == nil {
		return err
	}
	switch fields["kind"] {
	case "ValidatingAdmissionPolicy":
		return yaml.Unmarshal(document, &p.policy)
	case "ValidatingAdmissionPolicyBinding":
		return yaml.Unmarshal(document, &p.binding)
	}
	p.params = typedParams(fields)
	return nil
}

// defaulted does what the API server would: to the matcher, a nil selector chooses nothing.
func defaulted(match *registrationv1.MatchResources) *registrationv1.MatchResources {
	if match == nil {
		match = &registrationv1.MatchResources{}
	}
	for _, selector := range []**metav1.LabelSelector{&match.NamespaceSelector, &match.ObjectSelector} {
		if *selector == nil {
			*selector = &metav1.LabelSelector{}
		}
	}
	return match
}

// compile does what the API server's unexported compilePolicy does.
func (p *upstreamPolicy) compile() error {
	compiler, err := admissioncel.NewCompositedCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
	if err != nil {
		return err
	}
	spec := &p.policy.Spec
	options := admissioncel.OptionalVariableDeclarations{HasParams: spec.ParamKind != nil, HasAuthorizer: true}
	compile := func(expressions []admissioncel.ExpressionAccessor) admissioncel.ConditionEvaluator {
		return compiler.CompileCondition(expressions, options, environment.StoredExpressions)
	}
	for _, variable := range spec.Variables {
		compiler.CompileAndStoreVariable(&validating.Variable{Name: variable.Name, Expression: variable.Expression}, options, environment.StoredExpressions)
	}
	var conditions, validations []admissioncel.ExpressionAccessor
	for i := range spec.MatchConditions {
		conditions = append(conditions, (*matchconditions.MatchCondition)(&spec.MatchConditions[i]))
	}
	var matcher matchconditions.Matcher
	if len(conditions) > 0 {
		matcher = matchconditions.NewMatcher(compile(conditions), spec.FailurePolicy, "policy", "validate", p.policy.Name)
	}
	messages := make([]admissioncel.ExpressionAccessor, len(spec.Validations))
	for i, v := range spec.Validations {
		validations = append(validations, &validating.ValidationCondition{Expression: v.Expression, Message: v.Message, Reason: v.Reason})
		if v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	p.validator = validating.NewValidator(compile(validations), matcher, compile(nil), compile(messages), spec.FailurePolicy, nil)
	return nil
}

// upstream is a webhook as one would write it with controller-runtime and the API server's evaluator.
type upstream struct {
	policies []*upstreamPolicy
	decoder  webhookadmission.Decoder
	objects  admission.ObjectInterfaces
	matcher  generic.PolicyMatcher
}

func newUpstream(policies ...*upstreamPolicy) *upstream {
	namespaces := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	_ = namespaces.Add(podNamespace()) // Fails only for an object without metadata.
	return &upstream{
		policies: policies,
		decoder:  webhookadmission.NewDecoder(scheme.Scheme),
		objects:  admission.NewObjectInterfacesFromScheme(scheme.Scheme),
		matcher:  generic.NewPolicyMatcher(matching.NewMatcher(listersv1.NewNamespaceLister(namespaces), nil)),
	}
}

// Handle implements controller-runtime's admission.Handler.
func (u *upstream) Handle(ctx context.Context, request webhookadmission.Request) webhookadmission.Response {
	pod := &corev1.Pod{}
	if err := u.decoder.Decode(request, pod); err != nil {
		return webhookadmission.Denied(err.Error())
	}
	if _, denials := u.judge(ctx, pod); len(denials) > 0 {
		return webhookadmission.Denied(denials[0])
	}
	return webhookadmission.Allowed("")
}

// judge returns how many policies apply to the creation of a pod, and what they object to.
func (u *upstream) judge(ctx context.Context, pod *corev1.Pod) (applied int, denials []string) {
	attributes := admission.NewAttributesRecord(pod, nil, schema.GroupVersionKind(podKind), pod.Namespace, pod.Name,
		schema.GroupVersionResource(podResource), "", admission.Create, &metav1.CreateOptions{}, false, &user.DefaultInfo{Name: creator})
	versioned, err := admission.NewVersionedAttributes(attributes, attributes.GetKind(), u.objects)
	if err != nil {
		return 0, []string{err.Error()}
	}
	namespace := podNamespace()
	for _, p := range u.policies {
		if matches, _, _, _ := u.matcher.DefinitionMatches(attributes, u.objects, p.policyAccessor); !matches {
			continue
		}
		if matches, _ := u.matcher.BindingMatches(attributes, u.objects, p.bindingAccessor); !matches {
			continue
		}
		applied++
		result := p.validator.Validate(ctx, attributes.GetResource(), versioned, p.params, namespace, celconfig.RuntimeCELCostBudget, nil)
		for _, decision := range result.Decisions {
			if decision.Action == validating.ActionDeny {
				denials = append(denials, decision.Message)
			}
		}
	}
	return applied, denials
}

func (p *upstreamPolicy) denies() bool {
	return slices.Contains(p.binding.Spec.ValidationActions, registrationv1.Deny)
}
