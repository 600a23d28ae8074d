package process

import (
	"errors"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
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
		port := firstPort + rand.IntN(portCount)
		address := net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		if !bindable(port) {
			claim.Close()
			continue
		}
		reservations.Store(address, claim)
		return address, nil
	}
	return "", errors.New("no free port on 127.0.0.1")
}

// bindable does not listen. A child that is being started shares every socket for a moment, and would keep a
// listener's port busy after it was closed here.
func bindable(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	syscall.CloseOnExec(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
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
