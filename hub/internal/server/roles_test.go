package server

import (
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

func TestEveryMethodIsInTheRoleTable(t *testing.T) {
	t.Parallel()
	server := grpc.NewServer()
	startHub(t).register(server)
	var served []string
	for name, service := range server.GetServiceInfo() {
		for _, method := range service.Methods {
			served = append(served, "/"+name+"/"+method.Name)
		}
	}
	assert.ElementsMatch(t, served, slices.Collect(maps.Keys(audiences)), "say in roles.go who may call each method")

	admin := enroll.Caller{Identity: pki.Identity{Kind: pki.KindUser, Name: "admin"}, Role: api.Role_ROLE_ADMIN}
	assert.Equal(t, codes.PermissionDenied, status.Code(authorize(admin, "/hookfleet.v1.AdminService/Unlisted")))
}

// verdict calls any method with an empty message, and returns the code with which it was kept out, or OK.
func verdict(t *testing.T, conn *grpc.ClientConn, method string) codes.Code {
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}, method)
	require.NoError(t, err)
	_ = errors.Join(stream.SendMsg(&emptypb.Empty{}), stream.CloseSend()) // The answer says what went wrong.
	code := status.Code(stream.RecvMsg(&emptypb.Empty{}))
	require.NotContains(t, []codes.Code{codes.Unavailable, codes.Internal, codes.Unimplemented}, code, method)
	if code == codes.Unauthenticated || code == codes.PermissionDenied {
		return code
	}
	return codes.OK
}

func (h *testHub) dialAsStranger(t *testing.T) *grpc.ClientConn {
	conn, err := grpc.NewClient(h.Address, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: h.authority.ClientCAs()})))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestEveryCallerAgainstEveryMethod(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	// The other hub's administrator has the same name as this one's.
	foreign := *loadCredential(t, startHub(t).configPath())
	foreign.Trust = loadCredential(t, h.configPath()).Trust
	user := func(role string) *grpc.ClientConn { return h.dial(t, loadCredential(t, h.newUser(t, "a-"+role, role))) }

	viewer := []string{"Health/", "/Renew", "Reflection/", "StatusService/"}
	writer := append([]string{"/SetPolicies", "/DeletePolicy", "/Rollback", "/SteerRollout", "/Plan"}, viewer...)
	for name, caller := range map[string]struct {
		conn    *grpc.ClientConn
		may     []string
		refusal codes.Code
	}{
		"no certificate": {h.dialAsStranger(t), []string{"Health/"}, codes.Unauthenticated},
		"another CA's":   {h.dial(t, &foreign), []string{"Health/"}, codes.Unauthenticated},
		"agent":          {h.dial(t, h.join(t, "admin")), []string{"Health/", "/Renew", "SyncService/"}, codes.PermissionDenied},
		"viewer":         {user("viewer"), viewer, codes.PermissionDenied},
		"policy-writer":  {user("policy-writer"), writer, codes.PermissionDenied},
		"admin":          {user("admin"), append([]string{"AdminService/", "AccessService/", "BackupService/"}, viewer...), codes.PermissionDenied},
	} {
		for method := range audiences {
			want := caller.refusal
			if slices.ContainsFunc(caller.may, func(part string) bool { return strings.Contains(method, part) }) {
				want = codes.OK
			} else if method == api.EnrollService_Join_FullMethodName {
				want = codes.Unauthenticated // For want of a token.
			}
			assert.Equal(t, want, verdict(t, caller.conn, method), "%s calling %s", name, method)
		}
	}
}

func TestAnAgentCannotClaimAnotherCluster(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.join(t, "other")
	conn := h.dial(t, h.join(t, "member"))
	_, err := openSync(t, conn, "other")
	assert.Equal(t, codes.PermissionDenied, status.Code(err), err)
	_, err = openSync(t, conn, "member")
	assert.NoError(t, err)
}

func TestLargeMessagesAreForUsersOnly(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	send := func(conn *grpc.ClientConn, size int) codes.Code {
		_, err := api.NewEnrollServiceClient(conn).Join(t.Context(), &api.JoinRequest{Csr: make([]byte, size)})
		return status.Code(err)
	}
	// Unauthenticated is the handler's answer, and Unavailable a closed connection.
	member := h.join(t, "member")
	assert.Equal(t, codes.Unauthenticated, send(h.dialAsStranger(t), strangerAllowance/2))
	assert.Equal(t, codes.Unavailable, send(h.dialAsStranger(t), strangerAllowance))
	assert.Equal(t, codes.Unauthenticated, send(h.dial(t, member), clusterAllowance/2))
	assert.Equal(t, codes.Unavailable, send(h.dial(t, member), clusterAllowance))
	assert.Equal(t, codes.Unauthenticated, send(h.admin(t), clusterAllowance))

	revoked := h.dial(t, loadCredential(t, h.newUser(t, "dev", "admin")))
	require.NoError(t, overview(t, revoked))
	h.hubctl(t, "user", "revoke", "dev")
	assert.Equal(t, codes.Unavailable, send(revoked, strangerAllowance))
}

// get verifies the hub as curl would, by host name, and returns the status code and body.
func (h *testHub) get(t *testing.T, path, token string, credential *hubclient.Credential) (int, string) {
	config := &tls.Config{RootCAs: h.authority.ClientCAs()}
	if credential != nil {
		config.Certificates = []tls.Certificate{*pki.TLSCertificate(credential.Key, credential.Certificate)}
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+h.HTTPAddress+path, nil)
	require.NoError(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(request)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(body)
}

func TestTheJSONAPIObeysTheRoleTable(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	newToken := func(name, ttl string) string {
		return strings.TrimSpace(h.hubctl(t, "user", "create", name, "--role", "viewer", "--token", "--ttl", ttl))
	}
	code := func(token string, credential *hubclient.Credential) int {
		code, _ := h.get(t, "/api/v1/overview", token, credential)
		return code
	}
	lasting, brief, revoked := newToken("wall_board", "24h"), newToken("brief", "1h"), newToken("revoked", "24h")
	for _, token := range []string{lasting, brief, revoked} {
		assert.Equal(t, http.StatusOK, code(token, nil))
	}
	assert.Equal(t, http.StatusOK, code("", loadCredential(t, h.newUser(t, "dev", "viewer"))))
	assert.Equal(t, http.StatusForbidden, code("", h.join(t, "member")))

	h.hubctl(t, "user", "revoke", "revoked")
	h.offset.Store(int64(day / 12))
	for _, token := range []string{"", "_", brief, revoked, lasting + "A", "hfview_admin_", strings.Replace(lasting, "wall_board", "admin", 1)} {
		assert.Equal(t, http.StatusUnauthorized, code(token, nil), token)
	}
	assert.Equal(t, http.StatusOK, code(lasting, nil))
	assert.Contains(t, h.hubctlRefuses(t, "user", "create", "ci", "--role", "admin", "--token"), "only a viewer can have a token")

	_, metrics := h.get(t, "/metrics", "", nil)
	assert.Contains(t, metrics, `grpc_server_handled_total{grpc_code="InvalidArgument",grpc_method="CreateUser"`)
}
