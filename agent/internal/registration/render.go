package registration

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/celtext"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/names"
)

// Hook names start with these. Users see them in every denial.
const (
	closedHook  = "policy"
	openHook    = "fail-open"
	floorHook   = "floor"
	protectHook = "protect"
	movingHook  = "changing"

	convertedInfix = "-converted-"
	hookDomain     = ".hookfleet.dev"
)

const (
	scopeCondition = "in-scope"
	// stampLabel ties the probe to the other hooks, so that an API server with an older configuration does not answer it.
	stampLabel = "hookfleet.dev/registration"

	closedTimeoutSeconds = 10
	openTimeoutSeconds   = 5
	// What the cluster needs in order to run waits least for a webhook that hangs.
	floorTimeoutSeconds = 3

	// etcd takes 1.5 MiB in a request by default.
	maxBytes = 1280 << 10
	// Two CA certificates, as during a rotation.
	bundleAllowance = 1500
)

// Site is where the webhook runs.
type Site struct {
	Floor floor.Floor
	// Either URL, without a path's final slash, or Service in the agent's namespace.
	URL         string
	Service     string
	ServicePort int32
}

// Hooks is a rendered plan.
type Hooks struct {
	Webhooks []v1.ValidatingWebhook
	// Stamp identifies the content, but for the mark, whose replacement needs no new proof. The probe carries it.
	Stamp string
	mark  string
}

// Render returns the plan's hooks with the floor, and the probe's. Every default is filled in, so that they equal
// what the API server stores.
func (s Site) Render(plan *Plan, bundle []byte) Hooks {
	var hooks []v1.ValidatingWebhook
	add := func(name, path string, policy v1.FailurePolicyType, timeout int32, filters []filter, limit func(*v1.ValidatingWebhook)) {
		for i, f := range filters {
			hook := s.hook(hookName(name, i, f.conversion), path, policy, timeout, f, bundle)
			addCondition(&hook, "hooked", celtext.Not(celtext.Any(s.Floor.AgentCondition(), floor.UnhookedCondition(f.rules))))
			limit(&hook)
			addCondition(&hook, scopeCondition, f.condition)
			hooks = append(hooks, hook)
		}
	}
	everywhere := func(*v1.ValidatingWebhook) {}
	add(closedHook, names.PathClosed, v1.Fail, closedTimeoutSeconds, plan.closed, s.aboveFloor)
	add(openHook, names.PathOpen, v1.Ignore, openTimeoutSeconds, plan.open, s.aboveFloor)
	add(floorHook, names.PathFloor, v1.Ignore, floorTimeoutSeconds, cover(slices.Concat(plan.closed, plan.open)), s.onFloor)
	add(protectHook, names.PathProtect, v1.Fail, closedTimeoutSeconds, plan.protect, everywhere)
	add(movingHook, names.PathAll, v1.Ignore, floorTimeoutSeconds, plan.moving, everywhere)

	stamp := fingerprint(s.URL + s.Service + string(bundle) + encoded(&v1.ValidatingWebhookConfiguration{Webhooks: hooks}))
	return Hooks{Webhooks: append(hooks, s.probeHook(stamp, bundle)), Stamp: stamp}
}

// Mark returns the hooks with the mark before their fixed paths, where a pod that does not know it passes over it.
// The probe's gets none, since its failures are reported to the hub.
func (s Site) Mark(hooks Hooks, mark string) Hooks {
	if mark == "" {
		return hooks
	}
	hooks.Webhooks, hooks.mark = slices.Clone(hooks.Webhooks), mark
	for i := range hooks.Webhooks[:len(hooks.Webhooks)-1] {
		client := &hooks.Webhooks[i].ClientConfig
		*client = s.client("/"+mark+s.path(*client), client.CABundle)
	}
	return hooks
}

// MarkOf returns the mark of a registered hook, or nothing.
func (s Site) MarkOf(hook v1.ValidatingWebhook) string {
	before, _, marked := strings.Cut(s.path(hook.ClientConfig), names.PathAll)
	if !marked {
		return ""
	}
	return before[strings.LastIndexByte(before, '/')+1:]
}

