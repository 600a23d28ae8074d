package main

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/embed"

	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/process"
)

// etcdVariable makes this program one etcd member, so that members can be killed and paused like any process.
const etcdVariable = "HOOKFLEET_FAULTS_ETCD"

type etcdMember struct {
	Dir, Name, Client, Peer, Cluster string
}

func runEtcdMember(encoded string) error {
	var m etcdMember
	if err := json.Unmarshal([]byte(encoded), &m); err != nil {
		return err
	}
	client, peer := []url.URL{{Scheme: "https", Host: m.Client}}, []url.URL{{Scheme: "http", Host: m.Peer}}
	config := embed.NewConfig()
	config.Name, config.Dir, config.InitialCluster = m.Name, filepath.Join(m.Dir, m.Name), m.Cluster
	config.ListenClientUrls, config.AdvertiseClientUrls = client, client
	config.ListenPeerUrls, config.AdvertisePeerUrls = peer, peer
	config.ClientTLSInfo = transport.TLSInfo{
		TrustedCAFile: filepath.Join(m.Dir, "etcd-ca.crt"), ClientCertAuth: true,
		CertFile: filepath.Join(m.Dir, "etcd-server.pem"), KeyFile: filepath.Join(m.Dir, "etcd-server.pem"),
	}
	config.EnableGRPCGateway, config.LogLevel = false, "warn"
	server, err := embed.StartEtcd(config)
	if err != nil {
		return err
	}
	return <-server.Err()
}

// startEtcd starts a cluster that demands client certificates, and returns its client addresses.
func (w *world) startEtcd() ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	if err := writeEtcdCertificates(w.dir); err != nil {
		return nil, err
	}
	var (
		members        [replicas]etcdMember
		peers, clients []string
	)
	for i := range members {
		m := &members[i]
		m.Dir, m.Name = w.dir, fmt.Sprint("etcd-", i+1)
		if err := process.Reserve(&m.Client, &m.Peer); err != nil {
			return nil, err
		}
		peers, clients = append(peers, m.Name+"=http://"+m.Peer), append(clients, m.Client)
	}
	for _, m := range members {
		m.Cluster = strings.Join(peers, ",")
		encoded, err := json.Marshal(m)
		if err != nil {
			return nil, err
		}
		member := &process.Process{Name: m.Name, Dir: w.dir, Path: self, Env: []string{etcdVariable + "=" + string(encoded)}}
		w.etcd = append(w.etcd, member)
		if err := member.Start(); err != nil {
			return nil, err
		}
	}
	return clients, nil
}

func writeEtcdCertificates(dir string) error {
	const lifetime = 30 * 24 * time.Hour
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	ca, err := pki.NewCA("etcd", key, time.Now(), lifetime)
	if err != nil {
		return err
	}
	write := func(name string, usage x509.ExtKeyUsage) error {
		key, err := pki.NewKey()
		if err != nil {
			return err
		}
		leaf := pki.Leaf{CommonName: name, Hosts: []string{"127.0.0.1"}, Usage: usage, Lifetime: lifetime}
		certificate, err := ca.Issue(leaf, key.Public(), time.Now())
		if err != nil {
			return err
		}
		text, err := pki.EncodeKey(key)
		return errors.Join(err, os.WriteFile(filepath.Join(dir, name+".pem"), append(text, pki.EncodeCertificates(certificate)...), 0o600))
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "etcd-ca.crt"), pki.EncodeCertificates(ca.Certificate), 0o600),
		write("etcd-server", x509.ExtKeyUsageServerAuth), write("etcd-client", x509.ExtKeyUsageClientAuth))
}
