package tlspolicy

import (
	"crypto/tls"
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/certs"
)

const (
	ecdsa128 = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	ecdsa256 = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
	ecdsaCBC = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"
	rsa128   = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"

	configMapCA = "caConfigMap: {namespace: a, name: b, key: ca.crt}"
)

// section reads the inside of a tls section in YAML's flow style.
func section(t *testing.T, format string, args ...any) *api.TLS {
	t.Helper()
	text, err := yaml.YAMLToJSON([]byte("{" + fmt.Sprintf(format, args...) + "}"))
	require.NoError(t, err)
	settings := &api.TLS{}
	require.NoError(t, protojson.Unmarshal(text, settings))
	return settings
}

func assertSettings(t *testing.T, want, got *api.TLS) {
	t.Helper()
	assert.True(t, proto.Equal(want, got), "want %v\ngot  %v", want, got)
}

func TestValidate(t *testing.T) {
	ca := certs.NewCA(t)
	bundle := func(text string) string { return fmt.Sprintf("clientAuth: {mode: Require, caBundle: %q}", text) }
	for given, want := range map[string]string{
		"": "",
		"minVersion: VersionTLS11, allowInsecure: true":                    "",
		"minVersion: VersionTLS13, cipherSuites: [TLS_AES_128_GCM_SHA256]": "",
		"minVersion: VersionTLS13, curvePreferences: ['4588']":             "",
		"cipherSuites: [" + rsa128 + "], certificate: {keyType: RSA-2048}": "",
		"clientAuth: {mode: None, " + configMapCA + "}":                    "",
		bundle("# a comment\n" + strings.ReplaceAll(ca.PEM, "\n", "\r\n")): "",

		"minVersion: VersionTLS14":                                              `tls.minVersion: Unsupported value: "VersionTLS14"`,
		"minVersion: VersionTLS11":                                              "use VersionTLS12, or set allowInsecure: true",
		"cipherSuites: [" + ecdsa128 + ", AES]":                                 `tls.cipherSuites[1]: Invalid value: "AES": unknown cipher suite`,
		"cipherSuites: [TLS_RSA_WITH_RC4_128_SHA]":                              "this suite is insecure",
		"cipherSuites: [TLS_AES_128_GCM_SHA256]":                                "needs " + ecdsa128,
		"cipherSuites: [" + rsa128 + "]":                                        "with an ECDSA serving key needs " + ecdsa128,
		"curvePreferences: [P-224]":                                             `tls.curvePreferences[0]: Unsupported value: "P-224"`,
		"curvePreferences: [X25519MLKEM768]":                                    "exist only in TLS 1.3",
		"certificate: {keyType: RSA-1024}":                                      "tls.certificate.keyType: Unsupported value",
		"certificate: {lifetime: 5m}":                                           "from 1h to 3650d",
		"scan: {includeURLs: true}":                                             "tls.scan.enabled: Required",
		"clientAuth: {mode: Always}":                                            "tls.clientAuth.mode: Unsupported value",
		"clientAuth: {mode: Require}":                                           "as caBundle or caConfigMap",
		"clientAuth: {" + configMapCA + "}":                                     "without a mode nothing is checked",
		"clientAuth: {mode: None, caConfigMap: {namespace: a, name: b}}":        "tls.clientAuth.caConfigMap.key: Required",
		"clientAuth: {mode: Require, allowedNames: ['*'], " + configMapCA + "}": "must be an exact common name",
		bundle(base64.StdEncoding.EncodeToString([]byte(ca.PEM))):               "not base64 or a file name",
		bundle(ca.PEM + strings.ReplaceAll(ca.PEM, "\n", " ")):                  "damaged PEM block",
		bundle(ca.PEM + string(ca.Client("a").KeyPEM)):                          `a block of type "PRIVATE KEY"`,
		bundle(strings.Repeat(ca.PEM, 200)):                                     "larger than 64 KiB",
	} {
		errs := Validate(section(t, "%s", given), field.NewPath("tls"))
		if want == "" {
			assert.Empty(t, errs, given)
		} else if assert.Len(t, errs, 1, given) {
			assert.ErrorContains(t, errs[0], want)
			assert.NotContains(t, errs[0].Error(), "-----END", "a bundle, which may hold a key, must not be repeated")
		}
	}
}