// Fits returns an error when the plan's hooks are more than an API server stores.
func (s Site) Fits(plan *Plan) error {
	configuration := v1.ValidatingWebhookConfiguration{Webhooks: s.Render(plan, make([]byte, bundleAllowance)).Webhooks}
	if size := configuration.Size(); size > maxBytes {
		return fmt.Errorf("the webhook configuration would take %d KiB and the limit is %d KiB; merge protect rules that allow the same callers", size>>10, maxBytes>>10)
	}
	return nil
}

func fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

func hookName(class string, index int, conversion string) string {
	switch {
	case conversion != "":
		return class + convertedInfix + conversion + hookDomain
	case index > 0:
		return fmt.Sprintf("%s-%d%s", class, index+1, hookDomain)
	}
	return class + hookDomain
}

func (s Site) hook(name, path string, policy v1.FailurePolicyType, timeout int32, f filter, bundle []byte) v1.ValidatingWebhook {
	match := v1.Exact
	if f.conversion != "" {
		match = v1.Equivalent
	}
	return v1.ValidatingWebhook{
		Name: name, ClientConfig: s.client(path, bundle), Rules: f.rules,
		NamespaceSelector: f.namespaces.render(), ObjectSelector: f.objects.render(),
		FailurePolicy: &policy, TimeoutSeconds: &timeout,
		MatchPolicy: &match, SideEffects: new(v1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
	}
}

func (s Site) client(path string, bundle []byte) v1.WebhookClientConfig {
	if s.URL != "" {
		return v1.WebhookClientConfig{CABundle: bundle, URL: new(strings.TrimSuffix(s.URL, "/") + path)}
	}
	return v1.WebhookClientConfig{CABundle: bundle, Service: &v1.ServiceReference{Namespace: s.Floor.AgentNamespace, Name: s.Service, Port: &s.ServicePort, Path: &path}}
}

// path is the reverse of client.
func (s Site) path(client v1.WebhookClientConfig) string {
	if client.Service != nil {
		return ptr.Deref(client.Service.Path, "")
	}
	return strings.TrimPrefix(ptr.Deref(client.URL, ""), strings.TrimSuffix(s.URL, "/"))
}

func addCondition(hook *v1.ValidatingWebhook, name, condition string) {
	if condition == celtext.True {
		return
	}
	// The API server converts the request anew for each condition, so the floor's share one.
	if last := len(hook.MatchConditions) - 1; last >= 0 && name != scopeCondition {
		hook.MatchConditions[last] = v1.MatchCondition{Name: name, Expression: celtext.All(condition, hook.MatchConditions[last].Expression)}
		return
	}
	hook.MatchConditions = append(hook.MatchConditions, v1.MatchCondition{Name: name, Expression: condition})
}

func (s Site) onFloor(hook *v1.ValidatingWebhook) {
	addCondition(hook, "on-the-floor", s.Floor.FailOpenCondition(hook.Rules))
}

// aboveFloor says in the selector too that critical namespaces are left out, since that is where managed Kubernetes
// services and auditing tools look.
func (s Site) aboveFloor(hook *v1.ValidatingWebhook) {
	addCondition(hook, "above-the-floor", celtext.Not(s.Floor.FailOpenCondition(hook.Rules)))
	critical := metav1.LabelSelectorRequirement{Key: nameNotIn.key, Operator: nameNotIn.operator, Values: s.Floor.Namespaces()}
	hook.NamespaceSelector.MatchExpressions = slices.Insert(hook.NamespaceSelector.MatchExpressions, 0, critical)
}

func (s Site) probeHook(stamp string, bundle []byte) v1.ValidatingWebhook {
	hook := s.hook(breakglass.ProbeHook, names.PathProbe, v1.Fail, openTimeoutSeconds, filter{
		rules: mergeRules([]v1.RuleWithOperations{{
			Operations: []v1.OperationType{v1.Create},
			Rule:       v1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
		}}),
		namespaces: selector{nameIn: sets.New(s.Floor.AgentNamespace)},
		objects:    selector{{names.ProbeLabel, metav1.LabelSelectorOpExists}: nil, {stampLabel, metav1.LabelSelectorOpIn}: sets.New(stamp, AnyStamp)},
	}, bundle)
	addCondition(&hook, "agent-dry-run", celtext.All(s.Floor.AgentCondition(), "has(request.dryRun)", "request.dryRun"))
	return hook
}
