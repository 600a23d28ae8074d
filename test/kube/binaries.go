package kube

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
)

const (
	defaultVersion = "1.34.3"
	setupEnvtest   = "sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.25"
)

// Binary returns the path of a Kubernetes program such as kube-apiserver or kubectl, fetching it if need be.
// $KUBERNETES_VERSION chooses a version; without it, $KUBEBUILDER_ASSETS may name a folder to use.
func Binary(name string) (string, error) {
	version := os.Getenv("KUBERNETES_VERSION")
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" && version == "" && fileutil.Exist(filepath.Join(dir, name)) {
		return filepath.Join(dir, name), nil
	}
	dir, err := fetch(cmp.Or(version, defaultVersion))
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("setup-envtest has no %s: install micromamba, or put it in $KUBEBUILDER_ASSETS", name)
	}
	return path, nil
}

func fetch(version string) (string, error) {
	if _, err := exec.LookPath("micromamba"); err == nil {
		return condaPackages("kubernetes-"+version, "kubernetes-server="+version, "kubernetes-client="+version)
	}
	minor := version[:strings.LastIndex(version, ".")+1] + "x"
	cmd := exec.Command("go", "run", setupEnvtest, "use", minor, "--print", "path")
	cmd.Stderr = os.Stderr
	dir, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("fetch kube-apiserver with setup-envtest: %w; or set KUBEBUILDER_ASSETS to a folder that has it", err)
	}
	return strings.TrimSpace(string(dir)), nil
}

// condaPackages installs conda-forge packages once, under name in the user's cache, and returns their bin folder.
func condaPackages(name string, packages ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "hookfleet", name)
	if err := os.MkdirAll(filepath.Dir(prefix), 0o755); err != nil {
		return "", err
	}
	// Test packages run side by side, and each may be the first.
	lock, err := fileutil.LockFile(prefix+".lock", os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return "", err
	}
	defer lock.Close()

	bin, complete := filepath.Join(prefix, "bin"), filepath.Join(prefix, ".complete")
	if fileutil.Exist(complete) {
		return bin, nil
	}
	fmt.Fprintln(os.Stderr, "fetching", strings.Join(packages, ", "), "from conda-forge")
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	args := append([]string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}, packages...)
	if out, err := exec.Command("micromamba", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("micromamba create: %w\n%s", err, out)
	}
	return bin, os.WriteFile(complete, nil, 0o600)
}
