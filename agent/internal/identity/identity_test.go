package identity

import (
	"context"
	"crypto"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/kube"
)

// hub takes one token, once, and renews at every call. The end-to-end tests use the real one.
type hub struct {
	api.UnimplementedEnrollServiceServer
	ca      *pki.CA
	address string
	token   pki.JoinToken

	mu         sync.Mutex
	registered crypto.PublicKey
	loseAnswer bool
}

func startHub(t *testing.T) *hub {
	key, err := pki.NewKey()
	require.NoError(t, err)
	ca, err := pki.NewCA("test", key, time.Now(), time.Hour)
	require.NoError(t, err)
	serving, err := pki.NewKey()
	require.NoError(t, err)
	certificate, err := ca.Issue(pki.Identity{Kind: pki.KindHub}.Leaf(time.Hour), serving.Public(), time.Now())
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)

	h := &hub{ca: ca, address: listener.Addr().String(), token: pki.NewJoinToken("member", pki.CertificateKeyID(ca.Certificate))}
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(pki.TLSCertificate(serving, certificate, ca.Certificate))))
	api.RegisterEnrollServiceServer(server, h)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return h
}

func (h *hub) issue() (certificate, trust []byte, err error) {
	issued, err := h.ca.Issue(pki.Identity{Kind: pki.KindCluster, Name: "member"}.Leaf(time.Hour), h.registered, time.Now())
	if err != nil {
		return nil, nil, err
	}
	return pki.EncodeCertificates(issued), pki.EncodeCertificates(h.ca.Certificate), nil
}

func (h *hub) Join(_ context.Context, request *api.JoinRequest) (*api.JoinResponse, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	key, err := pki.RequestedKey(request.GetCsr())
	if err != nil || request.GetToken() != h.token.Text() || h.registered != nil && !assert.ObjectsAreEqual(h.registered, key) {
		return nil, status.Error(codes.Unauthenticated, "refused")
	}
	h.registered = key
	if h.loseAnswer {
		h.loseAnswer = false
		return nil, status.Error(codes.Unavailable, "lost")
	}
	certificate, trust, err := h.issue()
	return &api.JoinResponse{CertificatePem: certificate, TrustBundlePem: trust}, err
}

func (h *hub) Renew(context.Context, *api.RenewRequest) (*api.RenewResponse, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	certificate, trust, err := h.issue()
	return &api.RenewResponse{CertificatePem: certificate, TrustBundlePem: trust, RenewAfter: durationpb.New(0)}, err
}

// rationedSecrets fails writes once it has taken so many.
type rationedSecrets struct {
	corev1client.SecretInterface
	writes atomic.Int64
}

var errWrite = errors.New("the API server is down")

func (s *rationedSecrets) Create(ctx context.Context, secret *corev1.Secret, options metav1.CreateOptions) (*corev1.Secret, error) {
	if s.writes.Add(-1) < 0 {
		return nil, errWrite
	}
	return s.SecretInterface.Create(ctx, secret, options)
}

func (s *rationedSecrets) Update(ctx context.Context, secret *corev1.Secret, options metav1.UpdateOptions) (*corev1.Secret, error) {
	if s.writes.Add(-1) < 0 {
		return nil, errWrite
	}
	return s.SecretInterface.Update(ctx, secret, options)
}

type scene struct {
	hub       *hub
	secrets   *rationedSecrets
	tokenFile string
}

// restart returns an Identity that remembers nothing.
func (s scene) restart() *Identity {
	return New(Options{
		Secrets: s.secrets, TokenFile: s.tokenFile, Dialer: hubclient.Dialer{Hubs: []string{s.hub.address}}, Log: slog.New(slog.DiscardHandler),
	})
}

func (s scene) writeToken(t *testing.T, text string) {
	require.NoError(t, os.WriteFile(s.tokenFile, []byte(text), 0o600))
}

func (s scene) saved(c require.TestingT) map[string][]byte {
	secret, err := s.secrets.Get(context.Background(), names.IdentitySecret, metav1.GetOptions{})
	require.NoError(c, err)
	return secret.Data
}

func connect(t *testing.T, id *Identity) error {
	session, err := id.Connect(t.Context())
	if err == nil {
		assert.Equal(t, "member", session.Cluster)
		session.Close()
	}
	return err
}

