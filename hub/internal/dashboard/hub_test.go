package dashboard

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
)

var bearer = []string{"Authorization", "Bearer " + viewerToken}

// apiRoutes returns an address for each RPC, from the OpenAPI document.
func apiRoutes(t *testing.T) []string {
	var document struct{ Paths map[string]map[string]any }
	require.NoError(t, json.Unmarshal(openAPI, &document))
	var routes []string
	for path, methods := range document.Paths {
		require.Len(t, methods, 1)
		require.Contains(t, methods, "get", path)
		routes = append(routes, regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "1"))
	}
	require.Len(t, routes, len(api.StatusService_ServiceDesc.Methods)+len(api.StatusService_ServiceDesc.Streams), "every RPC has a route")
	return append(routes, "/api/v1/openapi.json", "/api/v1/unknown", "/api/v1/clusters?pageSize=many", "/api/v2")
}

func TestEveryAPIRouteNeedsACredential(t *testing.T) {
	v := startHub(t).visitor(t)
	for _, route := range apiRoutes(t) {
		for _, headers := range [][]string{nil, {"Authorization", "Bearer wrong"}, {"Cookie", "__Host-hookfleet-session=AAAA"}} {
			got := v.get(route, headers...)
			assert.Equal(t, http.StatusUnauthorized, got.code, route)
			assert.Equal(t, "Bearer", got.header.Get("WWW-Authenticate"))
		}
		assert.Equal(t, http.StatusUnauthorized, v.send(http.MethodPost, route, "").code, route)
	}
	assert.Equal(t, http.StatusOK, v.get("/api/v1/overview", bearer...).code)
	assert.JSONEq(t, string(openAPI), v.get("/api/v1/openapi.json", bearer...).body)
}

func TestAPITakesOnlyGET(t *testing.T) {
	v := startHub(t).visitor(t)
	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		assert.Equal(t, http.StatusMethodNotAllowed, v.send(method, "/api/v1/policies/baseline", "", bearer...).code, method)
	}
	assert.Equal(t, http.StatusNotFound, v.send(http.MethodPost, api.AdminService_DeletePolicy_FullMethodName, "", bearer...).code)
}

func TestRoleTableJudgesEachRPC(t *testing.T) {
	hub := startHub(t)
	hub.refusedMethods.Store(api.StatusService_ListDenials_FullMethodName, true)
	hub.refusedMethods.Store(api.StatusService_Watch_FullMethodName, true)
	v := hub.visitor(t)
	assert.Equal(t, http.StatusOK, v.get("/api/v1/overview", bearer...).code)
	assert.Equal(t, http.StatusForbidden, v.get("/api/v1/denials", bearer...).code)
	assert.Equal(t, http.StatusForbidden, v.get("/api/v1/watch", bearer...).code)
}

func TestRevokingEndsAWatch(t *testing.T) {
	hub := startHub(t)
	response, err := hub.visitor(t).open(http.MethodGet, "/api/v1/watch", "", bearer...)
	require.NoError(t, err)
	defer response.Body.Close()
	stream := bufio.NewReader(response.Body)
	first, err := stream.ReadString('\n')
	require.NoError(t, err)
	assert.JSONEq(t, `{"result": {"clusters": true, "policies": false, "denials": false, "findings": false}}`, first)

	hub.revoked.Store(true)
	rest, err := io.ReadAll(stream)
	require.NoError(t, err)
	assert.Contains(t, string(rest), `"error"`)
}

func TestTokenSession(t *testing.T) {
	hub := startHub(t)
	signIn := func(t *testing.T) visitor {
		v := hub.visitor(t)
		got := v.send(http.MethodPost, "/auth/token", "token="+url.QueryEscape(" "+viewerToken+"\n"))
		require.Equal(t, http.StatusNoContent, got.code)
		assert.Regexp(t, `HttpOnly; Secure; SameSite=Strict$`, got.header.Get("Set-Cookie"))
		require.Equal(t, http.StatusOK, v.get("/api/v1/overview").code)
		return v
	}
	for name, end := range map[string]func(visitor){
		"signing out": func(v visitor) { v.send(http.MethodPost, "/auth/sign-out", "") },
		"revocation":  func(visitor) { hub.revoked.Store(true) },
	} {
		t.Run("ends by "+name, func(t *testing.T) {
			hub.revoked.Store(false)
			v := signIn(t)
			end(v)
			assert.Equal(t, http.StatusUnauthorized, v.get("/api/v1/overview").code)
		})
	}

	hub.revoked.Store(false)
	v := hub.visitor(t)
	assert.Equal(t, http.StatusUnauthorized, v.send(http.MethodPost, "/auth/token", "token=wrong").code)
	assert.Equal(t, http.StatusForbidden, v.send(http.MethodPost, "/auth/token", "token="+viewerToken, "Origin", "https://example.com").code)
	assert.Equal(t, http.StatusUnauthorized, v.get("/api/v1/overview").code)
}

func TestHealthAndThePageArePublic(t *testing.T) {
	v := startHub(t).visitor(t)
	for _, path := range []string{"/healthz", "/readyz", "/metrics", "/", "/assets/main.js"} {
		got := v.get(path)
		assert.Equal(t, http.StatusOK, got.code, path)
		assert.Equal(t, contentSecurityPolicy, got.header.Get("Content-Security-Policy"), path)
	}
}
