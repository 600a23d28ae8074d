package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/process"
)

// server is a webhook under test, with the reviews for it.
type server struct {
	name    string
	process *process.Process
	address string
	// path is where an API server would post, if not at names.PathClosed.
	path    string
	tls     *tls.Config
	reviews []review
}

// traffic is how a server is called.
type traffic struct {
	http2   bool
	clients int
}

func (t traffic) protocol() string {
	if t.http2 {
		return "HTTP/2.0"
	}
	return "HTTP/1.1"
}

// load is the connections to one server, and what they have measured.
type load struct {
	*server
	traffic
	client *http.Client
	sent   atomic.Int64

	// costs holds the server's CPU time a review in each turn.
	costs, latencies []time.Duration
}

func newLoad(s *server, t traffic) *load {
	transport := &http.Transport{TLSClientConfig: s.tls.Clone(), MaxIdleConnsPerHost: t.clients, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!t.http2)
	transport.Protocols.SetHTTP2(t.http2)
	return &load{server: s, traffic: t, client: &http.Client{Transport: transport, Timeout: time.Minute}}
}

// measure lets the servers take turns, so that whatever else the machine does falls on all alike.
func measure(ctx context.Context, servers []*server, t traffic, turns int, turn time.Duration) ([]*load, error) {
	var loads []*load
	for _, s := range servers {
		l := newLoad(s, t)
		defer l.client.CloseIdleConnections()
		if err := l.run(ctx, turn); err != nil {
			return nil, err
		}
		// That turn made the connections.
		l.costs, l.latencies = nil, nil
		loads = append(loads, l)
	}
	for range turns {
		for _, l := range loads {
			if err := l.run(ctx, turn); err != nil {
				return nil, err
			}
		}
	}
	return loads, nil
}

func (l *load) run(ctx context.Context, duration time.Duration) error {
	before, err := l.process.CPUTime()
	if err != nil {
		return err
	}
	latencies := make([][]time.Duration, l.clients)
	group, ctx := errgroup.WithContext(ctx)
	end := time.Now().Add(duration)
	for client := range l.clients {
		group.Go(func() error {
			for len(latencies[client]) == 0 || time.Now().Before(end) {
				latency, err := l.post(ctx, &l.reviews[l.sent.Add(1)%int64(len(l.reviews))])
				if err != nil {
					return fmt.Errorf("%s: %w", l.name, err)
				}
				latencies[client] = append(latencies[client], latency)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	after, err := l.process.CPUTime()
	all := slices.Concat(latencies...)
	l.costs, l.latencies = append(l.costs, (after-before)/time.Duration(len(all))), append(l.latencies, all...)
	return err
}

func (l *load) post(ctx context.Context, r *review) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+l.address+cmp.Or(l.path, names.PathClosed)+"?timeout=10s", bytes.NewReader(r.body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Content-Type", "application/json")
	start := time.Now()
	response, err := l.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	latency := time.Since(start)
	if err != nil {
		return 0, err
	}
	var reply struct {
		Response struct {
			UID     string
			Allowed bool
		}
	}
	if json.Unmarshal(body, &reply) != nil || reply.Response.UID != r.uid || reply.Response.Allowed != r.allowed || response.Proto != l.protocol() {
		return 0, fmt.Errorf("want allowed=%t for %q over %s, got %s %s: %.500s", r.allowed, r.uid, l.protocol(), response.Proto, response.Status, body)
	}
	return latency, nil
}

// cost is the mean over the turns, so that it includes garbage collections that fall in only some.
func (l *load) cost() time.Duration {
	var sum time.Duration
	for _, cost := range l.costs {
		sum += cost
	}
	return sum / time.Duration(len(l.costs))
}

func percentile(durations []time.Duration, percent int) time.Duration {
	slices.Sort(durations)
	return durations[(len(durations)-1)*percent/100]
}
