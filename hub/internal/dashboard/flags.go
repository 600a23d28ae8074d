package dashboard

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/util/cert"
)

// Flags configure OIDC sign-in, which is off without an issuer.
type Flags struct {
	Issuer           string
	ClientID         string
	ClientSecretFile string
	RedirectURL      string
	CAFile           string
	Allow            []string
	GroupsClaim      string
	Scopes           []string
}

// AddFlags registers the --oidc-* flags.
func (f *Flags) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&f.Issuer, "oidc-issuer", "", "URL of the OpenID Connect provider for dashboard sign-in")
	flags.StringVar(&f.ClientID, "oidc-client-id", "", "the dashboard's client ID at the provider")
	flags.StringVar(&f.ClientSecretFile, "oidc-client-secret-file", "", "file with the client secret; none for a public client")
	flags.StringVar(&f.RedirectURL, "oidc-redirect-url", "", "the dashboard's public URL, ending in "+callbackPath)
	flags.StringVar(&f.CAFile, "oidc-ca-file", "", "CA certificates of the provider, in place of the system's")
	flags.StringArrayVar(&f.Allow, "oidc-allow", nil, "who may view: group:NAME, email:ADDRESS or domain:NAME (repeatable)")
	flags.StringVar(&f.GroupsClaim, "oidc-groups-claim", "groups", "the ID token's claim that lists groups")
	flags.StringSliceVar(&f.Scopes, "oidc-scopes", []string{"email"}, "scopes to request beside openid")
}

func (f *Flags) validate() error {
	var problems []error
	if _, ok := httpsURL(f.Issuer); !ok {
		problems = append(problems, errors.New("--oidc-issuer must be the provider's https URL"))
	}
	if f.ClientID == "" {
		problems = append(problems, errors.New("--oidc-client-id is required"))
	}
	if u, ok := httpsURL(f.RedirectURL); !ok || u.Path != callbackPath {
		problems = append(problems, errors.New("--oidc-redirect-url must be like https://hub.example.com"+callbackPath))
	}
	if len(f.Allow) == 0 {
		problems = append(problems, errors.New("--oidc-allow is required: an account at the provider is not enough to see the fleet"))
	}
	for _, entry := range f.Allow {
		kind, name, _ := strings.Cut(entry, ":")
		if name == "" || kind != "group" && kind != "email" && kind != "domain" {
			problems = append(problems, fmt.Errorf("--oidc-allow %q: use group:NAME, email:ADDRESS or domain:NAME", entry))
		}
	}
	return errors.Join(problems...)
}

func httpsURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && u.Scheme == "https" && u.Host != ""
}

func (f *Flags) clientSecret() (string, error) {
	if f.ClientSecretFile == "" {
		return "", nil
	}
	secret, err := os.ReadFile(f.ClientSecretFile)
	if err != nil {
		return "", fmt.Errorf("--oidc-client-secret-file: %w", err)
	}
	return strings.TrimSpace(string(secret)), nil
}

func (f *Flags) providerClient() (*http.Client, error) {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	if f.CAFile != "" {
		roots, err := cert.NewPool(f.CAFile)
		if err != nil {
			return nil, fmt.Errorf("--oidc-ca-file: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	}
	return &http.Client{Transport: transport, Timeout: 15 * time.Second}, nil
}
