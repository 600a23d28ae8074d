package hardening

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// fileRole names some of a component's files by what they are for.
type fileRole string

const (
	roleManifest        fileRole = "manifest"
	roleKubeconfig      fileRole = "kubeconfig"
	roleAdminKubeconfig fileRole = "admin-kubeconfig"
	rolePKI             fileRole = "pki"
	roleDataDir         fileRole = "data-dir"
	roleUnit            fileRole = "unit"
	roleConfig          fileRole = "config"
)

const kubernetesDir = "/etc/kubernetes"

// Node is what is known of the components on one node.
type Node struct {
	Processes map[Component]*Process `json:"processes"`
	// Version is the one in the API server's image tag, if the node has that.
	Version Version `json:"version,omitempty"`
}

// ReadNode reads the file tree of a node, which is under root.
func ReadNode(root string) (*Node, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	t := tree{root}
	if _, err := t.list("/"); err != nil {
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	n := &Node{Processes: map[Component]*Process{}}
	manifests := kubernetesDir + "/manifests"
	if kubelet := t.readKubelet(); kubelet != nil {
		n.Processes[Kubelet] = kubelet
		manifests = cmp.Or(kubelet.effective(lookUp(Kubelet, "staticPodPath"), 0).text, manifests)
	}
	n.readStaticPods(t, manifests)
	if len(n.Processes) == 0 {
		return nil, fmt.Errorf("%s holds neither a kubelet's configuration nor static pods in %s: give the root of a node's files", root, manifests)
	}
	return n, nil
}

// readStaticPods reads every file that a kubelet would run, whatever its name: a forgotten backup counts.
func (n *Node) readStaticPods(t tree, dir string) {
	names, err := t.list(dir)
	var unreadable error
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		unreadable = fmt.Errorf("cannot read %s: %w", dir, err)
	}
	for _, name := range names {
		if _, err := t.list(name); err == nil || strings.HasPrefix(path.Base(name), ".") {
			continue
		}
		pod := &corev1.Pod{}
		text, _, err := t.read(name)
		if err == nil {
			err = yaml.Unmarshal(text, pod)
		}
		if err != nil {
			unreadable = fmt.Errorf("cannot read %s: %w", name, err)
		} else if found, ok := findComponent(pod); ok {
			n.addStaticPod(t, name, found)
		}
	}
	for _, component := range controlPlane {
		if n.Processes[component] == nil && unreadable != nil {
			n.Processes[component] = &Process{Unreadable: unreadable.Error()}
		}
	}
}

func (n *Node) addStaticPod(t tree, manifest string, c podComponent) {
	if earlier := n.Processes[c.Component]; earlier != nil {
		reason := fmt.Sprintf("both %s and %s run it, and the kubelet may take either: move one out of the folder", earlier.Origin, manifest)
		n.Processes[c.Component] = &Process{Origin: earlier.Origin, Unreadable: reason}
		return
	}
	p := c.process(manifest, func(volume corev1.VolumeSource, relative string) ([]byte, string, error) {
		if volume.HostPath == nil {
			return nil, "", errors.New("it is not on the node")
		}
		return t.read(path.Join(volume.HostPath.Path, relative))
	})
	onNode := func(flag string) []File {
		value := p.effective(lookUp(c.Component, flag), 0)
		if inFile, ok := p.Config["clientConnection."+flag]; ok {
			value = effective{text: inFile.Text, set: true}
		}
		if volume, relative, ok := c.volumeOf(value.text); ok && value.set && volume.HostPath != nil {
			return t.stat(path.Join(volume.HostPath.Path, relative))
		}
		return []File{{Path: "--" + flag, Unreadable: manifest + " does not set it to a path on the node"}}
	}
	p.Files = map[fileRole][]File{roleManifest: t.stat(manifest)}
	switch c.Component {
	case APIServer:
		p.Files[rolePKI], p.Files[roleAdminKubeconfig] = t.statTree(kubernetesDir+"/pki"), t.stat(kubernetesDir+"/admin.conf")
		// kubeadm advises moving this one off the node.
		if super := kubernetesDir + "/super-admin.conf"; t.exists(super) {
			p.Files[roleAdminKubeconfig] = append(p.Files[roleAdminKubeconfig], t.stat(super)...)
		}
		tag, _, _ := strings.Cut(c.container.Image, "@")
		n.Version, _ = ParseVersion(tag[strings.LastIndex(tag, ":")+1:])
	case Etcd:
		p.Files[roleDataDir] = onNode("data-dir")
	case ControllerManager, Scheduler:
		p.Files[roleKubeconfig] = onNode("kubeconfig")
	}
	n.Processes[c.Component] = p
}
