package main

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

func TestExampleFollowsThePublishedPolicy(t *testing.T) {
	cluster, ca, dir := kube.StartForTest(t, kube.Options{}), certs.NewCA(t), t.TempDir()
	kubeconfig, client := filepath.Join(dir, "kubeconfig"), kube.Client(cluster.Admin).CoreV1()
	require.NoError(t, kube.WriteKubeconfig(cluster.Admin, kubeconfig))
	ca.Server("127.0.0.1").Write(t, dir)

	start := func(flags ...string) (address string) {
		require.NoError(t, process.Reserve(&address))
		host, port, _ := net.SplitHostPort(address)
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			done <- run(ctx, append(flags, "--kubeconfig", kubeconfig, "--cert-dir", dir, "--host", host, "--port", port))
		}()
		t.Cleanup(func() {
			stop()
			assert.NoError(t, <-done)
		})
		await(t, address, tls.VersionTLS13, certs.Pair{}, true)
		return address
	}
	plain, strict := start(), start("--client-auth", "--tls-min-version=VersionTLS13")
	await(t, plain, tls.VersionTLS12, certs.Pair{}, true)
	await(t, strict, tls.VersionTLS12, certs.Pair{}, false)

	_, err := client.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: names.DefaultNamespace}}, metav1.CreateOptions{})
	require.NoError(t, err)
	published := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: names.TLSConfigMap}}
	published.Data, err = tlspolicy.Publish(&api.TLS{MinVersion: "VersionTLS13", ClientAuth: &api.ClientAuth{Mode: "Require", CaBundle: ca.PEM}})
	require.NoError(t, err)
	_, err = client.ConfigMaps(names.DefaultNamespace).Create(t.Context(), published, metav1.CreateOptions{})
	require.NoError(t, err)
	await(t, plain, tls.VersionTLS12, certs.Pair{}, false)
	await(t, plain, tls.VersionTLS13, certs.Pair{}, true)
	await(t, strict, tls.VersionTLS13, certs.Pair{}, false)
	await(t, strict, tls.VersionTLS13, ca.Client("api"), true)

	published.Data, err = tlspolicy.Publish(&api.TLS{MinVersion: "VersionTLS12"})
	require.NoError(t, err)
	_, err = client.ConfigMaps(names.DefaultNamespace).Update(t.Context(), published, metav1.UpdateOptions{})
	require.NoError(t, err)
	await(t, plain, tls.VersionTLS12, certs.Pair{}, true)
	await(t, strict, tls.VersionTLS13, certs.Pair{}, true)
	await(t, strict, tls.VersionTLS12, certs.Pair{}, false)
}

// await waits until a review over a new connection is served, or is not.
func await(t *testing.T, address string, version uint16, pair certs.Pair, served bool) {
	t.Helper()
	config := pair.Caller()
	config.MaxVersion = version
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		response, err := client.Post("https://"+address+"/validate", "application/json", strings.NewReader(`{"request": {"uid": "1"}}`))
		if err == nil {
			assert.Equal(c, http.StatusOK, response.StatusCode)
			assert.NoError(c, response.Body.Close())
		}
		assert.Equal(c, served, err == nil, err)
	}, time.Minute, 20*time.Millisecond)
}
