package main

import (
	"bufio"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/test/process"
)

// measurePeer pushes the same encoded policies through go-control-plane to as many mTLS connections.
func measurePeer(ctx context.Context, o options, r *results) (cost, error) {
	log.Printf("pushing to %d clients of go-control-plane", o.clusters)
	ctx, cancel := context.WithTimeout(ctx, patience+time.Duration(o.pushes)*time.Minute)
	defer cancel()
	server, clients, err := peerCommands(ctx, o)
	if err != nil {
		return cost{}, err
	}
	input, _ := server.StdinPipe() // These fail only when asked twice.
	output, _ := server.StdoutPipe()
	for _, cmd := range []*exec.Cmd{server, clients} {
		if err := cmd.Start(); err != nil {
			return cost{}, err
		}
		defer func() { _, _ = cmd.Process.Kill(), cmd.Wait() }()
	}
	lines := bufio.NewScanner(output)
	version, sent := 0, 0
	push := func() (time.Duration, error) {
		version++
		bodies, err := encodedBundle(version)
		if err != nil {
			return 0, err
		}
		for _, body := range bodies {
			sent += len(body)
		}
		began := time.Now()
		if err := json.NewEncoder(input).Encode(bodies); err != nil || !lines.Scan() {
			return 0, errors.New("the peer stopped during a push")
		}
		return time.Since(began), nil
	}
	if !lines.Scan() {
		return cost{}, errors.New("the peer stopped before all its clients had connected")
	}
	if _, err := push(); err != nil { // The hub's clusters, too, have had a first bundle.
		return cost{}, err
	}
	c, err := timePushes(ctx, o, server.Process.Pid, push)
	if err != nil {
		return cost{}, err
	}
	c.bytes = float64(sent) / float64(version)
	peak, err := peakMiB(server.Process.Pid)
	r.add("xds_push_seconds", c.seconds)
	r.add("xds_push_cpu_seconds", c.cpu)
	r.add("xds_rss_mib", peak)
	return c, err
}

func encodedBundle(version int) (map[string][]byte, error) {
	request, err := bundle(bundlePolicies, version)
	if err != nil {
		return nil, err
	}
	bodies := map[string][]byte{}
	for _, change := range request.GetChanges() {
		if bodies[change.GetPolicy().GetName()], err = policy.Encode(change.GetPolicy()); err != nil {
			return nil, err
		}
	}
	return bodies, nil
}

func peerCommands(ctx context.Context, o options) (server, clients *exec.Cmd, err error) {
	binary := filepath.Join(o.dir, "xds")
	build := exec.CommandContext(ctx, "go", "build", "-C", filepath.Join(o.root, "test", "bench", "fleet", "xds"), "-o", binary, ".")
	if out, err := build.CombinedOutput(); err != nil {
		return nil, nil, fmt.Errorf("build the peer: %w\n%s", err, out)
	}
	address, err := process.FreeAddress()
	if err != nil {
		return nil, nil, err
	}
	key, err := pki.NewKey()
	if err != nil {
		return nil, nil, err
	}
	ca, err := pki.NewCA("peer", key, time.Now(), 24*time.Hour)
	if err != nil {
		return nil, nil, err
	}
	command := func(usage x509.ExtKeyUsage, flags ...string) (*exec.Cmd, error) {
		keys := filepath.Join(o.dir, fmt.Sprintf("peer-%d.pem", usage))
		cmd := exec.CommandContext(ctx, binary, append(flags, "-address", address, "-n", strconv.Itoa(o.clusters), "-keys", keys)...)
		cmd.Stderr = os.Stderr
		return cmd, writeKeys(keys, ca, usage)
	}
	if server, err = command(x509.ExtKeyUsageServerAuth); err != nil {
		return nil, nil, err
	}
	clients, err = command(x509.ExtKeyUsageClientAuth, "-clients")
	return server, clients, err
}

func writeKeys(path string, ca *pki.CA, usage x509.ExtKeyUsage) error {
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	certificate, err := ca.Issue(pki.Leaf{Hosts: []string{"127.0.0.1"}, Usage: usage, Lifetime: 24 * time.Hour}, key.Public(), time.Now())
	if err != nil {
		return err
	}
	keyPEM, err := pki.EncodeKey(key)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(pki.EncodeCertificates(certificate, ca.Certificate), keyPEM...), 0o600)
}
