package hardening

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Targets are the formats that Render writes.
var Targets = []string{"kubeadm", "kops", "flags"}

// installer is a configuration that can be read for its outcome, and edited.
type installer interface {
	// process tells how the configuration would have a component run.
	process(Component) *Process
	// set and remove return the way round when the installer cannot express the change.
	set(s *setting, value string) error
	remove(s *setting) error
	// finish adds what the changes need in order to work, and says what is left to the operator.
	finish() (text []byte, advice []string, err error)
}

// Rendering is a configuration that makes checks pass, and what it could not do.
type Rendering struct {
	Text []byte
	// Unmet has a line for each check that the configuration does not satisfy, with the way round.
	Unmet []string
	// Advice tells what was left out on purpose, and what the changes need from the operator.
	Advice []string
}

// Render edits an installer's configuration, which may be empty, so that the checks pass. version may be zero.
func Render(checks []Check, target string, existing []byte, version Version) (*Rendering, error) {
	config, stated, err := newInstaller(target, existing)
	if err != nil {
		return nil, err
	}
	version = cmp.Or(version, stated)
	r := &Rendering{}
	problems := map[*setting]error{}
	var fileChecks []string
	// What the author stated goes first, so that the profile's own suggestions do not take its place.
	for _, stated := range []bool{true, false} {
		for _, check := range checks {
			if check.stated != stated || check.skipped != "" {
				continue
			}
			if check.files != "" {
				fileChecks = append(fileChecks, check.ID)
			}
			for _, s := range check.settings {
				if missing := s.missingFrom(version); missing != "" {
					r.Advice = append(r.Advice, fmt.Sprintf("%s is left out: it is %s", check.ID, missing))
				} else if err := check.satisfy(s, config, version); err != nil {
					problems[s] = err
				}
			}
		}
	}
	text, advice, err := config.finish()
	r.Text, r.Advice = text, append(r.Advice, advice...)
	for _, check := range checks {
		for _, s := range check.settings {
			if result := check.judgeSetting(s, config.process(s.component), version); check.skipped == "" && (result.Status == Fail || result.Status == Unknown) {
				reason := cmp.Or(problems[s], errors.New("it would be "+cmp.Or(result.Value, "unset")+": "+result.Source))
				r.Unmet = append(r.Unmet, fmt.Sprintf("%s: %s %s %s; %v", check.ID, s.component, s.name(), check.requirement, reason))
			}
		}
	}
	if len(fileChecks) > 0 {
		r.Advice = append(r.Advice, "no configuration sets the modes and owners of files ("+strings.Join(fileChecks, ", ")+
			"); `hubctl hardening check --root /` on a node says which to change")
	}
	return r, err
}

func newInstaller(target string, existing []byte) (installer, Version, error) {
	file, err := parseYAMLFile(existing)
	switch {
	case err != nil:
		return nil, 0, err
	case target == "kubeadm":
		return newKubeadm(file)
	case target == "kops":
		return newKops(file)
	case target != "flags":
		return nil, 0, fmt.Errorf("unknown target %q: use %s", target, strings.Join(Targets, ", "))
	case len(existing) > 0:
		return nil, 0, errors.New("flags cannot be merged into a file")
	default:
		return plainFlags{}, 0, nil
	}
}

// satisfy changes one setting, if it must.
func (c *Check) satisfy(s *setting, config installer, version Version) error {
	p := config.process(s.component)
	current := p.effective(s, version)
	passes := c.judgeSetting(s, p, version).Status == Pass
	// A stated value is written even where it is the default, which the next version may change.
	if passes && (current.set || !c.stated || c.requirement.operator != opEquals) {
		return nil
	}
	if current.unknown {
		return fmt.Errorf("set it where it comes from (%s)", current.source)
	}
	if s.added != 0 && version == 0 {
		return fmt.Errorf("a version before 1.%d would not start with it: give --kubernetes-version", s.added)
	}
	if _, listed := s.defaultIn(version); !listed && len(s.defaults) == 1 && s.removed == 0 {
		return errors.New("this version may not have the flag, and would not start with it: see its --help, and add it by hand")
	}
	value, remove, ok := c.requirement.fix(s.kind, current)
	switch {
	case c.render != "" && (!ok || remove):
		return config.set(s, c.render)
	case !ok:
		return errors.New("only you know its value: state it under hardening.settings")
	case remove && current.set:
		return config.remove(s)
	case remove:
		return errors.New("its default does not pass: state a value under hardening.settings")
	default:
		return config.set(s, value)
	}
}

// flagText spells a value as its flag takes it.
func (s *setting) flagText(value string) string {
	if s.flag == "eviction-hard" || s.flag == "eviction-soft" {
		return strings.ReplaceAll(value, "=", "<")
	}
	return value
}

// plainFlags are the command lines of components that have no other configuration.
type plainFlags map[Component]*Process

func (f plainFlags) process(c Component) *Process {
	if f[c] == nil {
		f[c] = newProcess(c, "these flags", nil, nil)
	}
	return f[c]
}

func (f plainFlags) set(s *setting, value string) error {
	if s.flag == "" {
		return errors.New("it has no flag: set it in the component's config file")
	}
	f.process(s.component).Flags[s.flag] = Value{Text: s.flagText(value)}
	return nil
}

func (f plainFlags) remove(s *setting) error {
	delete(f.process(s.component).Flags, s.flag)
	return nil
}

func (f plainFlags) finish() (text []byte, advice []string, err error) {
	for _, c := range components {
		flags := f.process(c).Flags
		if len(flags) > 0 {
			text = fmt.Appendf(text, "# %s\n", c)
		}
		for _, name := range slices.Sorted(maps.Keys(flags)) {
			value, err := syntax.Quote(flags[name].Text, syntax.LangPOSIX)
			if err != nil {
				return nil, nil, err
			}
			text = fmt.Appendf(text, "--%s=%s\n", name, value)
		}
	}
	return text, []string{"these flags assume that nothing else is set: remove by hand any that must be absent, " +
		"and note that the scheduler and kube-proxy ignore most flags once they have --config"}, nil
}