func TestIdentity(t *testing.T) {
	client := kube.Client(kube.StartForTest(t, kube.Options{}).Admin).CoreV1()
	for name, test := range map[string]func(*testing.T, scene){
		"a crash at any point of joining loses nothing": crashWhileJoining,
		"a session renews by itself":                    sessionRenews,
		"a deleted Secret is put back":                  deletedSecret,
		"a bad token does not end a good identity":      badTokens,
		"agents that start together agree on one key":   racingAgents,
		"a newer agent's Secret is left alone":          newerSecret,
	} {
		t.Run(name, func(t *testing.T) {
			namespace, err := client.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}, metav1.CreateOptions{})
			require.NoError(t, err)
			s := scene{startHub(t), &rationedSecrets{SecretInterface: client.Secrets(namespace.Name)}, filepath.Join(t.TempDir(), "token")}
			s.secrets.writes.Store(1000)
			s.writeToken(t, s.hub.token.Text()+"\n")
			test(t, s)
		})
	}
}

func crashWhileJoining(t *testing.T, s scene) {
	s.secrets.writes.Store(0)
	require.ErrorIs(t, connect(t, s.restart()), errWrite)
	require.Nil(t, s.hub.registered, "a key that is not saved is not offered")

	s.secrets.writes.Store(1)
	s.hub.loseAnswer = true
	require.ErrorContains(t, connect(t, s.restart()), "lost")
	require.NoError(t, connect(t, s.restart()), "though the certificate cannot be saved")
	require.NotContains(t, s.saved(t), certificateField)

	s.secrets.writes.Store(1000)
	require.NoError(t, connect(t, s.restart()))
	require.NoError(t, os.Remove(s.tokenFile))
	assert.NoError(t, connect(t, s.restart()))
}

func sessionRenews(t *testing.T, s scene) {
	session, err := s.restart().Connect(t.Context())
	require.NoError(t, err)
	defer session.Close()
	first := s.saved(t)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NotEqual(c, first[certificateField], s.saved(c)[certificateField])
	}, time.Minute, 50*time.Millisecond)
	assert.Equal(t, first[keyField], s.saved(t)[keyField])
}

func deletedSecret(t *testing.T, s scene) {
	id := s.restart()
	require.NoError(t, connect(t, id))
	key := s.saved(t)[keyField]
	require.NoError(t, s.secrets.Delete(t.Context(), names.IdentitySecret, metav1.DeleteOptions{}))
	require.NoError(t, connect(t, id))
	assert.Equal(t, key, s.saved(t)[keyField])
}

func badTokens(t *testing.T, s scene) {
	good, other := s.hub.token.Text(), pki.NewJoinToken("member", s.hub.token.Pin).Text()
	bad := map[string]string{"": "is empty", good[:len(good)-1]: "expected one join token", good + "\n" + other: "expected one join token", other: "refused"}
	for text, want := range bad {
		s.writeToken(t, text)
		assert.ErrorContains(t, connect(t, s.restart()), want)
	}
	powerShell, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good + "\r\n")
	require.NoError(t, err)
	s.writeToken(t, powerShell)
	require.NoError(t, connect(t, s.restart()))
	key := s.saved(t)[keyField]
	for text := range bad {
		s.writeToken(t, text)
		assert.NoError(t, connect(t, s.restart()))
		assert.Equal(t, key, s.saved(t)[keyField])
	}
}

func racingAgents(t *testing.T, s scene) {
	var agents sync.WaitGroup
	for range 5 {
		id := s.restart()
		agents.Go(func() {
			assert.Eventually(t, func() bool { return connect(t, id) == nil }, time.Minute, 10*time.Millisecond)
		})
	}
	agents.Wait()
	require.NoError(t, connect(t, s.restart()))
	key, err := pki.ParseKey(s.saved(t)[keyField])
	require.NoError(t, err)
	assert.Equal(t, s.hub.registered, key.Public())
}

func newerSecret(t *testing.T, s scene) {
	data := map[string][]byte{formatField: []byte("2"), "unknown": []byte("kept")}
	_, err := s.secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: names.IdentitySecret}, Data: data}, metav1.CreateOptions{})
	require.NoError(t, err)
	assert.ErrorContains(t, connect(t, s.restart()), `it has format "2"`)
	assert.Equal(t, data, s.saved(t))
}
