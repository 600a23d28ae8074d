package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/process"
)

// memoryCap limits a process to 512 MiB of writable memory, past which it dies.
const memoryCap = "ulimit -d 524288"

// underMemoryCap returns the arguments with which sh runs a program under the cap.
func underMemoryCap(command ...string) []string {
	return append([]string{"-c", memoryCap + ` && exec "$@"`, "sh"}, command...)
}

// bulkyPolicy returns a policy that compresses to about so many KiB.
func bulkyPolicy(name string, kib int) string {
	var text strings.Builder
	text.WriteString(fleetPolicy(name, everywhere+ownerRule))
	// The text has five bits of entropy a character.
	for range kib * 1024 * 8 / 5 / (26 * 30) {
		text.WriteString("      - {expression: 'true', message: ")
		for range 30 {
			text.WriteString(rand.Text())
		}
		text.WriteString("}\n")
	}
	return text.String()
}

func TestEachLimitIsRefusedQuicklyUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	member := f.Members[0]
	for _, p := range []*process.Process{member.Agent, f.Hub} {
		p.Stop()
		p.Path, p.Args = "sh", append(underMemoryCap(p.Path), p.Args...)
	}
	require.NoError(t, f.StartHub(t.Context()))
	require.NoError(t, member.StartAgent(t.Context()))
	f.setPolicy(t, bulkyPolicy("first", 400))
	f.setPolicy(t, bulkyPolicy("second", 400))
	before := f.hubctl(t, "audit-log", "-o", "json")

	dir := t.TempDir()
	file := func(name, text string) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		return filepath.Join(dir, name)
	}
	huge := file("huge.yaml", fleetPolicy("huge", everywhere))
	require.NoError(t, os.Truncate(huge, 4<<30))
	var documents, aliases strings.Builder
	for i := range 2001 {
		fmt.Fprintf(&documents, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: parameters-%d, namespace: default}}\n", i)
	}
	aliases.WriteString("a0: &a0 [x]\n")
	for i := range 40 {
		fmt.Fprintf(&aliases, "a%d: &a%[1]d [*a%[2]d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for path, want := range map[string]string{
		huge:        "8 MiB",
		"/dev/zero": "8 MiB",
		file("documents.yaml", fleetPolicy("many", everywhere)+documents.String()):                        "2,?000",
		file("deep.yaml", fleetPolicy("deep", " "+strings.Repeat("[", 1<<20))):                            "depth|nest",
		file("nested.yaml", fleetPolicy("nested", " "+strings.Repeat("[", 101)+strings.Repeat("]", 101))): "100",
		file("aliases.yaml", fleetPolicy("aliases", everywhere)+aliases.String()):                         "alias",
		file("incompressible.yaml", bulkyPolicy("incompressible", 600)):                                   "512 KiB",
		file("one-too-many.yaml", bulkyPolicy("third", 200)):                                              "900 KiB",
	} {
		cmd := f.HubctlCommand(t.Context(), "set-policy", "-f", path)
		capped := exec.CommandContext(t.Context(), "sh", underMemoryCap(cmd.Args...)...)
		capped.Env = cmd.Env
		output, _ := capped.CombinedOutput() // The exit code is checked below.
		message := strings.ReplaceAll(string(output), path, "FILE")
		assert.Equal(t, 2, capped.ProcessState.ExitCode(), path)
		assert.Regexp(t, "(?m)^hubctl: .*("+want+")", message[:min(len(message), 1000)], path)
		assert.Less(t, capped.ProcessState.UserTime(), 10*time.Second, path)
	}

	// The hub does not rely on hubctl.
	config, err := hubclient.LoadConfig(f.ConfigPath())
	require.NoError(t, err)
	conn, err := config.Dial()
	require.NoError(t, err)
	defer conn.Close()
	for size, want := range map[int]codes.Code{9 << 20: codes.InvalidArgument, 65 << 20: codes.ResourceExhausted} {
		oversized := &api.Policy{Name: strings.Repeat("x", size)}
		_, err := api.NewAdminServiceClient(conn).SetPolicies(t.Context(), &api.SetPoliciesRequest{Changes: []*api.PolicyChange{{Policy: oversized}}})
		assert.Equal(t, want, status.Code(err))
	}
	assert.Equal(t, before, f.hubctl(t, "audit-log", "-o", "json"), "nothing was stored")

	// An endless review is cut off at the limit.
	zeros, err := os.Open("/dev/zero")
	require.NoError(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "https://"+member.WebhookAddress+names.PathAll, zeros)
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	webhook := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true, DisableKeepAlives: true}
	response, err := webhook.RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusRequestEntityTooLarge, response.StatusCode)
	assert.NoError(t, deniesUnowned(t, member))
}
