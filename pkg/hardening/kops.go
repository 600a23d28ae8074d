package hardening

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

const kopsAPIVersion = "kops.k8s.io/v1alpha2"

// kopsSections tell where a kops Cluster configures each component, and list the fields that Hookfleet knows there.
// A field is named like its flag, respelled, unless it is written FLAG:FIELD.
var kopsSections = map[Component]struct{ path, fields string }{
	APIServer: {"spec.kubeAPIServer", `admissionControlConfigFile allowPrivileged anonymousAuth auditLogFormat auditLogMaxAge
		audit-log-maxbackup:auditLogMaxBackups auditLogMaxSize auditLogPath auditPolicyFile auditWebhookConfigFile auditWebhookMode
		authenticationTokenWebhookConfigFile authorizationMode authorizationWebhookConfigFile basicAuthFile bindAddress clientCAFile
		disableAdmissionPlugins enableAdmissionPlugins enableAggregatorRouting enableBootstrapTokenAuth profiling:enableProfiling
		encryptionProviderConfig etcdCaFile etcdCertFile etcdKeyFile featureGates insecureBindAddress insecurePort
		kubeletCertificateAuthority kubeletClientCertificate kubeletClientKey maxRequestsInflight oidcClientID oidcIssuerURL
		apiAudiences auditWebhookBatchMaxWait authentication-config:authenticationConfigFile contention-profiling:enableContentionProfiling
		corsAllowedOrigins eventTTL maxMutatingRequestsInflight requestTimeout strictTransportSecurityDirectives
		runtimeConfig securePort tlsCertFile tlsCipherSuites tlsMinVersion tlsPrivateKeyFile tokenAuthFile`},
	ControllerManager: {"spec.kubeControllerManager", `profiling:enableProfiling featureGates tlsCertFile tlsCipherSuites
		cluster-signing-duration:ClusterSigningDuration contention-profiling:enableContentionProfiling terminatedPodGCThreshold
		tlsMinVersion tlsPrivateKeyFile useServiceAccountCredentials`},
	Scheduler: {"spec.kubeScheduler", `profiling:enableProfiling featureGates tlsCertFile tlsPrivateKeyFile`},
	Kubelet: {"spec.kubelet", `allowedUnsafeSysctls anonymousAuth authenticationTokenWebhook authorizationMode clientCaFile
		enableDebuggingHandlers eventQPS failSwapOn featureGates hostnameOverride maxPods protectKernelDefaults readOnlyPort
		containerLogMaxFiles containerLogMaxSize eventBurst pod-max-pids:podPidsLimit seccompDefault tlsCertFile tlsPrivateKeyFile
		rotateCertificates streamingConnectionIdleTimeout tlsCipherSuites tlsMinVersion`},
	Proxy: {"spec.kubeProxy", `bindAddress featureGates hostnameOverride metricsBindAddress proxyMode`},
}

// kopsOwnFlags are set by kops to files that it manages, unless the Cluster says otherwise.
var kopsOwnFlags = []string{
	"cert-file", "client-ca-file", "etcd-cafile", "etcd-certfile", "etcd-keyfile", "key-file", "kubelet-client-certificate",
	"kubelet-client-key", "peer-cert-file", "peer-key-file", "root-ca-file", "service-account-key-file",
	"service-account-private-key-file", "tls-cert-file", "tls-private-key-file",
}

const kopsAlwaysAllow, kopsRBAC = "spec.authorization.alwaysAllow", "spec.authorization.rbac"

// kopsAuthorizers give the API server's mode where the Cluster states none: KubeAPIServerOptionsBuilder in k8s.io/kops.
var kopsAuthorizers = map[string]string{kopsAlwaysAllow: "AlwaysAllow", kopsRBAC: "Node,RBAC"}

// kops is a file for `kops replace -f`.
type kops struct {
	*yamlFile
	cluster *yaml.Node
	// fragment is set when there was no Cluster to start from.
	fragment bool
}

