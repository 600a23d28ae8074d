package server

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// reconnect does what an agent does, and returns its credential afterwards.
func (h *testHub) reconnect(t *testing.T, member *hubclient.Credential) *hubclient.Credential {
	t.Helper()
	conn := h.dial(t, member)
	defer conn.Close()
	renewed, _, err := member.Renew(t.Context(), conn)
	require.NoError(t, err)
	_, err = openSync(t, conn, member.Name())
	require.NoError(t, err)
	return renewed
}

func TestRotationWorksAtEveryStepOnEveryReplica(t *testing.T) {
	t.Parallel()
	replicas := startReplicas(t)
	first := replicas[0]
	online, asleep := first.join(t, "online"), first.join(t, "asleep")
	unused := first.token(t, &api.CreateJoinTokenRequest{Cluster: "unused"})
	original := first.authority.Signer()

	request := &api.RotateCARequest{Begin: true}
	for step, phase := range []api.RotationPhase{
		api.RotationPhase_ROTATION_PHASE_PREPARED, api.RotationPhase_ROTATION_PHASE_SWITCHED, api.RotationPhase_ROTATION_PHASE_AT_REST,
	} {
		access := api.NewAccessServiceClient(first.admin(t))
		eventually(t, func(c *assert.CollectT) {
			reply, err := access.RotateCA(t.Context(), request)
			require.NoError(c, err)
			require.Equal(c, phase, reply.GetPhase())
		})
		replicas[step%2].restartAt(t, 0)
		for _, replica := range replicas {
			online = replica.reconnect(t, online)
			replica.reconnect(t, asleep)
		}
	}
	online = first.reconnect(t, online)
	require.Equal(t, []*x509.Certificate{first.authority.Signer()}, online.Trust)
	assert.NotEqual(t, original.PublicKey, online.Trust[0].PublicKey)
	assert.NoError(t, online.Certificate.CheckSignatureFrom(online.Trust[0]))

	// Whoever sleeps through a second rotation, and past expiry, still comes back.
	assert.Contains(t, first.hubctl(t, "tls", "rotate-ca"), "hubctl backup")
	_, err := openSync(t, first.dial(t, asleep), "asleep")
	assertRefused(t, err, codes.Unauthenticated, "CA is retired")
	_, err = replicas[1].tryJoin(t, unused)
	assert.NoError(t, err, "a token that pins the first CA")
	first.hubctl(t, "status")
	replicas[1].restartAt(t, 60*day)
	assert.Equal(t, []*x509.Certificate{first.authority.Signer()}, replicas[1].reconnect(t, asleep).Trust)
}

func TestTheStoreHoldsNoCAKey(t *testing.T) {
	t.Parallel()
	external := externalEtcd(t)
	h := startHub(t, external)
	h.hubctl(t, "tls", "rotate-ca")
	require.NoError(t, h.store.Dump(t.Context(), func(raw store.Raw) error {
		assert.NotContains(t, string(raw.Value), "PRIVATE KEY")
		return nil
	}))
	keyless := prepareHub(t, external)
	_, err := Start(t.Context(), keyless.settings)
	assert.ErrorContains(t, err, keyless.settings.caDir()+" does not hold the key of the hub's CA")
	assert.NoFileExists(t, keyless.configPath())
}

// intermediate is a CA as a company would issue it: from another root, and allowed no CAs below it.
type intermediate struct {
	root *pki.CA
	pki.CA
}

func newIntermediate(t *testing.T, key crypto.Signer, change func(*x509.Certificate)) intermediate {
	rootKey, err := pki.NewKey()
	require.NoError(t, err)
	root, err := pki.NewCA("Example Root", rootKey, time.Now(), 1000*day)
	require.NoError(t, err)
	if key == nil {
		key, err = pki.NewKey()
		require.NoError(t, err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Example Fleet CA"}, NotBefore: root.Certificate.NotBefore, NotAfter: time.Now().Add(365 * day),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	if change != nil {
		change(template)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, root.Certificate, key.Public(), rootKey)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return intermediate{root, pki.CA{Certificate: certificate, Key: key}}
}

// write saves NAME.key and NAME.crt, and returns the path of the latter.
func (ca intermediate) write(t *testing.T, dir, name string) string {
	key, err := pki.EncodeKey(ca.Key)
	require.NoError(t, err)
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(dir, 0o700))
	require.NoError(t, os.WriteFile(path+".key", key, 0o600))
	require.NoError(t, os.WriteFile(path+".crt", pki.EncodeCertificates(ca.Certificate, ca.root.Certificate), 0o600))
	return path + ".crt"
}

