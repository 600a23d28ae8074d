package hardening

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const pkiDir = kubernetesDir + "/pki/"

// kubeadmSections tell where a ClusterConfiguration configures each component, and what kubeadm sets unasked.
// Flags whose values depend on the node are left out.
var kubeadmSections = map[Component]struct{ path, presets string }{
	APIServer: {"apiServer", `allow-privileged=true authorization-mode=Node,RBAC client-ca-file=PKI/ca.crt
		enable-admission-plugins=NodeRestriction enable-bootstrap-token-auth=true etcd-cafile=PKI/etcd/ca.crt
		etcd-certfile=PKI/apiserver-etcd-client.crt etcd-keyfile=PKI/apiserver-etcd-client.key
		kubelet-client-certificate=PKI/apiserver-kubelet-client.crt kubelet-client-key=PKI/apiserver-kubelet-client.key
		kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname proxy-client-cert-file=PKI/front-proxy-client.crt
		proxy-client-key-file=PKI/front-proxy-client.key requestheader-allowed-names=front-proxy-client
		requestheader-client-ca-file=PKI/front-proxy-ca.crt service-account-key-file=PKI/sa.pub
		service-account-signing-key-file=PKI/sa.key tls-cert-file=PKI/apiserver.crt tls-private-key-file=PKI/apiserver.key`},
	ControllerManager: {"controllerManager", `bind-address=127.0.0.1 client-ca-file=PKI/ca.crt cluster-signing-cert-file=PKI/ca.crt
		cluster-signing-key-file=PKI/ca.key controllers=*,bootstrapsigner,tokencleaner leader-elect=true root-ca-file=PKI/ca.crt
		service-account-private-key-file=PKI/sa.key use-service-account-credentials=true`},
	Scheduler: {"scheduler", `bind-address=127.0.0.1 leader-elect=true`},
	Etcd: {"etcd.local", `cert-file=PKI/etcd/server.crt client-cert-auth=true key-file=PKI/etcd/server.key
		peer-cert-file=PKI/etcd/peer.crt peer-client-cert-auth=true peer-key-file=PKI/etcd/peer.key
		peer-trusted-ca-file=PKI/etcd/ca.crt snapshot-count=10000 trusted-ca-file=PKI/etcd/ca.crt`},
}

// kubeadmKubelet is what kubeadm fills into a KubeletConfiguration.
var kubeadmKubelet = map[string]any{
	"authentication.x509.clientCAFile": pkiDir + "ca.crt", "rotateCertificates": true, "staticPodPath": kubernetesDir + "/manifests",
}

// componentDocuments are the API version and kind of the documents that kubeadm passes on as config files.
var componentDocuments = map[Component][2]string{
	Kubelet: {"kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"},
	Proxy:   {"kubeproxy.config.k8s.io/v1alpha1", "KubeProxyConfiguration"},
}

// kubeadm is a file for `kubeadm --config`.
type kubeadm struct {
	*yamlFile
	apiVersion string
	// changed holds the settings that were written.
	changed map[*setting]string
}

func newKubeadm(file *yamlFile) (*kubeadm, Version, error) {
	k := &kubeadm{yamlFile: file, apiVersion: "kubeadm.k8s.io/v1beta4", changed: map[*setting]string{}}
	own := file.ofKind("ClusterConfiguration", "InitConfiguration", "JoinConfiguration")
	if len(own) > 0 {
		k.apiVersion = textAt(own[0], "apiVersion")
	} else if len(file.documents) > 0 && len(file.ofKind("KubeletConfiguration", "KubeProxyConfiguration")) == 0 {
		return nil, 0, errors.New("it holds none of kubeadm's documents, such as a ClusterConfiguration")
	}
	if err := k.refuseOtherForms(); err != nil {
		return nil, 0, err
	}
	version, _ := ParseVersion(textAt(file.first("ClusterConfiguration"), "kubernetesVersion")) // It may be a label such as stable.
	return k, version, nil
}