func newKops(file *yamlFile) (*kops, Version, error) {
	if len(file.documents) > 0 && file.first("Cluster") == nil {
		return nil, 0, errors.New("it holds no kops Cluster")
	}
	k := &kops{yamlFile: file, fragment: len(file.documents) == 0}
	k.cluster = file.ensure(kopsAPIVersion, "Cluster")
	if textAt(k.cluster, "apiVersion") != kopsAPIVersion {
		return nil, 0, errors.New("its Cluster is not of " + kopsAPIVersion)
	}
	version, _ := ParseVersion(textAt(k.cluster, "spec.kubernetesVersion")) // It may be missing, or a URL.
	return k, version, nil
}

// kopsPaths holds the fields for each setting: the usual one first, then any that overrides it on some nodes.
var kopsPaths = sync.OnceValue(func() map[*setting][]string {
	paths := map[*setting][]string{}
	for component, section := range kopsSections {
		for entry := range strings.FieldsSeq(section.fields) {
			flag, field, irregular := strings.Cut(entry, ":")
			if !irregular {
				field = flag
			}
			all := catalog()[component]
			s := all[slices.IndexFunc(all, func(s *setting) bool { return squash(s.flag) == squash(flag) })]
			if paths[s] = []string{section.path + "." + field}; component == Kubelet {
				paths[s] = append(paths[s], "spec.masterKubelet."+field)
			}
		}
	}
	return paths
})

// etcdEnvs returns the environment of each etcd cluster's manager, which passes ETCD_ variables on.
func (k *kops) etcdEnvs() (envs []namedValues) {
	if clusters := child(k.cluster, "spec.etcdClusters"); clusters != nil {
		for _, cluster := range clusters.Content {
			envs = append(envs, namedValues{owner: cluster, path: "manager.env"})
		}
	}
	return envs
}

func (k *kops) process(c Component) *Process {
	p := &Process{Origin: "the Cluster", Flags: map[string]Value{}}
	for _, flag := range kopsOwnFlags {
		p.Flags[flag] = Value{Text: "kops' own", Source: "kops"}
	}
	for authorizer, mode := range kopsAuthorizers {
		if c == APIServer && child(k.cluster, authorizer) != nil {
			p.Flags["authorization-mode"] = Value{Text: mode, Source: authorizer}
		}
	}
	for _, s := range catalog()[c] {
		for _, path := range kopsPaths()[s] {
			if child(k.cluster, path) != nil {
				p.Flags[s.flag] = Value{Text: textAt(k.cluster, path), Source: path}
			}
		}
	}
	if appended := textAt(k.cluster, appendedPlugins); c == APIServer && appended != "" {
		p.setFlag(lookUp(c, "enable-admission-plugins"), appended, appendedPlugins)
	}
	if c == Etcd {
		maps.Copy(p.Flags, newProcess(c, "", nil, k.sharedEtcdEnv()).Flags)
	}
	return p
}

// sharedEtcdEnv returns the etcd clusters' variables. One on which they differ gets a value that passes no check.
func (k *kops) sharedEtcdEnv() map[string]Value {
	shared := map[string]Value{}
	for _, env := range k.etcdEnvs() {
		for _, pair := range env.all() {
			if slices.ContainsFunc(k.etcdEnvs(), func(other namedValues) bool { return !slices.Contains(other.all(), pair) }) {
				pair[1] = "different in each etcd cluster"
			}
			shared[pair[0]] = Value{Text: pair[1], Source: "etcdClusters[].manager.env"}
		}
	}
	return shared
}

// appendedPlugins adds to kops' own list, which enableAdmissionPlugins would replace.
const appendedPlugins = "spec.kubeAPIServer.appendAdmissionPlugins"

