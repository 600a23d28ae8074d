// Package follow makes a controller-runtime webhook obey its cluster's Hookfleet TLS policy, without a restart.
//
// The webhook's service account needs list and watch on the ConfigMap hookfleet-tls in the agent's namespace.
package follow

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"hookfleet.dev/hookfleet/pkg/mirror"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

// firstReadTimeout is how long a starting server waits for the policy before it serves by its flags alone.
const firstReadTimeout = 10 * time.Second

// Options configures a server. The zero value is fine.
type Options struct {
	// Webhook is what would be given to webhook.NewServer.
	Webhook webhook.Options
	// Floor applies until a policy is published, and whatever a policy says.
	Floor tlspolicy.Flags
	// Namespace is the agent's, if that is not hookfleet-system.
	Namespace string
	// ClientAuth also follows the policy's clientAuth. Set it only once the API servers present their certificate to
	// this webhook too: the agent has proved that for its own address alone, and it is never so for conversion webhooks.
	ClientAuth bool
}

type server struct {
	webhook.Server
	options Options
	client  *coreclient.CoreV1Client
	live    *tlspolicy.Live
}

// NewServer returns a server for manager.Options.WebhookServer. If the policy is deleted from the cluster or becomes
// unreadable, the server keeps the last one that it had.
func NewServer(config *rest.Config, options Options) (webhook.Server, error) {
	live, err := tlspolicy.NewLive(options.Floor, tlspolicy.DefaultGrace)
	if err != nil {
		return nil, err
	}
	client, err := coreclient.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("connect to the API server: %w", err)
	}
	options.Webhook.TLSOpts = append(slices.Clone(options.Webhook.TLSOpts), live.Configure)
	options.Namespace = cmp.Or(options.Namespace, names.DefaultNamespace)
	return &server{Server: webhook.NewServer(options.Webhook), options: options, client: client, live: live}, nil
}

func (s *server) Register(path string, hook http.Handler) { s.Server.Register(path, s.live.Wrap(hook)) }

func (s *server) Start(ctx context.Context) error {
	logger := log.FromContext(ctx).WithName("tlspolicy").WithValues("configMap", s.options.Namespace+"/"+names.TLSConfigMap)
	changed := func(object any) {
		if err := s.apply(object.(*corev1.ConfigMap)); err != nil {
			logger.Error(err, "Keeping the previous TLS settings")
		}
	}
	published := mirror.New(mirror.Options{
		Source: mirror.Named(s.client.RESTClient(), "configmaps", s.options.Namespace, names.TLSConfigMap), Example: &corev1.ConfigMap{}, Seen: changed,
	})
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { published.Run(ctx) })

	select {
	case <-published.Synced():
	case <-ctx.Done():
	case <-time.After(firstReadTimeout):
		if s.options.ClientAuth {
			return fmt.Errorf("cannot read ConfigMap %s/%s, which says who may call the webhook; grant list and watch on it", s.options.Namespace, names.TLSConfigMap)
		}
		logger.Info("Serving by the flags alone until the TLS policy can be read; it needs list and watch")
	}
	return s.Server.Start(ctx)
}

func (s *server) apply(published *corev1.ConfigMap) error {
	settings, err := tlspolicy.ParsePublished(published.Data)
	if err != nil {
		return err
	}
	if !s.options.ClientAuth {
		settings.ClientAuth = nil
	}
	return s.live.Set(settings)
}
