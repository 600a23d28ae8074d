package hardening

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"sigs.k8s.io/yaml"
)

// Value is a setting as it was found.
type Value struct {
	Text   string `json:"text,omitempty"`
	Source string `json:"source"`
	// Unknown is set when the value cannot be told. Source then says why.
	Unknown bool `json:"unknown,omitempty"`
}

// Process is how one component is configured on one node.
type Process struct {
	// Origin is where its command line was found.
	Origin string `json:"origin,omitempty"`
	// Unreadable tells why nothing is known of it, or is empty.
	Unreadable string `json:"unreadable,omitempty"`

	Flags map[string]Value `json:"flags,omitempty"`
	// FlagsHidden is set when Config shows the outcome of flags and defaults alike, as a kubelet's configz does.
	FlagsHidden bool `json:"flagsHidden,omitempty"`

	// Config is nil without a config file. Its keys are field paths.
	Config           map[string]Value `json:"config"`
	ConfigUnreadable string           `json:"configUnreadable,omitempty"`

	Files map[fileRole][]File `json:"files,omitempty"`
}

// effective is the value that a component runs with.
type effective struct {
	text, source string
	// set is false for a default.
	set bool
	// unknown says that not even set can be told, and defaultUnknown that only the text cannot.
	unknown, defaultUnknown bool
}

// effective resolves a setting as the component does: flags over the config file over the version's default.
func (p *Process) effective(s *setting, version Version) effective {
	if p.Unreadable != "" {
		return effective{source: p.Unreadable, unknown: true}
	}
	inFile := s.field != nil && p.Config != nil
	flag, hasFlag := p.Flags[s.flag]
	// Only the kubelet reads its flags again after its config file; the others ignore those that have a field.
	if hasFlag && (!inFile || s.component == Kubelet || s.flag == "hostname-override") {
		if inFile && s.flag == "feature-gates" {
			flag.Text = strings.Trim(p.Config[s.field.path].Text+","+flag.Text, ",")
			if p.ConfigUnreadable != "" {
				return effective{source: p.ConfigUnreadable, unknown: true}
			}
		}
		return effective{text: flag.Text, source: flag.Source, set: true, unknown: flag.Unknown}
	}

	text, known := s.defaultIn(version)
	value := effective{text: text, defaultUnknown: !known, source: "default (not set in " + p.Origin + ")"}
	switch {
	case !inFile && p.FlagsHidden:
		return effective{source: p.Origin + " does not show flags; the scan role does", unknown: true}
	case !inFile:
		return value
	case p.ConfigUnreadable != "":
		return effective{source: p.ConfigUnreadable, unknown: true}
	}
	value.text, value.source = cmp.Or(configDefaults[s.field.path], text), "default (not set in its config file)"
	found, ok := p.Config[s.field.path]
	if !ok || s.field.zeroMeansDefault && (found.Text == "" || found.Text == "0" || found.Text == "0s") && !p.FlagsHidden {
		return value
	}
	return effective{text: found.Text, source: found.Source, set: !p.FlagsHidden || !s.kind.equal(found.Text, value.text)}
}

// newProcess reads a command line's arguments as pflag does, and etcd's environment.
func newProcess(component Component, origin string, args []string, env map[string]Value) *Process {
	p := &Process{Origin: origin, Flags: map[string]Value{}}
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		if !strings.HasPrefix(args[i], "-") {
			continue
		}
		name, text, hasText := strings.Cut(args[i], "=")
		s := lookUp(component, strings.ToLower(name))
		if next := i + 1; !hasText {
			// A boolean flag never takes the next word: --profiling false turns profiling on.
			text = "true"
			if s.kind != kindBool && next < len(args) && (s.kind != "" || !strings.HasPrefix(args[next], "-")) {
				text, i = args[next], next
			}
		}
		p.setFlag(s, text, "flag in "+origin)
	}
	for variable, value := range env {
		name, ok := strings.CutPrefix(variable, "ETCD_")
		flag := strings.ToLower(strings.ReplaceAll(name, "_", "-"))
		if _, hasFlag := p.Flags[flag]; ok && component == Etcd && !hasFlag && (value.Text != "" || value.Unknown) {
			p.Flags[flag] = value
		}
	}
	return p
}

// setFlag records one use of a flag. Repeated lists add up, but for etcd's; of anything else the last holds.
func (p *Process) setFlag(s *setting, text, source string) {
	earlier, repeated := p.Flags[s.name()]
	if repeated && (s.kind == kindPairs || s.kind == kindList && s.component != Etcd) {
		text = earlier.Text + "," + text
	}
	value := Value{Text: text, Source: source}
	if strings.Contains(text, "$") {
		value = Value{Source: source + " refers to a variable whose value cannot be seen", Unknown: true}
	}
	if !earlier.Unknown || s.kind != kindPairs && s.kind != kindList {
		p.Flags[s.name()] = value
	}
}

