package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"time"

	"hookfleet.dev/hookfleet/test/process"
	"hookfleet.dev/hookfleet/test/proxy"
)

// roundsPerCheck is the number of rounds of faults after which the fleet must converge.
const roundsPerCheck = 4

// fault is one thing broken.
type fault struct {
	what string
	heal func() error
	// slow says that healing waits for something, during which no other fault may linger.
	slow bool
}

// campaign causes faults in rounds until the time is up. A round's faults begin before the fleet has got over the last.
func campaign(ctx context.Context, w *world, load *workload, random *rand.Rand, duration time.Duration) error {
	// Once more, now under load, so that the baseline has its connections and buffers.
	if err := load.converge(ctx); err != nil {
		return fmt.Errorf("before any fault: %w", err)
	}
	baseline, err := w.usage(ctx)
	if err != nil {
		return err
	}
	var deck []func(context.Context, *rand.Rand) fault
	for end, round := time.Now().Add(duration), 1; ; round++ {
		var faults []fault
		for range 1 + random.IntN(3) {
			// Dealing from a deck makes even a short run meet most kinds.
			if len(deck) == 0 {
				deck = w.kinds()
				random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			faults, deck = append(faults, deck[0](ctx, random)), deck[1:]
		}
		if err := endure(ctx, faults, min(holdTime(random), max(time.Until(end), time.Second))); err != nil {
			return err
		}
		last := time.Now().After(end)
		if last || round%roundsPerCheck == 0 {
			if err := load.converge(ctx); err != nil {
				return errors.Join(err, w.checkAlive())
			}
		}
		if last {
			return errors.Join(w.checkAlive(), w.checkUsage(ctx, baseline))
		}
		pause(ctx, time.Duration(random.IntN(2000))*time.Millisecond)
	}
}

// holdTime is mostly short, and sometimes longer than the leases (15 s) or a stream's silence (40 s).
func holdTime(random *rand.Rand) time.Duration {
	switch n := random.IntN(20); {
	case n == 0:
		return 45 * time.Second
	case n < 4:
		return 20 * time.Second
	default:
		return time.Duration(500+random.IntN(6000)) * time.Millisecond
	}
}

func endure(ctx context.Context, faults []fault, hold time.Duration) error {
	var names []string
	for _, f := range faults {
		names = append(names, f.what)
	}
	say("for %s: %s", hold.Round(time.Millisecond), strings.Join(names, "; "))
	pause(ctx, hold)
	problems := []error{ctx.Err()}
	for _, slow := range []bool{false, true} {
		for _, f := range faults {
			if f.slow == slow {
				problems = append(problems, f.heal())
			}
		}
	}
	return errors.Join(problems...)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

// kinds lists the faults. The last hub and the last member's webhook are never killed, so that a leak has time to show.
func (w *world) kinds() []func(context.Context, *rand.Rand) fault {
	type random = *rand.Rand
	return []func(context.Context, random) fault{
		func(_ context.Context, r random) fault { return kill(pick(r, w.hubs[:replicas-1]).Process) },
		func(_ context.Context, r random) fault { return freeze(pick(r, w.hubs).Process) },
		func(_ context.Context, r random) fault { return kill(pick(r, w.etcd)) },
		func(_ context.Context, r random) fault { return freeze(pick(r, w.etcd)) },
		func(_ context.Context, r random) fault {
			first := r.IntN(replicas)
			return both(kill(w.etcd[first]), freeze(w.etcd[(first+1)%replicas]))
		},
		func(ctx context.Context, r random) fault { return kill(pick(r, w.members).leader(ctx)) },
		func(ctx context.Context, r random) fault { return freeze(pick(r, w.members).leader(ctx)) },
		func(_ context.Context, r random) fault {
			return kill(pick(r, w.members[:max(1, len(w.members)-1)]).serve.Process)
		},
		func(ctx context.Context, r random) fault {
			m := pick(r, w.members)
			m.Cluster.APIServer.Kill()
			return fault{what: "kill the API server of " + m.Name, heal: func() error { return m.Cluster.Restart(ctx) }, slow: true}
		},
		func(_ context.Context, r random) fault {
			m := pick(r, w.members)
			return fault{what: "pause the API server of " + m.Name, heal: freeze(m.Cluster.APIServer).heal}
		},
		func(_ context.Context, r random) fault {
			h := pick(r, w.hubs)
			return disturb(r, h.Name+" to etcd", h.toEtcd)
		},
		func(_ context.Context, r random) fault {
			m := pick(r, w.members)
			return disturb(r, m.Name+" to the hubs", m.toHubs)
		},
	}
}

func kill(p *process.Process) fault {
	p.Kill()
	return fault{what: "kill " + p.Name, heal: func() error {
		if p.Running() { // Another fault of the round chose it too.
			return nil
		}
		return p.Start()
	}}
}

func freeze(p *process.Process) fault {
	p.Signal(syscall.SIGSTOP)
	return fault{what: "pause " + p.Name, heal: func() error {
		p.Signal(syscall.SIGCONT)
		return nil
	}}
}

func both(a, b fault) fault {
	return fault{what: a.what + " and " + b.what, heal: func() error { return errors.Join(a.heal(), b.heal()) }}
}

// disturb cuts, stalls or delays all the links, or all but one.
func disturb(random *rand.Rand, name string, links []*proxy.Link) fault {
	delay := time.Duration(50+random.IntN(450)) * time.Millisecond
	verb := pick(random, []string{"cut", "stall", "delay"})
	apply := map[string]func(*proxy.Link){
		"cut": (*proxy.Link).Cut, "stall": (*proxy.Link).Stall, "delay": func(l *proxy.Link) { l.Delay(delay) },
	}[verb]
	spared, disturbed := random.IntN(2*len(links)), 0
	for i, link := range links {
		if i != spared {
			apply(link)
			disturbed++
		}
	}
	return fault{what: fmt.Sprintf("%s %d of %d links from %s", verb, disturbed, len(links), name), heal: func() error {
		for _, link := range links {
			link.Heal()
		}
		return nil
	}}
}

// leader returns the process that holds the sync role, or any candidate while none does.
func (m *member) leader(ctx context.Context) *process.Process {
	for _, sync := range m.syncs {
		if values, err := sync.scrape(ctx); err == nil && values["hookfleet_agent_leader"] == 1 {
			return sync.Process
		}
	}
	return m.syncs[0].Process
}

// checkAlive finds processes that ended by themselves.
func (w *world) checkAlive() error {
	var problems []error
	for _, p := range w.parts() {
		if !p.Running() {
			problems = append(problems, fmt.Errorf("%s has ended\n%s", p.Name, p.LogTail()))
		} else if log := p.Log(); strings.Contains(log, "panic") || strings.Contains(log, "fatal error") {
			problems = append(problems, fmt.Errorf("%s shows a crash", p.LogPath()))
		}
	}
	return errors.Join(problems...)
}
