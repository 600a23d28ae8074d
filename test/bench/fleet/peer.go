package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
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
	control, err := process.FreeAddress()
	if err != nil {
		return cost{}, err
	}
	server, clients, err := peerProcesses(ctx, o, control)
	if err != nil {
		return cost{}, err
	}
	for _, p := range []*process.Process{server, clients} {
		if err := p.Start(); err != nil {
			return cost{}, err
		}
		defer p.Kill()
	}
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
		err = postBundle(ctx, control, bodies)
		return time.Since(began), err
	}
	// The peer listens once all its clients have subscribed. The hub's clusters, too, have had a first bundle.
	if err := server.WaitUntil(ctx, func(context.Context) error { _, err := push(); return err }); err != nil {
		return cost{}, fmt.Errorf("%w\n%s", err, clients.LogTail())
	}
	c, err := timePushes(ctx, o, server, push)
	if err != nil {
		return cost{}, err
	}
	c.bytes = float64(sent) / float64(version)
	peak, err := server.MemoryMiB("VmHWM")
	r.add("xds_push_seconds", c.seconds)
	r.add("xds_push_cpu_seconds", c.cpu)
	r.add("xds_rss_mib", peak)
	return c, err
}

// postBundle returns once every client has acknowledged the bundle.
func postBundle(ctx context.Context, control string, bodies map[string][]byte) error {
	text, err := json.Marshal(bodies)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+control, bytes.NewReader(text))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if problem, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("the peer's push failed: %s", problem)
	}
	return nil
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

func peerProcesses(ctx context.Context, o options, control string) (server, clients *process.Process, err error) {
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
	side := func(name string, usage x509.ExtKeyUsage, flags ...string) (*process.Process, error) {
		keys := filepath.Join(o.dir, name+".pem")
		flags = append(flags, "-address", address, "-n", strconv.Itoa(o.clusters), "-keys", keys)
		return &process.Process{Name: name, Dir: o.dir, Path: binary, Args: flags}, writeKeys(keys, ca, usage)
	}
	if server, err = side("peer", x509.ExtKeyUsageServerAuth, "-control", control); err != nil {
		return nil, nil, err
	}
	clients, err = side("peer-clients", x509.ExtKeyUsageClientAuth)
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
