// Command conformance compares Hookfleet's verdicts and messages with those that an API server gave on a corpus,
// through hubctl check and through a live agent. The package's tests compare them on generated policies.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"hookfleet.dev/hookfleet/test/corpus"
)

// judge returns, for each of a policy's cases, how Hookfleet's answer differs from the expected one, or "".
type judge func(ctx context.Context, policy corpus.Policy) ([]string, error)

func main() {
	dir := flag.String("corpus", "", "folder with cases.jsonl")
	bin := flag.String("bin", "bin", "folder with the binaries of make build")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *dir, *bin)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir, bin string) error {
	policies, err := corpus.Read(dir)
	if err != nil {
		return err
	}
	offlineAgrees := compare(ctx, "hubctl check", policies, offline(bin))
	agent, err := startAgent(ctx, bin, policies)
	if err != nil {
		return err
	}
	defer agent.stop()
	if liveAgrees := compare(ctx, "live agent", policies, agent.judge); !offlineAgrees || !liveAgrees {
		return errors.New("not every case agrees")
	}
	return nil
}

func compare(ctx context.Context, route string, policies []corpus.Policy, judge judge) bool {
	agreed, total := 0, 0
	for _, policy := range policies {
		total += len(policy.Cases)
		if ctx.Err() != nil {
			continue
		}
		differences, err := judge(ctx, policy)
		if err != nil {
			fmt.Printf("%s: %s: %v\n", route, policy.Path, err)
		}
		for i, difference := range differences {
			if difference == "" {
				agreed++
			} else {
				fmt.Printf("%s: %s: %q: %s\n", route, policy.Path, policy.Cases[i].Name, difference)
			}
		}
	}
	fmt.Printf("%s: %d of %d verdicts and messages agree, on %d policies\n", route, agreed, total, len(policies))
	return agreed == total
}

func difference(want corpus.Case, verdict, message string, messageAgrees bool) string {
	if verdict == want.Verdict && (want.Message == "" || messageAgrees) {
		return ""
	}
	return fmt.Sprintf("got %s %q, want %s %q", verdict, message, want.Verdict, want.Message)
}
