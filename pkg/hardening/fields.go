package hardening

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	proxyconfig "k8s.io/kube-proxy/config/v1alpha1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"hookfleet.dev/hookfleet/pkg/manifest"
)

// configField is a field of a component's config file.
type configField struct {
	// path joins the keys with dots.
	path string
	kind kind
	// zeroMeansDefault is set where the component cannot tell "", 0 or 0s from a missing field.
	zeroMeansDefault bool
	// items is the kind of a list's or a map's values, where that is not text.
	items kind
}

// schedulerConfig holds the fields that take the place of flags once the scheduler has --config.
type schedulerConfig struct {
	EnableProfiling           *bool `json:"enableProfiling"`
	EnableContentionProfiling *bool `json:"enableContentionProfiling"`
}

var configTypes = map[Component]reflect.Type{
	Kubelet:   reflect.TypeFor[kubeletconfig.KubeletConfiguration](),
	Proxy:     reflect.TypeFor[proxyconfig.KubeProxyConfiguration](),
	Scheduler: reflect.TypeFor[schedulerConfig](),
}

// irregularFields are those whose name is not their flag's, respelled.
var irregularFields = map[string]string{
	"anonymous-auth":                               "authentication.anonymous.enabled",
	"authentication-token-webhook":                 "authentication.webhook.enabled",
	"authentication-token-webhook-cache-ttl":       "authentication.webhook.cacheTTL",
	"authorization-webhook-cache-authorized-ttl":   "authorization.webhook.cacheAuthorizedTTL",
	"authorization-webhook-cache-unauthorized-ttl": "authorization.webhook.cacheUnauthorizedTTL",
	"client-ca-file":                               "authentication.x509.clientCAFile",
	"event-qps":                                    "eventRecordQPS",
	"image-gc-high-threshold":                      "imageGCHighThresholdPercent",
	"image-gc-low-threshold":                       "imageGCLowThresholdPercent",
	"manifest-url":                                 "staticPodURL",
	"masquerade-all":                               "iptables.masqueradeAll",
	"minimum-image-ttl-duration":                   "imageMinimumGCAge",
	"pod-manifest-path":                            "staticPodPath",
	"pod-max-pids":                                 "podPidsLimit",
	"proxy-mode":                                   "mode",
	"registry-qps":                                 "registryPullQPS",
	"rotate-server-certificates":                   "serverTLSBootstrap",
	"v":                                            "logging.verbosity",
}

// configDefaults replace the kubelet's flag defaults, which are kept unsafe for old installations, once it has a
// config file.
var configDefaults = map[string]string{
	"authentication.anonymous.enabled": "false",
	"authentication.webhook.enabled":   "true",
	"authorization.mode":               "Webhook",
	"readOnlyPort":                     "0",
}

// withConfigFields pairs a component's flags with the fields of its config file, and adds the fields without a flag.
func withConfigFields(component Component, flags []*setting) []*setting {
	if component == Etcd {
		for _, s := range flags {
			s.field = &configField{path: s.flag, kind: s.kind}
		}
		return flags
	}
	fields := map[string]*configField{}
	if t, ok := configTypes[component]; ok {
		collectFields(t, "", fields)
	}
	for _, s := range flags {
		s.field = cmp.Or(fields[squash(irregularFields[s.flag])], fields[squash(s.flag)], fields[squash("enable"+s.flag)])
		if s.field != nil {
			delete(fields, squash(s.field.path))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		flags = append(flags, &setting{component: component, field: fields[key], kind: fields[key].kind})
	}
	return flags
}

var itemKinds = map[reflect.Kind]kind{reflect.Bool: kindBool, reflect.Int32: kindNumber}

func collectFields(t reflect.Type, prefix string, into map[string]*configField) {
	for name, t := range manifest.JSONFields(t) {
		field := &configField{path: prefix + name, kind: kindText, zeroMeansDefault: t.Kind() != reflect.Pointer}
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		switch zero := reflect.Zero(t); {
		case name == "kind" || name == "apiVersion":
			continue
		case t == reflect.TypeFor[metav1.Duration]():
			field.kind = kindDuration
		case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()): // A quantity, say.
		case t.Kind() == reflect.Struct:
			collectFields(t, field.path+".", into)
			continue
		case t.Kind() == reflect.Bool:
			field.kind, field.zeroMeansDefault = kindBool, false
		case t.Kind() == reflect.Slice:
			field.kind, field.items = kindList, itemKinds[t.Elem().Kind()]
		case t.Kind() == reflect.Map:
			field.kind, field.items = kindPairs, itemKinds[t.Elem().Kind()]
		case zero.CanInt() || zero.CanUint() || zero.CanFloat():
			field.kind = kindNumber
		}
		into[squash(field.path)] = field
	}
}
