package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
)

func TestAPIServerConfig(t *testing.T) {
	dir := t.TempDir()
	run := func(args ...string) (int, string) {
		var output bytes.Buffer
		code := Run(t.Context(), append([]string{"tls", "apiserver-config", "--out", dir}, args...), nil, &output, &output)
		return code, output.String()
	}
	const address = "--address=hook.ns.svc:9443"
	for want, args := range map[string][]string{
		"name a cluster, or give --address": nil,
		"is not HOST:PORT":                  {"--address=https://hook.ns.svc"},
		"it must be absolute":               {address, "--client-certificate=tls.crt", "--client-key=/tls.key"},
		"missing [client-key]":              {address, "--client-certificate=/tls.crt"},
	} {
		code, output := run(args...)
		assert.Equal(t, exitUnusable, code)
		assert.Contains(t, output, want)
	}
	written, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, written)

	code, output := run(address, "--address=[2001:db8::1]:443", "--install-dir=/etc/a: b")
	require.Equal(t, exitDone, code, output)
	kubeconfig, err := clientcmd.LoadFromFile(filepath.Join(dir, kubeconfigFile))
	require.NoError(t, err)
	assert.Contains(t, kubeconfig.AuthInfos, "[2001:db8::1]:443")
	assert.NotEmpty(t, kubeconfig.AuthInfos["hook.ns.svc:9443"].ClientKeyData)
	assert.NotContains(t, output, "PRIVATE KEY")
	info, err := os.Stat(filepath.Join(dir, kubeconfigFile))
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode().Perm())
	admission, err := os.ReadFile(filepath.Join(dir, admissionFile))
	require.NoError(t, err)
	assert.Contains(t, string(admission), "kubeConfigFile: '/etc/a: b/webhook.kubeconfig'")
}
