package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/test/devfleet"
)

// httpsClient trusts the hub's CA, and presents the certificate of a hubctl config if one is named.
func (f fleet) httpsClient(t *testing.T, configPath string) *http.Client {
	admin, err := hubclient.LoadConfig(f.ConfigPath())
	require.NoError(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, ca := range admin.Credential().Trust {
		config.RootCAs.AddCert(ca)
	}
	if configPath != "" {
		user, err := hubclient.LoadConfig(configPath)
		require.NoError(t, err)
		config.Certificates = []tls.Certificate{{Certificate: [][]byte{user.Credential().Certificate.Raw}, PrivateKey: user.Credential().Key}}
	}
	return &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

// fetch sends a request with headers given as pairs, and returns the answer's code and body.
func fetch(t *testing.T, client *http.Client, method, url string, headers ...string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	if strings.HasSuffix(url, "/watch") {
		return response.StatusCode, ""
	}
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func jsonAPIOnlyShows(t *testing.T, f fleet) {
	base, stranger := "https://"+f.HTTPAddress, f.httpsClient(t, "")
	token := "Bearer " + strings.TrimSpace(f.hubctl(t, "user", "create", "wallboard", "--role", "viewer", "--token"))
	viewerConfig := filepath.Join(t.TempDir(), "viewer.yaml")
	f.hubctl(t, "user", "create", "on-call", "--role", "viewer", "--out", viewerConfig)
	viewer := f.httpsClient(t, viewerConfig)

	_, document := fetch(t, viewer, http.MethodGet, base+"/api/v1/openapi.json")
	var openAPI struct{ Paths map[string]any }
	require.NoError(t, json.Unmarshal([]byte(document), &openAPI))
	require.NotEmpty(t, openAPI.Paths)
	fill := strings.NewReplacer("clusters/{name}", "clusters/member-1", "{name}", "measured", "{policy}", "measured", "{number}", "1")
	expect := func(want int, client *http.Client, method string, headers ...string) {
		t.Helper()
		for path := range openAPI.Paths {
			code, body := fetch(t, client, method, base+fill.Replace(path), headers...)
			assert.Equal(t, want, code, "%s %s: %s", method, path, body)
		}
	}
	expect(http.StatusUnauthorized, stranger, http.MethodGet)
	expect(http.StatusOK, viewer, http.MethodGet)
	expect(http.StatusOK, stranger, http.MethodGet, "Authorization", token)
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
		expect(http.StatusMethodNotAllowed, stranger, method, "Authorization", token)
	}
	assert.Contains(t, f.Hubctl(t.Context(), "", "--config", viewerConfig, "delete-policy", "measured").Stderr, "has the role viewer")

	f.hubctl(t, "user", "revoke", "wallboard")
	expect(http.StatusUnauthorized, stranger, http.MethodGet, "Authorization", token)
}

var (
	metricSelector = regexp.MustCompile(`(hookfleet_\w+)(?:\{([^}]*)\})?`)
	labelMatcher   = regexp.MustCompile(`(\w+)=~?\\?"([^"\\]*)`)
)

// monitoringNamesRealMetrics finds each metric of deploy/monitoring and the manual, with each label value asked of
// it, in what the hub and an agent export.
func monitoringNamesRealMetrics(t *testing.T, f fleet) {
	require.NoError(t, deniesUnowned(t, f.Members[0]))
	_, hub := fetch(t, f.httpsClient(t, ""), http.MethodGet, "https://"+f.HTTPAddress+"/metrics")
	_, agent := fetch(t, http.DefaultClient, http.MethodGet, "http://"+f.Members[0].HealthAddress+"/metrics")
	assert.NotRegexp(t, `member-1|"measured"|on-call`, hub, "the hub's metrics need no credential")
	exported := func(pattern string) bool { return regexp.MustCompile("(?m)" + pattern).MatchString(hub + agent) }

	root, err := devfleet.RepositoryRoot()
	require.NoError(t, err)
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/grafana-dashboard.json", "docs/status.md"} {
		text, err := os.ReadFile(filepath.Join(root, file))
		require.NoError(t, err)
		selectors := metricSelector.FindAllStringSubmatch(string(text), -1)
		require.NotEmpty(t, selectors)
		for _, selector := range selectors {
			assert.True(t, exported(`^(# TYPE )?`+selector[1]+`\b`), "%s: %s", file, selector[1])
			for _, matcher := range labelMatcher.FindAllStringSubmatch(selector[2], -1) {
				for value := range strings.SplitSeq(matcher[2], "|") {
					assert.True(t, exported(`^`+selector[1]+`\{.*\b`+matcher[1]+`="`+value+`"`), "%s: %s with %s", file, selector[0], value)
				}
			}
		}
	}
}
