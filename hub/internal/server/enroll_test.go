package server

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

func TestATokenWorksOnceAndOnlyAsItWasMade(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	token := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member", Labels: map[string]string{"env": "prod"}})

	renamed, repinned := token, token
	renamed.Cluster, repinned.Pin = "other", pki.KeyID{1}
	_, err := h.tryJoin(t, renamed)
	assertRefused(t, err, codes.Unauthenticated, "does not know this join token")
	_, err = h.tryJoin(t, repinned)
	assertRefused(t, err, codes.Unavailable, "the server is not the hub")

	var (
		racers  sync.WaitGroup
		winners atomic.Int32
		winner  *hubclient.Credential
	)
	for range 8 {
		racers.Go(func() {
			credential, err := h.tryJoin(t, token)
			if err != nil {
				assertRefused(t, err, codes.Unauthenticated, "already been used")
			} else if winners.Add(1) == 1 {
				winner = credential
			}
		})
	}
	racers.Wait()
	require.EqualValues(t, 1, winners.Load())
	assert.Equal(t, "member", winner.Name())
	assert.Contains(t, h.hubctl(t, "get", "clusters"), "env=prod")

	late := h.token(t, &api.CreateJoinTokenRequest{Cluster: "late"})
	h.offset.Store(int64(2 * day))
	_, err = h.tryJoin(t, late)
	assertRefused(t, err, codes.Unauthenticated, "the join token expired")
	_, err = h.dialer().Join(t.Context(), token, winner.Key)
	assert.NoError(t, err, "an agent that missed the answer repeats its join")

	require.NoError(t, h.store.Dump(t.Context(), func(raw store.Raw) error {
		assert.NotContains(t, raw.Key+string(raw.Value), token.Secret)
		return nil
	}))
}

func TestANameIsTakenOverOnlyOnPurpose(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	spare := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member"})
	first, err := h.tryJoin(t, h.token(t, &api.CreateJoinTokenRequest{Cluster: "member", Labels: map[string]string{"env": "prod"}}))
	require.NoError(t, err)
	_, err = h.tryJoin(t, spare)
	assertRefused(t, err, codes.AlreadyExists, "--replace")
	assert.Contains(t, h.hubctlRefuses(t, "token", "create", "--cluster", "member"), "has already joined")

	second, err := h.tryJoin(t, h.token(t, &api.CreateJoinTokenRequest{Cluster: "member", Replace: true}))
	require.NoError(t, err)
	_, err = openSync(t, h.dial(t, second), "member")
	require.NoError(t, err)
	_, err = openSync(t, h.dial(t, first), "member")
	assertRefused(t, err, codes.Unauthenticated, "has been replaced")

	h.hubctl(t, "cluster", "revoke", "member")
	_, err = h.tryJoin(t, spare)
	assertRefused(t, err, codes.Unauthenticated, "does not know this join token")
	again := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member"})
	_, err = h.dialer().Join(t.Context(), again, second.Key)
	assertRefused(t, err, codes.Unauthenticated, "is revoked")
	_, err = h.tryJoin(t, again)
	require.NoError(t, err)
	assert.Contains(t, h.hubctl(t, "get", "clusters"), "env=prod", "the labels, and so the policies, stay")
}

func TestUnknownTokensAreRationedAndKeepNoClusterOut(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	token := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member"})
	eventually(t, func(c *assert.CollectT) {
		var err error
		for range 100 {
			_, err = h.registry.Join(t.Context(), &api.JoinRequest{Token: pki.NewJoinToken("member", token.Pin).Text()})
		}
		assert.Equal(c, codes.ResourceExhausted, status.Code(toStatus(err)))
	})
	_, err := h.tryJoin(t, token)
	assert.NoError(t, err)
}

func TestAnExpiredCertificateOnlyRenewsAndOnlyWithinTheGrace(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	back, revoked, late := h.join(t, "back"), h.join(t, "revoked"), h.join(t, "late")
	h.hubctl(t, "cluster", "revoke", "revoked")
	same, after, err := back.Renew(t.Context(), h.dial(t, back))
	require.NoError(t, err)
	assert.Same(t, back, same, "nothing is due yet")
	assert.InDelta(t, 14, after.Hours(), 2.1)

	h.restartAt(t, enroll.Grace)
	conn := h.dial(t, back)
	_, err = openSync(t, conn, "back")
	assertRefused(t, err, codes.Unauthenticated, "clock")
	assert.Equal(t, api.RefusalReason_REFUSAL_REASON_RENEW, hubclient.RefusalReason(err))
	renewed, _, err := back.Renew(t.Context(), conn)
	require.NoError(t, err)
	_, err = openSync(t, conn, "back")
	assert.NoError(t, err, "the same connection serves, with no second handshake")
	eventually(t, func(c *assert.CollectT) {
		record, err := store.Clusters.Get(t.Context(), h.store, "back")
		require.NoError(c, err)
		assert.Equal(c, renewed.Certificate.NotAfter, record.GetIdentityExpires().AsTime())
	})
	_, _, err = revoked.Renew(t.Context(), h.dial(t, revoked))
	assertRefused(t, err, codes.Unauthenticated, "cluster revoked is revoked")

	h.offset.Store(int64(enroll.Grace + 2*day))
	_, _, err = late.Renew(t.Context(), h.dial(t, late))
	assertRefused(t, err, codes.Unauthenticated, "more than 90 days ago")
	_, _, err = back.Renew(t.Context(), h.dial(t, back))
	assert.NoError(t, err, "a renewal counts even if the client could not save it")
}