// readFile reads a path as a component sees it, and also returns where that is for a person.
type readFile func(path string) (text []byte, place string, err error)

// errNoFiles is what readFile answers where there is no access to the node.
var errNoFiles = errors.New("only the scan role or `hubctl hardening check` can read a node's files")

func noFiles(path string) ([]byte, string, error) { return nil, path, errNoFiles }

// readNamedFiles reads the config files that the flags name.
func (p *Process) readNamedFiles(component Component, read readFile) {
	switch component {
	case APIServer:
		p.deriveFlag("authorization-mode", "authorization-config", read, func(file map[string]any) (string, bool) {
			var modes []any
			authorizers, _ := file["authorizers"].([]any)
			for _, authorizer := range authorizers {
				fields, _ := authorizer.(map[string]any)
				modes = append(modes, fields["type"])
			}
			return textOf(modes), true
		})
		if _, set := p.Flags["anonymous-auth"]; !set {
			p.deriveFlag("anonymous-auth", "authentication-config", read, func(file map[string]any) (string, bool) {
				anonymous, ok := file["anonymous"].(map[string]any)
				return textOf(anonymous["enabled"] == true), ok
			})
		}
	case Etcd:
		p.readConfig(p.Flags["config-file"], read)
	case Scheduler, Kubelet, Proxy:
		p.readConfig(p.Flags["config"], read)
	}
}

// deriveFlag sets a flag from the file that takes its place.
func (p *Process) deriveFlag(flag, fileFlag string, read readFile, derive func(map[string]any) (string, bool)) {
	named := p.Flags[fileFlag]
	if named.Text == "" && !named.Unknown {
		return
	}
	file, place, err := readYAML(named, read)
	if err != nil {
		p.Flags[flag] = Value{Source: err.Error(), Unknown: true}
	} else if text, ok := derive(file); ok {
		p.Flags[flag] = Value{Text: text, Source: place}
	}
}

// readConfig lays a config file, if one is named, over those read before.
func (p *Process) readConfig(named Value, read readFile) {
	if named.Text == "" && !named.Unknown {
		return
	}
	file, place, err := readYAML(named, read)
	if err != nil {
		p.ConfigUnreadable = err.Error()
	}
	p.addConfig(file, "", place)
}

func readYAML(named Value, read readFile) (file map[string]any, place string, err error) {
	if named.Unknown {
		return nil, "", errors.New(named.Source)
	}
	text, place, err := read(named.Text)
	if err == nil {
		err = yaml.Unmarshal(text, &file)
	}
	// A component does not start on such a file, so whatever runs has other settings than the defaults.
	if err == nil && len(file) == 0 {
		err = errors.New("it is empty")
	}
	if err != nil {
		return nil, place, fmt.Errorf("cannot read %s: %w", place, err)
	}
	return file, place, nil
}

// etcdSections are the parts of etcd's config file whose fields stand for flags with a prefix.
var etcdSections = map[string]string{"client-transport-security": "", "peer-transport-security": "peer-"}

// addConfig records each field under its path. Maps merge with what was there, and anything else replaces it.
func (p *Process) addConfig(fields map[string]any, prefix, source string) {
	if p.Config == nil {
		p.Config = map[string]Value{}
	}
	for name, value := range fields {
		path, text := prefix+name, textOf(value)
		if nested, ok := value.(map[string]any); ok {
			inner, isSection := etcdSections[path]
			if !isSection {
				inner = path + "."
			}
			p.addConfig(nested, inner, source)
			text = strings.Trim(p.Config[path].Text+","+text, ",")
		}
		if value == nil {
			delete(p.Config, path)
		} else {
			p.Config[path] = Value{Text: text, Source: source}
		}
	}
}

// FromConfigz reads what a kubelet's /configz answered.
func FromConfigz(answer []byte) *Process {
	p := &Process{Origin: "the kubelet's configz", FlagsHidden: true}
	var wrapper struct{ Kubeletconfig map[string]any }
	if err := yaml.Unmarshal(answer, &wrapper); err != nil || len(wrapper.Kubeletconfig) == 0 {
		return &Process{Unreadable: "the kubelet's configz holds no configuration"}
	}
	p.addConfig(wrapper.Kubeletconfig, "", p.Origin)
	return p
}
