package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/process"
)

// The peers are this program again, each in a process of its own so that its CPU time can be read.
const (
	floorPeer    = "floor"
	upstreamPeer = "upstream"
)

func startPeer(ctx context.Context, dir, name string, policyFiles ...string) (*server, error) {
	dir = filepath.Join(dir, name)
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return nil, err
	}
	if err := cert.WriteCert(filepath.Join(dir, "tls.crt"), certificate); err != nil {
		return nil, err
	}
	if err := keyutil.WriteKey(filepath.Join(dir, "tls.key"), key); err != nil {
		return nil, err
	}
	s := &server{name: name, tls: &tls.Config{RootCAs: x509.NewCertPool()}}
	s.tls.RootCAs.AppendCertsFromPEM(certificate)
	if s.address, err = process.FreeAddress(); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	s.process = &process.Process{Name: name, Dir: dir, Path: self, Args: append([]string{"-peer", name, s.address, dir}, policyFiles...)}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	return s, s.process.WaitUntil(ctx, func(ctx context.Context) error {
		connection, err := (&tls.Dialer{Config: s.tls}).DialContext(ctx, "tcp", s.address)
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

func servePeer(ctx context.Context, name, address, dir string, policyFiles []string) error {
	if name == floorPeer {
		return http.ListenAndServeTLS(address, filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), http.HandlerFunc(constantReply))
	}
	var policies []*upstreamPolicy
	for _, path := range policyFiles {
		policy, err := readUpstreamPolicy(path)
		if err != nil {
			return err
		}
		policies = append(policies, policy)
	}
	host, portText, _ := net.SplitHostPort(address)
	port, err := strconv.Atoi(portText)
	if err != nil {
		return fmt.Errorf("address %q: %w", address, err)
	}
	log.SetLogger(logr.Discard())
	s := webhook.NewServer(webhook.Options{Host: host, Port: port, CertDir: dir})
	s.Register(names.PathClosed, &webhook.Admission{Handler: newUpstream(policies...)})
	return s.Start(ctx)
}

var admitted = []byte(`{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","response":{"uid":"","allowed":true}}`)

// constantReply is the least that any webhook on net/http does.
func constantReply(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(admitted)
}
