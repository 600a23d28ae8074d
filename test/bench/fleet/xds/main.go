// Command xds is the fleet benchmark's peer: go-control-plane's snapshot cache, and clients for it.
// It is a module of its own so that Hookfleet does not depend on Envoy's API.
//
// With -control it is the server. Once every client has subscribed it takes bundles there, as JSON by POST, and
// answers each when every client has acknowledged it. Without -control it is the clients.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/anypb"
)

// Both sides get the transport settings that the hub and its agents use.
const window = 1 << 20

func main() {
	control := flag.String("control", "", "the loopback address at which the server takes bundles")
	address := flag.String("address", "", "the server's loopback address")
	n := flag.Int("n", 0, "the number of clients")
	keys := flag.String("keys", "", "PEM file with this side's certificate, its key and the CA")
	flag.Parse()

	text, err := os.ReadFile(*keys)
	if err != nil {
		log.Fatal(err)
	}
	certificate, err := tls.X509KeyPair(text, text)
	if err != nil {
		log.Fatal(err)
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(text)
	creds := credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{certificate}, RootCAs: pool, ClientCAs: pool,
		ClientAuth: tls.RequireAndVerifyClientCert, MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		DynamicRecordSizingDisabled: true,
	})
	if *control == "" {
		log.Fatal(subscribeAll(*address, *n, creds))
	}
	log.Fatal(serve(*address, *control, *n, creds))
}

// oneGroup gives all clients one snapshot, which is the cache's cheapest case.
type oneGroup struct{}

func (oneGroup) ID(*core.Node) string { return "fleet" }

func serve(address, control string, n int, creds credentials.TransportCredentials) error {
	ctx := context.Background()
	snapshots := cache.NewSnapshotCache(true, oneGroup{}, nil)
	requests := make(chan string, n)
	callbacks := server.CallbackFuncs{StreamRequestFunc: func(_ context.Context, _ int64, request *discovery.DiscoveryRequest) error {
		requests <- request.GetVersionInfo()
		return nil
	}}
	s := grpc.NewServer(grpc.Creds(creds), grpc.ReadBufferSize(0), grpc.StaticStreamWindowSize(window), grpc.StaticConnWindowSize(window))
	discovery.RegisterAggregatedDiscoveryServiceServer(s, server.NewServer(ctx, snapshots, callbacks))
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	go func() { log.Fatal(s.Serve(listener)) }()

	awaitAll := func(version string) error {
		for range n {
			if got := <-requests; got != version {
				return fmt.Errorf("a client acknowledged version %q, not %q", got, version)
			}
		}
		return nil
	}
	if err := awaitAll(""); err != nil {
		return err
	}
	pushes := 0
	return http.ListenAndServe(control, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pushes++
		version := strconv.Itoa(pushes)
		err := setBundle(ctx, snapshots, version, r.Body)
		if err == nil {
			err = awaitAll(version)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}))
}

func setBundle(ctx context.Context, snapshots cache.SnapshotCache, version string, input io.Reader) error {
	var bundle map[string][]byte
	if err := json.NewDecoder(input).Decode(&bundle); err != nil {
		return err
	}
	var resources []types.Resource
	for name, body := range bundle {
		resources = append(resources, &core.TypedExtensionConfig{Name: name, TypedConfig: &anypb.Any{Value: body}})
	}
	snapshot, err := cache.NewSnapshot(version, map[resource.Type][]types.Resource{resource.ExtensionConfigType: resources})
	if err != nil {
		return err
	}
	return snapshots.SetSnapshot(ctx, "fleet", snapshot)
}

// subscribeAll returns the first error of any client.
func subscribeAll(address string, n int, creds credentials.TransportCredentials) error {
	failed := make(chan error, n)
	dialing := make(chan struct{}, 64)
	// Like the hub's clients, these collect their garbage between pushes.
	var responses atomic.Int64
	received := func() {
		if responses.Add(1)%int64(n) == 0 {
			time.AfterFunc(200*time.Millisecond, runtime.GC)
		}
	}
	for i := range n {
		dialing <- struct{}{}
		go func() {
			failed <- subscribe(address, "cluster-"+strconv.Itoa(i), creds, func() { <-dialing }, received)
		}()
	}
	return <-failed
}

func subscribe(address, name string, creds credentials.TransportCredentials, dialed, received func()) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(creds),
		grpc.WithReadBufferSize(0), grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	if err != nil {
		return err
	}
	stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(context.Background(), grpc.WaitForReady(true))
	dialed()
	if err != nil {
		return err
	}
	request := &discovery.DiscoveryRequest{Node: &core.Node{Id: name}, TypeUrl: resource.ExtensionConfigType}
	for {
		if err := stream.Send(request); err != nil {
			return err
		}
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if len(response.GetResources()) == 0 {
			return errors.New("a response had no resources")
		}
		received()
		request = &discovery.DiscoveryRequest{TypeUrl: response.GetTypeUrl(), VersionInfo: response.GetVersionInfo(), ResponseNonce: response.GetNonce()}
	}
}
