// Package hubclient connects agents and operators to the hub.
package hubclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"hookfleet.dev/hookfleet/pkg/pki"
)

const (
	// DefaultPort is the hub's gRPC port.
	DefaultPort = "7443"
	// maxReply leaves room for the status of the largest fleet.
	maxReply = 64 << 20
	// A fixed flow-control window spares the pings by which gRPC would size one.
	window = 1 << 20
)

// Dialer says where the hub is.
type Dialer struct {
	// Hubs are the HOST[:PORT] of the hub's replicas. They are tried in random order, through HTTPS_PROXY if set.
	Hubs []string
	// ApplyTLS, if set, adjusts versions and cipher suites.
	ApplyTLS func(*tls.Config) error
	// Now is the clock; nil means time.Now.
	Now func() time.Time
}

// Dial returns a connection that asks for the current credential at each handshake.
func (d Dialer) Dial(current func() *Credential, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	config := &tls.Config{
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			credential := current()
			return pki.TLSCertificate(credential.Key, credential.Certificate), nil
		},
	}
	return d.dial(config, func([]*x509.Certificate) []*x509.Certificate { return current().Trust }, options...)
}

func (d Dialer) dial(config *tls.Config, trusted func(chain []*x509.Certificate) []*x509.Certificate, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	hubs, err := d.resolver()
	if err != nil {
		return nil, err
	}
	now := d.Now
	if now == nil {
		now = time.Now
	}
	// Go's own check is of the host name that was dialled. VerifyHub replaces it.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		return pki.VerifyHub(state.PeerCertificates, trusted(state.PeerCertificates), now())
	}
	config.MinVersion = tls.VersionTLS13
	if d.ApplyTLS != nil {
		if err := d.ApplyTLS(config); err != nil {
			return nil, err
		}
	}
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 200*time.Millisecond, 5*time.Second
	return grpc.NewClient(hubs.Scheme()+":///hookfleet-hub", append([]grpc.DialOption{
		grpc.WithResolvers(hubs),
		grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 15 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithReadBufferSize(0), // crypto/tls already buffers.
	}, options...)...)
}

// resolver hands gRPC the addresses with their names unresolved, so that DNS is asked at each dial, or by the proxy.
func (d Dialer) resolver() (*manual.Resolver, error) {
	if len(d.Hubs) == 0 {
		return nil, errors.New("no hub address is given")
	}
	var state resolver.State
	for _, i := range rand.Perm(len(d.Hubs)) {
		address, err := Address(d.Hubs[i])
		if err != nil {
			return nil, err
		}
		state.Addresses = append(state.Addresses, resolver.Address{Addr: address, ServerName: address})
	}
	hubs := manual.NewBuilderWithScheme("hookfleet")
	hubs.InitialState(state)
	return hubs, nil
}

// Address checks a hub's address and gives it the default port if it has none.
func Address(text string) (string, error) {
	text = strings.TrimSpace(text)
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		host, port = strings.Trim(text, "[]"), DefaultPort
	}
	number, err := strconv.ParseUint(port, 10, 16)
	badHost := host == "" || (net.ParseIP(host) == nil && strings.ContainsAny(host, ":/@?#%, \t\r\n"))
	if err != nil || number == 0 || badHost {
		return "", fmt.Errorf("the hub address %q is not HOST:PORT, such as hub.example.com:%s", text, DefaultPort)
	}
	return net.JoinHostPort(host, port), nil
}
