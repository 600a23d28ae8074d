//go:build node

package e2e

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/node"
)

// plainManifestsWork takes over the volume and the identity that the charts have left.
func (in *installation) plainManifestsWork(t *testing.T) {
	const (
		hub   = `sed 's|hub.example.com|` + hubService + `|; s|type: ClusterIP|&\n  clusterIP: ` + hubService + `|' deploy/manifests/hookfleet-hub.yaml`
		agent = `sed 's|hub.example.com|` + hubService + `|' deploy/manifests/hookfleet-agent.yaml`
	)
	in.run(t, "helm uninstall hookfleet-hub -n hookfleet-hub")
	// Helm's --wait can return early, and whatever is applied to an object that is still being deleted goes with it.
	eventually(t, func(c *assert.CollectT) {
		assert.Empty(c, in.run(t, "kubectl -n hookfleet-hub get statefulsets,services,pods -o name"))
		assert.Empty(c, in.run(t, "kubectl -n hookfleet-system get daemonsets,deployments,services,pods -o name"))
	})
	in.run(t, hub+` | kubectl apply -f -
		`+agent+` | kubectl apply -f -`)
	in.awaitEnforced(t)
	in.requireNothingForbidden(t)

	in.run(t, agent+` | kubectl delete -f -
		`+hub+` | kubectl delete --cascade=foreground -f -`)
	in.awaitNothingBlocks(t, "the manifests are deleted")
	in.run(t, "kubectl delete namespace hookfleet-system --timeout 2m")
}

func (in *installation) optionsWork(t *testing.T) {
	in.run(t, `cd `+in.Dir+`
		kubectl -n hookfleet-hub create secret generic etcd-client --from-file `+startEtcd(t)+`
		openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out hub.key
		kubectl -n hookfleet-hub create secret generic hookfleet-ca --from-file=hub.key`)
	in.run(t, `helm install hookfleet-hub `+hubChart+` -n hookfleet-hub --wait --timeout 3m \
			--set service.clusterIP=`+hubService+` --set 'advertise={`+hubService+`:7443}' \
			--set replicas=2 --set caSecret=hookfleet-ca --set 'etcd.endpoints={https://`+etcdAddress+`}' --set etcd.tlsSecret=etcd-client
		kubectl -n hookfleet-hub exec hookfleet-hub-0 -- hookfleet-hub recover-admin --data-dir /data/hub
		kubectl -n hookfleet-hub exec hookfleet-hub-0 -- hookfleet-hub admin-config --data-dir /data/hub >"$HUBCTL_CONFIG"`)
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, in.Hubctl(t.Context(), "", "status").Err()) })

	// The node has no DNS, so only the proxy can make sense of the hub's name.
	in.run(t, `kubectl create namespace hookfleet-system
		hubctl token create --cluster `+in.member.Name+` -o token |
			kubectl -n hookfleet-system create secret generic hookfleet-join --from-file=token=/dev/stdin
		helm install hookfleet `+agentChart+` -n hookfleet-system --wait --timeout 3m --set serve.drainSeconds=0 \
			--set 'hubs={`+proxiedHub+`}' --set proxy.url=`+startProxy(t)+` --set serve.hostNetwork=true`)
	in.awaitCluster(t, func(*assert.CollectT, *api.ClusterStatus) {})
	in.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
	require.NoError(t, deniesUnowned(t, in.member))
	require.Equal(t, node.Address, in.run(t, "kubectl -n hookfleet-system get pods -l hookfleet.dev/serve -o jsonpath='{..podIP}'"))

	// The new pod needs the old one's ports, and the hub's pods keep nothing.
	in.replaceHubPods(t)
	in.upgradeAgent(t, "--set allInOne=true")
	in.awaitEnforced(t)
	in.requireNothingForbidden(t)

	in.run(t, "kubectl delete namespace hookfleet-system --timeout 2m")
	require.Empty(t, in.run(t, "kubectl get validatingwebhookconfigurations -o name"), "a running agent removes its hooks with its namespace")
}

// replaceHubPods does its own waiting: kubectl's never ends if a pod of the same name is back before it starts to watch.
func (in *installation) replaceHubPods(t *testing.T) {
	const listUIDs = "kubectl -n hookfleet-hub get pods -o jsonpath='{.items[*].metadata.uid}'"
	old := strings.Fields(in.run(t, listUIDs))
	in.run(t, "kubectl -n hookfleet-hub delete pods --all --wait=false")
	eventually(t, func(c *assert.CollectT) {
		current := strings.Fields(in.run(t, listUIDs))
		assert.Len(c, current, len(old))
		for _, uid := range old {
			assert.NotContains(c, current, uid)
		}
	})
	in.run(t, "kubectl -n hookfleet-hub wait --for condition=Ready pods --all --timeout 2m")
}

const (
	etcdAddress = node.Address + ":2379"
	proxiedHub  = "hub.example.com:7443"
)

// startEtcd returns a folder with what a client needs.
func startEtcd(t *testing.T) string {
	ca := certs.NewCA(t)
	own := ca.Server(node.Address).Write(t, t.TempDir())
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.EnableGRPCGateway = t.TempDir(), true, false
	config.ListenClientUrls = []url.URL{{Scheme: "https", Host: etcdAddress}}
	config.AdvertiseClientUrls, config.ListenPeerUrls = config.ListenClientUrls, nil
	config.ClientTLSInfo = transport.TLSInfo{
		CertFile: filepath.Join(own, "tls.crt"), KeyFile: filepath.Join(own, "tls.key"), TrustedCAFile: filepath.Join(own, "ca.crt"), ClientCertAuth: true,
	}
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	server, err := embed.StartEtcd(config)
	require.NoError(t, err)
	t.Cleanup(server.Close)
	return ca.Client("hub").Write(t, t.TempDir())
}

// startProxy returns the URL of a proxy that leads to the hub and nowhere else.
func startProxy(t *testing.T) string {
	listener, err := net.Listen("tcp", node.Address+":0")
	require.NoError(t, err)
	proxy := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !assert.Equal(t, "CONNECT "+proxiedHub, r.Method+" "+r.Host) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		// A Service without pods may not answer at all.
		hub, err := net.DialTimeout("tcp", hubService+":7443", 2*time.Second)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer hub.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(hub, client)
			hub.Close()
		}()
		_, _ = io.Copy(client, hub)
	})}}
	proxy.Start()
	t.Cleanup(proxy.Close)
	return proxy.URL
}
