package e2e

import (
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/devfleet"
)

func TestPolicyReachesExactlyTheClustersItSelects(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	// No retries: the answers must be right the moment that --wait returns.
	requireEnforcedOn := func(want ...bool) {
		t.Helper()
		for i, member := range f.Members {
			if want[i] {
				require.NoError(t, deniesUnowned(t, member))
				require.NoError(t, writeOwned(t, member))
			} else {
				require.NoError(t, writeConfigMap(t, member.Dev, "default", nil), member.Name)
			}
		}
	}
	f.hubctl(t, "cluster", "label", "member-1", "env=prod")
	f.hubctl(t, "cluster", "label", "member-2", "env=prod")

	f.setPolicy(t, fleetPolicy("owners", "\n  clusters: {matchLabels: {env: prod}}"+ownerRule))
	requireEnforcedOn(true, true, false)
	assert.Regexp(t, `owners +1 +env=prod +2/2`, f.hubctl(t, "get", "policies"))
	assert.Contains(t, f.hubctl(t, "status"), "3 clusters: 3 Enforced")
	assert.ErrorContains(t, writeConfigMap(t, f.Members[0].Dev, "default", nil), `policy "owners", rule "owner-label": needs an owner label`)

	f.hubctl(t, "cluster", "label", "member-2", "env=dev", "--wait")
	f.hubctl(t, "cluster", "label", "member-3", "env=prod", "--wait")
	requireEnforcedOn(true, false, true)

	f.setPolicy(t, fleetPolicy("owners", "\n  clusters: {matchLabels: {env: dev}}"+ownerRule))
	requireEnforcedOn(false, true, false)

	f.hubctl(t, "delete-policy", "owners", "--wait")
	requireEnforcedOn(false, false, false)
}

func TestOneMember(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	member := f.Members[0]
	addNamespace(t, member, "platform-dns", nil)
	f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule+`
  - name: platform
    protect: {namespaces: ["platform-*"]}`))

	for _, step := range []struct {
		name string
		run  func(*testing.T, fleet, *devfleet.Member)
	}{
		{"protect holds with the agent dead", protectHoldsWithTheAgentDead},
		{"the TLS minimum rises under load", tlsMinimumRisesUnderLoad},
		{"standard documents are enforced as they are", standardDocumentsAreEnforced},
		{"a restarted agent enforces with the hub dead", restartedAgentEnforcesWithoutHub},
		{"a killed hub keeps what it acknowledged", killedHubKeepsAcknowledgedPolicy},
		{"the webhook configuration is repaired", registrationIsRepaired},
		{"a bad policy is refused and changes nothing", badPolicyChangesNothing},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, f, member) }) {
			return
		}
		awaitState(t, member, api.State_STATE_ENFORCED)
	}
}

func protectHoldsWithTheAgentDead(t *testing.T, f fleet, member *devfleet.Member) {
	err := writeConfigMap(t, member.Dev, "platform-dns", nil)
	require.ErrorContains(t, err, `policy "owners", rule "platform"`)
	require.ErrorContains(t, err, "platform-dns")
	require.NoError(t, writeConfigMap(t, member.Admin, "platform-dns", nil))

	member.Agent.Kill()
	require.ErrorContains(t, writeConfigMap(t, member.Dev, "platform-dns", nil), "failed calling webhook")
	require.NoError(t, writeConfigMap(t, member.Admin, "platform-dns", nil))
	awaitState(t, member, api.State_STATE_STALE)

	waited := f.Hubctl(t.Context(), "", "rollout", "status", "owners", "--wait", "--timeout", "200ms")
	assert.Equal(t, 1, waited.Code, "a dead agent must not count as enforced")
	assert.Contains(t, waited.Stdout, "member-1: Stale")
	require.NoError(t, member.StartAgent(t.Context()))
}

// handshakeAt connects to the webhook with exactly one version of TLS.
func handshakeAt(member *devfleet.Member, version uint16) error {
	conn, err := tls.Dial("tcp", member.WebhookAddress, &tls.Config{MinVersion: version, MaxVersion: version, InsecureSkipVerify: true})
	if err != nil {
		return err
	}
	return conn.Close()
}

func tlsMinimumRisesUnderLoad(t *testing.T, f fleet, member *devfleet.Member) {
	require.ErrorContains(t, handshakeAt(member, tls.VersionTLS11), "remote error: tls: protocol version not supported")
	require.NoError(t, handshakeAt(member, tls.VersionTLS12))
	writes := steadyWrites(t, member)

	f.setPolicy(t, fleetPolicy("modern-tls", everywhere+"\n  tls: {minVersion: VersionTLS13}"))
	require.ErrorContains(t, handshakeAt(member, tls.VersionTLS12), "remote error: tls: protocol version not supported")
	require.NoError(t, handshakeAt(member, tls.VersionTLS13))
	writes.await(20)

	f.hubctl(t, "delete-policy", "modern-tls", "--wait")
	require.NoError(t, handshakeAt(member, tls.VersionTLS12))
	writes.requireNoFailure()
	require.True(t, member.Agent.Running(), "the agent must not have restarted")
}

