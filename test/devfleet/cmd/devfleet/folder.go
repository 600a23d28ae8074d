package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

// fleetFile matches the names that a fleet writes into its folder.
var fleetFile = regexp.MustCompile(`^(env|hub|hubctl\.yaml|members-etcd|member-\d+(\.\w+\.kubeconfig)?|(hub|agent-\d+)\.(log|pid|sh))$`)

// claimFolder locks dir and clears what an earlier fleet left there. It removes nothing else.
func claimFolder(dir string) (io.Closer, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	lockPath := filepath.Join(dir, "devfleet.lock")
	var leftovers []string
	for _, entry := range entries {
		if fleetFile.MatchString(entry.Name()) {
			leftovers = append(leftovers, filepath.Join(dir, entry.Name()))
		}
	}
	if len(leftovers) > 0 && !fileutil.Exist(lockPath) {
		return nil, fmt.Errorf("%s is in the way, and devfleet did not make it: choose another --dir", leftovers[0])
	}
	lock, err := fileutil.TryLockFile(lockPath, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, fmt.Errorf("another devfleet seems to run in %s: %w", dir, err)
	}
	for _, path := range leftovers {
		if err := os.RemoveAll(path); err != nil {
			lock.Close()
			return nil, err
		}
	}
	return lock, nil
}

func configPath(fleet *devfleet.Fleet) string { return filepath.Join(fleet.Dir, "hubctl.yaml") }

// writeHandles writes what people need to use the fleet and to try failures by hand.
func writeHandles(fleet *devfleet.Fleet, self string) error {
	config, err := os.ReadFile(fleet.ConfigPath())
	if err != nil {
		return err
	}
	err = errors.Join(
		writeEnv(fleet),
		os.WriteFile(configPath(fleet), config, 0o600),
		writeRestartScript(fleet.Hub, filepath.Join(fleet.Bin, "hubctl"), "--config", configPath(fleet), "status"))
	for _, member := range fleet.Members {
		err = errors.Join(err, writeRestartScript(member.Agent, self, "agent-ready", member.HealthAddress))
	}
	return err
}

func envPath(fleet *devfleet.Fleet) string { return filepath.Join(fleet.Dir, "env") }

// writeEnv writes the settings that point a shell's hubctl at the fleet, and its kubectl at the first member.
func writeEnv(fleet *devfleet.Fleet) error {
	text := fmt.Appendf(nil, "export PATH=%s:\"$PATH\"\nexport HUBCTL_CONFIG=%s\n", quote(fleet.Bin), quote(configPath(fleet)))
	if len(fleet.Members) > 0 {
		text = fmt.Appendf(text, "export KUBECONFIG=%s\n", quote(fleet.Members[0].Kubeconfig("dev")))
		// Only the demo needs a kubectl; otherwise the user's own will do.
		if kubectl, err := kube.Binary("kubectl"); err == nil {
			text = fmt.Appendf(text, "export PATH=\"$PATH\":%s\n", quote(filepath.Dir(kubectl)))
		}
	}
	return os.WriteFile(envPath(fleet), text, 0o600)
}

func scriptPath(part *process.Process) string { return filepath.Join(part.Dir, part.Name+".sh") }

// writeRestartScript takes the command that succeeds once the part is ready.
func writeRestartScript(part *process.Process, ready ...string) error {
	return os.WriteFile(scriptPath(part), fmt.Appendf(nil, `#!/bin/sh
# Starts %[1]s again in the background, with any further flags that you give, and waits until it is ready.
running() { ps -o stat= -p "$(cat "$pid")" | grep -qv Z; }
pid=%[2]s
# One that was just told to end may need a moment.
tries=0
while running; do
  [ $((tries += 1)) -le 200 ] || { echo "%[1]s is still running" >&2; exit 1; }
  sleep 0.1
done
%[3]s "$@" </dev/null >>%[4]s 2>&1 &
echo $! >"$pid"
tries=0
until %[5]s >/dev/null 2>&1; do
  running && [ $((tries += 1)) -le 600 ] || { echo "%[1]s did not become ready:" >&2; tail -n 5 %[4]s >&2; exit 1; }
  sleep 0.1
done
`, part.Name, quote(part.PIDPath()), quote(append([]string{part.Path}, part.Args...)...), quote(part.LogPath()), quote(ready...)), 0o700)
}

// killRestarted ends the parts that a script started, which are not this process's children.
func killRestarted(fleet *devfleet.Fleet) {
	for _, part := range fleet.Parts() {
		text, _ := os.ReadFile(part.PIDPath())
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil || pid == part.PID() {
			continue
		}
		// The ID may have passed to a stranger since.
		command, _ := exec.Command("ps", "-ww", "-o", "args=", "-p", strconv.Itoa(pid)).Output()
		if strings.HasPrefix(string(command), part.Path) && strings.Contains(string(command), fleet.Dir) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// quote joins words so that a shell reads them back unchanged.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plainWord.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