func TestHubctlRenewsAnExpiredConfig(t *testing.T) {
	t.Parallel()
	h := startHub(t, func(h *testHub) { h.offset.Store(int64(-100 * day)) })
	require.True(t, loadCredential(t, h.configPath()).Certificate.NotAfter.Before(time.Now()))
	h.restartAt(t, 0)
	h.hubctl(t, "status")
	assert.True(t, loadCredential(t, h.configPath()).Certificate.NotAfter.After(time.Now()))
}

func TestClockSkew(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	member := h.join(t, "member")
	connect := func(skew time.Duration) error {
		dialer := h.dialer()
		dialer.Now = func() time.Time { return member.Certificate.NotBefore.Add(pki.Backdate + skew) }
		conn, err := dialer.Dial(func() *hubclient.Credential { return member })
		require.NoError(t, err)
		defer conn.Close()
		_, err = openSync(t, conn, "member")
		return err
	}
	assert.NoError(t, connect(-5*time.Minute))
	assert.NoError(t, connect(5*time.Minute))
	assert.ErrorContains(t, connect(-10*time.Minute), "check the clocks")
	h.offset.Store(int64(-5 * time.Minute))
	assert.NoError(t, connect(0), "a replica that is behind the one that signed")
}

func TestRevocationEndsOpenStreamsOnEveryReplicaWithinASecond(t *testing.T) {
	t.Parallel()
	replicas := startReplicas(t)
	first, second := replicas[0], replicas[1]
	assertEnds := func(receive func() error, command ...string) {
		ended := make(chan error)
		go func() {
			var err error
			for err == nil {
				err = receive()
			}
			ended <- err
		}()
		first.hubctl(t, command...)
		revoked := time.Now()
		select {
		case err := <-ended:
			t.Logf("%v ended the stream after %s: %v", command, time.Since(revoked), err)
		case <-time.After(time.Second):
			t.Errorf("the stream outlived %v", command)
		}
	}
	for _, verb := range []string{"revoke", "remove"} {
		member := first.join(t, verb)
		stream, err := openSync(t, second.dial(t, member), verb)
		require.NoError(t, err)
		assertEnds(func() error { _, err := stream.Recv(); return err }, "cluster", verb, verb)
		_, err = openSync(t, second.dial(t, member), verb)
		assertRefused(t, err, codes.Unauthenticated, "hubctl token create")
	}

	user := loadCredential(t, first.newUser(t, "dev", "viewer"))
	watch, err := api.NewStatusServiceClient(second.dial(t, user)).Watch(t.Context(), &api.WatchRequest{})
	require.NoError(t, err)
	_, err = watch.Recv()
	require.NoError(t, err)
	assertEnds(func() error { _, err := watch.Recv(); return err }, "user", "revoke", "dev")
	assertRefused(t, overview(t, second.dial(t, user)), codes.Unauthenticated, "user dev is revoked")
}

