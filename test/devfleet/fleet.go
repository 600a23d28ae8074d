// Package devfleet runs a hub and member clusters, each a real API server with an agent, on loopback.
package devfleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"hookfleet.dev/hookfleet/test/etcd"
	"hookfleet.dev/hookfleet/test/process"
)

// Options describe a fleet.
type Options struct {
	// Dir receives the fleet's data, logs and credentials.
	Dir string
	// Bin holds hookfleet-hub, hookfleet-agent and hubctl.
	Bin      string
	Members  int
	HubFlags []string
	// Member applies to each of the first members.
	Member MemberOptions
}

// Fleet is a running hub and its members.
type Fleet struct {
	Dir, Bin string
	Hub      *process.Process
	// HubAddress serves gRPC, and HTTPAddress the status API and the dashboard.
	HubAddress, HTTPAddress string
	Members                 []*Member

	etcd *etcd.Server
}

// Start runs a fleet, and waits until every member has joined and proved its webhook.
func Start(ctx context.Context, options Options) (*Fleet, error) {
	f := &Fleet{Dir: options.Dir, Bin: options.Bin}
	if err := f.start(ctx, options); err != nil {
		f.Stop()
		return nil, err
	}
	return f, nil
}

func (f *Fleet) start(ctx context.Context, options Options) (err error) {
	if f.etcd, err = etcd.Start(filepath.Join(f.Dir, "members-etcd")); err != nil {
		return err
	}
	if err := f.startFirstHub(ctx, options.HubFlags); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	// API servers time out at start when too many share the processors.
	group.SetLimit(4)
	for range options.Members {
		member := f.newMember()
		group.Go(func() error { return member.start(ctx, options.Member) })
	}
	return group.Wait()
}

func (f *Fleet) startFirstHub(ctx context.Context, flags []string) error {
	if err := process.Reserve(&f.HubAddress, &f.HTTPAddress); err != nil {
		return err
	}
	f.Hub = &process.Process{Name: "hub", Dir: f.Dir, Path: filepath.Join(f.Bin, "hookfleet-hub"), Args: append([]string{
		"serve", "--data-dir", f.HubDataDir(), "--listen", f.HubAddress, "--http-listen", f.HTTPAddress,
	}, flags...)}
	return f.StartHub(ctx)
}

// StartHub starts the hub, after it was stopped or killed, and waits until it answers.
func (f *Fleet) StartHub(ctx context.Context) error {
	if err := f.Hub.Start(); err != nil {
		return err
	}
	return f.Hub.WaitUntil(ctx, func(ctx context.Context) error {
		return f.Hubctl(ctx, "", "get", "policies").Err()
	})
}

// HubDataDir returns the hub's data folder.
func (f *Fleet) HubDataDir() string { return filepath.Join(f.Dir, "hub") }

// ConfigPath returns the first administrator's hubctl configuration.
func (f *Fleet) ConfigPath() string { return filepath.Join(f.HubDataDir(), "hubctl.yaml") }

// Result is what a run of hubctl gave.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Err is nil when the run ended with code 0.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("hubctl exited with %d:\n%s%s", r.Code, r.Stdout, r.Stderr)
}

// HubctlCommand prepares a run of hubctl as the first administrator. A --config among args overrides that.
func (f *Fleet) HubctlCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(f.Bin, "hubctl"), args...)
	cmd.Env = append(cmd.Environ(), "HUBCTL_CONFIG="+f.ConfigPath())
	return cmd
}

// Hubctl runs HubctlCommand to its end.
func (f *Fleet) Hubctl(ctx context.Context, stdin string, args ...string) Result {
	var stdout, stderr bytes.Buffer
	cmd := f.HubctlCommand(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	var exit *exec.ExitError
	if err := cmd.Run(); err != nil && !errors.As(err, &exit) {
		return Result{Stderr: err.Error(), Code: -1}
	}
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Parts returns the hub and every agent.
func (f *Fleet) Parts() []*process.Process {
	var parts []*process.Process
	if f.Hub != nil {
		parts = append(parts, f.Hub)
	}
	for _, member := range f.Members {
		parts = append(parts, member.agents...)
	}
	return parts
}

// Stop ends every process at once: the fleet's data is not meant to outlive it.
func (f *Fleet) Stop() {
	var stopping sync.WaitGroup
	for _, part := range f.Parts() {
		stopping.Go(part.Kill)
	}
	for _, member := range f.Members {
		if member.Cluster != nil {
			stopping.Go(member.Cluster.Stop)
		}
	}
	stopping.Wait()
	if f.etcd != nil {
		f.etcd.Stop()
		f.etcd = nil
	}
}
