package tlspolicy

import (
	"crypto/tls"
	"fmt"
	"slices"
	"strconv"
	"strings"

	cliflag "k8s.io/component-base/cli/flag"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Modes of clientAuth.
const (
	ModeNone          = "None"
	ModeVerifyIfGiven = "VerifyIfGiven"
	ModeRequire       = "Require"
)

// modes is ordered from the weakest.
var modes = []string{ModeNone, ModeVerifyIfGiven, ModeRequire}

// Key types of the serving certificate.
const (
	KeyECDSAP256 = "ECDSA-P256"
	KeyECDSAP384 = "ECDSA-P384"
	KeyRSA2048   = "RSA-2048"
	KeyRSA3072   = "RSA-3072"
	KeyRSA4096   = "RSA-4096"
)

var keyTypes = []string{KeyECDSAP256, KeyECDSAP384, KeyRSA2048, KeyRSA3072, KeyRSA4096}

// curve is a key exchange. Kubernetes knows these only by number.
type curve struct {
	id      tls.CurveID
	name    string
	aliases []string
	// hybrid key exchanges exist only in TLS 1.3.
	hybrid bool
}

var curves = []curve{
	{id: tls.X25519MLKEM768, name: "X25519MLKEM768", hybrid: true},
	{id: tls.SecP256r1MLKEM768, name: "SecP256r1MLKEM768", hybrid: true},
	{id: tls.SecP384r1MLKEM1024, name: "SecP384r1MLKEM1024", hybrid: true},
	{id: tls.X25519, name: "X25519"},
	{id: tls.CurveP256, name: "P-256", aliases: []string{"CurveP256", "secp256r1", "prime256v1"}},
	{id: tls.CurveP384, name: "P-384", aliases: []string{"CurveP384", "secp384r1"}},
	{id: tls.CurveP521, name: "P-521", aliases: []string{"CurveP521", "secp521r1"}},
}

func findCurve(name string) (curve, bool) {
	for _, c := range curves {
		if name == strconv.Itoa(int(c.id)) || alike(name, c.name) ||
			slices.ContainsFunc(c.aliases, func(alias string) bool { return alike(name, alias) }) {
			return c, true
		}
	}
	return curve{}, false
}

func curveNames() []string {
	names := make([]string, len(curves))
	for i, c := range curves {
		names[i] = c.name
	}
	return names
}

// findSuite returns the suite that kube-apiserver knows by this name, or nil.
func findSuite(name string) *tls.CipherSuite {
	ids, err := cliflag.TLSCipherSuites([]string{name})
	if err != nil {
		return nil
	}
	all := append(tls.CipherSuites(), tls.InsecureCipherSuites()...)
	return all[slices.IndexFunc(all, func(suite *tls.CipherSuite) bool { return suite.ID == ids[0] })]
}

// VersionName spells a TLS version as kube-apiserver does.
func VersionName(version uint16) string {
	return "Version" + punctuation.Replace(tls.VersionName(version))
}

// Normalize rewrites, in place, the spellings that can mean only one thing, such as "1.3" or a curve's number, and
// drops repeated list entries. Anything else is left for Validate to refuse.
func Normalize(settings *api.TLS) {
	if settings == nil {
		return
	}
	settings.MinVersion = normalVersion(settings.MinVersion)
	settings.CipherSuites = normalList(settings.CipherSuites, normalSuite)
	settings.CurvePreferences = normalList(settings.CurvePreferences, normalCurve)
	if auth := settings.ClientAuth; auth != nil {
		auth.Mode = oneOf(auth.Mode, modes)
	}
	if certificate := settings.Certificate; certificate != nil {
		certificate.KeyType = oneOf(certificate.KeyType, keyTypes)
		if days, ok := strings.CutSuffix(certificate.Lifetime, "d"); ok {
			if n, err := strconv.ParseUint(days, 10, 16); err == nil {
				certificate.Lifetime = fmt.Sprintf("%dh", n*24)
			}
		}
	}
}

func normalVersion(name string) string {
	for _, version := range cliflag.TLSPossibleVersions() {
		digits := strings.TrimPrefix(version, "VersionTLS")
		for _, prefix := range []string{"VersionTLS", "TLS", "TLSv", ""} {
			if alike(name, prefix+digits) {
				return version
			}
		}
	}
	return name
}

func normalSuite(name string) string {
	if suite := findSuite(strings.ToUpper(name)); suite != nil {
		return suite.Name
	}
	return name
}

func normalCurve(name string) string {
	if c, ok := findCurve(name); ok {
		return c.name
	}
	return name
}

// normalList also splits an entry that was pasted from a flag's comma list.
func normalList(entries []string, normal func(string) string) []string {
	var list []string
	seen := map[string]bool{}
	for _, entry := range entries {
		for name := range strings.SplitSeq(entry, ",") {
			if name = normal(strings.TrimSpace(name)); !seen[name] {
				seen[name] = true
				list = append(list, name)
			}
		}
	}
	return list
}

func oneOf(name string, choices []string) string {
	for _, choice := range choices {
		if alike(name, choice) {
			return choice
		}
	}
	return name
}

var punctuation = strings.NewReplacer("-", "", "_", "", ".", "", " ", "")

func alike(a, b string) bool {
	return strings.EqualFold(punctuation.Replace(a), punctuation.Replace(b))
}
