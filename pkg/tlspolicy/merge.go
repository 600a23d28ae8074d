package tlspolicy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Merge combines the validated tls sections, by policy name, of the policies that select one cluster: the strictest
// value, the intersection of lists, and one client CA. A field that a policy leaves out is left to the others. The
// result and its Settings are never nil; an error is a conflict, and names the policies.
func Merge(policies map[string]*api.TLS) (*api.EffectiveTLS, error) {
	m := &merger{policies: map[string]*api.TLS{}, sources: map[string]string{}}
	for name, settings := range policies {
		if settings != nil {
			m.policies[name] = proto.CloneOf(settings)
			Normalize(m.policies[name])
		}
	}
	m.names = slices.Sorted(maps.Keys(m.policies))

	merged := &api.TLS{
		MinVersion:       m.strictest("minVersion", (*api.TLS).GetMinVersion, strings.Compare),
		CipherSuites:     m.intersect("cipherSuites", (*api.TLS).GetCipherSuites),
		CurvePreferences: m.intersect("curvePreferences", (*api.TLS).GetCurvePreferences),
		AllowInsecure:    m.anyOf("allowInsecure", (*api.TLS).GetAllowInsecure),
		ClientAuth:       m.clientAuth(),
		Certificate:      m.certificate(),
		Scan:             m.scan(),
	}
	if len(m.conflicts) == 0 {
		for _, err := range Validate(merged, field.NewPath("tls")) {
			m.conflicts = append(m.conflicts, fmt.Errorf("the tls sections of policies %s do not work together: %w", strings.Join(m.names, ", "), err))
		}
	}
	if err := errors.Join(m.conflicts...); err != nil {
		return nil, err
	}
	return &api.EffectiveTLS{Settings: merged, Sources: m.sources}, nil
}

type merger struct {
	policies  map[string]*api.TLS
	names     []string
	sources   map[string]string
	conflicts []error
}

// decided records which policies decided a field, and returns their settings.
func (m *merger) decided(field string, decides func(*api.TLS) bool) []*api.TLS {
	var names []string
	var deciders []*api.TLS
	for _, name := range m.names {
		if decides(m.policies[name]) {
			names, deciders = append(names, name), append(deciders, m.policies[name])
		}
	}
	if len(names) > 0 {
		m.sources[field] = strings.Join(names, ",")
	}
	return deciders
}

func (m *merger) conflict(field, problem string) {
	m.conflicts = append(m.conflicts, fmt.Errorf("tls.%s: policies %s %s", field, strings.ReplaceAll(m.sources[field], ",", ", "), problem))
}

// strictest returns the greatest value that some policy sets.
func (m *merger) strictest(field string, get func(*api.TLS) string, compare func(a, b string) int) string {
	var best string
	for _, name := range m.names {
		if value := get(m.policies[name]); value != "" && (best == "" || compare(value, best) > 0) {
			best = value
		}
	}
	m.decided(field, func(s *api.TLS) bool { return get(s) != "" && compare(get(s), best) == 0 })
	return best
}

func (m *merger) anyOf(field string, get func(*api.TLS) bool) bool {
	return len(m.decided(field, get)) > 0
}

func (m *merger) intersect(field string, get func(*api.TLS) []string) []string {
	deciders := m.decided(field, func(s *api.TLS) bool { return len(get(s)) > 0 })
	if len(deciders) == 0 {
		return nil
	}
	common := slices.Clone(get(deciders[0]))
	for _, settings := range deciders[1:] {
		common = intersection(common, get(settings))
	}
	if len(common) == 0 {
		m.conflict(field, "have no entry in common; add one that all of them allow, or keep the list in one policy")
	}
	return common
}

func intersection[T comparable](a, b []T) []T {
	inB := make(map[T]bool, len(b))
	for _, entry := range b {
		inB[entry] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(entry T) bool { return !inB[entry] })
}

// agreed returns the settings of a policy that sets a field on which all that set it must agree, or nil.
func (m *merger) agreed(field string, get func(*api.TLS) string) *api.TLS {
	deciders := m.decided(field, func(s *api.TLS) bool { return get(s) != "" })
	if len(deciders) == 0 {
		return nil
	}
	if slices.ContainsFunc(deciders, func(s *api.TLS) bool { return get(s) != get(deciders[0]) }) {
		m.conflict(field, "give different values; keep it in one policy")
	}
	return deciders[0]
}

func (m *merger) clientAuth() *api.ClientAuth {
	mode := m.strictest("clientAuth.mode", func(s *api.TLS) string { return s.ClientAuth.GetMode() },
		func(a, b string) int { return slices.Index(modes, a) - slices.Index(modes, b) })
	if !verifies(&api.ClientAuth{Mode: mode}) {
		return nil
	}
	// A policy whose mode is None has no say in who may call.
	for _, settings := range m.policies {
		if !verifies(settings.ClientAuth) {
			settings.ClientAuth = nil
		}
	}
	owner := m.agreed("clientAuth.ca", func(s *api.TLS) string {
		if ref := s.ClientAuth.GetCaConfigMap(); ref != nil {
			return ref.Namespace + "/" + ref.Name + "/" + ref.Key
		}
		return strings.TrimSpace(s.ClientAuth.GetCaBundle())
	}).GetClientAuth()
	return &api.ClientAuth{
		Mode:         mode,
		CaBundle:     owner.GetCaBundle(),
		CaConfigMap:  owner.GetCaConfigMap(),
		AllowedNames: m.intersect("clientAuth.allowedNames", func(s *api.TLS) []string { return s.ClientAuth.GetAllowedNames() }),
	}
}

func (m *merger) certificate() *api.ServingCertificate {
	keyType := m.agreed("certificate.keyType", func(s *api.TLS) string { return s.Certificate.GetKeyType() }).GetCertificate().GetKeyType()
	lifetime := m.strictest("certificate.lifetime", func(s *api.TLS) string { return s.Certificate.GetLifetime() },
		func(a, b string) int {
			return int(Lifetime(&api.ServingCertificate{Lifetime: b}).Seconds() - Lifetime(&api.ServingCertificate{Lifetime: a}).Seconds())
		})
	if keyType == "" && lifetime == "" {
		return nil
	}
	return &api.ServingCertificate{KeyType: keyType, Lifetime: lifetime}
}

func (m *merger) scan() *api.WebhookScan {
	if !m.anyOf("scan.enabled", func(s *api.TLS) bool { return s.Scan.GetEnabled() }) {
		return nil
	}
	return &api.WebhookScan{Enabled: true, IncludeUrls: m.anyOf("scan.includeURLs", func(s *api.TLS) bool { return s.Scan.GetIncludeUrls() })}
}
