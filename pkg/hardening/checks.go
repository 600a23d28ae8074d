package hardening

import (
	"cmp"
	"crypto/tls"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const profileName = "cis-1.12"

//go:embed cis-1.12.yaml
var profileText []byte

// Check is one thing that a policy requires of a component: of its settings, or else of some of its files.
type Check struct {
	// ID is the benchmark's number, or COMPONENT/SETTING.
	ID        string
	Component Component

	settings    []*setting
	requirement requirement
	render      string

	files       fileRole
	mode, owner string

	why string
	// stated marks what the policy's author wrote, which is rendered even where a default would pass.
	stated bool
	// skipped is the policy's reason for leaving the check out.
	skipped string
}

// Key differs whenever two checks could give different results.
func (c *Check) Key() string { return c.ID + " " + c.requirement.String() + " " + c.skipped }

// Setting names what the check is about.
func (c *Check) Setting() string {
	switch {
	case c.mode != "":
		return "mode of " + string(c.files)
	case c.owner != "":
		return "owner of " + string(c.files)
	}
	var names []string
	for _, s := range c.settings {
		names = append(names, s.name())
	}
	return strings.Join(names, ",")
}

// profile holds the benchmark's checks. A test reads it, so a mistake in it cannot reach a release.
var profile = sync.OnceValue(func() (checks []Check) {
	var entries []struct {
		ID, Mode, Owner, Render, Why string
		Component                    Component
		Files                        fileRole
		Flags                        []string
		Require                      any
	}
	if err := yaml.UnmarshalStrict(profileText, &entries); err != nil {
		panic(err)
	}
	for _, e := range entries {
		check := Check{ID: e.ID, Component: e.Component, files: e.Files, mode: e.Mode, owner: e.Owner, render: e.Render, why: e.Why}
		for _, flag := range e.Flags {
			s := lookUp(e.Component, flag)
			required, err := parseRequirement(s, e.Require, field.NewPath(e.ID))
			if err != nil {
				panic(err)
			}
			check.settings, check.requirement = append(check.settings, s), required
		}
		checks = append(checks, check)
	}
	return checks
})

// Checks is a compiled hardening section.
type Checks struct {
	List []Check
	// Notes point out likely mistakes that are no reason to refuse the policy.
	Notes []string
}

// Compile turns a policy's hardening section, if it has one, into checks.
func Compile(spec *api.PolicySpec) (Checks, field.ErrorList) {
	var c compiler
	if section, path := spec.GetHardening(), field.NewPath("spec", "hardening"); section != nil {
		c.addProfile(section, path)
		for _, name := range slices.Sorted(maps.Keys(section.GetSettings())) {
			c.addSettings(name, section.GetSettings()[name].AsMap(), path.Child("settings", name))
		}
		for i, name := range section.GetRequireTls() {
			c.addTLS(name, spec.GetTls(), path.Child("requireTLS").Index(i))
		}
		if len(c.List) == 0 && len(c.errs) == 0 {
			c.refuse(field.Required(path, "give a profile, settings or requireTLS"))
		}
	}
	return c.Checks, c.errs
}

// CompileAll returns the checks of several valid policies, each once. What any of them requires is not skipped.
func CompileAll(policies []*api.Policy) []Check {
	var all []Check
	required := map[string]bool{}
	for _, policy := range policies {
		checks, _ := Compile(policy.GetSpec())
		for _, check := range checks.List {
			all, required[check.ID] = append(all, check), required[check.ID] || check.skipped == ""
		}
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(all, func(c Check) bool {
		drop := seen[c.Key()] || c.skipped != "" && required[c.ID]
		seen[c.Key()] = true
		return drop
	})
}

type compiler struct {
	Checks
	errs field.ErrorList
}

func (c *compiler) refuse(err *field.Error) { c.errs = append(c.errs, err) }

func (c *compiler) addProfile(section *api.Hardening, path *field.Path) {
	switch section.GetProfile() {
	case "":
	case profileName:
		c.List = slices.Clone(profile())
	default:
		c.refuse(field.NotSupported(path.Child("profile"), section.GetProfile(), []string{profileName}))
		return
	}
	for i, skip := range section.GetSkip() {
		at := path.Child("skip").Index(i)
		switch found := slices.IndexFunc(c.List, func(check Check) bool { return check.ID == skip.GetId() }); {
		case found < 0:
			c.refuse(field.Invalid(at.Child("id"), skip.GetId(), "the profile has no such automated check"))
		case strings.TrimSpace(skip.GetReason()) == "":
			c.refuse(field.Required(at.Child("reason"), "say why the check does not apply"))
		default:
			c.List[found].skipped = skip.GetReason()
		}
	}
}

func (c *compiler) component(name string, path *field.Path) (Component, bool) {
	component, ok := componentNamed(name)
	if !ok {
		c.refuse(field.NotSupported(path, name, components))
	}
	return component, ok
}

func (c *compiler) addSettings(componentName string, values map[string]any, path *field.Path) {
	component, ok := c.component(componentName, path)
	if !ok {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		s := lookUp(component, name)
		required, err := parseRequirement(s, values[name], path.Child(name))
		if err != nil {
			c.refuse(err)
			continue
		}
		if s.kind == "" {
			note := fmt.Sprintf("hardening: %s has no setting %q that Hookfleet knows, so it is taken as written", component, name)
			if near := manifest.Suggest(s.name(), knownNames(component)); near != "" {
				note += fmt.Sprintf("; did you mean %q?", near)
			}
			c.Notes = append(c.Notes, note)
		}
		c.addStated(s, required, path.Child(name))
	}
}

// addTLS requires a component to accept no more than the policy's tls section lets a webhook.
func (c *compiler) addTLS(name string, settings *api.TLS, path *field.Path) {
	component, ok := c.component(name, path)
	allowed, err := tlspolicy.NewProfile(settings, tlspolicy.Flags{})
	if !ok || err != nil { // The tls section reports its own mistakes.
		return
	}
	if component == Proxy {
		c.refuse(field.Invalid(path, name, "kube-proxy serves no TLS"))
		return
	}
	var versions, suites []string
	for v := max(allowed.MinVersion(), tls.VersionTLS12); v <= tls.VersionTLS13; v++ {
		versions = append(versions, fmt.Sprintf(map[bool]string{true: "TLS1.%d", false: "VersionTLS1%d"}[component == Etcd], v-tls.VersionTLS10))
	}
	c.addStated(lookUp(component, "tls-min-version"), requirement{opOnly, strings.Join(versions, ",")}, path)
	c.addCurves(component, allowed.Curves(), path)
	if allowed.MinVersion() >= tls.VersionTLS13 { // Its suites cannot be chosen, and etcd refuses the attempt.
		return
	}
	for _, suite := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		if allowed.AllowsSuite(suite.ID) {
			suites = append(suites, suite.Name)
		}
	}
	if !allowed.AllowsSuite(tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256) {
		c.Notes = append(c.Notes, fmt.Sprintf("hardening: %s cannot serve TLS 1.2 with an RSA key, kubeadm's default, "+
			"unless tls.cipherSuites has TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", component))
	}
	flag := cmp.Or(map[Component]string{Etcd: "cipher-suites"}[component], "tls-cipher-suites")
	c.addStated(lookUp(component, flag), requirement{opOnly, strings.Join(suites, ",")}, path)
}

func (c *compiler) addCurves(component Component, curves []tls.CurveID, path *field.Path) {
	var numbers []string
	for _, curve := range curves {
		numbers = append(numbers, strconv.Itoa(int(curve)))
	}
	switch {
	case len(numbers) == 0:
	case component == Etcd:
		c.Notes = append(c.Notes, "hardening: etcd has no setting for curves, so tls.curvePreferences is not required of it")
	default:
		c.addStated(lookUp(component, curvesFlag), requirement{opOnly, strings.Join(numbers, ",")}, path)
	}
}

func (c *compiler) addStated(s *setting, required requirement, path *field.Path) {
	id := string(s.component) + "/" + s.name()
	for _, other := range c.List {
		switch {
		case other.ID == id:
			c.refuse(field.Invalid(path, s.name(), "this setting is already required, under its other name or by requireTLS"))
			return
		case other.skipped == "" && slices.Contains(other.settings, s) && contradicts(s, required, other.requirement):
			c.refuse(field.Invalid(path, s.name(), fmt.Sprintf("check %s says that it %s; to differ, skip that check", other.ID, other.requirement)))
			return
		}
	}
	c.List = append(c.List, Check{ID: id, Component: s.component, settings: []*setting{s}, requirement: required, stated: true})
}

// contradicts tells whether a requirement for one exact value rules out another requirement.
func contradicts(s *setting, exact, other requirement) bool {
	switch exact.operator {
	case opEquals:
		return !other.holds(s.kind, effective{text: exact.operand, set: true})
	case opAbsent:
		return other.operator == opPresent
	default:
		return false
	}
}