func TestNormalize(t *testing.T) {
	settings := section(t, `minVersion: TLSv1.3, curvePreferences: ['29', x25519, secp256r1, P384, '4588', unknown],
		cipherSuites: ["%s, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", %s], clientAuth: {mode: verify-if-given},
		certificate: {keyType: rsa2048, lifetime: 30d}`, strings.ToLower(ecdsa128), ecdsa128)
	Normalize(settings)
	assertSettings(t, section(t, `minVersion: VersionTLS13, curvePreferences: [X25519, P-256, P-384, X25519MLKEM768, unknown],
		cipherSuites: [%s, TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256], clientAuth: {mode: VerifyIfGiven},
		certificate: {keyType: RSA-2048, lifetime: 720h}`, ecdsa128), settings)
}

func TestMerge(t *testing.T) {
	merged, err := Merge(map[string]*api.TLS{
		"a": section(t, `minVersion: VersionTLS13, cipherSuites: [%s, %s], certificate: {lifetime: 48h},
			clientAuth: {mode: VerifyIfGiven, allowedNames: [one, two], %s}`, ecdsa128, ecdsa256, configMapCA),
		"b": section(t, `minVersion: VersionTLS12, cipherSuites: [%s, %s], certificate: {lifetime: 24h},
			clientAuth: {mode: Require, allowedNames: [two, three], %s}`, ecdsaCBC, ecdsa128, configMapCA),
		"c":    section(t, "scan: {enabled: true}, clientAuth: {mode: None, allowedNames: [other]}"),
		"none": nil,
	})
	require.NoError(t, err)
	assertSettings(t, section(t, `minVersion: VersionTLS13, cipherSuites: [%s], certificate: {lifetime: 24h}, scan: {enabled: true},
		clientAuth: {mode: Require, allowedNames: [two], %s}`, ecdsa128, configMapCA), merged.Settings)
	assert.Equal(t, map[string]string{
		"minVersion": "a", "cipherSuites": "a,b", "certificate.lifetime": "b", "scan.enabled": "c",
		"clientAuth.mode": "b", "clientAuth.ca": "a,b", "clientAuth.allowedNames": "a,b",
	}, merged.Sources)
}

func TestMergeConflicts(t *testing.T) {
	for want, given := range map[string][2]string{
		"tls.curvePreferences: policies a, b have no entry in common":  {"curvePreferences: [X25519]", "curvePreferences: [P-256]"},
		"tls.certificate.keyType: policies a, b give different values": {"certificate: {keyType: RSA-2048}", "certificate: {keyType: RSA-4096}"},
		"tls.clientAuth.ca: policies a, b give different values": {
			"clientAuth: {mode: Require, " + configMapCA + "}", fmt.Sprintf("clientAuth: {mode: Require, caBundle: %q}", certs.NewCA(t).PEM),
		},
		"tls.clientAuth.allowedNames: policies a, b have no entry in common": {
			"clientAuth: {mode: Require, allowedNames: [one], " + configMapCA + "}", "clientAuth: {mode: Require, allowedNames: [two], " + configMapCA + "}",
		},
		"policies a, b do not work together: tls.cipherSuites": {"cipherSuites: [" + ecdsa128 + "]", "certificate: {keyType: RSA-2048}"},
	} {
		_, err := Merge(map[string]*api.TLS{"a": section(t, "%s", given[0]), "b": section(t, "%s", given[1])})
		assert.ErrorContains(t, err, want)
	}
}

