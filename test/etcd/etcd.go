// Package etcd runs the Go module's etcd on loopback, for API servers and hubs under test.
package etcd

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"

	"hookfleet.dev/hookfleet/test/process"
)

// Server is a one-member etcd in this process.
type Server struct {
	// URL is where clients connect.
	URL  string
	etcd *embed.Etcd
}

// Start runs an etcd whose data, which is never synced to disk, lives in dir.
func Start(dir string) (*Server, error) {
	client, peer := url.URL{Scheme: "http"}, url.URL{Scheme: "http"}
	if err := process.Reserve(&client.Host, &peer.Host); err != nil {
		return nil, err
	}
	config := embed.NewConfig()
	config.Dir = dir
	config.ListenClientUrls, config.AdvertiseClientUrls = []url.URL{client}, []url.URL{client}
	config.ListenPeerUrls, config.AdvertisePeerUrls = []url.URL{peer}, []url.URL{peer}
	config.InitialCluster = config.InitialClusterFromName(config.Name)
	config.UnsafeNoFsync = true
	config.TickMs, config.ElectionMs = 20, 100
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())

	server, err := embed.StartEtcd(config)
	if err != nil {
		return nil, fmt.Errorf("start etcd: %w", err)
	}
	select {
	case <-server.Server.ReadyNotify():
		return &Server{URL: client.String(), etcd: server}, nil
	case <-time.After(time.Minute):
		server.Close()
		return nil, errors.New("etcd did not become ready")
	}
}

// Stop ends the server.
func (s *Server) Stop() { s.etcd.Close() }
