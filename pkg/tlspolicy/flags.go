// Package tlspolicy validates and merges TLS settings, spelled as kube-apiserver spells them, and turns them into
// a tls.Config. Any Go webhook can use it: Flags gives it the same flags as Hookfleet's own programs, and package
// follow makes it obey the fleet's policy without a restart.
package tlspolicy

import (
	"crypto/tls"
	"flag"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"hookfleet.dev/hookfleet/pkg/api"
)

// defaultSuites are the TLS 1.2 suites with both forward secrecy and authenticated encryption.
var defaultSuites = []uint16{
	tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
	tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
	tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
}

// Flags is the floor for a program's listeners and connections: a policy can raise it, and never lower it.
// The zero value gives TLS 1.2 with AEAD suites, which a policy with allowInsecure may go below.
type Flags struct {
	MinVersion   string
	CipherSuites []string
}

// AddFlags adds --tls-min-version and --tls-cipher-suites.
func (f *Flags) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.MinVersion, "tls-min-version", f.MinVersion,
		"lowest TLS version, whatever a policy says: VersionTLS12 or VersionTLS13 (default VersionTLS12)")
	flags.StringSliceVar(&f.CipherSuites, "tls-cipher-suites", f.CipherSuites,
		"the only TLS 1.2 cipher suites to use, named as for kube-apiserver (default the AEAD suites with forward secrecy)")
}

// AddGoFlags is AddFlags for a program that uses the standard library's flag package.
func (f *Flags) AddGoFlags(flags *flag.FlagSet) {
	own := pflag.NewFlagSet("tls", pflag.ContinueOnError)
	f.AddFlags(own)
	own.CopyToGoFlagSet(flags)
}

// Validate reports a flag that is unknown, insecure or unusable.
func (f Flags) Validate() error {
	floor := f.settings()
	if version, err := cliflag.TLSVersion(floor.MinVersion); err != nil || version < tls.VersionTLS12 {
		return fmt.Errorf("--tls-min-version: %q is not supported; use VersionTLS12 or VersionTLS13", f.MinVersion)
	}
	for _, name := range floor.CipherSuites {
		if suite := findSuite(name); suite == nil {
			return fmt.Errorf("--tls-cipher-suites: unknown suite %q; use the names that kube-apiserver takes", name)
		} else if suite.Insecure {
			return fmt.Errorf("--tls-cipher-suites: %s is insecure; remove it", name)
		}
	}
	if minVersion(floor) < tls.VersionTLS13 && len(intersection(suites(floor), defaultSuites[:2])) == 0 {
		return fmt.Errorf("--tls-cipher-suites: HTTP/2 over TLS 1.2 needs %s or %s; add one, or set --tls-min-version=VersionTLS13",
			tls.CipherSuiteName(defaultSuites[0]), tls.CipherSuiteName(defaultSuites[1]))
	}
	return nil
}

// Apply sets the suites of a client's or server's configuration, and raises its minimum version to the floor.
func (f Flags) Apply(config *tls.Config) error {
	if err := f.Validate(); err != nil {
		return err
	}
	floor := f.settings()
	config.MinVersion = max(config.MinVersion, minVersion(floor))
	config.CipherSuites = suites(floor)
	return nil
}

// Option is Apply in the form of controller-runtime's TLSOpts. It validates the flags first, since an option cannot fail.
func (f Flags) Option() (func(*tls.Config), error) {
	return func(config *tls.Config) { _ = f.Apply(config) }, f.Validate()
}

func (f Flags) settings() *api.TLS {
	settings := &api.TLS{MinVersion: f.MinVersion, CipherSuites: f.CipherSuites}
	Normalize(settings)
	return settings
}

// minVersion and suites read validated settings, with their defaults.
func minVersion(settings *api.TLS) uint16 {
	version, _ := cliflag.TLSVersion(settings.GetMinVersion())
	return version
}

func suites(settings *api.TLS) []uint16 {
	if ids, _ := cliflag.TLSCipherSuites(settings.GetCipherSuites()); len(ids) > 0 {
		return ids
	}
	return slices.Clone(defaultSuites)
}
