package hardening

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	manifests     = "/etc/kubernetes/manifests/"
	apiManifest   = manifests + "kube-apiserver.yaml"
	kubeletFlags  = "/var/lib/kubelet/kubeadm-flags.env"
	kubeletConfig = "/var/lib/kubelet/config.yaml"
	cis           = "hardening: {profile: cis-1.12}"
)

func parseSpec(t testing.TB, text string) *api.PolicySpec {
	data, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	spec := &api.PolicySpec{}
	require.NoError(t, protojson.Unmarshal(data, spec))
	return spec
}

func compile(t testing.TB, text string) []Check {
	checks, errs := Compile(parseSpec(t, text))
	require.Empty(t, errs)
	return checks.List
}

// testNode is a node's file tree that starts as kubeadm leaves it.
type testNode struct {
	*testing.T
	root string
}

func stockNode(t *testing.T) testNode {
	n := testNode{t, t.TempDir()}
	for from, to := range map[string]string{
		"kube-apiserver.yaml": apiManifest, "kube-controller-manager.yaml": manifests + "kube-controller-manager.yaml",
		"kube-scheduler.yaml": manifests + "kube-scheduler.yaml", "etcd.yaml": manifests + "etcd.yaml",
		"kubelet-config.yaml": kubeletConfig, "kubeadm-flags.env": kubeletFlags,
	} {
		text, err := os.ReadFile("testdata/kubeadm/" + from)
		require.NoError(t, err)
		n.write(to, string(text))
	}
	return n
}

func (n testNode) write(name, text string) {
	require.NoError(n, os.MkdirAll(filepath.Dir(n.root+name), 0o755))
	require.NoError(n, os.WriteFile(n.root+name, []byte(text), 0o600))
}

func (n testNode) replace(name, old, new string) {
	text, err := os.ReadFile(n.root + name)
	require.NoError(n, err)
	require.Contains(n, string(text), old)
	n.write(name, strings.Replace(string(text), old, new, 1))
}

// addArgs puts arguments before a static pod's own.
func (n testNode) addArgs(c Component, args ...string) {
	program := "    - " + string(c) + "\n"
	n.replace(manifests+string(c)+".yaml", program, program+"    - '"+strings.Join(args, "'\n    - '")+"'\n")
}

func (n testNode) judge(policy string, version Version) map[string]Result {
	node, err := ReadNode(n.root)
	require.NoError(n, err)
	results := map[string]Result{}
	for _, result := range node.Judge(compile(n, policy), version) {
		require.NotEmpty(n, result.Source, result.ID)
		results[result.ID] = result
	}
	return results
}

func TestProfileHasTheBenchmarksAutomatedChecks(t *testing.T) {
	files, bySection := 0, map[string]int{}
	for _, check := range profile() {
		bySection[check.ID[:strings.LastIndex(check.ID, ".")]]++
		if check.files != "" {
			files++
		}
		for _, s := range check.settings {
			assert.NotEmpty(t, s.kind, "%s names an unknown flag", check.ID)
		}
	}
	assert.Equal(t, 23, files)
	assert.Equal(t, map[string]int{"1.1": 17, "1.2": 22, "1.3": 6, "1.4": 2, "2": 6, "4.1": 6, "4.2": 5, "4.3": 1}, bySection)
}

func TestEveryIrregularFieldExists(t *testing.T) {
	for flag, path := range irregularFields {
		assert.True(t, slices.ContainsFunc([]Component{Kubelet, Proxy}, func(c Component) bool {
			s := lookUp(c, flag)
			return s.field != nil && s.field.path == path
		}), flag)
	}
}