// refuseOtherForms keeps an edit from replacing flags that are written in another version's form.
func (k *kubeadm) refuseOtherForms() error {
	version := path.Base(k.apiVersion)
	if strings.HasPrefix(version, "v1alpha") || version == "v1beta1" || version == "v1beta2" {
		return fmt.Errorf("no supported kubeadm reads %s: convert it with `kubeadm config migrate`", k.apiVersion)
	}
	all := k.kubeletArgs()
	for _, c := range controlPlane {
		all = append(all, k.args(k.first("ClusterConfiguration"), kubeadmSections[c].path+".extraArgs"))
	}
	for _, args := range all {
		if node := child(args.owner, args.path); node != nil && len(node.Content) > 0 && args.isMap != (node.Kind == yaml.MappingNode) {
			form := map[bool]string{true: "a mapping", false: "a list of {name, value}"}[args.isMap]
			return fmt.Errorf("line %d: %s: in %s this must be %s", node.Line, args.path, k.apiVersion, form)
		}
	}
	return nil
}

func (k *kubeadm) args(owner *yaml.Node, path string) namedValues {
	return namedValues{owner, path, strings.HasSuffix(k.apiVersion, "v1beta3")}
}

// kubeletArgs returns the kubelet's extra flags in each document that has a node.
func (k *kubeadm) kubeletArgs() (all []namedValues) {
	for _, node := range k.ofKind("InitConfiguration", "JoinConfiguration") {
		all = append(all, k.args(node, "nodeRegistration.kubeletExtraArgs"))
	}
	return all
}

func presetsOf(c Component) map[string]string {
	presets := map[string]string{}
	for preset := range strings.FieldsSeq(strings.ReplaceAll(kubeadmSections[c].presets, "PKI/", pkiDir)) {
		name, value, _ := strings.Cut(preset, "=")
		presets[name] = value
	}
	return presets
}

func asFlags(values namedValues) (flags []string) {
	for _, pair := range values.all() {
		flags = append(flags, "--"+pair[0]+"="+pair[1])
	}
	return flags
}