func TestAnOperatorsIntermediate(t *testing.T) {
	t.Parallel()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	ca := newIntermediate(t, key, func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"example.com"} })
	h := startHub(t, func(h *testHub) { ca.write(t, h.settings.caDir(), "tls") })
	member := h.join(t, "member")
	assert.Equal(t, []*x509.Certificate{ca.Certificate}, member.Trust, "the company's root is not trusted")

	fromRoot := *loadCredential(t, h.configPath())
	fromRoot.Certificate, err = ca.root.Issue(pki.Identity{Kind: pki.KindUser, Name: "admin"}.Leaf(day), fromRoot.Key.Public(), time.Now())
	require.NoError(t, err)
	assertRefused(t, overview(t, h.dial(t, &fromRoot)), codes.Unauthenticated, "not issued by this hub")

	assert.Contains(t, h.hubctlRefuses(t, "tls", "rotate-ca"), "--certificate")
	next := newIntermediate(t, nil, nil)
	h.hubctl(t, "tls", "rotate-ca", "--certificate", next.write(t, h.settings.caDir(), "next"))
	require.NoError(t, os.Remove(filepath.Join(h.settings.caDir(), "tls.key")))
	h.restartAt(t, 0)
	assert.Equal(t, []*x509.Certificate{next.Certificate}, h.reconnect(t, member).Trust)
}

func TestAnUnusableIntermediateIsRefused(t *testing.T) {
	t.Parallel()
	h := prepareHub(t)
	for want, change := range map[string]func(*x509.Certificate){
		"CA:TRUE":       func(c *x509.Certificate) { c.IsCA, c.MaxPathLenZero = false, false },
		"clock":         func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) },
		"key usage":     func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageCodeSigning} },
		"not permitted": func(c *x509.Certificate) { c.PermittedURIDomains = []string{"example.com"} },
	} {
		newIntermediate(t, nil, change).write(t, h.settings.caDir(), "tls")
		_, err := Start(t.Context(), h.settings)
		assert.ErrorContains(t, err, `"CN=Example Fleet CA" cannot be the hub's CA`)
		assert.ErrorContains(t, err, want)
	}
}

func TestRotationWaitsForAReplicaThatLacksTheKey(t *testing.T) {
	t.Parallel()
	replicas := startReplicas(t)
	first, second := replicas[0], replicas[1]
	member, ca := first.join(t, "member"), newIntermediate(t, nil, nil)
	certificate := ca.write(t, t.TempDir(), "next")
	assert.Contains(t, first.hubctlRefuses(t, "tls", "rotate-ca", "--certificate", certificate), "does not have the key")

	ca.write(t, first.settings.caDir(), "next")
	stall := func() {
		code, _, stderr := first.tryHubctl(t, "", "tls", "rotate-ca", "--certificate", certificate, "--timeout", "0s")
		assert.Equal(t, 1, code)
		assert.Contains(t, stderr, "do not have the new CA's key yet")
		assert.Same(t, member, second.reconnect(t, member))
	}
	stall()
	assert.Contains(t, first.hubctl(t, "tls", "rotate-ca", "--abort"), "The CA is Hookfleet CA")
	stall()
	ca.write(t, second.settings.caDir(), "next")
	assert.Contains(t, first.hubctl(t, "tls", "rotate-ca"), "The CA is Example Fleet CA")
	assert.NoError(t, second.reconnect(t, member).Certificate.CheckSignatureFrom(ca.Certificate))
}
