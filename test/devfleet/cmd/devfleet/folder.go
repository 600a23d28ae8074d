package main

import (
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
	"hookfleet.dev/hookfleet/test/process"
)

// fleetFile matches the names that a fleet writes into its folder.
var fleetFile = regexp.MustCompile(`^(hub|hubctl\.yaml|members-etcd|member-\d+(\.\w+\.kubeconfig)?|(hub|agent-\d+)\.(log|pid|sh))$`)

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
func writeHandles(fleet *devfleet.Fleet) error {
	config, err := os.ReadFile(fleet.ConfigPath())
	if err != nil {
		return err
	}
	for _, part := range fleet.Parts() {
		if err := os.WriteFile(filepath.Join(fleet.Dir, part.Name+".sh"), restartScript(part), 0o700); err != nil {
			return err
		}
	}
	return os.WriteFile(configPath(fleet), config, 0o600)
}

func restartScript(part *process.Process) []byte {
	return fmt.Appendf(nil, `#!/bin/sh
# Starts %[1]s again in the background, with any further flags that you give.
pid=%[2]s
# One that was just told to end may need a moment.
tries=0
while ps -o stat= -p "$(cat "$pid")" | grep -qv Z; do
  [ $((tries += 1)) -le 200 ] || { echo "%[1]s is still running" >&2; exit 1; }
  sleep 0.1
done
%[3]s "$@" </dev/null >>%[4]s 2>&1 &
echo $! >"$pid"
`, part.Name, quote(part.PIDPath()), quote(append([]string{part.Path}, part.Args...)...), quote(part.LogPath()))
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
