// Package node runs a one-node Kubernetes cluster, with a real kubelet and container runtime, inside the
// namespaces that the script beside it, sandbox, has made.
package node

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/deploy/release/scratch"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

const (
	// Name and Address are those that sandbox gives the node.
	Name    = "hookfleet-node"
	Address = "10.231.0.1"
	// PauseImage runs until it is told to end.
	PauseImage = "localhost/pause:1"
)

// files are laid over the sandbox's own /etc and /var/lib.
//
//go:embed root
var files embed.FS

// Node is a running cluster. Its processes end with the sandbox.
type Node struct {
	*kube.Cluster
	// Parts are the processes beside the API server.
	Parts []*process.Process

	dir string
}

// Start runs the cluster, with its logs in dir, and waits until pods can run. controllerFlags go to the
// controller manager.
func Start(ctx context.Context, dir string, controllerFlags ...string) (*Node, error) {
	if os.Getenv("HOOKFLEET_NODE_SANDBOX") == "" {
		return nil, errors.New("a kubelet must not run outside the sandbox: use make test-node")
	}
	if err := layOutFiles(); err != nil {
		return nil, err
	}
	cluster, err := kube.Start(ctx, dir, kube.Options{NodeAddress: Address, Flags: []string{"--kubelet-preferred-address-types=InternalIP"}})
	if err != nil {
		return nil, err
	}
	n := &Node{Cluster: cluster, dir: dir}
	if err := n.startRuntime(ctx); err != nil {
		return nil, err
	}
	for _, component := range []struct {
		name, user string
		groups     []string
		flags      []string
	}{
		{"kube-controller-manager", "system:kube-controller-manager", nil, append([]string{
			"--leader-elect=false", "--secure-port=0", "--use-service-account-credentials",
			"--root-ca-file=" + cluster.Admin.CAFile, "--service-account-private-key-file=" + cluster.SigningKeyFile,
		}, controllerFlags...)},
		{"kube-scheduler", "system:kube-scheduler", nil, []string{"--leader-elect=false", "--secure-port=0"}},
		{"kube-proxy", "system:kube-proxy", nil, []string{"--conntrack-max-per-core=0", "--masquerade-all", "--oom-score-adj=0", "--bind-address=" + Address}},
		{"kubelet", "system:node:" + Name, []string{"system:nodes"}, []string{"--config=/var/lib/kubelet/config.yaml", "--node-ip=" + Address}},
	} {
		path, err := kube.Binary(component.name)
		if err != nil {
			return nil, err
		}
		kubeconfig := filepath.Join(dir, component.name+".kubeconfig")
		if err := kube.WriteKubeconfig(cluster.User(component.user, component.groups...), kubeconfig); err != nil {
			return nil, err
		}
		if err := n.run(component.name, path, append(component.flags, "--kubeconfig="+kubeconfig)...); err != nil {
			return nil, err
		}
	}
	return n, n.last().WaitUntil(ctx, n.ready)
}

func layOutFiles() error {
	return fs.WalkDir(files, "root", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := files.ReadFile(path)
		if err != nil {
			return err
		}
		target := path[len("root"):]
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		return os.WriteFile(target, bytes.ReplaceAll(text, []byte("$NODE_RUNTIME"), []byte(os.Getenv("NODE_RUNTIME"))), 0o644)
	})
}

func (n *Node) run(name, path string, args ...string) error {
	n.Parts = append(n.Parts, &process.Process{Name: name, Dir: n.dir, Path: path, Args: args})
	return n.last().Start()
}

func (n *Node) last() *process.Process { return n.Parts[len(n.Parts)-1] }

func (n *Node) startRuntime(ctx context.Context) error {
	if err := n.run("containerd", "containerd"); err != nil {
		return err
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", filepath.Join(n.dir, "pause/bin/pause"), "hookfleet.dev/hookfleet/test/node/pause")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build pause: %w\n%s", err, output)
	}
	image, err := scratch.Image(os.DirFS(filepath.Join(n.dir, "pause")), v1.Platform{OS: "linux", Architecture: runtime.GOARCH}, "pause", nil)
	if err != nil {
		return err
	}
	archive := filepath.Join(n.dir, "pause.tar")
	if err := tarball.WriteToFile(archive, name.MustParseReference(PauseImage), image); err != nil {
		return err
	}
	return n.last().WaitUntil(ctx, func(ctx context.Context) error { return ImportImage(ctx, archive) })
}

// ImportImage gives the node an image from a tarball.
func ImportImage(ctx context.Context, path string) error {
	if output, err := exec.CommandContext(ctx, "ctr", "--namespace", "k8s.io", "images", "import", path).CombinedOutput(); err != nil {
		return fmt.Errorf("import %s: %w\n%s", path, err, output)
	}
	return nil
}

func (n *Node) ready(ctx context.Context) error {
	node, err := kube.Client(n.Admin).CoreV1().Nodes().Get(ctx, Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	isReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	if !slices.ContainsFunc(node.Status.Conditions, isReady) || len(node.Spec.Taints) > 0 {
		return fmt.Errorf("the node is not ready: %v %v", node.Status.Conditions, node.Spec.Taints)
	}
	return nil
}