func TestEffectiveValues(t *testing.T) {
	const dropIns = "/etc/kubernetes/kubelet.conf.d"
	withKubeletFlags := func(n testNode, flags string) { n.replace(kubeletFlags, "--hostname-override=cp1", flags) }
	withUnit := func(n testNode, service string) {
		n.write("/etc/systemd/system/kubelet.service", "[Service]\n"+service)
	}
	for _, c := range []struct {
		name, id      string
		change        func(testNode)
		status        Status
		value, source string
	}{
		{"an unset flag has its default", "1.2.15", nil, Fail, "true", "default (not set in " + apiManifest},
		{"flag=value", "1.2.15", func(n testNode) { n.addArgs(APIServer, "--profiling=False") }, Pass, "False", "flag in " + apiManifest},
		{"a boolean flag does not take the next word", "1.2.15", func(n testNode) { n.addArgs(APIServer, "--profiling", "false") }, Fail, "true", "flag"},
		{"another flag does", "1.2.17", func(n testNode) { n.addArgs(APIServer, "--audit-log-maxage", "31") }, Pass, "31", "flag"},
		{"the last of a repeated flag holds", "1.2.15", func(n testNode) { n.addArgs(APIServer, "--profiling=false", "--profiling=1") }, Fail, "1", "flag"},
		{"a repeated list adds up", "1.2.6", func(n testNode) { n.addArgs(APIServer, "--authorization_mode=AlwaysAllow") }, Fail, "AlwaysAllow,Node,RBAC", "flag"},
		{"no authorization flag allows all", "1.2.6", func(n testNode) { n.replace(apiManifest, "--authorization-mode=Node,RBAC", "--v=1") }, Fail, "AlwaysAllow", "default"},
		{"a longer name is another plugin", "1.2.12", func(n testNode) { n.addArgs(APIServer, "--disable-admission-plugins=ServiceAccountFoo") }, Pass, "ServiceAccountFoo", "flag"},
		{"a gate in another spelling", "1.3.6", func(n testNode) {
			n.addArgs(ControllerManager, "--feature-gates=A=true, RotateKubeletServerCertificate=F")
		}, Fail, "A=true, RotateKubeletServerCertificate=F", "flag"},
		{"a variable that cannot be seen", "1.2.15", func(n testNode) { n.addArgs(APIServer, "--profiling=$(PROFILING)") }, Unknown, "", "variable"},
		{"a shell around the command", "1.4.1", func(n testNode) {
			n.write(manifests+"kube-scheduler.yaml", `{spec: {containers: [{command: [/bin/sh, -c,
				"mkfifo /tmp/p; (tee -a /var/log/kube-scheduler < /tmp/p &); exec /usr/bin/kube-scheduler --profiling='false' > /tmp/p 2>&1"]}]}}`)
		}, Pass, "false", "flag"},

		{"the controller manager listens everywhere by default", "1.3.7", func(n testNode) {
			n.replace(manifests+"kube-controller-manager.yaml", "--bind-address=127.0.0.1", "--v=1")
		}, Fail, "0.0.0.0", "default"},
		{"and so does the scheduler", "1.4.2", func(n testNode) { n.replace(manifests+"kube-scheduler.yaml", "--bind-address=127.0.0.1", "--v=1") }, Fail, "0.0.0.0", "default"},
		{"certificates do not rotate by default", "4.2.10", func(n testNode) { n.replace(kubeletConfig, "rotateCertificates: true", "") }, Fail, "false", "default"},
		{"an authorization file stands for the flag", "1.2.8", func(n testNode) {
			n.replace(apiManifest, "--authorization-mode=Node,RBAC", "--authorization-config=/etc/kubernetes/pki/authz.yaml")
			n.write("/etc/kubernetes/pki/authz.yaml", "authorizers: [{type: Node}, {type: RBAC}]")
		}, Pass, "Node,RBAC", "/etc/kubernetes/pki/authz.yaml"},
		{"unless it cannot be read", "1.2.6", func(n testNode) {
			n.replace(apiManifest, "--authorization-mode=Node,RBAC", "--authorization-config=/etc/kubernetes/pki/authz.yaml")
		}, Unknown, "", "cannot read /etc/kubernetes/pki/authz.yaml"},
		{"the scheduler's config file overrules its flag", "1.4.1", func(n testNode) {
			n.addArgs(Scheduler, "--profiling=false", "--config=/etc/kubernetes/scheduler.conf")
			n.write("/etc/kubernetes/scheduler.conf", "kind: KubeSchedulerConfiguration")
		}, Fail, "true", "default (not set in its config file)"},

		{"etcd reads its environment", "2.3", func(n testNode) {
			n.replace(manifests+"etcd.yaml", "    image:", "    env: [{name: ETCD_AUTO_TLS, value: 'true'}]\n    image:")
		}, Fail, "true", "ETCD_AUTO_TLS in"},
		{"etcd's config file overrules everything", "2.2", func(n testNode) {
			n.addArgs(Etcd, "-config-file", "/var/lib/etcd/etcd.yaml")
			n.write("/var/lib/etcd/etcd.yaml", "client-transport-security: {client-cert-auth: false}")
		}, Fail, "false", "/var/lib/etcd/etcd.yaml"},

		{"the kubelet's config file", "4.2.1", nil, Pass, "false", kubeletConfig},
		{"a flag over the file", "4.2.1", func(n testNode) { withKubeletFlags(n, "--anonymous-auth") }, Fail, "true", kubeletFlags},
		{"extra arguments over kubeadm's", "4.2.2", func(n testNode) {
			n.write("/etc/default/kubelet", "# site\r\nKUBELET_EXTRA_ARGS=--v 2 --authorization-mode AlwaysAllow\r\n")
		}, Fail, "AlwaysAllow", "/etc/default/kubelet"},
		{"the last drop-in over the file", "4.2.1", func(n testNode) {
			withKubeletFlags(n, "--config-dir="+dropIns)
			n.write(dropIns+"/10-a.conf", "authentication: {anonymous: {enabled: false}}")
			n.write(dropIns+"/20-b.conf", "authentication: {anonymous: {enabled: true}}")
			n.write(dropIns+"/30-c.conf.bak", "authentication: {anonymous: {enabled: false}}")
		}, Fail, "true", dropIns + "/20-b.conf"},
		{"the file that --config names, not the usual one", "4.2.2", func(n testNode) {
			withUnit(n, "Environment=\"ARGS=--v=2 --config /srv/kubelet.yaml\"\nExecStart=/usr/bin/kubelet \\\n  $ARGS\n")
			n.write("/srv/kubelet.yaml", "authorization: {mode: AlwaysAllow}")
		}, Fail, "AlwaysAllow", "/srv/kubelet.yaml"},
		{"systemd splits a variable even in quotes", "4.2.1", func(n testNode) {
			withUnit(n, "Environment=\"ARGS=--v=2 --anonymous-auth=false\"\nExecStart=/usr/bin/kubelet \"$ARGS\"\n")
		}, Pass, "false", "flag"},
		{"seccomp-default does not take the next word", "4.2.1", func(n testNode) {
			withKubeletFlags(n, "--seccomp-default --anonymous-auth=true")
		}, Fail, "true", "flag"},
		{"a scheduler's config file names its kubeconfig", "1.1.15", func(n testNode) {
			n.replace(manifests+"kube-scheduler.yaml", "--kubeconfig=/etc/kubernetes/scheduler.conf", "--config=/etc/kubernetes/scheduler.conf")
			n.write("/etc/kubernetes/scheduler.conf", "clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf}")
		}, Pass, "600", "scheduler.conf"},
		{"a unit's drop-in replaces its command", "4.2.2", func(n testNode) {
			withUnit(n, "ExecStart=/usr/bin/kubelet --config="+kubeletConfig+"\n")
			n.write("/usr/lib/systemd/system/kubelet.service.d/10-site.conf", "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n")
		}, Fail, "AlwaysAllow", "default"},
		{"with a config file the default is safe", "4.2.2", func(n testNode) { n.write(kubeletConfig, "kind: KubeletConfiguration") }, Pass, "Webhook", "default"},
		{"an empty config file", "4.2.2", func(n testNode) { n.write(kubeletConfig, "") }, Unknown, "", "it is empty"},
		{"a config file that does not parse", "4.2.2", func(n testNode) { n.write(kubeletConfig, "a: [") }, Unknown, "", "cannot read " + kubeletConfig},
		{"the running kubelet, and no pod's namesake", "4.2.1", func(n testNode) {
			for pid, process := range map[string][2]string{"1": {"1\t1", "--anonymous-auth=false"}, "2": {"2", "--anonymous-auth=true"}} {
				n.write("/proc/"+pid+"/comm", "kubelet\n")
				n.write("/proc/"+pid+"/status", "Name:\tkubelet\nUid:\t0\t0\t0\t0\nNSpid:\t"+process[0]+"\nNSpgid:\t1\n")
				n.write("/proc/"+pid+"/cmdline", "kubelet\x00"+process[1]+"\x00")
			}
		}, Fail, "true", "the kubelet's command line"},

		{"a backup beside the manifest", "1.2.2", func(n testNode) {
			require.NoError(n, os.Link(n.root+apiManifest, n.root+apiManifest+".bak"))
		}, Unknown, "", "kube-apiserver.yaml.bak"},
		{"a manifest that does not parse", "1.2.2", func(n testNode) { n.write(apiManifest, "spec: [") }, Unknown, "", "cannot read " + apiManifest},
		{"a worker", "1.2.2", func(n testNode) { require.NoError(n, os.RemoveAll(n.root+manifests)) }, NotApplicable, "", "no control plane"},
		{"a stricter mode", "1.1.1", func(n testNode) { require.NoError(n, os.Chmod(n.root+apiManifest, 0o400)) }, Pass, "400", apiManifest},
		{"a smaller number that allows more", "1.1.1", func(n testNode) { require.NoError(n, os.Chmod(n.root+apiManifest, 0o444)) }, Fail, "444", apiManifest},
		{"a missing file", "1.1.13", nil, Unknown, "", "cannot read /etc/kubernetes/admin.conf"},
		{"a link stays inside the root", "1.1.13", func(n testNode) {
			n.write("/etc/passwd", "")
			require.NoError(n, os.Symlink("/etc/passwd", n.root+"/etc/kubernetes/admin.conf"))
		}, Pass, "600", "admin.conf"},
	} {
		t.Run(c.name, func(t *testing.T) {
			node := stockNode(t)
			if c.change != nil {
				c.change(node)
			}
			result := node.judge(cis, 0)[c.id]
			assert.Equal(t, c.status, result.Status, result)
			assert.Equal(t, c.value, result.Value)
			assert.Contains(t, result.Source, c.source)
			assert.Equal(t, c.status == Fail, result.Remedy != "", result.Remedy)
		})
	}
}

