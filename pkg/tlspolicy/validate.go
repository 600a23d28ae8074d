package tlspolicy

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	cliflag "k8s.io/component-base/cli/flag"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Lifetimes of the serving certificate. It is renewed with a third left, which is how long sync may be down.
const (
	DefaultLifetime = 90 * 24 * time.Hour
	minLifetime     = time.Hour
	maxLifetime     = 10 * 365 * 24 * time.Hour
)

// maxBundleSize keeps a client CA, which every member saves beside its policies, from crowding them out.
const maxBundleSize = 64 << 10

// Validate reports everything that is wrong with settings, which may be nil.
func Validate(settings *api.TLS, path *field.Path) field.ErrorList {
	if settings == nil {
		return nil
	}
	errs := append(validateTransport(settings, path), validateCertificate(settings.Certificate, path.Child("certificate"))...)
	if len(errs) == 0 {
		errs = validateTLS12Works(settings, path)
	}
	errs = append(errs, validateClientAuth(settings.ClientAuth, path.Child("clientAuth"))...)
	if scan := settings.Scan; scan.GetIncludeUrls() && !scan.GetEnabled() {
		errs = append(errs, field.Required(path.Child("scan", "enabled"), "includeURLs does nothing unless enabled is true"))
	}
	return errs
}

func validateTransport(settings *api.TLS, path *field.Path) field.ErrorList {
	return slices.Concat(
		validateVersion(settings, path.Child("minVersion")),
		validateSuites(settings, path.Child("cipherSuites")),
		validateCurves(settings.CurvePreferences, path.Child("curvePreferences")),
	)
}

func validateVersion(settings *api.TLS, path *field.Path) field.ErrorList {
	version, err := cliflag.TLSVersion(settings.MinVersion)
	if err != nil {
		return field.ErrorList{field.NotSupported(path, settings.MinVersion, []string{"VersionTLS12", "VersionTLS13"})}
	}
	if version < tls.VersionTLS12 && !settings.AllowInsecure {
		return field.ErrorList{field.Invalid(path, settings.MinVersion, "versions below TLS 1.2 are insecure; use VersionTLS12, or set allowInsecure: true")}
	}
	return nil
}

func validateSuites(settings *api.TLS, path *field.Path) (errs field.ErrorList) {
	for i, name := range settings.CipherSuites {
		switch suite := findSuite(name); {
		case suite == nil:
			errs = append(errs, field.Invalid(path.Index(i), name,
				"unknown cipher suite; use the names that kube-apiserver takes, such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"))
		case suite.Insecure && !settings.AllowInsecure:
			errs = append(errs, field.Invalid(path.Index(i), name, "this suite is insecure; remove it, or set allowInsecure: true"))
		}
	}
	return errs
}

func validateCurves(names []string, path *field.Path) (errs field.ErrorList) {
	for i, name := range names {
		if _, ok := findCurve(name); !ok {
			errs = append(errs, field.NotSupported(path.Index(i), name, curveNames()))
		}
	}
	return errs
}

func validateCertificate(certificate *api.ServingCertificate, path *field.Path) (errs field.ErrorList) {
	if keyType := certificate.GetKeyType(); keyType != "" && !slices.Contains(keyTypes, keyType) {
		errs = append(errs, field.NotSupported(path.Child("keyType"), keyType, keyTypes))
	}
	if text := certificate.GetLifetime(); text != "" {
		if lifetime, err := time.ParseDuration(text); err != nil || lifetime < minLifetime || lifetime > maxLifetime {
			errs = append(errs, field.Invalid(path.Child("lifetime"), text, "must be a duration from 1h to 3650d, such as 720h"))
		}
	}
	return errs
}

// Lifetime returns how long a serving certificate lasts under validated settings, which may be nil.
func Lifetime(certificate *api.ServingCertificate) time.Duration {
	if lifetime, err := time.ParseDuration(certificate.GetLifetime()); err == nil {
		return lifetime
	}
	return DefaultLifetime
}

