package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/test/process"
)

// terminal is a user's shell beside a run of the devfleet command.
type terminal struct {
	// dir stands for the checkout, with the fleet in .demo.
	dir      string
	devfleet *process.Process
}

func (s *terminal) path(name string) string { return filepath.Join(s.dir, ".demo", name) }

// start runs devfleet until it says that it is ready, and returns what it printed.
func (s *terminal) start(t *testing.T, flags ...string) string {
	s.devfleet = &process.Process{Name: "devfleet", Dir: t.TempDir(), Path: filepath.Join(bin, "devfleet"), Args: append(flags, "--dir", s.path(""))}
	require.NoError(t, s.devfleet.Start())
	t.Cleanup(s.devfleet.Stop)
	require.Eventually(t, func() bool { return !s.devfleet.Running() || strings.Contains(s.devfleet.Log(), "\nready") }, 2*patience, patience/1000)
	require.True(t, s.devfleet.Running(), s.devfleet.Log())
	return s.devfleet.Log()
}

// stop signals devfleet, and expects it to leave no process behind.
func (s *terminal) stop(t *testing.T, signal syscall.Signal) {
	s.devfleet.Signal(signal)
	eventually(t, func(c *assert.CollectT) {
		processes, err := exec.CommandContext(t.Context(), "ps", "-Aww", "-o", "args=").Output()
		require.NoError(c, err)
		require.NotContains(c, string(processes), s.path(""))
		require.False(c, s.devfleet.Running())
	})
	assert.NotContains(t, s.devfleet.Log(), "devfleet:")
}

// enter runs one line. It must succeed unless its comment starts with "denied".
func (s *terminal) enter(t require.TestingT, line string) string {
	cmd := exec.Command("sh", "-c", ". .demo/env\n"+line)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "KUBECACHEDIR="+filepath.Join(s.dir, "cache"))
	output, err := cmd.CombinedOutput()
	if strings.Contains(line, "# denied") {
		require.Error(t, err, "%s\n%s", line, output)
		require.Regexp(t, "denied|failed calling webhook", string(output), line)
	} else {
		require.NoError(t, err, "%s\n%s", line, output)
	}
	return string(output)
}

// follow runs the commands of a page between two of its headings. Its YAML examples add up to one file.
func (s *terminal) follow(t *testing.T, page, from, to, file string) {
	text, err := os.ReadFile(filepath.Join(bin, "..", page))
	require.NoError(t, err)
	_, part, found := strings.Cut(string(text), from)
	part, _, ended := strings.Cut(part, to)
	require.True(t, found && ended, "%s has no part from %q to %q", page, from, to)
	examples := ""
	for _, block := range regexp.MustCompile("(?ms)^```(sh|yaml)\n(.*?)^```").FindAllStringSubmatch(part, -1) {
		if block[1] == "yaml" {
			examples += regexp.MustCompile(`soak: \w+`).ReplaceAllString(block[2], "soak: 1s")
			require.NoError(t, os.WriteFile(filepath.Join(s.dir, file), []byte(examples), 0o600))
			continue
		}
		for line := range strings.Lines(block[2]) {
			// It runs until it is interrupted, and the demo has started one.
			if !strings.HasPrefix(line, "hubctl dashboard") {
				s.enter(t, line)
			}
		}
	}
}

func (s *terminal) pid(t *testing.T, part string) int {
	text, err := os.ReadFile(s.path(part + ".pid"))
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	require.NoError(t, err)
	return pid
}

func TestTheDemoAndTheManualWorkAsTyped(t *testing.T) {
	t.Parallel()
	s := &terminal{dir: filepath.Join(t.TempDir(), "it's a checkout")}
	printed := s.start(t, "--members", "2", "--demo")
	assert.Regexp(t, `(?s)is enforced on 2 of 2 clusters.*policy "baseline", rule "baseline-pods".*pod/web created.*http://127\.0\.0\.1:`, printed)
	assert.Regexp(t, `member-1 +Enforced .* env=dev,ring=canary\nmember-2 +Enforced .* env=dev\n`, printed)
	for _, name := range []string{"hubctl.yaml", "hub.pid", "hub.sh", "agent-2.pid", "agent-2.sh", "member-2.admin.kubeconfig", "member-2.dev.kubeconfig"} {
		assert.FileExists(t, s.path(name))
	}
	assert.Equal(t, `dev ["all-rights","system:authenticated"]`, s.enter(t, `kubectl auth whoami -o jsonpath='{.status.userInfo.username} {.status.userInfo.groups}'`))
	s.enter(t, "kubectl --kubeconfig .demo/member-1.admin.kubeconfig -n kube-system create configmap theirs")

	second, err := exec.CommandContext(t.Context(), s.devfleet.Path, "--dir", s.path("")).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(second), "another devfleet seems to run")

	t.Run("the README", func(t *testing.T) {
		s.follow(t, "README.md", "While the demo runs", "## Limits", "")
	})

	t.Run("getting started", func(t *testing.T) {
		s.enter(t, "hubctl cluster label member-1 env=prod && hubctl cluster label member-2 env=prod")
		s.follow(t, "docs/getting-started.md", "## Write and test a policy", "## Uninstall", "owners.yaml")
		assert.Regexp(t, `(?m)^1 +Stable`, s.enter(t, "hubctl history owners"))
		assert.Regexp(t, `(?s)left out 1 unchanged policy.*owners selects 2 clusters`, s.enter(t, "hubctl plan -f owners.yaml -f .demo/baseline.yaml"))
	})

	t.Run("break-glass", func(t *testing.T) {
		assert.Contains(t, s.enter(t, "! hubctl break-glass --cluster member-1,membre-2 --for 1h --reason outage"), `no cluster named "membre-2"`)
		s.enter(t, "hubctl break-glass --cluster member-1 --for 1h --reason outage --wait")
		s.enter(t, "kubectl run during --image=example.com/app:1 --privileged")
		s.enter(t, "hubctl break-glass --cluster member-1 --end --wait")
		s.enter(t, "kubectl run after --image=example.com/app:1 --privileged # denied")
	})

	t.Run("what the demo suggests", func(t *testing.T) {
		_, next, _ := strings.Cut(printed, "Try next, in another terminal:\n")
		next, _, _ = strings.Cut(next, "\n\n")
		require.Contains(t, next, "agent-1.sh")
		killed := s.pid(t, "agent-1")
		for line := range strings.Lines(next) {
			// The restarted agent serves before it has reached the hub, which plan needs.
			eventually(t, func(c *assert.CollectT) { s.enter(c, line) })
		}
		assert.NotEqual(t, killed, s.pid(t, "agent-1"))
	})

	t.Run("it outlives a killed hub", func(t *testing.T) {
		require.NoError(t, syscall.Kill(s.pid(t, "hub"), syscall.SIGKILL))
		assert.Contains(t, s.enter(t, ".demo/hub.sh && hubctl get policies"), "baseline")
		assert.True(t, s.devfleet.Running())
	})
	s.stop(t, syscall.SIGINT)

	t.Run("a second run starts afresh", func(t *testing.T) {
		s.start(t, "--members", "1", "--empty")
		assert.Contains(t, s.enter(t, "hubctl status"), "No policies yet")
		assert.NoFileExists(t, s.path("agent-2.sh"))
		s.stop(t, syscall.SIGTERM)
	})
}
