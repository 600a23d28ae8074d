package main

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func parse(t *testing.T, args string) (*options, error) {
	t.Setenv("POD_NAME", "")
	t.Setenv("POD_UID", "")
	o, flags := &options{}, pflag.NewFlagSet("", pflag.ContinueOnError)
	o.addFlags(flags)
	require.NoError(t, flags.Parse(strings.Fields(args)))
	return o, o.complete(flags)
}

func TestTheWebhooksAddressesFollowFromOneFlag(t *testing.T) {
	for args, want := range map[string][]any{
		"--webhook-url https://127.0.0.1:9000/":            {"127.0.0.1", int32(9000), "127.0.0.1:9000"},
		"--webhook-url https://hook.example.com":           {"hook.example.com", int32(443), ":443"},
		"--webhook-url https://[::1]:9000 --listen :1":     {"::1", int32(9000), ":1"},
		"--webhook-service hookfleet":                      {"hookfleet.hookfleet-system.svc", int32(443), ":9443"},
		"--webhook-service hook:8443 --namespace policies": {"hook.policies.svc", int32(8443), ":9443"},
	} {
		o, err := parse(t, "--hub hub.example.com:7443 "+args)
		require.NoError(t, err, args)
		assert.Equal(t, want, []any{o.webhookHost, o.webhookPort, o.listen}, args)
	}
}

func TestBadFlagsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"":                                      "--hub is required",
		"--hub h:1":                             "exactly one of --webhook-service and --webhook-url",
		"--roles both":                          `--roles: "both"`,
		"--webhook-url http://127.0.0.1:1":      "https://HOST[:PORT]",
		"--webhook-url https://127.0.0.1:1/x":   "https://HOST[:PORT]",
		"--webhook-service hook:https":          `--webhook-service: "https" is not a port`,
		"--critical-namespaces calico-*":        `--critical-namespaces: "calico-*"`,
		"--owner-cluster-role agent":            `must start with "hookfleet"`,
		"--roles serve --tls-min-version=TLS10": "--tls-min-version",
	} {
		_, err := parse(t, args)
		assert.ErrorContains(t, err, want, args)
	}
}

func TestAProcessKeepsItsNameAcrossARestartAndSharesItWithNoOther(t *testing.T) {
	name := func(args string) string {
		o, err := parse(t, "--hub h:1 --webhook-service hookfleet "+args)
		require.NoError(t, err)
		return o.process.Name
	}
	first, restarted := name("--listen :1"), name("--listen :1")
	assert.Equal(t, first, restarted)
	assert.NotEqual(t, first, name("--listen :2"))
	first, second := name("--roles sync"), name("--roles sync")
	assert.NotEqual(t, first, second)
}
