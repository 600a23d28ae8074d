package cli

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	clientcmdv1 "k8s.io/client-go/tools/clientcmd/api/v1"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/atomicfile"
	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	admissionFile  = "admission.yaml"
	kubeconfigFile = "webhook.kubeconfig"
	clientCAFile   = "client-ca.crt"

	apiServerClientName     = "kube-apiserver"
	apiServerClientLifetime = 2 * 365 * 24 * time.Hour
)

// apiServerConfig is what the files are made from.
type apiServerConfig struct {
	addresses        []string
	out, installDir  string
	certificate, key string
}

func newAPIServerConfigCommand(a *app) *cobra.Command {
	var config apiServerConfig
	cmd := &cobra.Command{
		Use:   "apiserver-config [CLUSTER]",
		Short: "Write the files that make an API server present a client certificate",
		Long: `Writes the AdmissionConfiguration and the kubeconfig with which a cluster's API servers present a client
certificate to its webhook, as tls.clientAuth needs. The webhook's address comes from the hub.

Name a certificate and key that the API servers already have, or leave both out to get a new certificate inside
the kubeconfig, and the CA for the policy beside it. No existing file is overwritten.`,
		Example: `  # A new certificate, for files that will be copied to the control plane
  hubctl tls apiserver-config member-1 --out member-1-tls --install-dir /etc/kubernetes/hookfleet

  # A certificate that the API servers have, without asking the hub
  hubctl tls apiserver-config --address hookfleet.hookfleet-system.svc:443 --out member-1-tls \
    --client-certificate /etc/kubernetes/pki/webhook-client.crt --client-key /etc/kubernetes/pki/webhook-client.key`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeCluster(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				address, err := a.webhookAddress(cmd.Context(), args[0])
				if err != nil {
					return err
				}
				config.addresses = append(config.addresses, address)
			}
			if err := config.complete(); err != nil {
				return err
			}
			files, err := config.files(a.now())
			if err != nil {
				return err
			}
			if err := writeNewFiles(config.out, files); err != nil {
				return err
			}
			a.explainAPIServerConfig(config, files)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&config.out, "out", ".", "folder to write to")
	flags.StringVar(&config.installDir, "install-dir", "", "folder in which the API servers will find the files (default that of --out)")
	flags.StringSliceVar(&config.addresses, "address", nil, "HOST:PORT of a further webhook to present the certificate to; SERVICE.NAMESPACE.svc:PORT for a Service")
	flags.StringVar(&config.certificate, "client-certificate", "", "path of the client certificate on the API servers")
	flags.StringVar(&config.key, "client-key", "", "path of its key on the API servers")
	cmd.MarkFlagsRequiredTogether("client-certificate", "client-key")
	_ = cmd.MarkFlagDirname("out")
	return cmd
}

func (a *app) webhookAddress(ctx context.Context, cluster string) (string, error) {
	h, err := a.hub()
	if err != nil {
		return "", err
	}
	response, err := h.GetCluster(ctx, &api.GetClusterRequest{Name: cluster})
	if err != nil {
		return "", err
	}
	address := response.GetCluster().GetReport().GetTls().GetWebhookAddress()
	if address == "" {
		return "", fmt.Errorf("cluster %s has not reported its webhook's address; wait for its agent, or give --address in place of its name", cluster)
	}
	return address, nil
}

// complete checks the flags and fills in their defaults.
func (c *apiServerConfig) complete() (err error) {
	if len(c.addresses) == 0 {
		return errors.New("name a cluster, or give --address HOST:PORT")
	}
	for _, address := range c.addresses {
		// The API server looks a user up by host and port. A name without the port would match only port 443.
		host, port, _ := net.SplitHostPort(address)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || host == "" || strings.ContainsAny(host, "/ ") {
			return fmt.Errorf("address %q is not HOST:PORT, such as hookfleet.hookfleet-system.svc:443", address)
		}
	}
	c.addresses = slices.Compact(slices.Sorted(slices.Values(c.addresses)))
	if c.installDir == "" {
		if c.installDir, err = filepath.Abs(c.out); err != nil {
			return err
		}
	}
	for _, given := range []string{c.installDir, c.certificate, c.key} {
		if given != "" && !path.IsAbs(given) && !filepath.IsAbs(given) {
			return fmt.Errorf("%s is a path on the API servers, so it must be absolute", given)
		}
	}
	return nil
}

