package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"

	"hookfleet.dev/hookfleet/agent/internal/converge"
	"hookfleet.dev/hookfleet/agent/internal/listing"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
)

// scanUser asks to create each object. No exception is likely to name it.
const scanUser = "hookfleet:scan"

// Scanner judges existing objects as if they were being created now.
type Scanner struct {
	Discovery discovery.DiscoveryInterface
	// Cluster returns what the policies may ask of the cluster, for as long as ctx lasts.
	Cluster        func(ctx context.Context, policies []*engine.Policy) (engine.Cluster, error)
	AgentNamespace string
}

// scan is one run over the cluster.
type scan struct {
	*tally
	set *engine.Set
	// baseline is nil unless this is a preview.
	baseline       *engine.Set
	agentNamespace string
}

// Examine is the Examination behind `hubctl violations`.
func (s *Scanner) Examine(ctx context.Context, policies *converge.Policies) (*api.Findings, error) {
	report, err := s.scan(ctx, policies.Stable(), nil, false)
	if err != nil {
		return nil, err
	}
	return &api.Findings{Kind: &api.Findings_Violations{Violations: report}}, nil
}

// Preview counts what violates candidate, and how much of that does not violate the same rule of current.
func (s *Scanner) Preview(ctx context.Context, candidate, current []converge.Assigned) (*api.ViolationReport, error) {
	return s.scan(ctx, candidate, current, true)
}

func (s *Scanner) scan(ctx context.Context, judged, current []converge.Assigned, preview bool) (*api.ViolationReport, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	run := &scan{tally: newTally(), agentNamespace: s.AgentNamespace}
	var compiled []*engine.Policy
	for _, assigned := range slices.Concat(judged, current) {
		compiled = append(compiled, assigned.Engine)
	}
	options := engine.Options{AgentNamespace: s.AgentNamespace}
	rules := previewable(engine.NewSet(converge.Members(judged), options).Scopes(), run.tally, preview)
	if len(rules) == 0 {
		return run.finish(), nil
	}

	var err error
	if options.Cluster, err = s.Cluster(ctx, compiled); err != nil {
		return nil, err
	}
	if run.set = engine.NewSet(converge.Members(judged), options); preview {
		run.baseline = engine.NewSet(converge.Members(current), options)
	}
	_, served, err := s.Discovery.ServerGroupsAndResources()
	if failed, partly := discovery.GroupDiscoveryFailedErrorGroups(err); partly {
		for version, err := range failed {
			if namesGroup(rules, version.Group) {
				run.gap(version.String(), "not scanned: "+err.Error())
			}
		}
	} else if err != nil {
		return nil, fmt.Errorf("discover the cluster's resources: %w", err)
	}
	for _, t := range findTargets(served, rules) {
		err := listing.Each(ctx, s.Discovery.RESTClient(), t.resource, func(object []byte) error { return run.judge(ctx, t, object) })
		switch subject := t.resource.GroupResource().String(); {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case apierrors.IsForbidden(err):
			run.gap(subject, "not scanned: RBAC does not let the agent list it")
		case err != nil:
			run.gap(subject, "not scanned to the end: "+err.Error())
		}
	}
	return run.finish(), nil
}

func (s *scan) judge(ctx context.Context, t target, object []byte) error {
	request, err := creation(t, object)
	if err != nil {
		return err
	}
	defer request.Release()
	if s.writtenByAgent(request) {
		return nil
	}
	if !t.repeat {
		s.report.Objects++
	}
	result := s.set.Review(ctx, request, engine.HookClosed|engine.HookOpen)
	for _, skipped := range slices.Concat(result.NotEvaluated, result.Ignored) {
		if name := (ruleName{skipped.Policy, skipped.Rule}); t.rules[name] {
			s.gap(name.String(), "it could not be evaluated on some "+t.resource.Resource)
		}
	}
	var counted []ruleName
	var today *engine.Result
	for _, violation := range result.Violations {
		name := ruleName{violation.Policy, violation.Rule}
		if !t.rules[name] || slices.Contains(counted, name) {
			continue
		}
		if s.baseline != nil && today == nil {
			today = new(s.baseline.Review(ctx, request, engine.HookClosed|engine.HookOpen))
		}
		isNew := today != nil && !slices.ContainsFunc(today.Violations, func(old engine.Violation) bool {
			// What only warned, and would now be denied, is news too.
			return old.Rule == violation.Rule && (old.Action == engine.Deny || violation.Action != engine.Deny)
		})
		s.add(&violation, request, isNew)
		counted = append(counted, name)
	}
	return ctx.Err()
}

// writtenByAgent reports objects that reach no hook and are nobody's to fix.
func (s *scan) writtenByAgent(request *engine.Request) bool {
	switch request.Kind.Kind {
	case "ValidatingWebhookConfiguration":
		return request.Name == names.WebhookConfiguration
	case "ConfigMap", "Lease":
		return request.Namespace == s.agentNamespace && strings.HasPrefix(request.Name, "hookfleet-")
	case "Secret":
		own := []string{names.StateSecret, names.IdentitySecret, names.ServingSecret, names.ServingCASecret}
		return request.Namespace == s.agentNamespace && slices.Contains(own, request.Name)
	}
	return false
}

// creation returns the request that would create the object.
func creation(t target, object []byte) (*engine.Request, error) {
	var identity struct {
		Kind     string `json:"kind"`
		Metadata struct {
			Name      string `json:"name"`
			Namespace string `json:"namespace"`
		} `json:"metadata"`
	}
	if err := json.Unmarshal(object, &identity); err != nil {
		return nil, fmt.Errorf("read an object: %w", err)
	}
	if identity.Metadata.Name == "" {
		return nil, errors.New("an object has no name")
	}
	if identity.Kind == "" {
		// The items of a built-in resource's list leave their type out.
		object = fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,%s`, t.resource.GroupVersion(), t.kind, object[1:])
	}
	namespace := identity.Metadata.Namespace
	if t.resource.Group == "" && t.resource.Resource == "namespaces" {
		namespace = identity.Metadata.Name
	}
	kind, resource := metav1.GroupVersionKind(t.resource.GroupVersion().WithKind(t.kind)), metav1.GroupVersionResource(t.resource)
	return engine.NewRequest(&admissionv1.AdmissionRequest{
		UID: "scan", Operation: admissionv1.Create, UserInfo: authenticationv1.UserInfo{Username: scanUser},
		Kind: kind, RequestKind: &kind, Resource: resource, RequestResource: &resource,
		Namespace: namespace, Name: identity.Metadata.Name, Object: runtime.RawExtension{Raw: object}, DryRun: new(false),
	})
}