func TestMergeIsAsStrictAsEachPolicy(t *testing.T) {
	random, ca := rand.New(rand.NewPCG(1, 2)), certs.NewCA(t)
	some := func(always string, others ...string) []string {
		list := []string{always}
		for _, other := range others {
			if random.IntN(2) == 0 {
				list = append(list, other)
			}
		}
		return list
	}
	for range 200 {
		policies := map[string]*api.TLS{}
		for i := range 1 + random.IntN(4) {
			policies[fmt.Sprint(i)] = &api.TLS{
				MinVersion: fmt.Sprint("VersionTLS1", random.IntN(4)), AllowInsecure: true,
				CipherSuites: some(ecdsa128, ecdsa256, ecdsaCBC), CurvePreferences: some("X25519", "P-256", "X25519MLKEM768"),
				ClientAuth: &api.ClientAuth{Mode: modes[random.IntN(3)], CaBundle: ca.PEM, AllowedNames: some("one", "two", "three")},
			}
		}
		merged, err := Merge(policies)
		require.NoError(t, err)
		for _, policy := range policies {
			require.True(t, profileOf(t, policy).Covers(profileOf(t, merged.Settings)), "%v lets in more than %v", merged, policy)
		}
	}
}

func profileOf(t *testing.T, settings *api.TLS) *Profile {
	profile, err := NewProfile(settings, Flags{})
	require.NoError(t, err)
	return profile
}

func TestFlags(t *testing.T) {
	parse := func(args ...string) (floor Flags) {
		flags := flag.NewFlagSet("", flag.ContinueOnError)
		floor.AddGoFlags(flags)
		require.NoError(t, flags.Parse(args))
		return floor
	}
	config := &tls.Config{}
	require.NoError(t, parse().Apply(config))
	assert.EqualValues(t, tls.VersionTLS12, config.MinVersion)
	assert.Equal(t, defaultSuites, config.CipherSuites)

	option, err := parse("--tls-min-version=VersionTLS13", "--tls-cipher-suites="+ecdsa256+","+rsa128).Option()
	require.NoError(t, err)
	option(config)
	assert.Equal(t, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}, config.CipherSuites)
	require.NoError(t, parse().Apply(config))
	assert.EqualValues(t, tls.VersionTLS13, config.MinVersion, "a floor must not lower the version")

	for arg, want := range map[string]string{
		"--tls-min-version=VersionTLS11":               "use VersionTLS12 or VersionTLS13",
		"--tls-cipher-suites=AES":                      `unknown suite "AES"`,
		"--tls-cipher-suites=TLS_RSA_WITH_RC4_128_SHA": "is insecure",
		"--tls-cipher-suites=" + ecdsa256:              "HTTP/2 over TLS 1.2 needs",
	} {
		assert.ErrorContains(t, parse(arg).Apply(&tls.Config{}), want)
	}
}

func TestPublishedInANewerFormatIsRefused(t *testing.T) {
	data, err := Publish(&api.TLS{MinVersion: "VersionTLS13"})
	require.NoError(t, err)
	data[formatKey] = "2"
	_, err = ParsePublished(data)
	assert.ErrorContains(t, err, `formatVersion is "2"`)
}

// Whatever passes validation must merge, serve, and survive being published.
func FuzzSettings(f *testing.F) {
	f.Add(`{"minVersion": "1.3", "curvePreferences": ["29,P256"], "certificate": {"lifetime": "2d"}}`)
	f.Add(`{"allowInsecure": true, "minVersion": "tls1.0", "cipherSuites": ["` + ecdsa128 + `", "TLS_RSA_WITH_RC4_128_SHA"]}`)
	f.Add(fmt.Sprintf(`{"clientAuth": {"mode": "require", "caBundle": %q}}`, certs.NewCA(f).PEM))
	f.Fuzz(func(t *testing.T, text string) {
		settings, err := ParsePublished(map[string]string{formatKey: publishedFormat, settingsKey: text})
		if err != nil {
			return
		}
		Normalize(settings)
		again := proto.CloneOf(settings)
		Normalize(again)
		assertSettings(t, settings, again)
		if len(Validate(settings, field.NewPath("tls"))) > 0 || settings.ClientAuth.GetCaConfigMap() != nil {
			return
		}
		merged, err := Merge(map[string]*api.TLS{"only": settings})
		require.NoError(t, err)
		data, err := Publish(merged.Settings)
		require.NoError(t, err)
		followed, err := ParsePublished(data)
		require.NoError(t, err)
		want, got := profileOf(t, settings), profileOf(t, followed)
		require.True(t, want.Covers(got) && got.Covers(want))
	})
}
