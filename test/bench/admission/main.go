// Command admission measures what a review costs the real agent, beside the API server's evaluator behind a
// controller-runtime webhook and beside a handler that does nothing. It reads /proc, so it needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"
)

// turn is how long a server is loaded before the next takes over.
const turn = 250 * time.Millisecond

// headline is the traffic that the ratios are taken from: a busy API server that calls a Service.
var headline = traffic{clients: 16}

func main() {
	corpusDir := flag.String("corpus", "", "folder with cases.jsonl")
	bin := flag.String("bin", "bin", "folder with the binaries of make build")
	turns := flag.Int("turns", 24, "turns of a quarter second for each server, for the ratios")
	peer := flag.String("peer", "", "run as this peer, with the arguments ADDRESS CERTDIR [POLICY]...")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *peer != "" && flag.NArg() >= 2 {
		err = servePeer(ctx, *peer, flag.Arg(0), flag.Arg(1), flag.Args()[2:])
	} else {
		err = run(ctx, *corpusDir, *bin, max(*turns, 4))
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench-admission:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, corpusDir, bin string, turns int) error {
	b := &bench{}
	defer b.stop()
	if err := b.start(ctx, corpusDir, bin); err != nil {
		return err
	}
	costs, err := b.compareServers(ctx, turns)
	if err != nil {
		return err
	}
	if err := b.growObjects(ctx); err != nil {
		return err
	}
	if err := b.throughAPIServer(ctx); err != nil {
		return err
	}
	resident, err := b.idleMemory(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("\nadmission_vs_upstream %.1f\n", costs[b.upstream]/costs[b.agent])
	fmt.Printf("admission_over_floor %.2f\n", costs[b.agent]/costs[b.floor])
	fmt.Printf("podsecurity_over_floor %.2f\n", costs[b.podSecurity]/costs[b.floor])
	fmt.Printf("unrelated_policies_cost %.2f\n", costs[b.crowded]/costs[b.agent])
	fmt.Printf("agent_idle_rss_mib %.1f\n", resident)
	return nil
}

func newTable(heading string) *tabwriter.Writer {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\n"+heading)
	return table
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// compareServers returns each server's CPU time a review under the headline traffic.
func (b *bench) compareServers(ctx context.Context, turns int) (map[*server]float64, error) {
	table := newTable("SERVER\tPROTOCOL\tCLIENTS\tREVIEWS\tCPU µs\tP50 µs\tP99 µs")
	costs := map[*server]float64{}
	for _, t := range []traffic{headline, {clients: 1}, {http2: true, clients: 16}, {http2: true, clients: 1}} {
		servers, turns := []*server{b.floor, b.upstream, b.agent, b.crowded, b.podSecurity}, turns
		if t != headline {
			servers, turns = servers[:3], turns/4
		}
		loads, err := measure(ctx, servers, t, turns, turn)
		if err != nil {
			return nil, err
		}
		for _, l := range loads {
			if t == headline {
				costs[l.server] = micros(l.cost())
			}
			fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%.1f\t%.0f\t%.0f\n", l.name, t.protocol(), t.clients, len(l.latencies),
				micros(l.cost()), micros(percentile(l.latencies, 50)), micros(percentile(l.latencies, 99)))
		}
	}
	return costs, table.Flush()
}

// growObjects shows whether cost is linear in the size of the object.
func (b *bench) growObjects(ctx context.Context) error {
	var servers []*server
	for _, containers := range []int{2, 8, 70, 720} {
		pod, err := completed(ctx, b.fleet.Members[spareMember].Admin, newPod(1, containers, b.labels))
		if err != nil {
			return err
		}
		_, denials := newUpstream(b.policies...).judge(ctx, pod)
		r, err := newReview(pod, len(denials) == 0)
		if err != nil {
			return err
		}
		s := *b.agent
		s.name, s.reviews = fmt.Sprint(containers), []review{r}
		servers = append(servers, &s)
	}
	loads, err := measure(ctx, servers, traffic{clients: 2}, 4, turn)
	if err != nil {
		return err
	}
	table := newTable("CONTAINERS\tKB\tCPU µs\tCPU µs A KB")
	for _, l := range loads {
		kilobytes := float64(len(l.reviews[0].body)) / 1000
		fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.1f\n", l.name, kilobytes, micros(l.cost()), micros(l.cost())/kilobytes)
	}
	return table.Flush()
}

// throughAPIServer creates pods in turn on a member that calls the webhook and on one that does not.
func (b *bench) throughAPIServer(ctx context.Context) error {
	const warmUp, creations = 50, 1000
	latencies := map[int][]time.Duration{}
	for i := range warmUp + creations {
		for _, member := range []int{spareMember, agentMember} {
			pod, start := newPod(i, 2, b.labels), time.Now()
			if _, err := completed(ctx, b.fleet.Members[member].Dev, pod); err != nil {
				return err
			}
			if i >= warmUp {
				latencies[member] = append(latencies[member], time.Since(start))
			}
		}
	}
	table := newTable("DRY-RUN CREATE THROUGH THE API SERVER\tWITHOUT µs\tWITH THE WEBHOOK µs\tADDED µs")
	for _, percent := range []int{50, 99} {
		without, with := micros(percentile(latencies[spareMember], percent)), micros(percentile(latencies[agentMember], percent))
		fmt.Fprintf(table, "p%d\t%.0f\t%.0f\t%.0f\n", percent, without, with, with-without)
	}
	return table.Flush()
}

// idleMemory is the resident size of a serve process that has been given the corpus one policy at a time.
func (b *bench) idleMemory(ctx context.Context) (float64, error) {
	files := b.files[:min(idlePolicies, len(b.files))]
	if err := b.setFiles(ctx, "idle", files, spareMember); err != nil {
		return 0, err
	}
	// Being idle for a while is the thing measured, so there is no condition to wait for.
	const idle = 10 * time.Second
	select {
	case <-time.After(idle):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	fmt.Printf("\nmemory is that of a serve process with %d policies, after %s idle\n", len(files), idle)
	return b.fleet.Members[spareMember].Agent.MemoryMiB("VmRSS")
}
