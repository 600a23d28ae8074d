package hardening

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"mvdan.cc/sh/v3/syntax"
)

// VolumeReader reads a file in one of a pod's volumes, and also returns where that is for a person.
type VolumeReader func(volume corev1.VolumeSource, relativePath string) (text []byte, place string, err error)

// NoVolumes is the VolumeReader of someone who sees only the pod.
func NoVolumes(corev1.VolumeSource, string) ([]byte, string, error) {
	return nil, "", errNoFiles
}

// podComponent is the container of a pod that runs a component.
type podComponent struct {
	Component
	pod       *corev1.Pod
	container *corev1.Container
	args      []string
}

// FromPod returns the component that a pod runs and how it is configured, or nil.
func FromPod(pod *corev1.Pod, origin string, volumes VolumeReader) (Component, *Process) {
	found, ok := findComponent(pod)
	if !ok {
		return "", nil
	}
	return found.Component, found.process(origin, volumes)
}

// RunsComponent tells whether FromPod would find something.
func RunsComponent(pod *corev1.Pod) bool {
	_, ok := findComponent(pod)
	return ok
}

func findComponent(pod *corev1.Pod) (podComponent, bool) {
	for i := range pod.Spec.Containers {
		container := &pod.Spec.Containers[i]
		words := commandWords(container)
		// Wrappers such as go-runner come first, with flags of their own.
		for at, word := range words {
			if c := Component(path.Base(word)); c != Kubelet && slices.Contains(components, c) && !strings.HasPrefix(word, "-") {
				return podComponent{c, pod, container, words[at+1:]}, true
			}
		}
		if c := Component(container.Name); len(container.Command) == 0 && c != Kubelet && slices.Contains(components, c) {
			return podComponent{c, pod, container, words}, true
		}
	}
	return podComponent{}, false
}

// commandWords returns a container's command line with $(VARIABLE) expanded, looking inside `sh -c SCRIPT`.
func commandWords(container *corev1.Container) []string {
	var known []string
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			known = append(known, "$("+variable.Name+")", variable.Value)
		}
	}
	expand := strings.NewReplacer(known...)
	words := slices.Concat(container.Command, container.Args)
	for i, word := range words {
		words[i] = expand.Replace(word)
	}
	if len(words) < 3 || !strings.HasSuffix(words[0], "sh") || !strings.HasSuffix(words[1], "c") {
		return words
	}
	return scriptCommand(words[2])
}

// scriptCommand returns the words of the last command in a script that names a component. Nothing is run or expanded.
func scriptCommand(script string) (found []string) {
	parsed, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil
	}
	unquote := strings.NewReplacer(`"`, "", `'`, "")
	syntax.Walk(parsed, func(node syntax.Node) bool {
		call, ok := node.(*syntax.CallExpr)
		if !ok {
			return true
		}
		var words []string
		for _, word := range call.Args {
			words = append(words, unquote.Replace(script[word.Pos().Offset():word.End().Offset()]))
		}
		program := slices.IndexFunc(words, func(word string) bool { return word != "exec" })
		if program >= 0 && slices.Contains(components, Component(path.Base(words[program]))) {
			found = words
		}
		return true
	})
	return found
}

func (c podComponent) process(origin string, volumes VolumeReader) *Process {
	if slices.ContainsFunc(c.args, func(arg string) bool { return strings.HasPrefix(arg, "$") }) {
		return &Process{Unreadable: origin + " takes arguments from a variable whose value cannot be seen"}
	}
	env := map[string]Value{}
	for _, variable := range c.container.Env {
		env[variable.Name] = Value{Text: variable.Value, Source: variable.Name + " in " + origin}
		if variable.ValueFrom != nil {
			env[variable.Name] = Value{Source: variable.Name + " in " + origin + " comes from elsewhere", Unknown: true}
		}
	}
	p := newProcess(c.Component, origin, c.args, env)
	p.readNamedFiles(c.Component, func(name string) ([]byte, string, error) {
		volume, relative, ok := c.volumeOf(name)
		if !ok {
			return noFiles(name)
		}
		text, place, err := volumes(volume, relative)
		if place == "" {
			place = name
		}
		return text, place, err
	})
	return p
}

// volumeOf finds the volume that holds a path in the container, and the path inside it.
func (c podComponent) volumeOf(name string) (source corev1.VolumeSource, relative string, ok bool) {
	longest := -1
	for _, mount := range c.container.VolumeMounts {
		rest, under := strings.CutPrefix(path.Clean(name)+"/", strings.TrimSuffix(path.Clean(mount.MountPath), "/")+"/")
		i := slices.IndexFunc(c.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })
		if under && i >= 0 && len(mount.MountPath) > longest {
			longest, source, relative = len(mount.MountPath), c.pod.Spec.Volumes[i].VolumeSource, path.Join(mount.SubPath, rest)
		}
	}
	return source, relative, longest >= 0
}
