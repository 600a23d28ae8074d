package hardening

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
)

// unitFolders are searched in order; the first with a file of some name wins.
var unitFolders = []string{"/etc/systemd/system", "/run/systemd/system", "/usr/local/lib/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"}

const kubeadmKubeletConfig = "/var/lib/kubelet/config.yaml"

// kubeadmUnit says what the unit of kubeadm's packages does, for a tree that has kubeadm's files but no unit.
const kubeadmUnit = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
EnvironmentFile=-/etc/sysconfig/kubelet
ExecStart=kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=` + kubeadmKubeletConfig + ` $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
`

// readKubelet returns nil when the tree shows no kubelet.
func (t tree) readKubelet() *Process {
	units := t.unitFiles()
	args, origin := t.runningKubelet(), "the kubelet's command line"
	if args == nil {
		if len(units) == 0 && !t.exists(kubeadmKubeletConfig) {
			return nil
		}
		var err error
		if args, origin, err = t.unitCommand(units); err != nil {
			return &Process{Unreadable: err.Error()}
		}
	}
	p := newProcess(Kubelet, origin, args, nil)
	p.readNamedFiles(Kubelet, t.read)
	p.Files = map[fileRole][]File{roleUnit: t.stat(units...)}
	if len(units) == 0 {
		p.Files[roleUnit] = []File{{Path: "kubelet.service", Unreadable: "not found"}}
	}
	for role, flag := range map[fileRole]string{roleKubeconfig: "kubeconfig", roleConfig: "config"} {
		if name := p.Flags[flag].Text; name != "" {
			p.Files[role] = t.stat(name)
		}
	}
	t.readDropIns(p)
	return p
}

// readDropIns lays the files of --config-dir over the config file, in the kubelet's order.
func (t tree) readDropIns(p *Process) {
	dir := p.Flags["config-dir"].Text
	if dir == "" {
		return
	}
	if p.Config == nil {
		// Without --config the kubelet starts from its flags' defaults, not from the file's safer ones.
		p.Config = map[string]Value{}
		for path := range configDefaults {
			text, _ := lookUp(Kubelet, path).defaultIn(0)
			p.Config[path] = Value{Text: text, Source: "default without --config"}
		}
	}
	for _, file := range t.statTree(dir) {
		if file.Unreadable != "" {
			p.ConfigUnreadable = fmt.Sprintf("cannot read %s: %s", file.Path, file.Unreadable)
		} else if path.Ext(file.Path) == ".conf" {
			p.readConfig(Value{Text: file.Path}, t.read)
			p.Files[roleConfig] = append(p.Files[roleConfig], file)
		}
	}
}

// onTheHost matches the status of a process that runs as root in the first PID namespace. Any pod can name a
// process kubelet.
var onTheHost = regexp.MustCompile(`(?ms)^Uid:\t0\t.*^NSpid:\t\d+$`)

// runningKubelet returns the arguments of the kubelet's process, where the tree has /proc.
func (t tree) runningKubelet() []string {
	processes, _ := t.list("/proc")
	for _, dir := range processes {
		if name, _, _ := t.read(dir + "/comm"); string(name) != "kubelet\n" {
			continue
		}
		status, _, _ := t.read(dir + "/status")
		if command, _, _ := t.read(dir + "/cmdline"); onTheHost.Match(status) && len(command) > 0 {
			return strings.Split(strings.TrimSuffix(string(command), "\x00"), "\x00")
		}
	}
	return nil
}

// unitFiles returns kubelet.service and then its drop-ins, in the order that systemd reads them.
func (t tree) unitFiles() (files []string) {
	dropIns := map[string]string{}
	for _, folder := range slices.Backward(unitFolders) {
		if name := folder + "/kubelet.service"; t.exists(name) {
			files = []string{name}
		}
		names, _ := t.list(folder + "/kubelet.service.d")
		for _, name := range names {
			if path.Ext(name) == ".conf" {
				dropIns[path.Base(name)] = name
			}
		}
	}
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[base])
	}
	return files
}

// unitCommand works out the command that systemd would run, and names the files that it comes from.
func (t tree) unitCommand(files []string) (args []string, origin string, err error) {
	service := map[string][]string{}
	if len(files) == 0 {
		err = addUnit(service, []byte(kubeadmUnit))
	}
	for _, name := range files {
		text, _, err := t.read(name)
		if err == nil {
			err = addUnit(service, text)
		}
		if err != nil {
			return nil, "", fmt.Errorf("cannot read %s: %w", name, err)
		}
	}
	if err != nil || len(service["ExecStart"]) != 1 {
		return nil, "", errors.Join(err, errors.New("kubelet.service does not have exactly one ExecStart"))
	}

	env, sources := map[string]string{}, slices.Clone(files)
	for _, line := range service["Environment"] {
		assign(env, unquotedWords(line)...)
	}
	for _, entry := range service["EnvironmentFile"] {
		name, optional := strings.CutPrefix(entry, "-")
		text, _, err := t.read(name)
		if optional && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, "", fmt.Errorf("cannot read %s: %w", name, err)
		}
		sources = append(sources, name)
		for line := range strings.Lines(strings.NewReplacer("\\\r\n", "", "\\\n", "").Replace(string(text))) {
			// Unlike a shell, systemd takes the whole line as the value.
			assign(env, strings.Join(unquotedWords(strings.TrimSpace(line)), " "))
		}
	}
	args = expandCommand(service["ExecStart"][0], env)
	if len(args) == 0 || path.Base(args[0]) != string(Kubelet) {
		return nil, "", errors.New("kubelet.service starts a wrapper, which may add flags")
	}
	if len(sources) == 0 {
		return args, "kubeadm's command line", nil
	}
	return args, strings.Join(sources, ", "), nil
}

var bracedVariable = regexp.MustCompile(`\$\{\w+\}`)

// expandCommand follows systemd.service(5), not a shell: a word that is $NAME becomes any number of words even if it
// was quoted, and ${NAME} stays within its word.
func expandCommand(line string, env map[string]string) (args []string) {
	for _, word := range unquotedWords(line) {
		if name, ok := strings.CutPrefix(word, "$"); ok && !strings.HasPrefix(name, "{") {
			args = append(args, unquotedWords(env[name])...)
		} else {
			args = append(args, bracedVariable.ReplaceAllStringFunc(word, func(use string) string { return env[strings.Trim(use, "${}")] }))
		}
	}
	return args
}

// addUnit appends a file's options to those of the files before. An empty one clears them.
func addUnit(service map[string][]string, text []byte) error {
	options, err := unit.DeserializeOptions(bytes.NewReader(text))
	for _, option := range options {
		if option.Section != "Service" {
			continue
		}
		if service[option.Name] = append(service[option.Name], option.Value); option.Value == "" {
			service[option.Name] = nil
		}
	}
	return err
}

// unquotedWords splits a line as systemd does: with quotes, but with no variables and no other syntax.
func unquotedWords(line string) []string {
	words := quotedWord.FindAllString(line, -1)
	for i, word := range words {
		words[i] = strings.NewReplacer(`"`, "", `'`, "").Replace(word)
	}
	return words
}

var quotedWord = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|[^\s\\])+`)

func assign(env map[string]string, assignments ...string) {
	for _, assignment := range assignments {
		if name, value, ok := strings.Cut(assignment, "="); ok {
			env[strings.TrimSpace(name)] = value
		}
	}
}
