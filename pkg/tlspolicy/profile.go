package tlspolicy

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Profile is TLS settings made ready to judge callers. It is immutable.
type Profile struct {
	minVersion uint16
	suites     []uint16
	// Empty means all of Go's.
	curves []tls.CurveID

	// roots is nil when client certificates are not checked.
	roots        *x509.CertPool
	requireCert  bool
	allowedNames []string
}

// NewProfile combines settings, which may be nil, with a floor. A client CA must have been read into caBundle.
func NewProfile(settings *api.TLS, floor Flags) (*Profile, error) {
	path := field.NewPath("tls")
	if settings == nil {
		settings = &api.TLS{}
	}
	if errs := validateTransport(settings, path); len(errs) > 0 {
		return nil, errs.ToAggregate()
	}
	p := &Profile{minVersion: minVersion(settings), suites: suites(settings)}
	for _, name := range settings.CurvePreferences {
		c, _ := findCurve(name)
		p.curves = append(p.curves, c.id)
	}
	switch auth := settings.ClientAuth; {
	case verifies(auth):
		roots, err := parseBundle(auth.CaBundle)
		if err != nil {
			return nil, fmt.Errorf("the client CA %w", err)
		}
		p.roots, p.requireCert, p.allowedNames = roots, auth.Mode == ModeRequire, auth.AllowedNames
	case auth.GetMode() != "" && auth.GetMode() != ModeNone:
		return nil, field.NotSupported(path.Child("clientAuth", "mode"), auth.Mode, modes)
	}
	if err := floor.Validate(); err != nil {
		return nil, err
	}
	p.raise(floor.settings(), len(settings.CipherSuites) > 0)
	return p, nil
}

func (p *Profile) raise(floor *api.TLS, ownSuites bool) {
	if floor.MinVersion != "" {
		p.minVersion = max(p.minVersion, minVersion(floor))
	}
	switch {
	case len(floor.CipherSuites) == 0:
	case ownSuites:
		p.suites = intersection(p.suites, suites(floor))
	default:
		p.suites = suites(floor)
	}
	// With no suite left only TLS 1.3 satisfies both, and Go might read an empty list as its defaults.
	if len(p.suites) == 0 {
		p.minVersion = tls.VersionTLS13
	}
}

// MinVersion returns the lowest version that the profile accepts.
func (p *Profile) MinVersion() uint16 { return p.minVersion }

// AllowsSuite reports whether a suite of TLS 1.2 or lower is on the profile's list.
func (p *Profile) AllowsSuite(id uint16) bool { return slices.Contains(p.suites, id) }

// Covers reports whether p lets in every caller that other does, so that changing to p can lock nobody out.
func (p *Profile) Covers(other *Profile) bool {
	transport := p.minVersion <= other.minVersion && listCovers(p.curves, other.curves) &&
		(other.minVersion == tls.VersionTLS13 || listCovers(p.suites, other.suites))
	clients := p.roots == nil ||
		p.roots.Equal(other.roots) && (other.requireCert || !p.requireCert) && listCovers(p.allowedNames, other.allowedNames)
	return transport && clients
}

// listCovers compares two lists in which empty means everything.
func listCovers[T comparable](list, other []T) bool {
	return len(list) == 0 || len(other) > 0 && len(intersection(other, list)) == len(other)
}

// Refusal says why a caller does not meet a profile.
type Refusal struct {
	// Field is the setting that it fails, such as clientAuth.mode.
	Field string
	// Reason completes the sentence "the caller ...".
	Reason string
}

func (r *Refusal) Error() string { return "the caller " + r.Reason }

func refuse(field, format string, args ...any) *Refusal {
	return &Refusal{Field: field, Reason: fmt.Sprintf(format, args...)}
}

// Judge returns why a caller that made this offer would be refused, or nil.
func (p *Profile) Judge(offer *api.Handshake) *Refusal {
	var version uint16
	for _, offered := range offer.Versions {
		if offered <= tls.VersionTLS13 {
			version = max(version, uint16(offered))
		}
	}
	if version < p.minVersion {
		return refuse("minVersion", "speaks at most %s", tls.VersionName(version))
	}
	if version < tls.VersionTLS13 && !slices.ContainsFunc(offer.CipherSuites, func(id uint32) bool { return p.AllowsSuite(uint16(id)) }) {
		return refuse("cipherSuites", "offers none of the allowed cipher suites")
	}
	if refusal := p.judgeCurves(offer.Curves, version); refusal != nil {
		return refusal
	}
	chain := make([]*x509.Certificate, len(offer.Certificates))
	for i, der := range offer.Certificates {
		var err error
		if chain[i], err = x509.ParseCertificate(der); err != nil {
			return refuse("clientAuth.ca", "presents an unreadable certificate: %v", err)
		}
	}
	return p.judgeChain(chain)
}

func (p *Profile) judgeCurves(offered []uint32, version uint16) *Refusal {
	if len(p.curves) == 0 {
		return nil
	}
	var names []string
	for _, c := range curves {
		if slices.Contains(offered, uint32(c.id)) && (!c.hybrid || version == tls.VersionTLS13) {
			if slices.Contains(p.curves, c.id) {
				return nil
			}
			names = append(names, c.name)
		}
	}
	return refuse("curvePreferences", "offers only the key exchanges %s", strings.Join(names, ", "))
}

// judgeConnection returns why what a connection has negotiated is not good enough, or nil.
func (p *Profile) judgeConnection(state *tls.ConnectionState) *Refusal {
	switch {
	case state.Version < p.minVersion:
		return refuse("minVersion", "uses %s", tls.VersionName(state.Version))
	case state.Version < tls.VersionTLS13 && !p.AllowsSuite(state.CipherSuite):
		return refuse("cipherSuites", "uses %s", tls.CipherSuiteName(state.CipherSuite))
	case len(p.curves) > 0 && state.CurveID != 0 && !slices.Contains(p.curves, state.CurveID):
		return refuse("curvePreferences", "uses %s", state.CurveID)
	}
	return p.judgeChain(state.PeerCertificates)
}

func (p *Profile) judgeChain(chain []*x509.Certificate) *Refusal {
	if len(chain) == 0 && p.requireCert {
		return refuse("clientAuth.mode", "presents no client certificate")
	}
	if len(chain) == 0 || p.roots == nil {
		return nil
	}
	leaf := chain[0]
	options := x509.VerifyOptions{Roots: p.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := leaf.Verify(options); err != nil {
		return refuse("clientAuth.ca", "presents a certificate for %q, issued by %q, that the client CA does not verify (%v)",
			leaf.Subject.CommonName, leaf.Issuer.CommonName, err)
	}
	if len(p.allowedNames) > 0 && !slices.Contains(p.allowedNames, leaf.Subject.CommonName) && len(intersection(leaf.DNSNames, p.allowedNames)) == 0 {
		return refuse("clientAuth.allowedNames", "presents a certificate for %q, which is not among allowedNames", leaf.Subject.CommonName)
	}
	return nil
}