func (k *kubeadm) process(c Component) *Process {
	if document, ok := componentDocuments[c]; ok {
		p := &Process{}
		if c == Kubelet {
			p = k.kubeletPresets()
		}
		p.addConfig(decoded[map[string]any](k.first(document[1])), "", document[1])
		return p
	}
	cluster, section := k.first("ClusterConfiguration"), kubeadmSections[c].path
	if c == Etcd && child(cluster, "etcd.external") != nil {
		return &Process{Unreadable: "etcd is external, so kubeadm does not configure it"}
	}
	extra := k.args(cluster, section+".extraArgs")
	flags := asFlags(extra)
	for name, value := range presetsOf(c) {
		if !extra.has(name) {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	env := map[string]Value{}
	for _, pair := range (namedValues{owner: cluster, path: section + ".extraEnvs"}).all() {
		env[pair[0]] = Value{Text: pair[1], Source: section + ".extraEnvs"}
	}
	p := newProcess(c, section+".extraArgs", flags, env)
	p.readNamedFiles(c, noFiles)
	return p
}

// kubeletPresets returns the kubelet as it is before the KubeletConfiguration.
func (k *kubeadm) kubeletPresets() *Process {
	var flags []string
	for _, node := range k.ofKind("InitConfiguration", "JoinConfiguration") {
		if name := textAt(node, "nodeRegistration.name"); name != "" {
			flags = append(flags, "--hostname-override="+name)
		}
	}
	for _, args := range k.kubeletArgs() {
		flags = append(flags, asFlags(args)...)
	}
	p := newProcess(Kubelet, "nodeRegistration", flags, nil)
	p.addConfig(kubeadmKubelet, "", "kubeadm")
	return p
}

func (k *kubeadm) set(s *setting, value string) error {
	k.changed[s] = value
	document, hasDocument := componentDocuments[s.component]
	switch {
	case !hasDocument && s.flag == "":
		return errors.New("kubeadm has no place for this field: give the component a config file of your own")
	case !hasDocument:
		cluster, section := k.ensure(k.apiVersion, "ClusterConfiguration"), kubeadmSections[s.component].path
		k.removeVariable(s)
		k.args(cluster, section+".extraArgs").set(s.flag, value)
	case s.field != nil:
		k.removeKubeletFlag(s) // It would win over the field.
		put(k.ensure(document[0], document[1]), s.field.path, typed(s.field.kind, s.field.items, value))
	case s.component == Proxy:
		return errors.New("kubeadm gives kube-proxy no flags: edit the DaemonSet kube-system/kube-proxy after each upgrade")
	default:
		if len(k.kubeletArgs()) == 0 {
			k.ensure(k.apiVersion, "InitConfiguration")
		}
		for _, args := range k.kubeletArgs() {
			args.set(s.flag, s.flagText(value))
		}
	}
	return nil
}

func (k *kubeadm) remove(s *setting) error {
	if document, ok := componentDocuments[s.component]; ok {
		if k.removeKubeletFlag(s); s.field != nil {
			removeKey(k.first(document[1]), s.field.path)
		}
	} else {
		k.removeVariable(s)
		k.args(k.first("ClusterConfiguration"), kubeadmSections[s.component].path+".extraArgs").remove(s.flag)
	}
	switch {
	case !k.process(s.component).effective(s, 0).set:
		return nil
	case s.flag == "hostname-override":
		return errors.New("kubeadm sets it where nodeRegistration.name is not the host's name: drop the name, or rename the host")
	default:
		return errors.New("kubeadm always sets it: take it out with a patch, in the folder that patches.directory names")
	}
}

func (k *kubeadm) removeKubeletFlag(s *setting) {
	for _, args := range k.kubeletArgs() {
		if s.component == Kubelet {
			args.remove(s.flag)
		}
	}
}

// removeVariable takes out the variable that stands for a flag of etcd, which refuses to start with both.
func (k *kubeadm) removeVariable(s *setting) {
	if s.component == Etcd {
		namedValues{owner: k.first("ClusterConfiguration"), path: "etcd.local.extraEnvs"}.remove(etcdVariable(s.flag))
	}
}

func etcdVariable(flag string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func (k *kubeadm) finish() (text []byte, advice []string, err error) {
	if k.changed[lookUp(APIServer, "kubelet-certificate-authority")] != "" {
		err = k.set(lookUp(Kubelet, "serverTLSBootstrap"), "true")
		advice = append(advice, kubeletCertificateAdvice)
	}
	if log := k.changed[lookUp(APIServer, "audit-log-path")]; log != "" && log != "-" {
		k.mount("audit-log", path.Dir(log), "DirectoryOrCreate")
		if !k.process(APIServer).effective(lookUp(APIServer, "audit-policy-file"), 0).set {
			advice = append(advice, auditPolicyAdvice)
		}
	}
	for _, flag := range []string{"admission-control-config-file", "audit-policy-file", "encryption-provider-config"} {
		if file := k.changed[lookUp(APIServer, flag)]; file != "" {
			k.mount(flag, file, "File")
			advice = append(advice, fmt.Sprintf("%s must be on every control plane node before this is applied", file))
		}
	}
	if len(k.ofKind("JoinConfiguration")) == 0 && slices.ContainsFunc(k.kubeletArgs(), func(args namedValues) bool { return len(args.all()) > 0 }) {
		advice = append(advice, "kubeletExtraArgs apply to one node: give each JoinConfiguration the same")
	}
	text, encodeErr := k.text()
	return text, advice, cmp.Or(err, encodeErr)
}

const (
	kubeletCertificateAdvice = "with --kubelet-certificate-authority, logs and exec work only for kubelets whose serving certificate " +
		"that CA signed: approve each node's request with `kubectl certificate approve`, or skip check 1.2.5"
	auditPolicyAdvice = "the audit log stays empty without a policy: state audit-policy-file under hardening.settings"
)

// mount makes a path on the node visible to the API server, unless it already is.
func (k *kubeadm) mount(name, hostPath, pathType string) {
	cluster := k.first("ClusterConfiguration")
	mounted := []string{strings.TrimSuffix(pkiDir, "/")}
	for _, volume := range decoded[[]map[string]any](child(cluster, "apiServer.extraVolumes")) {
		mounted = append(mounted, path.Clean(textOf(volume["mountPath"])))
	}
	if slices.ContainsFunc(mounted, func(dir string) bool { return strings.HasPrefix(hostPath+"/", dir+"/") }) {
		return
	}
	volume := mapping("name", name, "hostPath", hostPath, "mountPath", hostPath, "pathType", pathType)
	if pathType == "File" {
		put(volume, "readOnly", encoded(true))
	}
	appendTo(cluster, "apiServer.extraVolumes", volume)
}
