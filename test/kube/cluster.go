// Package kube runs real Kubernetes API servers on loopback. They bring no nodes and no controllers.
package kube

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/keyutil"

	"hookfleet.dev/hookfleet/test/etcd"
	"hookfleet.dev/hookfleet/test/process"
)

// Options are the choices that a caller has. The zero value is fine.
type Options struct {
	// Flags are added to kube-apiserver's, and override them.
	Flags []string
	// EtcdURL names an etcd to share. Without it the cluster runs its own.
	EtcdURL string
	// NodeAddress is an address of this machine at which pods reach the API server. Whoever gives it also runs
	// the controller manager.
	NodeAddress string
}

// Cluster is one API server.
type Cluster struct {
	// Admin is in system:masters. Dev and Agent have every right by RBAC, and are in no administrators' group.
	Admin, Dev, Agent *rest.Config
	APIServer         *process.Process
	// SigningKeyFile holds the key of service account tokens.
	SigningKeyFile string

	etcd *etcd.Server
}

// Start runs an API server, with its files in dir, and waits until it is ready.
func Start(ctx context.Context, dir string, options Options) (*Cluster, error) {
	c := &Cluster{}
	if err := c.start(ctx, dir, options); err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// StartForTest runs an API server until the test ends.
func StartForTest(t testing.TB, options Options) *Cluster {
	t.Helper()
	c, err := Start(t.Context(), t.TempDir(), options)
	require.NoError(t, err)
	t.Cleanup(c.Stop)
	return c
}

func (c *Cluster) start(ctx context.Context, dir string, options Options) error {
	binary, err := Binary("kube-apiserver")
	if err != nil {
		return err
	}
	address, err := process.FreeAddress()
	if err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(address)
	if host = cmp.Or(options.NodeAddress, host); options.NodeAddress == "" {
		// Loopback is not a valid endpoint, and no controller makes the default service accounts.
		options.Flags = append([]string{"--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount"}, options.Flags...)
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	keyFile, tokenFile := filepath.Join(dir, "service-accounts.key"), filepath.Join(dir, "tokens.csv")
	c.SigningKeyFile = keyFile
	if err := keyutil.WriteKey(keyFile, signingKey); err != nil {
		return err
	}
	// The API server makes its own certificate in --cert-dir.
	if err := os.WriteFile(tokenFile, c.makeUsers("https://"+net.JoinHostPort(host, port), filepath.Join(dir, "apiserver.crt")), 0o600); err != nil {
		return err
	}
	if options.EtcdURL == "" {
		if c.etcd, err = etcd.Start(filepath.Join(dir, "etcd")); err != nil {
			return err
		}
		options.EtcdURL = c.etcd.URL
	}

	c.APIServer = &process.Process{Name: "kube-apiserver", Dir: dir, Path: binary, Args: append([]string{
		"--bind-address=" + host, "--advertise-address=" + host, "--secure-port=" + port, "--cert-dir=" + dir,
		"--etcd-servers=" + options.EtcdURL, "--etcd-prefix=/" + port,
		"--authorization-mode=Node,RBAC", "--token-auth-file=" + tokenFile,
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + keyFile, "--service-account-signing-key-file=" + keyFile,
		"--service-cluster-ip-range=10.96.0.0/16", "--allow-privileged",
	}, options.Flags...)}
	if err := c.Restart(ctx); err != nil {
		return err
	}
	return c.grantUsers(ctx)
}

// Restart kills the API server if it runs, starts it with any further flags, and waits until it is ready.
func (c *Cluster) Restart(ctx context.Context, flags ...string) error {
	c.APIServer.Kill()
	c.APIServer.Args = append(c.APIServer.Args, flags...)
	if err := c.APIServer.Start(); err != nil {
		return err
	}
	return c.APIServer.WaitUntil(ctx, c.ready)
}

func (c *Cluster) ready(ctx context.Context) error {
	client, err := kubernetes.NewForConfig(c.Admin)
	if err != nil {
		return err
	}
	if err := client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
		return err
	}
	// The built-in namespaces are made in the background.
	_, errDefault := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	_, errSystem := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	return errors.Join(errDefault, errSystem)
}

// Stop ends the API server, and its etcd if it has its own.
func (c *Cluster) Stop() {
	if c.APIServer != nil {
		c.APIServer.Kill()
	}
	if c.etcd != nil {
		c.etcd.Stop()
		c.etcd = nil
	}
}
