package e2e

import (
	"crypto/tls"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/proxy"
)

// loadBalancer returns a link that ends TLS, for which the test lends it the keys of both sides.
func (f fleet) loadBalancer(t *testing.T, member *devfleet.Member) (*proxy.Link, error) {
	key, err := pki.NewKey()
	require.NoError(t, err)
	certificate, err := f.firstCA(t).Issue(pki.Identity{Kind: pki.KindHub}.Leaf(time.Hour), key.Public(), time.Now())
	require.NoError(t, err)
	_, agent := savedIdentity(t, t, member)
	present := func(pair *tls.Certificate) *tls.Config {
		return &tls.Config{Certificates: []tls.Certificate{*pair}, NextProtos: []string{"h2"}, InsecureSkipVerify: true}
	}
	return proxy.NewHTTP2(f.HubAddress, present(pki.TLSCertificate(key, certificate)), present(pki.TLSCertificate(agent.Key, agent.Certificate)))
}

// The intervals are the defaults, so this takes most of a minute, nearly all of it idle.
func TestADeadStreamIsNoticedAndRedialled(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	f.setPolicy(t, fleetPolicy("baseline", everywhere+ownerRule))
	plain := func(*testing.T, *devfleet.Member) (*proxy.Link, error) { return proxy.New(f.HubAddress) }
	deaths := []struct {
		name string
		link func(*testing.T, *devfleet.Member) (*proxy.Link, error)
		kill func(*proxy.Link)
	}{
		{"a clean end", plain, (*proxy.Link).Cut},
		{"dropped traffic", plain, (*proxy.Link).Silence},
		{"answered pings and dropped data", f.loadBalancer, (*proxy.Link).Silence},
	}
	links, died := make([]*proxy.Link, len(deaths)), make([]time.Time, len(deaths))
	for i, death := range deaths {
		member := f.Members[i]
		var err error
		links[i], err = death.link(t, member)
		require.NoError(t, err)
		t.Cleanup(links[i].Close)
		member.Agent.Kill()
		awaitState(t, member, api.State_STATE_STALE)
		member.Agent.Args[slices.Index(member.Agent.Args, f.HubAddress)] = links[i].Address
		require.NoError(t, member.StartAgent(t.Context()))
		awaitState(t, member, api.State_STATE_ENFORCED)
		death.kill(links[i])
		died[i] = time.Now()
		require.NoError(t, deniesUnowned(t, member)) // Its count goes into the dead stream.
	}
	require.NoError(t, f.trySetPolicy(t, fleetPolicy("missed", everywhere+ownerRule)).Err())

	for i, death := range deaths {
		noticed := awaitState(t, f.Members[i], api.State_STATE_STALE).GetConnectionChanged().AsTime().Sub(died[i])
		t.Logf("%s: stale after %s", death.name, noticed.Round(time.Millisecond))
		assert.Less(t, noticed, 45*time.Second, death.name)
		assert.NoError(t, deniesUnowned(t, f.Members[i]), death.name)
		links[i].Heal() // The old connections stay dead.
	}
	for _, member := range f.Members {
		assert.Len(t, awaitState(t, member, api.State_STATE_ENFORCED).GetReport().GetRunning(), 2)
	}
	awaitDenied(t, f, 2*len(deaths))
}
