package tlsgate

import (
	"maps"
	"net"
	"regexp"
	"strings"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/names"
)

// A failed call reaches us only as the API server's text, such as
//
//	failed to call webhook: Post "https://HOST:443/probe?timeout=5s": remote error: tls: certificate required
//
// The words are crypto/tls's for the alerts with which a server turns a caller away (alert.go).
var refusedCall = regexp.MustCompile(`Post "https://([^/"]+)[^"]*` + names.PathProbe + `[^"]*": [^\n"]*remote error: tls: ` +
	`(certificate required|bad certificate|handshake failure|protocol version not supported)`)

// refusalAlert returns the alert with which our webhook refused a probe's handshake. It is empty for any other error:
// a dead pod, a broken network or another webhook's failure is no reason to weaken TLS.
func (g *Gate) refusalAlert(err error) string {
	if err == nil {
		return ""
	}
	for _, match := range refusedCall.FindAllStringSubmatch(err.Error(), -1) {
		if match[1] == g.Address || net.JoinHostPort(strings.Trim(match[1], "[]"), "443") == g.Address {
			return match[2]
		}
	}
	return ""
}

// suspend gives up only the settings that can cause the alert. Going back to earlier settings would not do, since
// those may refuse the API server as well. The usual trial brings them back.
func suspend(s standing, alert string) standing {
	fallback := proto.CloneOf(s.inForce)
	settings := fallback.Settings
	fields, remedy := []string{"clientAuth"}, presentCertificate
	if strings.Contains(alert, "certificate") {
		settings.ClientAuth = nil
	} else {
		fields, remedy = []string{"minVersion", "cipherSuites", "curvePreferences"}, "Allow what the API server offers, or upgrade it."
		settings.MinVersion, settings.CipherSuites, settings.CurvePreferences = "", nil, nil
	}
	if proto.Equal(fallback, s.inForce) {
		return s // Suspended already; some pod has yet to learn of it.
	}
	for _, field := range fields {
		maps.DeleteFunc(fallback.Sources, func(source, _ string) bool { return strings.HasPrefix(source, field) })
	}
	reason := "the webhook refused the API server's handshake (" + alert + "), so " + strings.Join(fields, ", ") + " had to be suspended"
	return standing{inForce: fallback, block: block{reason, remedy}}
}