func standardDocumentsAreEnforced(t *testing.T, f fleet, member *devfleet.Member) {
	f.hubctl(t, "set-policy", "replicas", "-f", "testdata/replica-limit.yaml", "--all-clusters", "--wait")

	create := func(name, replicas string) (string, error) {
		return runKubectl(t, member, "dev", "create", "deployment", name, "--image=example.com/app:1", "--replicas="+replicas)
	}
	output, err := create("large", "6")
	require.Error(t, err)
	require.Contains(t, output, "spec.replicas is 6: ask for at most 5")
	output, err = create("small", "5")
	require.NoError(t, err, output)
}

func restartedAgentEnforcesWithoutHub(t *testing.T, f fleet, member *devfleet.Member) {
	f.Hub.Kill()
	member.Agent.Kill()
	require.NoError(t, member.Agent.Start())
	for deadline := time.Now().Add(patience); ; {
		err := writeConfigMap(t, member.Dev, "default", nil)
		require.Error(t, err, "a violation was admitted while the agent started")
		if !strings.Contains(err.Error(), "failed calling webhook") {
			require.ErrorContains(t, err, "needs an owner label", "the agent's first answer")
			break
		}
		require.True(t, time.Now().Before(deadline), "the agent never answered: %v", err)
	}
	require.NoError(t, writeOwned(t, member))

	noHub := f.Hubctl(t.Context(), "", "status")
	assert.Equal(t, 2, noHub.Code)
	assert.Contains(t, noHub.Stderr, "the hub is not answering")
	require.NoError(t, f.StartHub(t.Context()))
}

func killedHubKeepsAcknowledgedPolicy(t *testing.T, f fleet, _ *devfleet.Member) {
	require.NoError(t, f.trySetPolicy(t, fleetPolicy("last-words", everywhere+"\n  tls: {minVersion: VersionTLS12}")).Err())
	f.Hub.Kill()
	require.NoError(t, f.StartHub(t.Context()))
	require.Contains(t, f.hubctl(t, "get", "policies", "last-words", "-o", "yaml"), "minVersion: VersionTLS12")
	f.hubctl(t, "rollout", "status", "last-words", "--wait")
}

func registrationIsRepaired(t *testing.T, _ fleet, member *devfleet.Member) {
	configurations := member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	get := func() (*admissionregistrationv1.ValidatingWebhookConfiguration, error) {
		return configurations.Get(t.Context(), names.WebhookConfiguration, metav1.GetOptions{})
	}
	want, err := get()
	require.NoError(t, err)
	edit := func(change func(*admissionregistrationv1.ValidatingWebhookConfiguration)) func() error {
		return func() error {
			edited, err := get()
			if err == nil {
				change(edited)
				_, err = configurations.Update(t.Context(), edited, metav1.UpdateOptions{})
			}
			return err
		}
	}
	for name, tamper := range map[string]func() error{
		"deleted": func() error { return configurations.Delete(t.Context(), want.Name, metav1.DeleteOptions{}) },
		"emptied": edit(func(c *admissionregistrationv1.ValidatingWebhookConfiguration) { c.Webhooks = nil }),
		"made to fail open": edit(func(c *admissionregistrationv1.ValidatingWebhookConfiguration) {
			for i := range c.Webhooks {
				c.Webhooks[i].FailurePolicy = new(admissionregistrationv1.Ignore)
			}
		}),
		"given a foreign hook": edit(func(c *admissionregistrationv1.ValidatingWebhookConfiguration) {
			foreign := c.Webhooks[0]
			foreign.Name = "foreign.example.com"
			c.Webhooks = append(c.Webhooks, foreign)
		}),
	} {
		require.NoError(t, tamper(), name)
		tampered := time.Now()
		// Well under any periodic pass, so only the watch can have done it; the log has the real figure.
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			got, err := get()
			require.NoError(c, err)
			require.Equal(c, want.Webhooks, got.Webhooks)
		}, 5*time.Second, 5*time.Millisecond, name)
		t.Logf("%s: back after %s", name, time.Since(tampered).Round(time.Millisecond))
	}
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, deniesUnowned(t, member)) })
}

func badPolicyChangesNothing(t *testing.T, f fleet, member *devfleet.Member) {
	before := f.hubctl(t, "history", "owners", "-o", "json")
	for _, bad := range []struct{ name, spec, line, field string }{
		{"syntax", "\n  tls: {minVersion: [", "6", ""},
		{"unknown-field", "\n  tls:\n    minVerison: VersionTLS13", "7", "spec.tls.minVerison"},
		{"cipher", "\n  tls:\n    cipherSuites:\n    - TLS_MADE_UP", "8", "spec.tls.cipherSuites[0]"},
		{"cel", strings.Replace(ownerRule, "&&", "&& &&", 1), "14", "spec.guardRails[0].validate.validations[0].expression"},
	} {
		file := filepath.Join(t.TempDir(), bad.name+".yaml")
		require.NoError(t, os.WriteFile(file, []byte(fleetPolicy("owners", everywhere+bad.spec)), 0o600))
		result := f.Hubctl(t.Context(), "", "set-policy", "-f", file)
		assert.Equal(t, 2, result.Code, bad.name)
		assert.Contains(t, result.Stderr, file+":"+bad.line)
		assert.Contains(t, result.Stderr, bad.field)
	}
	require.Equal(t, before, f.hubctl(t, "history", "owners", "-o", "json"))
	require.NoError(t, errors.Join(deniesUnowned(t, member), writeOwned(t, member)))
}
