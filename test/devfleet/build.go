package devfleet

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

// RepositoryRoot returns the top of the checkout that holds the working directory.
func RepositoryRoot() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "hookfleet.dev/hookfleet").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

// Build brings the checkout's binaries up to date and returns their folder.
func Build() (string, error) {
	root, err := RepositoryRoot()
	if err != nil {
		return "", err
	}
	if out, err := exec.Command("make", "-C", root, "build").CombinedOutput(); err != nil {
		return "", fmt.Errorf("make build: %w\n%s", err, out)
	}
	return filepath.Join(root, "bin"), nil
}
