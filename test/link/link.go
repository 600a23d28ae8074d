// Package link is a loopback TCP proxy that tests can break.
package link

import (
	"context"
	"net"
	"sync"
)

// Link forwards connections to one address.
type Link struct {
	// Address is where clients connect.
	Address string

	listener net.Listener
	workers  sync.WaitGroup

	mu sync.Mutex
	// open ends, and takes the connections with it, when the link is cut.
	open context.Context
	cut  context.CancelFunc
	// flowing is closed unless the link is stalled.
	flowing chan struct{}
	stalled bool
}

// Start listens on a free loopback port.
func Start(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{Address: listener.Addr().String(), listener: listener, flowing: make(chan struct{}), stalled: true}
	l.Heal()
	l.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			l.workers.Go(func() { l.forward(client, target) })
		}
	})
	return l, nil
}

func (l *Link) state() (context.Context, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.open, l.flowing
}

func (l *Link) forward(client net.Conn, target string) {
	open, _ := l.state()
	ctx, cancel := context.WithCancel(open)
	defer cancel()
	context.AfterFunc(ctx, func() { client.Close() })
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { server.Close() })
	l.workers.Go(func() {
		l.copy(ctx, server, client)
		cancel()
	})
	l.copy(ctx, client, server)
}

func (l *Link) copy(ctx context.Context, to, from net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, readErr := from.Read(buffer)
		_, flowing := l.state()
		select {
		case <-flowing:
		case <-ctx.Done():
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

// Cut closes every connection, and each new one until Heal.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut()
}

// Stall holds back all data, and the end of each connection, until Heal.
func (l *Link) Stall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stalled {
		l.stalled, l.flowing = true, make(chan struct{})
	}
}

// Heal undoes Cut and Stall.
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil || l.open.Err() != nil {
		l.open, l.cut = context.WithCancel(context.Background())
	}
	if l.stalled {
		l.stalled = false
		close(l.flowing)
	}
}

// Close stops the proxy.
func (l *Link) Close() {
	l.listener.Close()
	l.Cut()
	l.workers.Wait()
}