// formerlyUnreachable states the settings that installers once had no field for.
const formerlyUnreachable = `
hardening:
  settings:
    apiServer: {basic-auth-file: absent, token-auth-file: null, insecure-allow-any-token: absent, kubelet-https: true,
      insecure-bind-address: absent, insecure-port: 0, profiling: false, repair-malformed-updates: false, service-account-lookup: true}
    kube-scheduler: {--profiling: false}
    controller-manager: {profiling: false}
    etcd: {client-cert-auth: true, auto-tls: {not: true}, peer-client-cert-auth: true, peer-auto-tls: {not: true}, max-wals: 0}
    kubelet: {authorization-mode: {not: AlwaysAllow}, streaming-connection-idle-timeout: {not: 0}, protectKernelDefaults: true,
      hostname-override: absent, event-qps: 0, cadvisor-port: 0}`

func TestAnySettingCanBeStated(t *testing.T) {
	byStatus := map[Status][]string{}
	results := stockNode(t).judge(formerlyUnreachable, 0)
	for id, result := range results {
		byStatus[result.Status] = append(byStatus[result.Status], id)
	}
	assert.Len(t, results, 22)
	assert.ElementsMatch(t, []string{"kube-apiserver/basic-auth-file", "kube-apiserver/insecure-allow-any-token", "kube-apiserver/kubelet-https",
		"kube-apiserver/insecure-bind-address", "kube-apiserver/insecure-port", "kube-apiserver/repair-malformed-updates", "kubelet/cadvisor-port",
	}, byStatus[NotApplicable])
	assert.ElementsMatch(t, []string{"kube-apiserver/profiling", "kube-scheduler/profiling", "kube-controller-manager/profiling", "etcd/max-wals",
		"kubelet/protect-kernel-defaults", "kubelet/hostname-override", "kubelet/event-qps",
	}, byStatus[Fail])
	assert.Empty(t, byStatus[Unknown])
	assert.Equal(t, "4h0m0s", results["kubelet/streaming-connection-idle-timeout"].Value, "the kubelet reads kubeadm's 0s as unset")
	assert.Equal(t, Fail, stockNode(t).judge(formerlyUnreachable, 19)["kube-apiserver/insecure-port"].Status)
}

