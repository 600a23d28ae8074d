package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports below the ephemeral range, which no outgoing connection takes while their server restarts.
const (
	firstPort = 20000
	portCount = 12000
)

// reservations keeps the claiming sockets from being collected and closed.
var reservations sync.Map

// FreeAddress reserves a loopback TCP address until this process ends. The UDP port of the same number is
// the claim, which other processes see whether or not the server is up.
func FreeAddress() (string, error) {
	for range 1000 {
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(firstPort+rand.IntN(portCount)))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			claim.Close()
			continue
		}
		reservations.Store(address, claim)
		return address, listener.Close()
	}
	return "", errors.New("no free port on 127.0.0.1")
}

// Reserve fills each target with a FreeAddress.
func Reserve(targets ...*string) (err error) {
	for _, target := range targets {
		if *target, err = FreeAddress(); err != nil {
			return err
		}
	}
	return nil
}
