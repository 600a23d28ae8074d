// Package proxy is a link on loopback that can be cut, stalled, delayed and silenced.
package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"hookfleet.dev/hookfleet/test/process"
)

// Link forwards connections to one target.
type Link struct {
	// Address is what clients dial.
	Address string

	listener net.Listener
	dial     func() (net.Conn, error)
	// framed says that the link sees HTTP/2 frames, and not only bytes.
	framed  bool
	workers sync.WaitGroup

	mu       sync.Mutex
	refusing bool
	delay    time.Duration
	// flowing is closed unless the link is stalled.
	flowing chan struct{}
	pairs   map[*pair]struct{}
}

// pair is the two ends of one forwarded connection.
type pair struct {
	ctx    context.Context
	close  context.CancelFunc
	silent atomic.Bool
}

// New returns a link that forwards bytes.
func New(target string) (*Link, error) {
	return start(&Link{dial: func() (net.Conn, error) { return net.Dial("tcp", target) }}, nil)
}

// NewHTTP2 returns a link that ends TLS on both sides, as a load balancer does. Silenced, it still passes pings.
func NewHTTP2(target string, server, client *tls.Config) (*Link, error) {
	return start(&Link{framed: true, dial: func() (net.Conn, error) { return tls.Dial("tcp", target, client) }}, server)
}

func start(l *Link, server *tls.Config) (_ *Link, err error) {
	if l.Address, err = process.FreeAddress(); err != nil {
		return nil, err
	}
	if l.listener, err = net.Listen("tcp", l.Address); err != nil {
		return nil, err
	}
	if server != nil {
		l.listener = tls.NewListener(l.listener, server)
	}
	l.pairs, l.flowing = map[*pair]struct{}{}, make(chan struct{})
	close(l.flowing)
	l.workers.Go(func() {
		for {
			client, err := l.listener.Accept()
			if err != nil {
				return
			}
			l.workers.Go(func() { l.forward(client) })
		}
	})
	return l, nil
}

// Cut closes every connection cleanly, and refuses new ones until Heal.
func (l *Link) Cut() { l.refuse(func(p *pair) { p.close() }) }

// Silence makes the present connections drop what they are sent, closing included, for ever. It refuses new ones until Heal.
func (l *Link) Silence() { l.refuse(func(p *pair) { p.silent.Store(true) }) }

func (l *Link) refuse(present func(*pair)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusing = true
	for p := range l.pairs {
		present(p)
	}
}

// Stall holds all traffic until Heal.
func (l *Link) Stall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stalled() {
		l.flowing = make(chan struct{})
	}
}

func (l *Link) stalled() bool {
	select {
	case <-l.flowing:
		return false
	default:
		return true
	}
}

// Delay holds each piece of traffic for so long, until Heal.
func (l *Link) Delay(delay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = delay
}

// Heal ends every fault.
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refusing, l.delay = false, 0
	if l.stalled() {
		close(l.flowing)
	}
}

// Close ends the link and its connections.
func (l *Link) Close() {
	_ = l.listener.Close()
	l.Cut()
	l.workers.Wait()
}

func (l *Link) forward(client net.Conn) {
	defer client.Close()
	p := &pair{}
	p.ctx, p.close = context.WithCancel(context.Background())
	defer p.close()
	l.mu.Lock()
	refusing := l.refusing
	l.pairs[p] = struct{}{}
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.pairs, p)
	}()
	if refusing {
		return
	}
	target, err := l.dial()
	if err != nil {
		return
	}
	defer target.Close()
	l.workers.Go(func() { l.pump(p, target, client, true) })
	l.workers.Go(func() { l.pump(p, client, target, false) })
	<-p.ctx.Done()
}

const (
	clientPreface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
	frameHeader   = 9
	pingFrame     = 6
)

func (l *Link) pump(p *pair, to io.Writer, from io.Reader, fromClient bool) {
	var err error
	if l.framed && fromClient {
		_, err = io.CopyN(to, from, int64(len(clientPreface)))
	}
	buffer := make([]byte, 32<<10)
	for err == nil {
		var piece []byte
		piece, err = l.read(from, buffer)
		l.hold(p)
		if err == nil && (!p.silent.Load() || l.framed && piece[3] == pingFrame) {
			_, err = to.Write(piece)
		}
	}
	if !p.silent.Load() {
		p.close()
	}
}

// read returns the next frame, or else the next bytes.
func (l *Link) read(from io.Reader, buffer []byte) ([]byte, error) {
	if !l.framed {
		n, err := io.ReadAtLeast(from, buffer, 1)
		return buffer[:n], err
	}
	if _, err := io.ReadFull(from, buffer[:frameHeader]); err != nil {
		return nil, err
	}
	// gRPC keeps to HTTP/2's default frame size, 16 KiB.
	frame := buffer[:frameHeader+(int(buffer[0])<<16|int(buffer[1])<<8|int(buffer[2]))]
	_, err := io.ReadFull(from, frame[frameHeader:])
	return frame, err
}

func (l *Link) hold(p *pair) {
	l.mu.Lock()
	delay, flowing := l.delay, l.flowing
	l.mu.Unlock()
	time.Sleep(delay)
	select {
	case <-flowing:
	case <-p.ctx.Done():
	}
}
