package apiserver

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

// oldestMinor is the oldest Kubernetes that members may run.
const oldestMinor = 30

// clusterScoped lists the kinds of Kubernetes' own API groups that have no namespace.
var clusterScoped = map[string][]string{
	"": {"ComponentStatus", "Namespace", "Node", "PersistentVolume"},
	"admissionregistration.k8s.io": {
		"MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "MutatingWebhookConfiguration",
		"ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
	},
	"apiextensions.k8s.io":         {"CustomResourceDefinition"},
	"apiregistration.k8s.io":       {"APIService"},
	"authentication.k8s.io":        {"SelfSubjectReview", "TokenReview"},
	"authorization.k8s.io":         {"SelfSubjectAccessReview", "SelfSubjectRulesReview", "SubjectAccessReview"},
	"certificates.k8s.io":          {"CertificateSigningRequest", "ClusterTrustBundle"},
	"flowcontrol.apiserver.k8s.io": {"FlowSchema", "PriorityLevelConfiguration"},
	"internal.apiserver.k8s.io":    {"StorageVersion"},
	"networking.k8s.io":            {"IngressClass", "IPAddress", "ServiceCIDR"},
	"node.k8s.io":                  {"RuntimeClass"},
	"rbac.authorization.k8s.io":    {"ClusterRole", "ClusterRoleBinding"},
	"resource.k8s.io":              {"DeviceClass", "DeviceTaintRule", "ResourcePoolStatusRequest", "ResourceSlice"},
	"scheduling.k8s.io":            {"PriorityClass"},
	"storage.k8s.io":               {"CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"},
	"storagemigration.k8s.io":      {"StorageVersionMigration"},
}

// builtInTypes holds the Go types of the kinds that a supported Kubernetes can serve.
var builtInTypes = sync.OnceValue(func() map[schema.GroupVersionKind]reflect.Type {
	types := map[schema.GroupVersionKind]reflect.Type{
		apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"): reflect.TypeFor[apiextensionsv1.CustomResourceDefinition](),
	}
	for kind, t := range scheme.Scheme.AllKnownTypes() {
		if object, ok := reflect.New(t).Interface().(metav1.Object); ok && !removed(object) {
			types[kind] = t
		}
	}
	return types
})

func removed(object any) bool {
	lifecycle, ok := object.(interface{ APILifecycleRemoved() (major, minor int) })
	if !ok {
		return false
	}
	_, minor := lifecycle.APILifecycleRemoved()
	return minor <= oldestMinor
}

// Resource says how requests name a kind.
type Resource struct {
	schema.GroupVersionResource
	Namespaced bool
}

// BuiltInResource returns the resource of one of Kubernetes' own kinds.
func BuiltInResource(kind schema.GroupVersionKind) (Resource, bool) {
	isClusterScoped := slices.Contains(clusterScoped[kind.Group], kind.Kind)
	return Resource{plural(kind), !isClusterScoped}, isClusterScoped || builtInTypes()[kind] != nil
}

func plural(kind schema.GroupVersionKind) schema.GroupVersionResource {
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	name := strings.ToLower(kind.Kind)
	endsIn := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
	}
	if endsIn("ay", "ey", "oy") { // The library would make "gatewaies".
		resource.Resource = name + "s"
	} else if endsIn("x", "ch", "sh") {
		resource.Resource = name + "es"
	}
	return resource
}

// refuseUnserved explains a kind that is in one of Kubernetes' own API groups but that no cluster serves. No rule
// would match it, so it would look allowed.
func refuseUnserved(d *manifest.Document, kind schema.GroupVersionKind) manifest.Problems {
	if strings.Contains(kind.Group, ".") && !scheme.Scheme.IsGroupRegistered(kind.Group) && kind.Group != apiextensionsv1.GroupName {
		return nil
	}
	var kinds, versions []string
	for known := range builtInTypes() {
		if known.Kind == kind.Kind {
			versions = append(versions, known.GroupVersion().String())
		} else if known.GroupVersion() == kind.GroupVersion() {
			kinds = append(kinds, known.Kind)
		}
	}
	slices.Sort(kinds)
	slices.Sort(versions)
	message := fmt.Sprintf("Kubernetes does not serve %s in %s", d.Kind, d.APIVersion)
	if len(versions) > 0 {
		return manifest.Problems{d.Problem("apiVersion", "%s; use %s", message, strings.Join(versions, " or "))}
	}
	if meant := manifest.Suggest(d.Kind, kinds); meant != "" {
		message += fmt.Sprintf("; did you mean %q?", meant)
	}
	return manifest.Problems{d.Problem("kind", "%s", message)}
}