func TestUsersAndTheAuditLog(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	old := h.newUser(t, "dev", "viewer")
	assert.Contains(t, h.hubctlRefuses(t, "--config", old, "token", "create", "--cluster", "a"), "this needs the role admin, and dev has the role viewer")
	unwritten := filepath.Join(t.TempDir(), "dev.yaml")
	for want, args := range map[string][]string{
		"the user dev exists":       {"user", "create", "dev", "--role", "admin", "--out", unwritten},
		"may hold someone's":        {"user", "create", "new", "--role", "admin", "--out", old},
		"no such file":              {"user", "create", "new", "--role", "admin", "--out", filepath.Join(unwritten, "file")},
		"is not a role":             {"user", "create", "new", "--role", "root"},
		"is not a user name":        {"user", "create", "a/b", "--role", "viewer", "--token"},
		"the last administrator":    {"user", "revoke", "admin"},
		"there is no user":          {"user", "revoke", "new"},
		"there is no cluster":       {"cluster", "revoke", "new"},
		"is not a cluster name":     {"token", "create", "--cluster", "a/b"},
		"write KEY=VALUE":           {"token", "create", "--cluster", "a", "--label", "env"},
		"hookfleet.dev/cluster":     {"token", "create", "--cluster", "a", "--label", "hookfleet.dev/cluster=b"},
		"choose more than zero and": {"token", "create", "--cluster", "a", "--ttl", "0s"},
	} {
		assert.Contains(t, h.hubctlRefuses(t, args...), want)
	}
	assert.NoFileExists(t, unwritten)

	h.hubctl(t, "user", "revoke", "dev")
	assert.Regexp(t, `dev +viewer +key +.* revoked`, h.hubctl(t, "user", "list"))
	promoted := h.newUser(t, "dev", "admin")
	assert.Contains(t, h.hubctlRefuses(t, "--config", old, "status"), "the key of user dev has been replaced")
	h.hubctl(t, "--config", promoted, "user", "revoke", "admin")

	log := func(args ...string) (lines []string) {
		for line := range strings.Lines(h.hubctl(t, append([]string{"--config", promoted, "audit-log"}, args...)...)) {
			lines = append(lines, strings.Join(strings.Fields(line)[1:], " "))
		}
		return lines[1:]
	}
	changes := []string{"dev user revoke admin -", "admin user create dev admin", "admin user revoke dev -", "admin user create dev viewer"}
	assert.Equal(t, changes, log("--limit", "4"), "refused commands leave no entry")
	assert.Len(t, log("--limit", "0"), 6)
	assert.Equal(t, changes[1:], log("--subject", "dev"))
	assert.Equal(t, changes[:1], log("--user", "dev", "--since", "1h"))
}

func TestTheAuditLogFindsAChangeToSeveralClustersByEach(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.join(t, "first")
	h.join(t, "second")
	_, err := api.NewAdminServiceClient(h.admin(t)).SetBreakGlass(t.Context(), &api.SetBreakGlassRequest{
		Clusters: &api.ClusterSelector{All: true}, Duration: durationpb.New(time.Hour), Reason: "outage",
	})
	require.NoError(t, err)
	assert.Contains(t, h.hubctl(t, "audit-log", "--subject", "second"), "outage")
	assert.NotContains(t, h.hubctl(t, "audit-log", "--subject", "sec"), "outage")
}

func TestTheAuditLogPages(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	_, err := h.store.Batch(t.Context(), maxAuditPage+10, func(tx *store.Tx, _ int) { tx.Audit("ci", "set-policy", "baseline", "") })
	require.NoError(t, err)
	assert.Equal(t, maxAuditPage+10, strings.Count(h.hubctl(t, "audit-log", "--limit", "0"), "baseline"))
	assert.Contains(t, h.hubctl(t, "audit-log", "--user", enroll.HubActor), "create-ca")
}

func TestTokenCreatePrintsAScriptThatRunsAsItIs(t *testing.T) {
	t.Parallel()
	const chart, registry = "my charts/it's $HOME", "example.com\nEOF\n$(false)"
	script := startHub(t).hubctl(t, "token", "create", "--cluster", "member", "--chart", chart, "--registry", registry, "--hub", "hub.example.com")
	shell := exec.CommandContext(t.Context(), "sh")
	shell.Stdin, shell.Stderr = strings.NewReader("helm() { printf '%s\\n' \"$4\"; cat; }\n"+script), os.Stderr
	output, err := shell.Output()
	require.NoError(t, err)

	argument, text, _ := strings.Cut(string(output), "\n")
	assert.Equal(t, chart, argument)
	token, err := pki.ParseJoinToken(script)
	require.NoError(t, err)
	var values map[string]any
	require.NoError(t, yaml.Unmarshal([]byte(text), &values))
	assert.Equal(t, map[string]any{
		"hubs": []any{"hub.example.com:7443"}, "joinToken": token.Text(), "image": map[string]any{"registry": registry},
	}, values)
}

// BenchmarkReconnect measures both ends of one agent's return: the handshake and Renew.
func BenchmarkReconnect(b *testing.B) {
	h := startHub(b)
	member := h.join(b, "member")
	for name, offset := range map[string]time.Duration{"fresh": 0, "expired": 2 * day} {
		b.Run(name, func(b *testing.B) {
			h.offset.Store(int64(offset))
			for b.Loop() {
				conn, err := h.dialer().Dial(func() *hubclient.Credential { return member })
				require.NoError(b, err)
				_, _, err = member.Renew(b.Context(), conn)
				require.NoError(b, err)
				require.NoError(b, conn.Close())
			}
		})
	}
}
