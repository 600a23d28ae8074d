// Command fleet measures the real hub with many simulated clusters, beside go-control-plane. It needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"hookfleet.dev/hookfleet/test/devfleet"
)

// spareFiles are the open files that a process needs besides one for each cluster.
const spareFiles = 500

type options struct {
	clusters, pushes  int
	root, bin, dir    string
	interfaces, nodes bool
}

func main() {
	var o options
	flag.IntVar(&o.clusters, "n", 10_000, "the number of simulated clusters")
	flag.IntVar(&o.pushes, "pushes", 7, "the number of pushes of each kind, of which the median counts")
	flag.StringVar(&o.bin, "bin", "", "the folder with Hookfleet's binaries (default: bin in the checkout)")
	member := flag.Bool("member", true, "also measure one real member, which needs a kube-apiserver")
	flag.BoolVar(&o.interfaces, "interfaces", false, "time each hubctl command and API call instead")
	flag.BoolVar(&o.nodes, "nodes", false, "time a change in one cluster of 1,000 nodes instead")
	flag.Parse()
	log.SetFlags(log.Ltime)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, *member)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, o options, member bool) (err error) {
	if err := o.complete(); err != nil {
		return err
	}
	defer os.RemoveAll(o.dir)
	var r results
	switch {
	case o.interfaces:
		return measureInterfaces(ctx, o)
	case o.nodes:
		defer func() { r.print() }()
		return measureNodes(ctx, o, &r)
	}
	if err := measureScale(ctx, o, &r); err != nil {
		return err
	}
	if member {
		if err := measureMember(ctx, o, &r); err != nil {
			return err
		}
	}
	r.print()
	return nil
}

func (o *options) complete() (err error) {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	if o.clusters < 10 || o.pushes < 1 {
		return errors.New("-n must be at least 10 and -pushes at least 1")
	}
	if need := uint64(o.clusters + spareFiles); files.Cur < need {
		return fmt.Errorf("%d clusters need %d open files and the limit is %d; raise it with ulimit -n", o.clusters, need, files.Cur)
	}
	if o.root, err = devfleet.RepositoryRoot(); err != nil {
		return err
	}
	if o.bin == "" {
		o.bin = filepath.Join(o.root, "bin")
	}
	o.dir, err = os.MkdirTemp("", "hookfleet-bench-")
	return err
}

// headlines are printed last.
var headlines = []string{"push_seconds", "push_vs_xds", "hub_rss_mib", "reconnect_seconds", "enforce_ms"}

type result struct {
	name  string
	value float64
}

type results []result

func (r *results) add(name string, value float64) {
	log.Printf("  %s = %.4g", name, value)
	*r = append(*r, result{name, value})
}

func (r results) print() {
	slices.SortStableFunc(r, func(a, b result) int { return slices.Index(headlines, a.name) - slices.Index(headlines, b.name) })
	for _, each := range r {
		if each.value == float64(int64(each.value)) || each.value >= 100 {
			fmt.Printf("%s %.0f\n", each.name, each.value)
		} else {
			fmt.Printf("%s %.3g\n", each.name, each.value)
		}
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
