package server

import (
	"archive/zip"
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"hookfleet.dev/hookfleet/hub/internal/backup"
	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

var addSample = flag.Bool("add-sample", false, "write the sample of the present formats, if there is none")

// sampleKey returns a key that is no secret, so that the samples need to hold none.
func sampleKey(t *testing.T, seed byte) crypto.Signer {
	key, err := ecdsa.ParseRawPrivateKey(elliptic.P256(), bytes.Repeat([]byte{seed}, 32))
	require.NoError(t, err)
	return key
}

func withSampleCA(t *testing.T) func(*testHub) {
	return func(h *testHub) {
		text, err := pki.EncodeKey(sampleKey(t, 1))
		require.NoError(t, err)
		require.NoError(t, os.Mkdir(h.settings.caDir(), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(h.settings.caDir(), enroll.OwnKeyFile), text, 0o600))
	}
}

// Each folder of testdata/formats holds what an earlier release wrote, and is never changed.
func TestEveryEarlierFormatStillOpens(t *testing.T) {
	t.Parallel()
	present := filepath.Join("testdata", "formats", fmt.Sprintf("store-%d-backup-%d", store.FormatVersion, backup.Version))
	if _, err := os.Stat(present); err != nil {
		require.True(t, *addSample, "%s is missing; run this test with -add-sample", present)
		writeSample(t, present)
	}
	samples, err := filepath.Glob(filepath.Join("testdata", "formats", "*"))
	require.NoError(t, err)
	for _, sample := range samples {
		t.Run(filepath.Base(sample)+"/backup", func(t *testing.T) {
			h := prepareHub(t, withSampleCA(t))
			_, err := Restore(t.Context(), h.settings.Storage, filepath.Join(sample, "fleet.backup"))
			require.NoError(t, err)
			checkSample(t, h, sample)
		})
		t.Run(filepath.Base(sample)+"/store", func(t *testing.T) {
			h := prepareHub(t, withSampleCA(t))
			archive, err := zip.OpenReader(filepath.Join(sample, "store.zip"))
			require.NoError(t, err)
			defer archive.Close()
			require.NoError(t, os.CopyFS(filepath.Join(h.settings.DataDir, "store"), archive))
			checkSample(t, h, sample)
		})
	}
}

func writeSample(t *testing.T, dir string) {
	h := startHub(t, withSampleCA(t))
	token := h.token(t, &api.CreateJoinTokenRequest{Cluster: "member", Labels: map[string]string{"env": "prod"}})
	member, err := h.dialer().Join(t.Context(), token, sampleKey(t, 2))
	require.NoError(t, err)
	h.newUser(t, "ci", "policy-writer")
	h.hubctl(t, "tls", "rotate-ca")
	h.setBaseline(t, "first")
	h.setBaseline(t, "second")
	enforce(t, h, member)

	require.NoError(t, os.MkdirAll(dir, 0o755))
	h.hubctl(t, "backup", filepath.Join(dir, "fleet.backup"))
	h.Close()
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	require.NoError(t, zipper.AddFS(os.DirFS(filepath.Join(h.settings.DataDir, "store"))))
	require.NoError(t, zipper.Close())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "store.zip"), archive.Bytes(), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "member.crt"), pki.EncodeCertificates(member.Certificate, member.Trust[0]), 0o644))
}

// enforce has the member enforce what it is sent, and waits until the store has its report.
func enforce(t *testing.T, h *testHub, member *hubclient.Credential) {
	member = h.reconnect(t, member)
	stream, err := api.NewSyncServiceClient(h.dial(t, member)).Sync(t.Context())
	require.NoError(t, err)
	hello := &api.Hello{Cluster: member.Name(), AgentVersion: "sample"}
	require.NoError(t, stream.Send(&api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: hello}}))
	var desired *api.DesiredState
	for desired == nil {
		message, err := stream.Recv()
		require.NoError(t, err)
		desired = message.GetDesired()
	}
	report := &api.ClusterReport{Digest: desired.GetDigest(), Phase: api.Phase_PHASE_ENFORCED, Running: desired.GetAssignments()}
	require.NoError(t, stream.Send(hubclient.ReportRequest(report, desired)))

	reader, err := fleet.Start(t.Context(), fleet.Options{Store: h.store})
	require.NoError(t, err)
	defer reader.Close()
	eventually(t, func(t *assert.CollectT) {
		assert.Equal(t, api.Phase_PHASE_ENFORCED, reader.Cluster(member.Name()).Report.GetPhase())
	})
}

// checkSample starts the hub on the day after the sample was made.
func checkSample(t *testing.T, h *testHub, sample string) {
	text, err := os.ReadFile(filepath.Join(sample, "member.crt"))
	require.NoError(t, err)
	chain, err := pki.ParseCertificates(text)
	require.NoError(t, err)
	h.offset.Store(int64(time.Until(chain[0].NotAfter)))
	require.NoError(t, requestAdmin(h.settings.DataDir))
	h.start(t)
	session := h.fleet.Cluster("member").Status()
	assert.Equal(t, "sample", session.GetAgentVersion())
	require.Len(t, session.GetReport().GetRunning(), 1)
	assert.EqualValues(t, 2, session.GetReport().GetRunning()[0].GetRevisionNumber())
	h.reconnect(t, &hubclient.Credential{Key: sampleKey(t, 2), Certificate: chain[0], Trust: chain[1:]})

	conn := h.admin(t)
	status, access := api.NewStatusServiceClient(conn), api.NewAccessServiceClient(conn)
	for number, namespace := range map[uint32]string{1: "first", 2: "second", 0: "second"} {
		revision, err := status.GetRevision(t.Context(), &api.GetRevisionRequest{Policy: "baseline", Number: number})
		require.NoError(t, err)
		assert.Contains(t, revision.GetYaml(), namespace)
	}
	cluster, err := status.GetCluster(t.Context(), &api.GetClusterRequest{Name: "member"})
	require.NoError(t, err)
	assert.Equal(t, "prod", cluster.GetCluster().GetLabels()["env"])
	users, err := access.ListUsers(t.Context(), &api.ListUsersRequest{})
	require.NoError(t, err)
	require.Len(t, users.GetUsers(), 2)
	assert.Equal(t, api.Role_ROLE_POLICY_WRITER, users.GetUsers()[1].GetRole())
	changes, err := access.ListAuditLog(t.Context(), &api.ListAuditLogRequest{Subject: "baseline"})
	require.NoError(t, err)
	assert.Len(t, changes.GetEntries(), 2)
}

func TestAgentsOfAnyReleaseAreServedUnlessTheirProtocolIsNewer(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	client := api.NewSyncServiceClient(h.dial(t, h.join(t, "member")))
	greet := func(release string, protocol uint32) error {
		stream, err := client.Sync(t.Context())
		require.NoError(t, err)
		hello := &api.Hello{Cluster: "member", AgentVersion: release, ProtocolVersion: protocol}
		hello.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
		require.NoError(t, stream.Send(&api.SyncRequest{Kind: &api.SyncRequest_Hello{Hello: hello}}))
		_, err = stream.Recv()
		return err
	}
	for protocol := uint32(1); protocol <= fleet.ProtocolVersion; protocol++ {
		assert.NoError(t, greet("v0.0.1", protocol))
		assert.NoError(t, greet("v99.0.0", protocol))
	}
	assertRefused(t, greet("v99.0.0", fleet.ProtocolVersion+1), codes.FailedPrecondition, "upgrade the hub first")
}
