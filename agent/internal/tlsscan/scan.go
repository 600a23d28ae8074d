// Package tlsscan examines the TLS of a cluster's other admission and conversion webhooks. It only ever handshakes,
// and never with an address that package address refuses.
package tlsscan

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/address"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	maxWebhooks = 300
	// maxText bounds each text that a webhook's owner can influence.
	maxText     = 300
	parallel    = 8
	expiresSoon = 14 * 24 * time.Hour
)

// Scanner scans one cluster.
type Scanner struct {
	// Resolve and Dial are its only ways to the network, but for the API server.
	Resolve func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)

	client *coreclient.CoreV1Client
}

// New returns a scanner that uses the system's resolver and network.
func New(config *rest.Config) (*Scanner, error) {
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connect to the API server: %w", err)
	}
	return &Scanner{Resolve: net.DefaultResolver.LookupNetIP, Dial: new(net.Dialer).DialContext, client: client}, nil
}

// endpoint is where a webhook is reached.
type endpoint struct {
	host, port, serverName string
	// outside is set for what a URL or an ExternalName Service names.
	outside bool
}

// scan is one run. Many webhooks share a Service, which is read and examined once.
type scan struct {
	*Scanner
	settings     *api.TLS
	policy       *tlspolicy.Profile
	services     memo[string, *corev1.Service]
	observations memo[endpoint, observation]
}

// Scan judges every other webhook against the settings. Unless they turn scanning on the report is empty, which
// withdraws an earlier one.
func (s *Scanner) Scan(ctx context.Context, settings *api.TLS) (*api.TLSReport, error) {
	if !settings.GetScan().GetEnabled() {
		return &api.TLSReport{}, nil
	}
	policy, err := tlspolicy.NewProfile(&api.TLS{
		MinVersion: settings.MinVersion, CipherSuites: settings.CipherSuites, AllowInsecure: settings.AllowInsecure,
	}, tlspolicy.Flags{})
	if err != nil {
		return nil, err
	}
	var hooks []hook
	var gaps []string
	for _, collection := range collections {
		found, err := s.list(ctx, collection.kind, collection.resource)
		if hooks = append(hooks, found...); err != nil {
			gaps = append(gaps, err.Error())
		}
	}
	if len(hooks) > maxWebhooks {
		hooks, gaps = hooks[:maxWebhooks], append(gaps, fmt.Sprintf("only the first %d webhooks are listed", maxWebhooks))
	}

	report := &api.TLSReport{Scanned: timestamppb.Now(), Incomplete: strings.Join(gaps, "; "), Webhooks: make([]*api.WebhookTLS, len(hooks))}
	run := &scan{Scanner: s, settings: settings, policy: policy}
	var workers errgroup.Group
	workers.SetLimit(parallel)
	for i, h := range hooks {
		workers.Go(func() error {
			report.Webhooks[i] = run.examine(ctx, h)
			return ctx.Err()
		})
	}
	if err := workers.Wait(); err != nil {
		return nil, err
	}
	return report, nil
}

func (s *scan) examine(ctx context.Context, h hook) *api.WebhookTLS {
	result := &api.WebhookTLS{Kind: h.kind, Name: bounded(h.Name)}
	e, err := s.locate(ctx, h)
	result.Target = bounded(net.JoinHostPort(e.serverName, e.port))
	if err == nil {
		err = address.Check(e.host)
	}
	if err == nil && e.outside && !s.settings.Scan.IncludeUrls {
		err = errors.New("it is outside the cluster; set tls.scan.includeURLs to examine it")
	}
	var seen observation
	if err == nil {
		seen, err = s.observations.get(e, func() (observation, error) { return s.observe(ctx, e, s.policy) })
	}
	if err != nil {
		result.NotScanned = bounded(err.Error())
		if unsafe, ok := errors.AsType[*address.UnsafeError](err); ok {
			result.NotScanned, result.Problems = "its address is unsafe", []string{bounded("unsafe address: " + unsafe.Host + " is " + unsafe.Reason)}
		}
		return result
	}
	s.judge(result, h, e, seen)
	return result
}

// locate finds a webhook as the API server would. A Service is reached by its DNS name, so that an agent outside the
// cluster fails to resolve it rather than dial a cluster IP on another network.
func (s *scan) locate(ctx context.Context, h hook) (endpoint, error) {
	ref := h.ClientConfig.Service
	if ref == nil {
		target, err := url.Parse(*cmp.Or(h.ClientConfig.URL, new(string)))
		if err != nil {
			return endpoint{}, errors.New("its URL is unreadable")
		}
		return endpoint{host: target.Hostname(), port: cmp.Or(target.Port(), "443"), serverName: target.Hostname(), outside: true}, nil
	}
	name := ref.Name + "." + ref.Namespace + ".svc"
	e := endpoint{host: name, port: strconv.Itoa(int(*cmp.Or(ref.Port, new(int32(443))))), serverName: name}
	service, err := s.services.get(name, func() (*corev1.Service, error) {
		return s.client.Services(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	})
	if err == nil && service.Spec.Type == corev1.ServiceTypeExternalName {
		e.host, e.outside = service.Spec.ExternalName, true
	}
	return e, err
}

func (s *scan) judge(result *api.WebhookTLS, h hook, e endpoint, seen observation) {
	problem := func(format string, args ...any) {
		result.Problems = append(result.Problems, bounded(fmt.Sprintf(format, args...)))
	}
	expires := seen.chain[0].NotAfter
	result.LowestVersion, result.WeakSuites = tlspolicy.VersionName(seen.lowestVersion), seen.weakSuites
	result.CertificateExpires, result.RequestsClientCertificate = timestamppb.New(expires), seen.requestsClientCert

	if seen.lowestVersion < s.policy.MinVersion() {
		problem("accepts %s, below the policy's %s", tls.VersionName(seen.lowestVersion), tls.VersionName(s.policy.MinVersion()))
	}
	if len(seen.weakSuites) > 0 {
		problem("accepts cipher suites that the policy does not allow")
	}
	if left := time.Until(expires); left > 0 && left < expiresSoon {
		problem("its certificate expires on %s", expires.Format(time.DateOnly))
	}
	err := verify(seen.chain, e.serverName, h.ClientConfig.CABundle)
	if result.BundleVerifies = err == nil; err != nil {
		problem("its caBundle does not verify it: %v", err)
	}
	// The API server presents no certificate to conversion webhooks.
	if s.settings.ClientAuth.GetMode() == tlspolicy.ModeRequire && !seen.requestsClientCert && h.kind != conversion {
		problem("asks for no client certificate, which the policy requires")
	}
}

// verify uses the system's roots for an empty bundle, as the API server does with its own.
func verify(chain []*x509.Certificate, serverName string, bundle []byte) error {
	options := x509.VerifyOptions{DNSName: serverName, Intermediates: x509.NewCertPool()}
	if len(bundle) > 0 {
		options.Roots = x509.NewCertPool()
		options.Roots.AppendCertsFromPEM(bundle)
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	return err
}

func bounded(text string) string { return clip.Text(text, maxText) }

// memo computes each key's result once. The zero value is ready.
type memo[K comparable, V any] struct{ results sync.Map }

func (m *memo[K, V]) get(key K, compute func() (V, error)) (V, error) {
	result, _ := m.results.LoadOrStore(key, sync.OnceValues(compute))
	return result.(func() (V, error))()
}
