package dashboard

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"hookfleet.dev/hookfleet/pkg/api"
)

func TestLocal(t *testing.T) {
	service, server := &quietFleet{}, grpc.NewServer()
	api.RegisterStatusServiceServer(server, service)
	local := startLocal(t, server)
	host := local.hosts[0]
	v := newVisitor(t, "http://"+host, nil)
	link := strings.TrimPrefix(local.Link(), v.base)

	// None of these spends the link.
	assert.Equal(t, http.StatusUnauthorized, v.get("/link?code=wrong").code)
	assert.Equal(t, http.StatusUnauthorized, v.get("/link").code)
	assert.Equal(t, http.StatusForbidden, v.get(link, "Host", "example.com").code)

	secret, ok := strings.CutPrefix(v.get(link).fragment, "session=")
	require.True(t, ok)
	session := "Bearer " + secret

	t.Run("the link works once", func(t *testing.T) {
		again := v.get(link)
		assert.Equal(t, http.StatusUnauthorized, again.code)
		assert.Empty(t, again.fragment)
	})
	t.Run("every API route needs the session", func(t *testing.T) {
		for _, route := range apiRoutes(t) {
			assert.Equal(t, http.StatusUnauthorized, v.get(route).code, route)
			assert.Equal(t, http.StatusUnauthorized, v.get(route, "Authorization", "Bearer "+local.code).code, route)
		}
	})
	t.Run("the session stays here", func(t *testing.T) {
		require.Equal(t, http.StatusOK, v.get("/api/v1/overview", "Authorization", session, "Origin", v.base).code)
		assert.Empty(t, service.metadata.Load().Get("authorization"))
		assert.Empty(t, service.metadata.Load().Get("grpcgateway-authorization"))
	})
	t.Run("a foreign Host or Origin is refused", func(t *testing.T) {
		port := host[strings.LastIndex(host, ":"):]
		for _, foreign := range [][2]string{
			{"Host", "example.com" + port}, {"Host", "localhost.example.com" + port}, {"Host", "127.0.0.1:1"},
			{"Origin", "https://example.com"}, {"Origin", "http://127.0.0.1:1"}, {"Origin", "null"},
		} {
			for _, path := range []string{"/", "/api/v1/overview"} {
				assert.Equal(t, http.StatusForbidden, v.get(path, "Authorization", session, foreign[0], foreign[1]).code, foreign)
			}
		}
		assert.Equal(t, http.StatusOK, v.get("/", "Host", "localhost"+port).code)
	})
}

func TestLocalListensOnlyOnLoopback(t *testing.T) {
	for _, address := range []string{":8080", "0.0.0.0:8080", "[::]:8080", "192.0.2.1:8080", "example.com:8080", "8080", ""} {
		_, err := ListenLocal(address, nil)
		assert.ErrorContains(t, err, "is not a loopback address and port", address)
	}
}
