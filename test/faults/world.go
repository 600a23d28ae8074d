package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/process"
	"hookfleet.dev/hookfleet/test/proxy"
)

// replicas is the number of hubs, and of etcd members.
const replicas = 3

// world is everything that can be broken.
type world struct {
	dir, bin string
	etcd     []*process.Process
	hubs     []*hub
	members  []*member
	fleet    *devfleet.Fleet
	links    []*proxy.Link
}

// part is one of Hookfleet's own processes.
type part struct {
	*process.Process
	role       string
	metricsURL string
}

type hub struct {
	part
	address string
	// toEtcd has a link to each etcd member.
	toEtcd []*proxy.Link
}

type member struct {
	*devfleet.Member
	serve part
	syncs []part
	// toHubs has a link to each hub.
	toHubs []*proxy.Link
}

func (w *world) start(ctx context.Context, members int) error {
	etcd, err := w.startEtcd()
	if err != nil {
		return err
	}
	for i := range replicas {
		if err := w.addHub(ctx, i, etcd); err != nil {
			return err
		}
	}
	for range members {
		if err := w.addMember(ctx); err != nil {
			return err
		}
	}
	return nil
}

// link returns a link to each target, and their addresses as a flag's value.
func (w *world) link(targets []string, scheme string) (links []*proxy.Link, flag string, err error) {
	var addresses []string
	for _, target := range targets {
		link, err := proxy.New(target)
		if err != nil {
			return nil, "", err
		}
		w.links, links, addresses = append(w.links, link), append(links, link), append(addresses, scheme+link.Address)
	}
	return links, strings.Join(addresses, ","), nil
}

func (w *world) addHub(ctx context.Context, i int, etcd []string) (err error) {
	toEtcd, endpoints, err := w.link(etcd, "https://")
	if err != nil {
		return err
	}
	client := filepath.Join(w.dir, "etcd-client.pem")
	flags := []string{
		"--ca-dir", filepath.Join(w.dir, "ca"), "--etcd-endpoints", endpoints,
		"--etcd-ca-file", filepath.Join(w.dir, "etcd-ca.crt"), "--etcd-cert-file", client, "--etcd-key-file", client,
	}
	h := &hub{part: part{role: "hub"}, toEtcd: toEtcd}
	var httpAddress string
	if i == 0 {
		if w.fleet, err = devfleet.Start(ctx, devfleet.Options{Dir: w.dir, Bin: w.bin, HubFlags: flags}); err != nil {
			return err
		}
		h.Process, h.address, httpAddress = w.fleet.Hub, w.fleet.HubAddress, w.fleet.HTTPAddress
	} else {
		if err := process.Reserve(&h.address, &httpAddress); err != nil {
			return err
		}
		name := fmt.Sprint("hub-", i+1)
		h.Process = &process.Process{Name: name, Dir: w.dir, Path: w.fleet.Hub.Path, Args: append([]string{
			"serve", "--data-dir", filepath.Join(w.dir, name), "--listen", h.address, "--http-listen", httpAddress,
		}, flags...)}
		err = h.Start()
	}
	h.metricsURL = "https://" + httpAddress + "/metrics"
	w.hubs = append(w.hubs, h)
	return err
}

func (w *world) hubAddresses() (addresses []string) {
	for _, h := range w.hubs {
		addresses = append(addresses, h.address)
	}
	return addresses
}

// addMember starts a cluster as the chart would: the webhook apart from two candidates for the sync role.
func (w *world) addMember(ctx context.Context) error {
	toHubs, hubs, err := w.link(w.hubAddresses(), "")
	if err != nil {
		return err
	}
	w.fleet.HubAddress = hubs
	cluster, err := w.fleet.AddMember(ctx, devfleet.MemberOptions{NoAgent: true, AgentFlags: []string{"--roles", "serve"}})
	if err != nil {
		return err
	}
	m := &member{Member: cluster, toHubs: toHubs, serve: part{cluster.Agent, "serve", "http://" + cluster.HealthAddress + "/metrics"}}
	w.members = append(w.members, m)
	for range 2 {
		health, err := process.FreeAddress()
		if err != nil {
			return err
		}
		sync := part{cluster.NewAgent("--roles", "sync", "--health-listen", health), "sync", "http://" + health + "/metrics"}
		m.syncs = append(m.syncs, sync)
		if err := sync.Start(); err != nil {
			return err
		}
	}
	return cluster.StartAgent(ctx)
}

func (w *world) parts() (parts []part) {
	for _, h := range w.hubs {
		parts = append(parts, h.part)
	}
	for _, m := range w.members {
		parts = slices.Concat(parts, m.syncs, []part{m.serve})
	}
	return parts
}

func (w *world) stop() {
	for _, h := range w.hubs {
		h.Kill()
	}
	if w.fleet != nil {
		w.fleet.Stop()
	}
	for _, member := range w.etcd {
		member.Kill()
		_ = os.RemoveAll(filepath.Join(w.dir, member.Name)) // Large, and of no use beside the logs.
	}
	for _, link := range w.links {
		link.Close()
	}
}
