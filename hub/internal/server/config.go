package server

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"k8s.io/apimachinery/pkg/util/validation"

	"hookfleet.dev/hookfleet/hub/internal/dashboard"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

// Off, as Config.HTTPListen, leaves out the HTTPS listener.
const Off = "off"

// Storage says where a hub's state is.
type Storage struct {
	DataDir string
	// CADir defaults to DataDir/ca.
	CADir string

	EtcdEndpoints                         []string
	EtcdCAFile, EtcdCertFile, EtcdKeyFile string

	TLS tlspolicy.Flags
	Log *slog.Logger
}

// Config configures a hub. Only DataDir is required.
type Config struct {
	Storage
	// Listen is the gRPC address, and HTTPListen that of the status API, by default one port higher.
	Listen, HTTPListen string
	// Advertise are the addresses that go into the first administrator's config and the hub's certificate.
	Advertise                 []string
	HTTPCertFile, HTTPKeyFile string
	Dashboard                 dashboard.Flags
	// Now is the clock of certificates and tokens; nil means time.Now.
	Now func() time.Time
}

// AddFlags registers the flags that serve and restore share.
func (s *Storage) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.DataDir, "data-dir", "", "folder for the hub's store, CA key and first administrator's config")
	flags.StringVar(&s.CADir, "ca-dir", "", "folder with the CA's NAME.key, and NAME.crt for an intermediate of your own (default DATA-DIR/ca)")
	flags.StringSliceVar(&s.EtcdEndpoints, "etcd-endpoints", nil, "URLs of an external etcd cluster, which several replicas can share (default: embedded)")
	flags.StringVar(&s.EtcdCAFile, "etcd-ca-file", "", "CA certificates of the external etcd (default: the system's)")
	flags.StringVar(&s.EtcdCertFile, "etcd-cert-file", "", "client certificate for the external etcd")
	flags.StringVar(&s.EtcdKeyFile, "etcd-key-file", "", "key of --etcd-cert-file")
	s.TLS.AddFlags(flags)
}

// AddFlags registers the flags of serve.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	c.Storage.AddFlags(flags)
	flags.StringVar(&c.Listen, "listen", ":"+hubclient.DefaultPort, "address for agents and hubctl (gRPC over mTLS)")
	flags.StringVar(&c.HTTPListen, "http-listen", "", "HTTPS address for the dashboard, JSON API, health and metrics, or 'off' (default: --listen, one port higher)")
	flags.StringSliceVar(&c.Advertise, "advertise", nil, "HOST:PORT at which others reach the hub, for hubctl.yaml and the certificate (default: --listen)")
	flags.StringVar(&c.HTTPCertFile, "http-cert-file", "", "certificate for --http-listen that browsers trust; reloaded when it changes (default: the hub's own)")
	flags.StringVar(&c.HTTPKeyFile, "http-key-file", "", "key of --http-cert-file")
	c.Dashboard.AddFlags(flags)
}

func (s *Storage) caDir() string { return cmp.Or(s.CADir, filepath.Join(s.DataDir, "ca")) }

func (s *Storage) storeConfig() (store.Config, error) {
	config := store.Config{Dir: s.DataDir, Endpoints: s.EtcdEndpoints, Logger: s.Log}
	if s.DataDir == "" {
		return config, errors.New("--data-dir is required")
	}
	if err := s.TLS.Validate(); err != nil {
		return config, err
	}
	schemes := map[string]bool{}
	for _, endpoint := range s.EtcdEndpoints {
		u, err := url.Parse(endpoint)
		if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			return config, fmt.Errorf("--etcd-endpoints: %q is not a URL such as https://etcd.example.com:2379", endpoint)
		}
		schemes[u.Scheme] = true
	}
	// etcd's client goes by the first endpoint's scheme, and would drop TLS without a word.
	if schemes["http"] && schemes["https"] {
		return config, errors.New("--etcd-endpoints mixes http and https")
	}
	if !schemes["https"] {
		if s.EtcdCAFile+s.EtcdCertFile+s.EtcdKeyFile != "" {
			return config, errors.New("--etcd-ca-file, --etcd-cert-file and --etcd-key-file need https URLs in --etcd-endpoints")
		}
		return config, nil
	}
	if (s.EtcdCertFile == "") != (s.EtcdKeyFile == "") {
		return config, errors.New("--etcd-cert-file and --etcd-key-file go together")
	}
	var err error
	config.TLS, err = transport.TLSInfo{TrustedCAFile: s.EtcdCAFile, CertFile: s.EtcdCertFile, KeyFile: s.EtcdKeyFile}.ClientConfig()
	if err != nil {
		return config, fmt.Errorf("load the TLS files for etcd: %w", err)
	}
	return config, s.TLS.Apply(config.TLS)
}

// complete fills in defaults, and refuses bad flags before anything is written.
func (c *Config) complete() error {
	c.Log = cmp.Or(c.Log, slog.Default())
	c.Listen = cmp.Or(c.Listen, ":"+hubclient.DefaultPort)
	host, portText, _ := net.SplitHostPort(c.Listen)
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return fmt.Errorf("--listen: %q is not HOST:PORT or :PORT", c.Listen)
	}
	if c.HTTPListen == "" {
		if port != 0 {
			port++
		}
		c.HTTPListen = net.JoinHostPort(host, strconv.FormatUint(port, 10))
	}
	if (c.HTTPCertFile == "") != (c.HTTPKeyFile == "") {
		return errors.New("--http-cert-file and --http-key-file go together")
	}
	c.Advertise = slices.Clone(c.Advertise)
	for i, address := range c.Advertise {
		if c.Advertise[i], err = hubclient.Address(address); err != nil {
			return fmt.Errorf("--advertise: %w", err)
		}
	}
	return nil
}

// reachable returns an address at which this machine reaches a listener.
func reachable(listener net.Listener) string {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return address.String()
}

// certificateHosts returns the names by which a browser or curl may know the hub.
func certificateHosts(addresses []string) []string {
	hosts := []string{"localhost", "127.0.0.1", "::1"}
	if name, err := os.Hostname(); err == nil && len(validation.IsDNS1123Subdomain(name)) == 0 {
		hosts = append(hosts, name)
	}
	for _, address := range addresses {
		if host, _, err := net.SplitHostPort(address); err == nil && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