func TestADefaultThatIsNotKnownNeverPasses(t *testing.T) {
	const policy = "hardening: {settings: {kube-controller-manager: {node-monitor-grace-period: {atMost: 45s}, made-up: x, also-made-up: absent}}}"
	for version, want := range map[Version]Status{30: Pass, 32: Unknown, 34: Fail} {
		results := stockNode(t).judge(policy, version)
		assert.Equal(t, want, results["kube-controller-manager/node-monitor-grace-period"].Status, version)
		assert.Equal(t, Unknown, results["kube-controller-manager/made-up"].Status)
		assert.Equal(t, Pass, results["kube-controller-manager/also-made-up"].Status)
	}
}

func TestConfigzTellsFieldsButNotFlags(t *testing.T) {
	process := FromConfigz([]byte(`{"kubeletconfig": {"authorization": {"mode": "Webhook"}, "readOnlyPort": 10255, "maxPods": 110}}`))
	var statuses []Status
	for _, check := range compile(t, "hardening: {settings: {kubelet: {authorization-mode: Webhook, hostname-override: absent, max-pods: absent, read-only-port: 0}}}") {
		statuses = append(statuses, check.Judge(process, 0).Status)
	}
	assert.Equal(t, []Status{Pass, Unknown, Pass, Fail}, statuses)
}

