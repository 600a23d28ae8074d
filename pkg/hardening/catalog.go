// Package hardening judges the settings of a control plane and its nodes by their effective values, and writes the
// installer configuration that makes them pass.
package hardening

import (
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/version"
)

// Component is a program whose settings can be required.
type Component string

// The components.
const (
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
	Etcd              Component = "etcd"
	Kubelet           Component = "kubelet"
	Proxy             Component = "kube-proxy"
)

var (
	controlPlane = []Component{APIServer, ControllerManager, Scheduler, Etcd}
	components   = slices.Concat(controlPlane, []Component{Kubelet, Proxy})
)

// componentNamed also accepts kubeadm's and kops' spellings, such as apiServer and kubeControllerManager.
func componentNamed(name string) (Component, bool) {
	i := slices.IndexFunc(components, func(c Component) bool {
		return squash(name) == squash(string(c)) || squash(name) == squash(strings.TrimPrefix(string(c), "kube-"))
	})
	if i < 0 {
		return "", false
	}
	return components[i], true
}

// squash drops what tells a flag's spelling from a field's.
func squash(name string) string { return strings.ToLower(separators.Replace(name)) }

var separators = strings.NewReplacer("-", "", ".", "", "_", "", " ", "")

// Version is the minor version of Kubernetes 1. Zero stands for the newest whose defaults are known.
type Version uint

// The versions whose flags and defaults flags.tsv holds.
const (
	oldestSampled Version = 30
	newestSampled Version = 34
)

// ParseVersion reads versions such as 1.34 and v1.34.3-gke.1.
func ParseVersion(text string) (Version, error) {
	parsed, err := version.ParseGeneric(text)
	if err != nil || parsed.Major() != 1 {
		return 0, fmt.Errorf("%q is not a Kubernetes version such as 1.34", text)
	}
	return Version(parsed.Minor()), nil
}

func (v Version) orNewest() Version {
	if v == 0 {
		return newestSampled
	}
	return v
}

// kind is how a setting's text is read.
type kind string

const (
	kindText     kind = "text"
	kindBool     kind = "bool"
	kindNumber   kind = "number"
	kindDuration kind = "duration"
	kindList     kind = "list"
	kindPairs    kind = "pairs"
)

// setting is one thing that can be set on a component: by a flag, by a field of its config file, or by either.
type setting struct {
	component Component
	flag      string
	field     *configField
	// kind is empty for a setting that Hookfleet has never heard of.
	kind kind
	// defaults holds the value in each sampled version that lists the flag.
	defaults map[Version]string
	// removed is the first version without the flag, or zero.
	removed Version
	// added is the first version with the flag, where that is newer than the sampled ones.
	added Version
}

func (s *setting) name() string {
	if s.flag != "" {
		return s.flag
	}
	return s.field.path
}

// missingFrom says why a version does not have the setting, or nothing if it has it or may.
func (s *setting) missingFrom(v Version) string {
	switch {
	case s.removed != 0 && v.orNewest() >= s.removed:
		return fmt.Sprintf("removed in Kubernetes 1.%d", s.removed)
	case v != 0 && v < s.added:
		return fmt.Sprintf("new in Kubernetes 1.%d", s.added)
	default:
		return ""
	}
}

// defaultIn returns the value of an unset setting. Between the sampled versions it is known only where they agree.
func (s *setting) defaultIn(v Version) (text string, known bool) {
	if s.added != 0 {
		return "", v != 0
	}
	old, hasOld := s.defaults[oldestSampled]
	latest, hasLatest := s.defaults[newestSampled]
	switch v = v.orNewest(); {
	case v <= oldestSampled:
		return old, hasOld
	case v >= newestSampled:
		return latest, hasLatest
	default:
		return old, hasOld && hasLatest && old == latest
	}
}

//go:embed flags.tsv
var sampledFlags string

// formerFlags are the flags that benchmarks have asked for and Kubernetes has since removed.
var formerFlags = []struct {
	component Component
	flag      string
	kind      kind
	value     string
	removed   Version
}{
	{APIServer, "basic-auth-file", kindText, "", 19},
	{APIServer, "insecure-allow-any-token", kindText, "", 8},
	{APIServer, "kubelet-https", kindBool, "true", 22},
	{APIServer, "insecure-bind-address", kindText, "127.0.0.1", 24},
	{APIServer, "insecure-port", kindNumber, "8080", 24},
	{APIServer, "repair-malformed-updates", kindBool, "true", 14},
	{Kubelet, "cadvisor-port", kindNumber, "4194", 12},
}

// curvesFlag takes Go's numbers: SecureServingOptions in k8s.io/apiserver. etcd has nothing like it.
const curvesFlag = "tls-curve-preferences"

// unstatedDefaults are what a program does when its help shows no default.
var unstatedDefaults = map[string]string{"authorization-mode": "AlwaysAllow", "tls-min-version": "VersionTLS12"}

// catalog lists what is known of each component's settings.
var catalog = sync.OnceValue(func() map[Component][]*setting {
	all := map[Component][]*setting{}
	for line := range strings.Lines(sampledFlags) {
		if cells := strings.Split(strings.TrimSpace(line), "\t"); len(cells) == 5 {
			s := &setting{component: Component(cells[0]), flag: cells[1], kind: kind(cells[2]), defaults: map[Version]string{}}
			for i, sampled := range []Version{oldestSampled, newestSampled} {
				if text, err := strconv.Unquote(cells[3+i]); err == nil && text == "" {
					s.defaults[sampled] = unstatedDefaults[s.flag]
				} else if err == nil {
					s.defaults[sampled] = text
				}
			}
			all[s.component] = append(all[s.component], s)
		}
	}
	for _, f := range formerFlags {
		all[f.component] = append(all[f.component], &setting{
			component: f.component, flag: f.flag, kind: f.kind, removed: f.removed, defaults: map[Version]string{oldestSampled: f.value},
		})
	}
	for _, component := range []Component{APIServer, ControllerManager, Scheduler, Kubelet} {
		all[component] = append(all[component], &setting{component: component, flag: curvesFlag, kind: kindList, added: 36})
	}
	for _, component := range components {
		all[component] = withConfigFields(component, all[component])
	}
	return all
})

// lookUp finds a setting by its flag, with or without dashes, or by its field. An unknown name is taken to be a
// flag if it is spelled like one, and a field otherwise.
func lookUp(component Component, name string) *setting {
	name = strings.TrimLeft(name, "-")
	flag := strings.ReplaceAll(name, "_", "-")
	for _, s := range catalog()[component] {
		if s.flag == flag || s.field != nil && s.field.path == name {
			return s
		}
	}
	if _, hasFile := configTypes[component]; hasFile && (name != strings.ToLower(name) || strings.Contains(name, ".")) {
		return &setting{component: component, field: &configField{path: name}}
	}
	return &setting{component: component, flag: flag}
}

// knownNames lists every name under which a component's settings are known.
func knownNames(component Component) (names []string) {
	for _, s := range catalog()[component] {
		if names = append(names, s.name()); s.field != nil {
			names = append(names, s.field.path)
		}
	}
	return names
}
