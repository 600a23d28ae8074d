package dashboard

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"hookfleet.dev/hookfleet/pkg/api"
)

type claims = map[string]any

// provider is an OpenID Connect provider that signs in whoever its claims describe.
type provider struct {
	*httptest.Server
	mu      sync.Mutex
	claims  claims
	key     *rsa.PrivateKey
	request url.Values
}

func newKey(t *testing.T) *rsa.PrivateKey {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	return key
}

func startProvider(t *testing.T) *provider {
	p := &provider{key: newKey(t)}
	discovery := &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: p.key.Public(), KeyID: "key", Algorithm: oidc.RS256}}}
	mux := http.NewServeMux()
	mux.Handle("/", discovery)
	mux.HandleFunc("/auth", p.authorize)
	mux.HandleFunc("/token", p.issue)
	p.Server = httptest.NewTLSServer(mux)
	discovery.SetIssuer(p.URL)
	t.Cleanup(p.Close)
	return p
}

func (p *provider) authorize(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.request = r.URL.Query()
	http.Redirect(w, r, p.request.Get("redirect_uri")+"?code=granted&state="+p.request.Get("state"), http.StatusFound)
}

func (p *provider) issue(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, secret, _ := r.BasicAuth()
	if secret != "secret" || r.FormValue("code") != "granted" ||
		oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != p.request.Get("code_challenge") {
		writeJSON(w, http.StatusBadRequest, claims{"error": "invalid_grant"})
		return
	}
	all := claims{"iss": p.URL, "aud": "dashboard", "sub": "1", "exp": time.Now().Add(time.Hour).Unix(), "nonce": p.request.Get("nonce")}
	maps.Copy(all, p.claims)
	text, _ := json.Marshal(all)
	writeJSON(w, http.StatusOK, claims{"access_token": "unused", "token_type": "Bearer", "id_token": oidctest.SignIDToken(p.key, "key", oidc.RS256, string(text))})
}

func (p *provider) signInAs(c claims) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.claims = c
}

// allowing configures a hub for this provider.
func (p *provider) allowing(t *testing.T, allow ...string) func(*HubConfig) {
	caFile, secretFile := filepath.Join(t.TempDir(), "ca.pem"), filepath.Join(t.TempDir(), "secret")
	require.NoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Certificate().Raw}), 0o600))
	require.NoError(t, os.WriteFile(secretFile, []byte("secret\n"), 0o600))
	return func(config *HubConfig) {
		config.Flags = Flags{
			Issuer: p.URL, ClientID: "dashboard", ClientSecretFile: secretFile, CAFile: caFile,
			RedirectURL: config.Flags.RedirectURL, GroupsClaim: "groups", Allow: allow,
		}
	}
}

func TestOIDCLetsInOnlyWhomItShould(t *testing.T) {
	p := startProvider(t)
	hub := startHub(t, p.allowing(t, "group:platform", "email:kube@example.org", "domain:example.com"))
	const welcome, notAllowed, failed = "/clusters?search=a", "/?sign-in=not-allowed", "/?sign-in=failed"
	verified := func(email string) claims { return claims{"email": email, "email_verified": true} }
	for name, test := range map[string]struct {
		claims claims
		want   string
	}{
		"a member of the group":    {claims{"groups": []any{"dev", claims{}, "platform"}}, welcome},
		"one group as a string":    {claims{"groups": "platform"}, welcome},
		"the address":              {verified("KUBE@example.org"), welcome},
		"the domain":               {verified("dev@example.com"), welcome},
		"any other account":        {claims{"groups": []string{"platform-2"}}, notAllowed},
		"an unverified address":    {claims{"email": "dev@example.com", "email_verified": false}, notAllowed},
		"no word on verification":  {claims{"email": "dev@example.com"}, notAllowed},
		"a longer domain":          {verified("dev@notexample.com"), notAllowed},
		"a letter that folds to k": {verified("\u212aube@example.org"), notAllowed},
		"another client's token":   {claims{"groups": "platform", "aud": "other"}, failed},
		"another issuer's token":   {claims{"groups": "platform", "iss": "https://example.com"}, failed},
		"another sign-in's token":  {claims{"groups": "platform", "nonce": "other"}, failed},
		"an expired token":         {claims{"groups": "platform", "exp": 1}, failed},
	} {
		t.Run(name, func(t *testing.T) {
			p.signInAs(test.claims)
			v := hub.visitor(t)
			assert.Equal(t, test.want, v.get("/auth/oidc?route="+url.QueryEscape(welcome)).fragment)
			assert.Equal(t, test.want == welcome, v.get("/api/v1/overview").code == http.StatusOK)
		})
	}

	p.signInAs(claims{"groups": "platform"})
	t.Run("an answer that this browser did not ask for", func(t *testing.T) {
		v := hub.visitor(t)
		assert.Equal(t, failed, v.get(callbackPath+"?code=granted&state=").fragment)
		assert.Equal(t, http.StatusUnauthorized, v.get("/api/v1/overview").code)
	})
	t.Run("removing the entry ends the session", func(t *testing.T) {
		v := hub.visitor(t)
		v.get("/auth/oidc")
		v.base = startHub(t, hub.replica, p.allowing(t, "group:platform")).URL
		assert.Equal(t, http.StatusOK, v.get("/api/v1/overview").code)
		v.base = startHub(t, hub.replica, p.allowing(t, "group:security")).URL
		assert.Equal(t, http.StatusUnauthorized, v.get("/api/v1/overview").code)
	})
	t.Run("the role table judges each RPC", func(t *testing.T) {
		hub.refusedMethods.Store(api.StatusService_ListDenials_FullMethodName, true)
		v := hub.visitor(t)
		v.get("/auth/oidc")
		assert.Equal(t, http.StatusForbidden, v.get("/api/v1/denials").code)
	})
	t.Run("a token signed with another key", func(t *testing.T) {
		p.mu.Lock()
		p.key = newKey(t)
		p.mu.Unlock()
		assert.Equal(t, failed, hub.visitor(t).get("/auth/oidc").fragment)
	})
}

func TestHubStartsWhileTheProviderIsDown(t *testing.T) {
	p := startProvider(t)
	// Without its CA the hub cannot talk to the provider.
	v := startHub(t, p.allowing(t, "group:platform"), func(config *HubConfig) { config.Flags.CAFile = "" }).visitor(t)
	assert.Equal(t, "/?sign-in=unavailable", v.get("/auth/oidc").fragment)
	assert.Equal(t, http.StatusOK, v.get("/api/v1/overview", bearer...).code)
}

func TestOIDCFlagsAreCheckedTogether(t *testing.T) {
	_, err := NewHub(t.Context(), HubConfig{Flags: Flags{Issuer: "http://example.com", RedirectURL: "https://hub.example.com/"}})
	for _, want := range []string{"--oidc-issuer must be", "--oidc-client-id is required", "--oidc-redirect-url must be", "--oidc-allow is required"} {
		assert.ErrorContains(t, err, want)
	}
	_, err = NewHub(t.Context(), HubConfig{Flags: Flags{Allow: []string{"platform", "email:"}}})
	assert.ErrorContains(t, err, `--oidc-allow "platform": use group:NAME`)
	assert.ErrorContains(t, err, `--oidc-allow "email:"`)
}