// validateTLS12Works refuses settings that claim to allow TLS 1.2 but leave its clients no way in.
func validateTLS12Works(settings *api.TLS, path *field.Path) (errs field.ErrorList) {
	if minVersion(settings) == tls.VersionTLS13 {
		return nil
	}
	if suites := settings.CipherSuites; len(suites) > 0 {
		key, needed := "an ECDSA", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
		if strings.HasPrefix(settings.Certificate.GetKeyType(), "RSA") {
			key, needed = "an RSA", "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
		}
		if !slices.Contains(suites, needed) {
			errs = append(errs, field.Required(path.Child("cipherSuites"), fmt.Sprintf(
				"HTTP/2 over TLS 1.2 with %s serving key needs %s; add it, change certificate.keyType, or set minVersion: VersionTLS13", key, needed)))
		}
	}
	classical := func(name string) bool { c, _ := findCurve(name); return !c.hybrid }
	if names := settings.CurvePreferences; len(names) > 0 && !slices.ContainsFunc(names, classical) {
		errs = append(errs, field.Required(path.Child("curvePreferences"),
			"these key exchanges exist only in TLS 1.3; add X25519, or set minVersion: VersionTLS13"))
	}
	return errs
}

func validateClientAuth(auth *api.ClientAuth, path *field.Path) (errs field.ErrorList) {
	if auth == nil {
		return nil
	}
	hasCA := auth.CaBundle != "" || auth.CaConfigMap != nil
	switch {
	case auth.Mode == "" && (hasCA || len(auth.AllowedNames) > 0):
		errs = append(errs, field.Required(path.Child("mode"), "without a mode nothing is checked; set Require or VerifyIfGiven"))
	case auth.Mode != "" && !slices.Contains(modes, auth.Mode):
		errs = append(errs, field.NotSupported(path.Child("mode"), auth.Mode, modes))
	case verifies(auth) && !hasCA:
		errs = append(errs, field.Required(path, "give the CA that signs the API server's client certificate, as caBundle or caConfigMap"))
	}
	if auth.CaBundle != "" && auth.CaConfigMap != nil {
		errs = append(errs, field.Forbidden(path.Child("caBundle"), "give either caBundle or caConfigMap"))
	}
	if auth.CaBundle != "" {
		// The value is left out of the error: it is long, and may hold a key.
		if _, err := parseBundle(auth.CaBundle); err != nil {
			errs = append(errs, field.Invalid(path.Child("caBundle"), field.OmitValueType{}, err.Error()))
		}
	}
	if ref, path := auth.CaConfigMap, path.Child("caConfigMap"); ref != nil {
		errs = slices.Concat(errs,
			validateName(ref.Namespace, validation.IsDNS1123Label, path.Child("namespace")),
			validateName(ref.Name, validation.IsDNS1123Subdomain, path.Child("name")),
			validateName(ref.Key, validation.IsConfigMapKey, path.Child("key")))
	}
	for i, name := range auth.AllowedNames {
		if name == "" || name != strings.TrimSpace(name) || strings.Contains(name, "*") {
			errs = append(errs, field.Invalid(path.Child("allowedNames").Index(i), name,
				"must be an exact common name or DNS name; leave allowedNames out to accept every certificate of the CA"))
		}
	}
	return errs
}

func validateName(name string, check func(string) []string, path *field.Path) field.ErrorList {
	if name == "" {
		return field.ErrorList{field.Required(path, "")}
	}
	if problems := check(name); len(problems) > 0 {
		return field.ErrorList{field.Invalid(path, name, problems[0])}
	}
	return nil
}

// verifies reports whether client certificates are checked at all.
func verifies(auth *api.ClientAuth) bool {
	return auth.GetMode() == ModeRequire || auth.GetMode() == ModeVerifyIfGiven
}

// parseBundle is stricter than AppendCertsFromPEM, which would skip a damaged certificate and ignore a key.
func parseBundle(text string) (*x509.CertPool, error) {
	if len(text) > maxBundleSize {
		return nil, fmt.Errorf("is larger than %d KiB; give only the CA that signs the API server's client certificate", maxBundleSize>>10)
	}
	pool, count := x509.NewCertPool(), 0
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		count++
		if block.Type != "CERTIFICATE" {
			return nil, fmt.Errorf("holds a block of type %q; give only certificates", block.Type)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("holds an unreadable certificate, number %d: %w", count, err)
		}
		pool.AddCert(certificate)
	}
	switch {
	case count < strings.Count(text, "-----BEGIN"):
		return nil, errors.New("holds a damaged PEM block; in YAML, keep its line breaks with |")
	case count == 0:
		return nil, errors.New("holds no certificate; give PEM text that starts with -----BEGIN CERTIFICATE-----, not base64 or a file name")
	}
	return pool, nil
}
