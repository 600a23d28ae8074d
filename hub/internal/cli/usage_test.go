package cli_test

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"hookfleet.dev/hookfleet/hub/internal/cli"
)

func TestMistakesOnTheCommandLineSayWhatToDo(t *testing.T) {
	for line, want := range map[string]string{
		"stauts":                      "unknown command \"stauts\"; did you mean `hubctl status`?\nSee `hubctl --help`\n",
		"get polices":                 "did you mean `hubctl get policies`?",
		"apply -f policy.yaml":        "unknown command \"apply\"; did you mean `hubctl set-policy`?",
		"backup usage_test.go":        "usage_test.go exists and is not a backup",
		"get pods":                    "`hubctl get` takes clusters or policies",
		"completion csh":              "did you mean `hubctl completion",
		"history":                     "an argument is missing\nUsage: hubctl history NAME [flags]\nSee `hubctl history --help`\n",
		"history a b c":               `unexpected argument "b"`,
		"cluster label member-1":      "an argument is missing",
		"check pod.yaml":              "unexpected argument \"pod.yaml\"\nUsage: hubctl check -p POLICY -f OBJECTS",
		"check":                       "give --filename and --policy\n",
		"status --wide":               "unknown flag: --wide\nUsage: hubctl status [flags]\nSee `hubctl status --help`\n",
		"break-glass --end":           "give --cluster, --clusters, --all-clusters or --kubeconfig\n",
		"rollback a --timeout 1m":     "--timeout goes with --wait",
		"set-policy --dry-run --wait": "--dry-run and --wait do not go together\n",
		"status":                      "no hub: give --config FILE or set HUBCTL_CONFIG",
	} {
		code, stdout, stderr := runOffline(t, "", strings.Fields(line)...)
		assert.Equal(t, 2, code, line)
		assert.Empty(t, stdout, line)
		assert.Contains(t, stderr, want, line)
	}
}

func TestHelpAndCompletionNeedNoHub(t *testing.T) {
	for line, want := range map[string]string{
		"":                                  "Change the fleet:",
		"get":                               "policies",
		"help rollout pause":                "hubctl rollout pause NAME",
		"completion bash":                   "__start_hubctl",
		"__complete roll":                   "rollback",
		"__complete denials --action D":     "Deny",
		"__complete get clusters --state S": "Stale",
	} {
		code, stdout, stderr := runOffline(t, "", append([]string{}, strings.Fields(line)...)...)
		assert.Zero(t, code, "%s: %s", line, stderr)
		assert.Contains(t, stdout, want, line)
	}
}

func TestInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	stdin, typist := io.Pipe()
	go func() {
		_, _ = typist.Write([]byte("kind:")) // It returns once the command reads.
		interrupt()
	}()
	var stderr bytes.Buffer
	assert.Equal(t, 2, cli.Run(ctx, []string{"check", "-p", checkedPolicy, "-f", "-"}, stdin, io.Discard, &stderr))
	assert.Equal(t, "hubctl: interrupted\n", stderr.String())
	assert.NoError(t, typist.Close())
}
