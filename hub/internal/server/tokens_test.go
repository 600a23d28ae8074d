package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
)

func (h *testHub) tokenIDs(t *testing.T, request *api.ListJoinTokensRequest) (ids []string) {
	reply, err := api.NewAccessServiceClient(h.admin(t)).ListJoinTokens(t.Context(), request)
	require.NoError(t, err)
	for _, token := range reply.GetTokens() {
		ids = append(ids, token.GetId())
	}
	return ids
}

func TestJoinTokensAreListedAndWithdrawnOnAnyReplica(t *testing.T) {
	t.Parallel()
	replicas := startReplicas(t)
	first, second := replicas[0], replicas[1]
	used := first.token(t, &api.CreateJoinTokenRequest{Cluster: "a"})
	_, err := first.tryJoin(t, used)
	require.NoError(t, err)
	leaked := first.token(t, &api.CreateJoinTokenRequest{Cluster: "a", Replace: true, Labels: map[string]string{"env": "prod"}})
	spare := first.token(t, &api.CreateJoinTokenRequest{Cluster: "b"})
	brief := first.token(t, &api.CreateJoinTokenRequest{Cluster: "c", Ttl: durationpb.New(time.Hour)})
	first.offset.Store(int64(2 * time.Hour))

	assert.Equal(t, []string{leaked.ID(), spare.ID()}, first.tokenIDs(t, &api.ListJoinTokensRequest{}))
	assert.Equal(t, []string{spare.ID()}, first.tokenIDs(t, &api.ListJoinTokensRequest{Cluster: "b"}))
	assert.Equal(t, []string{used.ID(), leaked.ID(), spare.ID(), brief.ID()}, first.tokenIDs(t, &api.ListJoinTokensRequest{All: true}))

	access := api.NewAccessServiceClient(second.dial(t, loadCredential(t, first.configPath())))
	revoke := func(id string) error {
		_, err := access.RevokeJoinToken(t.Context(), &api.RevokeJoinTokenRequest{Id: id})
		return err
	}
	assertRefused(t, revoke(used.ID()), codes.FailedPrecondition, "hubctl cluster revoke a")
	require.NoError(t, revoke(leaked.Text()))
	assert.Regexp(t, spare.ID()+` +b `, first.hubctl(t, "token", "list"))
	assert.NotContains(t, first.hubctl(t, "token", "revoke", spare.ID()), spare.Secret)
	for _, token := range []pki.JoinToken{leaked, spare} {
		_, err = first.tryJoin(t, token)
		assertRefused(t, err, codes.Unauthenticated, "does not know this join token")
		err = revoke(token.Text()[1:])
		assertRefused(t, err, codes.NotFound, "hubctl token list")
		assert.NotContains(t, err.Error(), token.Secret)
	}

	log := first.hubctl(t, "audit-log")
	assert.Regexp(t, `token create +a +token `+leaked.ID()+` --replace env=prod`, log)
	assert.Regexp(t, `token revoke +a +token `+leaked.ID(), log)
	assert.Regexp(t, `join +a +key \w+, token `+used.ID(), log)
	assert.NotContains(t, log, leaked.Secret)
}

func TestRevokingAUserWithdrawsTheirJoinTokens(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.join(t, "member")
	others := h.token(t, &api.CreateJoinTokenRequest{Cluster: "other"})
	kept, err := pki.ParseJoinToken(h.hubctl(t, "--config", h.newUser(t, "operator", "admin"),
		"token", "create", "--cluster", "member", "--replace", "-o", "token"))
	require.NoError(t, err)

	assert.Contains(t, h.hubctl(t, "user", "revoke", "operator"), "withdrew 1 unused join token")
	_, err = h.tryJoin(t, kept)
	assertRefused(t, err, codes.Unauthenticated, "does not know this join token")
	assert.Equal(t, []string{others.ID()}, h.tokenIDs(t, &api.ListJoinTokensRequest{}))
}