// files returns the content of each file by name.
func (c *apiServerConfig) files(now time.Time) (_ map[string][]byte, err error) {
	files := map[string][]byte{}
	user := clientcmdv1.AuthInfo{ClientCertificate: c.certificate, ClientKey: c.key}
	if c.certificate == "" {
		if files[clientCAFile], err = issueClientCertificate(&user, now); err != nil {
			return nil, err
		}
	}
	var users []clientcmdv1.NamedAuthInfo
	for _, address := range c.addresses {
		users = append(users, clientcmdv1.NamedAuthInfo{Name: address, AuthInfo: user})
	}
	if files[kubeconfigFile], err = yaml.Marshal(map[string]any{"apiVersion": "v1", "kind": "Config", "users": users}); err != nil {
		return nil, err
	}

	const version = "apiserver.config.k8s.io/v1"
	var plugins []any
	for _, name := range []string{"ValidatingAdmissionWebhook", "MutatingAdmissionWebhook"} {
		plugins = append(plugins, map[string]any{"name": name, "configuration": map[string]any{
			"apiVersion": version, "kind": "WebhookAdmissionConfiguration", "kubeConfigFile": path.Join(c.installDir, kubeconfigFile),
		}})
	}
	files[admissionFile], err = yaml.Marshal(map[string]any{"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins})
	return files, err
}

// issueClientCertificate gives the user a certificate and returns its CA, whose key is dropped so that it can vouch
// for nobody else.
func issueClientCertificate(user *clientcmdv1.AuthInfo, now time.Time) (caPEM []byte, err error) {
	caKey, caErr := pki.NewKey()
	key, err := pki.NewKey()
	if err = cmp.Or(caErr, err); err != nil {
		return nil, err
	}
	ca, err := pki.NewCA("Hookfleet webhook client CA", caKey, now, apiServerClientLifetime)
	if err != nil {
		return nil, err
	}
	certificate, err := ca.Issue(pki.Leaf{CommonName: apiServerClientName, Usage: x509.ExtKeyUsageClientAuth, Lifetime: apiServerClientLifetime}, key.Public(), now)
	if err != nil {
		return nil, err
	}
	user.ClientCertificateData = pki.EncodeCertificates(certificate)
	user.ClientKeyData, err = pki.EncodeKey(key)
	return pki.EncodeCertificates(ca.Certificate), err
}

// writeNewFiles writes nothing if one of the files exists: it may hold a key that is in use, or other plugins' settings.
func writeNewFiles(dir string, files map[string][]byte) error {
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return fmt.Errorf("%s exists; choose another --out, or remove it", filepath.Join(dir, name))
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for i, name := range names {
		if err := atomicfile.Write(filepath.Join(dir, name), files[name]); err != nil {
			for _, written := range names[:i] {
				_ = os.Remove(filepath.Join(dir, written))
			}
			return err
		}
	}
	return nil
}

func (a *app) explainAPIServerConfig(c apiServerConfig, files map[string][]byte) {
	a.say("Wrote %s to %s, for %s.", strings.Join(slices.Sorted(maps.Keys(files)), ", "), c.out, strings.Join(c.addresses, ", "))
	a.say("")
	a.say("On every API server, one at a time:")
	a.say("  1. Put %s and %s in %s (with kubeadm, mount it through apiServer.extraVolumes).", admissionFile, kubeconfigFile, c.installDir)
	a.say("  2. Restart it with --admission-control-config-file=%s", path.Join(c.installDir, admissionFile))
	a.say("     If it has such a file already, add the two plugin entries to that one.")
	if ca := files[clientCAFile]; ca != nil {
		a.say("")
		a.say("The kubeconfig holds a private key, and a certificate that expires on %s. In the policy's tls section:",
			a.now().Add(apiServerClientLifetime).Format(time.DateOnly))
		a.say("")
		a.say("    clientAuth:")
		a.say("      mode: Require")
		a.say("      allowedNames: [%s]", apiServerClientName)
		a.say("      caBundle: |")
		for line := range strings.Lines(string(ca)) {
			a.say("        %s", strings.TrimSpace(line))
		}
	}
}
