// Command faults runs a seeded campaign of faults against three hub replicas, three etcd members and real member
// clusters, under steady policy changes and admission requests, and then checks everything that was observed.
//
// The seed fixes the schedule of faults. What the processes do meanwhile varies from run to run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	"hookfleet.dev/hookfleet/test/devfleet"
)

type options struct {
	seed     uint64
	duration time.Duration
	members  int
	keep     bool
}

func main() {
	if member := os.Getenv(etcdVariable); member != "" {
		fmt.Fprintln(os.Stderr, runEtcdMember(member))
		os.Exit(1)
	}
	var o options
	flag.Uint64Var(&o.seed, "seed", 1, "chooses the faults")
	flag.DurationVar(&o.duration, "duration", time.Minute, "how long to cause faults")
	flag.IntVar(&o.members, "members", 2, "member clusters")
	flag.BoolVar(&o.keep, "keep", false, "keep the logs also after a run that passes")
	flag.Parse()
	klog.SetLogger(logr.Discard()) // client-go would report each request that a fault breaks.

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o)
	stop()
	if err != nil {
		fmt.Printf("FAIL: seed %d\n%v\n", o.seed, err)
		os.Exit(1)
	}
	fmt.Printf("PASS: seed %d\n", o.seed)
}

func run(ctx context.Context, o options) (err error) {
	bin, err := devfleet.Build()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "hookfleet-faults-")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil || o.keep {
			say("logs are in %s", dir)
		} else {
			err = os.RemoveAll(dir)
		}
	}()
	w := &world{dir: dir, bin: bin}
	defer w.stop()
	if err := w.start(ctx, o.members); err != nil {
		return err
	}
	load, err := newWorkload(ctx, w, o.seed)
	if err != nil {
		return err
	}
	defer load.stop()
	campaignErr := campaign(ctx, w, load, rand.New(rand.NewPCG(o.seed, 0)), o.duration)
	load.stop()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.Join(campaignErr, load.check(ctx))
}

// say prints a line with the time as the programs' logs give it.
func say(format string, args ...any) {
	fmt.Println(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}