func TestMistakesInTheSection(t *testing.T) {
	for section, want := range map[string]string{
		"{}":               "spec.hardening: Required value",
		"{profile: cis-2}": `spec.hardening.profile: Unsupported value: "cis-2"`,
		"{profile: cis-1.12, skip: [{id: '9.9', reason: x}]}":             "skip[0].id",
		"{profile: cis-1.12, skip: [{id: '2.1'}]}":                        "skip[0].reason",
		"{settings: {kublet: {}}}":                                        "spec.hardening.settings.kublet: Unsupported",
		"{settings: {kubelet: {anonymous-auth: maybe}}}":                  "kubelet.anonymous-auth: Invalid value: \"maybe\": must be true or false",
		"{settings: {kubelet: {authentication: {anonymous: 1}}}}":         "with dots",
		"{settings: {kubelet: {event-qps: 0, eventRecordQPS: 1}}}":        "already required",
		"{settings: {etcd: {'a b': 1}}}":                                  "not the name of a flag",
		"{settings: {etcd: {name: \"a\\nb\"}}}":                           "one line",
		"{profile: cis-1.12, settings: {apiserver: {profiling: true}}}":   "check 1.2.15 says that it must be false",
		"{requireTLS: [kube-proxy]}":                                      "serves no TLS",
		"{settings: {apiserver: {audit-log-maxage: {atLeast: a month}}}}": "must be a number",
	} {
		_, errs := Compile(parseSpec(t, "hardening: "+section))
		require.Len(t, errs, 1, section)
		assert.Contains(t, errs[0].Error(), want)
	}

	checks, errs := Compile(parseSpec(t, "hardening: {settings: {kubelet: {protect-kernel-default: true}}}"))
	require.Empty(t, errs, "an unknown flag is no wall")
	require.Len(t, checks.Notes, 1)
	assert.Contains(t, checks.Notes[0], `did you mean "protect-kernel-defaults"?`)
}

func TestASkipExcusesOnlyItsOwnPolicy(t *testing.T) {
	skipping := &api.Policy{Spec: parseSpec(t, "hardening: {profile: cis-1.12, skip: [{id: 1.2.15, reason: debugging}]}")}
	statusWith := func(policies ...*api.Policy) Result {
		checks := CompileAll(policies)
		require.Len(t, checks, 65)
		return checks[slices.IndexFunc(checks, func(c Check) bool { return c.ID == "1.2.15" })].Judge(&Process{}, 0)
	}
	assert.Equal(t, "skipped: debugging", statusWith(skipping).Source)
	assert.Equal(t, Fail, statusWith(skipping, &api.Policy{Spec: parseSpec(t, cis)}).Status)
}

func TestAFolderThatIsNoNodeIsRefused(t *testing.T) {
	_, err := ReadNode(t.TempDir())
	require.ErrorContains(t, err, "give the root of a node's files")
}

func FuzzNodeFiles(f *testing.F) {
	f.Add("{spec: {containers: [{command: [sh, -c, 'exec etcd -auto-tls --config-file x']}]}}", "[Service]\nEnvironment='A=--v 1'\nExecStart=kubelet $A --config "+kubeletConfig, "a: {b: [1]}")
	checks := compile(f, cis)
	f.Fuzz(func(t *testing.T, manifest, unit, config string) {
		n := testNode{t, t.TempDir()}
		n.write(apiManifest, manifest)
		n.write("/etc/systemd/system/kubelet.service", unit)
		n.write(kubeletConfig, config)
		node, err := ReadNode(n.root)
		require.NoError(t, err)
		for _, result := range node.Judge(checks, 0) {
			require.Contains(t, worstFirst, result.Status)
		}
	})
}
