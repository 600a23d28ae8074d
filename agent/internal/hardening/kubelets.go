package hardening

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/address"
	"hookfleet.dev/hookfleet/pkg/hardening"
)

const (
	// readerAccount may get nodes/configz and nothing else. A kubelet sees the token that it is sent, so it must
	// never be sync's own.
	readerAccount = "hookfleet-kubelet-reader"

	kubeletTimeout  = 3 * time.Second
	kubeletsAtOnce  = 32
	maxConfigzBytes = 1 << 20
)

// kubelet is a node as the API server lists it.
type kubelet struct {
	node, host string
	port       int32
	version    hardening.Version
}

func listKubelets(ctx context.Context, store state.Store) (kubelets []kubelet, err error) {
	err = pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return store.Client.CoreV1().Nodes().List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		node := object.(*corev1.Node)
		k := kubelet{node: node.Name, port: node.Status.DaemonEndpoints.KubeletEndpoint.Port}
		k.version, _ = hardening.ParseVersion(node.Status.NodeInfo.KubeletVersion) // Zero stands for the newest.
		for _, a := range node.Status.Addresses {
			if a.Type == corev1.NodeInternalIP && k.host == "" {
				k.host = a.Address
			}
		}
		kubelets = append(kubelets, k)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the nodes: %w", err)
	}
	return kubelets, nil
}

// configzReader asks kubelets for their configuration directly. Through the API server it would take nodes/proxy,
// which can run commands in every pod.
type configzReader struct {
	store  state.Store
	config *rest.Config
}

// read returns each kubelet's configuration, or why it is not known.
func (r configzReader) read(ctx context.Context, kubelets []kubelet) []*hardening.Process {
	processes := make([]*hardening.Process, len(kubelets))
	if len(kubelets) == 0 {
		return nil
	}
	client, clientErr := r.client(ctx)
	var asking errgroup.Group
	asking.SetLimit(kubeletsAtOnce)
	for i, k := range kubelets {
		asking.Go(func() error {
			answer, err := []byte(nil), clientErr
			if err == nil {
				answer, err = askKubelet(ctx, client, k)
			}
			if processes[i] = hardening.FromConfigz(answer); err != nil {
				processes[i].Unreadable = fmt.Sprintf("cannot read the kubelet's configz: %v; the scan role reads its files instead", err)
			}
			return nil
		})
	}
	_ = asking.Wait() // Each failure is in its result.
	return processes
}

func (r configzReader) client(ctx context.Context) (*http.Client, error) {
	token, err := r.store.Client.CoreV1().ServiceAccounts(r.store.Namespace).CreateToken(ctx, readerAccount,
		&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(600))}}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("no token for the service account %s", readerAccount)
	}
	config := rest.AnonymousClientConfig(r.config)
	config.BearerToken, config.ServerName, config.Timeout = token.Status.Token, "", kubeletTimeout
	// The agent's proxy is for the hub.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client, nil
}

// askKubelet's errors leave the address out, so that nodes with the same problem share a result.
func askKubelet(ctx context.Context, client *http.Client, k kubelet) ([]byte, error) {
	if net.ParseIP(k.host) == nil || address.Check(k.host) != nil {
		return nil, errors.New("the node has no internal address that is safe to dial")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+net.JoinHostPort(k.host, strconv.Itoa(int(k.port)))+"/configz", nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := client.Do(request)
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		return nil, errors.New("the cluster's CA did not sign its serving certificate, as serverTLSBootstrap would have it do")
	} else if err != nil {
		return nil, errors.New("it does not answer")
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answers %d, as before Kubernetes 1.33 it does to the narrow permission nodes/configz", response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, maxConfigzBytes))
}
