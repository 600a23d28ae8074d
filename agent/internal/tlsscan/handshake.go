package tlsscan

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"hookfleet.dev/hookfleet/pkg/address"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const handshakeTimeout = 5 * time.Second

// errRefused means that the server would not go on with what was offered.
var errRefused = errors.New("the handshake was refused")

// observation is what handshakes showed of one endpoint.
type observation struct {
	lowestVersion      uint16
	weakSuites         []string
	chain              []*x509.Certificate
	requestsClientCert bool
}

// peer is an endpoint whose address has been checked. Every handshake dials that address, so that a name which
// resolves differently the next time leads nowhere new.
type peer struct {
	dial                func(ctx context.Context, network, address string) (net.Conn, error)
	address, serverName string
}

// resolve returns the peers of an endpoint, unless any of its addresses is unsafe.
func (s *Scanner) resolve(ctx context.Context, e endpoint) ([]peer, error) {
	if err := address.Check(e.host); err != nil {
		return nil, err
	}
	literal, err := netip.ParseAddr(e.host)
	ips := []netip.Addr{literal}
	if err != nil {
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		if ips, err = s.Resolve(ctx, "ip", e.host); err != nil {
			return nil, err
		}
	}
	var peers []peer
	for _, ip := range ips {
		if err := address.Check(ip.Unmap().String()); err != nil {
			return nil, err
		}
		peers = append(peers, peer{s.Dial, net.JoinHostPort(ip.Unmap().String(), e.port), e.serverName})
	}
	return peers, nil
}

// observe examines the first of an endpoint's addresses that answers.
func (s *Scanner) observe(ctx context.Context, e endpoint, policy *tlspolicy.Profile) (seen observation, err error) {
	peers, err := s.resolve(ctx, e)
	if err != nil {
		return seen, err
	}
	err = fmt.Errorf("%s has no address", e.host)
	for _, p := range peers[:min(len(peers), 3)] {
		if seen, err = p.observe(ctx, policy); err == nil {
			break
		}
	}
	return seen, err
}

func (p peer) observe(ctx context.Context, policy *tlspolicy.Profile) (observation, error) {
	var suites []uint16
	for _, suite := range append(tls.CipherSuites(), tls.InsecureCipherSuites()...) {
		if suite.SupportedVersions[0] < tls.VersionTLS13 {
			suites = append(suites, suite.ID)
		}
	}
	best, requested, err := p.handshake(ctx, tls.VersionTLS13, suites)
	if err != nil {
		return observation{}, err
	}
	seen := observation{lowestVersion: best.Version, chain: best.PeerCertificates, requestsClientCert: requested}

	for version := uint16(tls.VersionTLS10); version < seen.lowestVersion; version++ {
		if _, _, err := p.handshake(ctx, version, suites); err == nil {
			seen.lowestVersion = version
		} else if !errors.Is(err, errRefused) {
			return observation{}, err
		}
	}

	// Each handshake takes the suite that the server chose out of the offer, until it takes none.
	for weak := slices.DeleteFunc(suites, policy.AllowsSuite); len(weak) > 0 && seen.lowestVersion < tls.VersionTLS13; {
		state, _, err := p.handshake(ctx, tls.VersionTLS12, weak)
		if errors.Is(err, errRefused) {
			break
		} else if err != nil {
			return observation{}, err
		}
		seen.weakSuites = append(seen.weakSuites, tls.CipherSuiteName(state.CipherSuite))
		weak = slices.DeleteFunc(weak, func(id uint16) bool { return id == state.CipherSuite })
	}
	slices.Sort(seen.weakSuites)
	return seen, nil
}

// handshake sends nothing but a handshake. The offer counts as accepted once the server has shown its certificate,
// even if it then turns us away for having none.
func (p peer) handshake(ctx context.Context, maxVersion uint16, suites []uint16) (state tls.ConnectionState, requested bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	raw, err := p.dial(ctx, "tcp", p.address)
	if err != nil {
		return state, false, err
	}
	conn := tls.Client(raw, &tls.Config{
		ServerName: p.serverName, MinVersion: tls.VersionTLS10, MaxVersion: maxVersion, CipherSuites: suites,
		// The certificate is judged afterwards, by each webhook's own bundle.
		InsecureSkipVerify: true,
		VerifyConnection: func(s tls.ConnectionState) error {
			state = s
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			requested = true
			return &tls.Certificate{}, nil
		},
	})
	defer conn.Close()
	switch err := conn.HandshakeContext(ctx); {
	case state.Version != 0:
		return state, requested, nil
	case ctx.Err() != nil:
		return state, false, fmt.Errorf("handshake with %s: %w", p.address, ctx.Err())
	default:
		return state, false, fmt.Errorf("%w: %w", errRefused, err)
	}
}
