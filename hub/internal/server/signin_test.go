package server

import (
	"bufio"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/api"
)

// viewerToken creates the user wallboard.
func (h *testHub) viewerToken(t *testing.T) string {
	return strings.TrimSpace(h.hubctl(t, "user", "create", "wallboard", "--role", "viewer", "--token"))
}

// browse sends a request as a browser that has this cookie, if any.
func (h *testHub) browse(t *testing.T, cookie *http.Cookie, method, path, form string) *http.Response {
	request, err := http.NewRequestWithContext(t.Context(), method, "https://"+h.HTTPAddress+path, strings.NewReader(form))
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if cookie != nil {
		request.AddCookie(cookie)
	}
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: h.authority.ClientCAs()}, DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	return response
}

func (h *testHub) signIn(t *testing.T, token string) *http.Cookie {
	response := h.browse(t, nil, http.MethodPost, "/auth/token", "token="+token)
	defer response.Body.Close()
	require.Equal(t, http.StatusNoContent, response.StatusCode)
	return response.Cookies()[0]
}

func (h *testHub) answers(t *testing.T, cookie *http.Cookie, method, path string) int {
	response := h.browse(t, cookie, method, path, "")
	defer response.Body.Close()
	return response.StatusCode
}

func (h *testHub) letsIn(t *testing.T, cookie *http.Cookie) bool {
	return h.answers(t, cookie, http.MethodGet, "/api/v1/overview") == http.StatusOK
}

func TestASessionEndsOnEveryReplica(t *testing.T) {
	t.Parallel()
	replicas := startReplicas(t)
	first, second := replicas[0], replicas[1]
	token := first.viewerToken(t)
	leaving, staying := first.signIn(t, token), first.signIn(t, token)
	require.True(t, second.letsIn(t, leaving))

	require.Equal(t, http.StatusNoContent, first.answers(t, leaving, http.MethodPost, "/auth/sign-out"))
	require.False(t, first.letsIn(t, leaving), "a copy of the cookie")
	eventually(t, func(c *assert.CollectT) { assert.False(c, second.letsIn(t, leaving)) })

	second.restartAt(t, 0)
	assert.False(t, second.letsIn(t, leaving))
	assert.True(t, second.letsIn(t, staying), "another browser with the same token")
	second.offset.Store(int64(8*time.Hour + time.Minute))
	assert.False(t, second.letsIn(t, staying))

	first.hubctl(t, "user", "revoke", "wallboard")
	assert.False(t, first.letsIn(t, staying))
	first.viewerToken(t)
	assert.False(t, first.letsIn(t, staying), "a new user of the same name")
}

func TestRevocationEndsABrowsersWatchWithinASecond(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	response := h.browse(t, h.signIn(t, h.viewerToken(t)), http.MethodGet, "/api/v1/watch", "")
	defer response.Body.Close()
	stream := bufio.NewReader(response.Body)
	_, err := stream.ReadString('\n')
	require.NoError(t, err)

	h.hubctl(t, "user", "revoke", "wallboard")
	revoked := time.Now()
	_, err = io.ReadAll(stream)
	require.NoError(t, err)
	assert.Less(t, time.Since(revoked), time.Second)
}

func TestSessionsAreBoundedAndKnownOnlyToTheStore(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	access := httpAccess{h.Hub}
	signIn := func(user string) string {
		secret, err := access.SignInWithGrant(t.Context(), user, "group:platform")
		require.NoError(t, err)
		return secret
	}
	verdict := func(access httpAccess, secret, method string) codes.Code {
		_, _, err := access.AuthorizeSession(t.Context(), secret, method)
		return status.Code(err)
	}
	const read = api.StatusService_GetOverview_FullMethodName
	other, oldest, next := signIn("operator@example.com"), signIn("dev@example.com"), signIn("dev@example.com")
	for range enroll.MaxSignIns - 1 {
		signIn("dev@example.com")
	}
	assert.Equal(t, codes.Unauthenticated, verdict(access, oldest, read))
	assert.Equal(t, codes.OK, verdict(access, next, read))
	assert.Equal(t, codes.OK, verdict(access, other, read))
	assert.Equal(t, codes.PermissionDenied, verdict(access, other, api.AccessService_ListAuditLog_FullMethodName))

	sameCA := startHub(t, func(next *testHub) { copyFolder(t, h.settings.caDir(), next.settings.caDir()) })
	assert.Equal(t, codes.Unauthenticated, verdict(httpAccess{sameCA.Hub}, other, read), "the CA folder alone makes no session")
}
