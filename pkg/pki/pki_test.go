package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const day = 24 * time.Hour

var (
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	hub   = Identity{Kind: KindHub}
)

type chain = []*x509.Certificate

func newKey(t *testing.T) crypto.Signer {
	key, err := NewKey()
	require.NoError(t, err)
	return key
}

func newCA(t *testing.T, lifetime time.Duration) *CA {
	ca, err := NewCA("test", newKey(t), start, lifetime)
	require.NoError(t, err)
	return ca
}

func issue(t *testing.T, ca *CA, leaf Leaf, now time.Time) *x509.Certificate {
	certificate, err := ca.Issue(leaf, newKey(t).Public(), now)
	require.NoError(t, err)
	return certificate
}

func crossSign(t *testing.T, old, successor *CA) *x509.Certificate {
	cross, err := old.CrossSign(successor.Certificate, start)
	require.NoError(t, err)
	return cross
}

func TestOnlyTheHubPassesForTheHub(t *testing.T) {
	ca := newCA(t, 100*day)
	trusted := chain{ca.Certificate}
	require.NoError(t, VerifyHub(chain{issue(t, ca, hub.Leaf(day), start)}, trusted, start))

	otherServer := Leaf{CommonName: "hub", Hosts: []string{"localhost"}, Usage: x509.ExtKeyUsageServerAuth, Lifetime: day}
	other := newCA(t, day)
	for name, presented := range map[string]chain{
		"nothing":                  nil,
		"a cluster named hub":      {issue(t, ca, Identity{KindCluster, "hub"}.Leaf(day), start)},
		"a user":                   {issue(t, ca, Identity{KindUser, "admin"}.Leaf(day), start)},
		"another server of the CA": {issue(t, ca, otherServer, start)},
		"the CA itself":            trusted,
		"another hub":              {issue(t, other, hub.Leaf(day), start), other.Certificate, ca.Certificate},
	} {
		assert.Error(t, VerifyHub(presented, trusted, start), name)
	}
	assert.Error(t, VerifyHub(chain{issue(t, ca, hub.Leaf(day), start), ca.Certificate}, nil, start), "with nothing trusted")
}

func TestALeafCannotVouchForAHub(t *testing.T) {
	ca, key := newCA(t, 100*day), newKey(t)
	member, err := ca.Issue(Identity{KindCluster, "member"}.Leaf(day), key.Public(), start)
	require.NoError(t, err)
	leaf := issue(t, &CA{Certificate: member, Key: key}, hub.Leaf(day), start)
	assert.Error(t, VerifyHub(chain{leaf, member}, chain{ca.Certificate}, start))
}

func TestAnyEarlierCAKnowsTheHubButNoLaterOneKnowsAnEarlierHub(t *testing.T) {
	first, second, third := newCA(t, 10*day), newCA(t, 20*day), newCA(t, 100*day)
	later := start.Add(50 * day) // The first two have expired.
	presented := chain{issue(t, third, hub.Leaf(day), later), crossSign(t, second, third), crossSign(t, first, second), first.Certificate}
	for _, ca := range []*CA{first, second, third} {
		assert.NoError(t, VerifyHub(presented, chain{ca.Certificate}, later))
	}
	old := chain{issue(t, first, hub.Leaf(day), start), first.Certificate}
	assert.Error(t, VerifyHub(old, chain{second.Certificate}, start))
}

func TestFiveMinutesOfSkewWorkAndMoreNamesTheClock(t *testing.T) {
	ca := newCA(t, 100*day)
	presented, trusted := chain{issue(t, ca, hub.Leaf(day), start)}, chain{ca.Certificate}
	assert.NoError(t, VerifyHub(presented, trusted, start.Add(-5*time.Minute)))
	assert.EqualError(t, VerifyHub(presented, trusted, start.Add(-10*time.Minute)),
		"the hub's certificate is valid from 2029-12-31T23:54:00Z to 2030-01-02T00:00:00Z, "+
			"but the clock here says 2029-12-31T23:50:00Z: check the clocks of both machines")
	assert.ErrorContains(t, VerifyHub(presented, trusted, start.Add(2*day)), "clock")
}

func TestRenewalsAreSpreadAndNothingOutlivesItsCA(t *testing.T) {
	ca, hours := newCA(t, 2*day), map[int]bool{}
	for range 200 {
		at := RenewAt(issue(t, ca, hub.Leaf(day), start))
		require.WithinRange(t, at, start.Add(12*time.Hour), start.Add(16*time.Hour))
		hours[at.Hour()] = true
	}
	assert.Len(t, hours, 4)
	assert.Equal(t, ca.Certificate.NotAfter, issue(t, ca, hub.Leaf(30*day), start).NotAfter)
}

func TestIdentitiesSurviveACertificate(t *testing.T) {
	ca := newCA(t, day)
	for _, id := range []Identity{hub, {KindCluster, "Prod_eu.1"}, {KindUser, "dev+ci@example.com"}} {
		assert.Equal(t, id, IdentityOf(issue(t, ca, id.Leaf(day), start)))
	}
}

func TestARequestMustProveItsKey(t *testing.T) {
	key := newKey(t)
	request, err := NewRequest(key)
	require.NoError(t, err)
	proved, err := RequestedKey(request)
	require.NoError(t, err)
	assert.Equal(t, key.Public(), proved)

	request[len(request)-1] ^= 1
	_, err = RequestedKey(request)
	assert.Error(t, err)

	slow, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	request, err = NewRequest(slow)
	require.NoError(t, err)
	_, err = RequestedKey(request)
	assert.EqualError(t, err, "the key is RSA; use ECDSA or Ed25519")
}

func FuzzParseJoinToken(f *testing.F) {
	text := NewJoinToken("prod_eu-1", KeyID{1, 2, 3}).Text()
	for _, seed := range []string{text, " " + text + "\r\n", text[:len(text)-1], text + "\n" + text, "hfjoin____", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseJoinToken(text)
		if err != nil {
			assert.ErrorContains(t, err, "expected one join token")
			return
		}
		assert.Contains(t, text, token.Text())
		assert.NotContains(t, token.Cluster, "/", "it becomes part of a key in the store")
	})
}