func (k *kops) set(s *setting, value string) error {
	if s.component == Etcd {
		if len(k.etcdEnvs()) == 0 {
			for _, name := range []string{"main", "events"} {
				appendTo(k.cluster, "spec.etcdClusters", mapping("name", name))
			}
		}
		for _, env := range k.etcdEnvs() {
			env.set(etcdVariable(s.flag), value)
		}
		return nil
	}
	paths, valueKind := slices.Clone(kopsPaths()[s]), s.kind
	switch {
	case len(paths) == 0:
		return errors.New("kops has no field for it that Hookfleet knows: see `kops edit cluster`, or have a hook in spec.hooks add the flag")
	case s.flag == "kubelet-certificate-authority" && value == pkiDir+"ca.crt":
		return errors.New("state its value under hardening.settings, as kops keeps its CA elsewhere; " + kubeletCertificateAdvice)
	case s.flag == "enable-admission-plugins" && child(k.cluster, paths[0]) == nil:
		paths[0] = appendedPlugins
	case s.flag == "enable-admission-plugins":
		removeKey(k.cluster, appendedPlugins) // The value includes it.
	case s.flag == "enable-bootstrap-token-auth" && kindBool.equal(value, "true"):
		return errors.New("kops refuses bootstrap tokens")
	case s.component == APIServer && s.flag == "authorization-mode":
		// kops goes by spec.authorization too, so the two must agree.
		if valueKind = kindText; slices.Contains(kindList.items(value), "RBAC") && child(k.cluster, kopsAlwaysAllow) != nil {
			removeKey(k.cluster, kopsAlwaysAllow)
			put(k.cluster, kopsRBAC, mapping())
		}
	}
	for i, path := range paths {
		if i == 0 || child(k.cluster, path) != nil {
			put(k.cluster, path, typed(valueKind, "", value))
		}
	}
	return nil
}

func (k *kops) remove(s *setting) error {
	for _, path := range kopsPaths()[s] {
		removeKey(k.cluster, path)
	}
	if s.flag == "enable-admission-plugins" {
		removeKey(k.cluster, appendedPlugins)
	}
	for _, env := range k.etcdEnvs() {
		if s.component == Etcd {
			env.remove(etcdVariable(s.flag))
		}
	}
	if slices.Contains(kopsOwnFlags, s.flag) {
		return errors.New("kops always sets it: have a hook in spec.hooks take the flag out")
	}
	return nil
}

func (k *kops) finish() ([]byte, []string, error) {
	advice := []string{"kops sets further flags by itself, and InstanceGroups may override the kubelet's: " +
		"`hubctl hardening report` shows what the nodes really get"}
	if textAt(k.cluster, "spec.kubeAPIServer.auditLogPath") != "" && textAt(k.cluster, "spec.kubeAPIServer.auditPolicyFile") == "" {
		advice = append(advice, auditPolicyAdvice)
	}
	advice = append(advice, k.refusals()...)
	if textAt(k.cluster, "spec.kubeScheduler.enableProfiling") == "false" {
		advice = append(advice, "kops gives the scheduler a config file, so it ignores kubeScheduler.enableProfiling: "+
			"also give `kops create -f` a KubeSchedulerConfiguration with `enableProfiling: false`")
	}
	text, err := k.text()
	return text, advice, err
}

// refusals tell what kops' validation would object to and only the operator can supply.
func (k *kops) refusals() (found []string) {
	if k.fragment {
		found = append(found, "this is only part of a Cluster, which kops would refuse: give yours, from `kops get cluster -o yaml`, with --merge")
	}
	flag := func(field string) string { return textAt(k.cluster, "spec.kubeAPIServer."+field) }
	if hook, rules := flag("auditWebhookConfigFile"), flag("auditPolicyFile"); hook != "" && (rules == "" || path.Dir(rules) != path.Dir(hook)) {
		found = append(found, "kops refuses audit-webhook-config-file without an audit-policy-file in the same folder: state one under hardening.settings")
	}
	if strings.Contains(flag("authorizationMode"), "Webhook") && flag("authorizationWebhookConfigFile") == "" {
		found = append(found, "kops refuses the authorization mode Webhook without authorization-webhook-config-file: state it under hardening.settings")
	}
	return found
}
