package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/devfleet"
)

// savedIdentity returns a member's identity Secret and the credential in it.
func savedIdentity(c require.TestingT, t *testing.T, member *devfleet.Member) (*corev1.Secret, *hubclient.Credential) {
	secret, err := member.Admin.CoreV1().Secrets(names.DefaultNamespace).Get(t.Context(), names.IdentitySecret, metav1.GetOptions{})
	require.NoError(c, err)
	key, err := pki.ParseKey(secret.Data[corev1.TLSPrivateKeyKey])
	require.NoError(c, err)
	credential, err := hubclient.NewCredential(key, secret.Data[corev1.TLSCertKey], secret.Data["ca.crt"])
	require.NoError(c, err)
	return secret, credential
}

// firstCA returns the hub's CA from its disk, before any rotation.
func (f fleet) firstCA(t *testing.T) *pki.CA {
	text, err := os.ReadFile(filepath.Join(f.HubDataDir(), "ca", "ca.key"))
	require.NoError(t, err)
	key, err := pki.ParseKey(text)
	require.NoError(t, err)
	config, err := hubclient.LoadConfig(f.ConfigPath())
	require.NoError(t, err)
	return &pki.CA{Certificate: config.Credential().Trust[0], Key: key}
}

// giveToken hands the agent a new token, in whatever form the command prints it.
func (f fleet) giveToken(t *testing.T, member *devfleet.Member, flags ...string) {
	printed := f.hubctl(t, append([]string{"token", "create", "--cluster", member.Name}, flags...)...)
	require.NoError(t, os.WriteFile(member.TokenPath(), []byte(printed), 0o600))
}

// requireFollowsHub proves that a new policy reaches the member.
func (f fleet) requireFollowsHub(t *testing.T, member *devfleet.Member, policy string) {
	t.Helper()
	awaitState(t, member, api.State_STATE_ENFORCED)
	f.setPolicy(t, fleetPolicy(policy, everywhere+ownerRule))
	running := awaitState(t, member, api.State_STATE_ENFORCED).GetReport().GetRunning()
	assert.True(t, slices.ContainsFunc(running, func(a *api.Assignment) bool { return a.GetPolicy() == policy }))
}

func TestAClustersIdentity(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	member, ca := f.Members[0], f.firstCA(t)
	f.setPolicy(t, fleetPolicy("baseline", everywhere+ownerRule))
	awaitCurrentCA := func() {
		f.hubctl(t, "status") // Brings the administrator's own config up to date.
		config, err := hubclient.LoadConfig(f.ConfigPath())
		require.NoError(t, err)
		current := config.Credential().Trust
		require.Len(t, current, 1)
		require.NotEqual(t, ca.Certificate.PublicKey, current[0].PublicKey)
		eventually(t, func(c *assert.CollectT) {
			_, credential := savedIdentity(c, t, member)
			assert.Equal(c, current, credential.Trust)
			assert.NoError(c, credential.Certificate.CheckSignatureFrom(current[0]))
			assert.NoError(c, pki.CheckClock(credential.Certificate, time.Now()))
		})
	}
	// oversleep leaves the agent as if it had been off for two months, since before any rotation.
	oversleep := func() {
		member.Agent.Kill()
		secret, credential := savedIdentity(t, t, member)
		leaf := pki.Identity{Kind: pki.KindCluster, Name: member.Name}.Leaf(24 * time.Hour)
		expired, err := ca.Issue(leaf, credential.Key.Public(), time.Now().AddDate(0, -2, 0))
		require.NoError(t, err)
		secret.Data[corev1.TLSCertKey], secret.Data["ca.crt"] = pki.EncodeCertificates(expired), pki.EncodeCertificates(ca.Certificate)
		_, err = member.Admin.CoreV1().Secrets(secret.Namespace).Update(t.Context(), secret, metav1.UpdateOptions{})
		require.NoError(t, err)
	}

	t.Log("rotating the hub's CA fails no request and breaks no stream")
	connected := awaitState(t, member, api.State_STATE_ENFORCED).GetConnectionChanged().AsTime()
	traffic := steadyWrites(t, member)
	f.hubctl(t, "tls", "rotate-ca")
	awaitCurrentCA()
	traffic.requireNoFailure()
	assert.Equal(t, connected, awaitState(t, member, api.State_STATE_ENFORCED).GetConnectionChanged().AsTime())

	t.Log("an expired certificate from a retired CA is renewed unaided")
	oversleep()
	require.NoError(t, os.Remove(member.TokenPath()))
	f.hubctl(t, "tls", "rotate-ca")
	require.NoError(t, member.StartAgent(t.Context()))
	require.NoError(t, deniesUnowned(t, member))
	awaitCurrentCA()
	f.requireFollowsHub(t, member, "after-sleep")

	t.Log("a revoked cluster cannot come back, and keeps enforcing")
	oversleep()
	_, revoked := savedIdentity(t, t, member)
	f.hubctl(t, "cluster", "revoke", member.Name)
	require.NoError(t, member.StartAgent(t.Context()))
	eventually(t, func(c *assert.CollectT) {
		assert.True(c, strings.Contains(member.Agent.Log(), member.Name+" is revoked"))
	})
	awaitState(t, member, api.State_STATE_REVOKED)
	require.NoError(t, deniesUnowned(t, member))

	t.Log("a new token brings it back, with a new key and no restart")
	f.giveToken(t, member)
	f.requireFollowsHub(t, member, "after-revocation")
	_, current := savedIdentity(t, t, member)
	assert.NotEqual(t, revoked.Key.Public(), current.Key.Public())
}
