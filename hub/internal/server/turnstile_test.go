package server

import (
	"crypto/tls"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/hubclient"
)

func TestABusyHubTakesOperatorsAndTurnsAgentsAwayInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate, agent := make(turnstile, 1), &tls.ClientHelloInfo{SupportedProtos: []string{"h2"}}
		gate <- struct{}{}
		_, err := gate.pass(&tls.ClientHelloInfo{SupportedProtos: []string{"h2", hubclient.OperatorProtocol}})
		require.NoError(t, err)
		_, err = gate.pass(agent)
		require.ErrorIs(t, err, errBusy)

		<-gate
		for range 2 {
			_, err = gate.pass(agent)
			require.NoError(t, err)
		}
	})
}
