package converge

import (
	"context"
	"fmt"
	"net/http"

	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/names"
)

var onlyKey = reconcile.Request{NamespacedName: types.NamespacedName{Name: names.WebhookConfiguration}}

// Loop runs a Controller for one term of leadership, under a controller-runtime manager.
type Loop struct {
	// Registrar reads from the loop's cache.
	Registrar *registration.Registrar

	manager manager.Manager
	watched map[client.Object]cache.ByObject
	wake    state.Signal
}

// NewLoop returns a loop that caches the webhook configuration and its owners. Each is watched by name, so RBAC
// can be limited to those names.
func NewLoop(cluster *rest.Config, namespace, ownerRole string) (*Loop, error) {
	named := func(name string) cache.ByObject {
		return cache.ByObject{Field: fields.OneTermEqualSelector(metav1.ObjectNameField, name)}
	}
	watched := map[client.Object]cache.ByObject{
		&v1.ValidatingWebhookConfiguration{}: named(names.WebhookConfiguration),
		&corev1.Namespace{}:                  named(namespace),
	}
	if ownerRole != "" {
		watched[&rbacv1.ClusterRole{}] = named(ownerRole)
	}
	m, err := manager.New(cluster, manager.Options{
		Cache:          cache.Options{ByObject: watched, ReaderFailOnMissingInformer: true},
		MapperProvider: staticMapper,
		Metrics:        metricsserver.Options{BindAddress: "0"},
		// Each term has a controller of the same name.
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return nil, fmt.Errorf("set up the controller: %w", err)
	}
	registrar := registration.NewRegistrar(m.GetClient(), m.GetAPIReader(), namespace, ownerRole)
	return &Loop{Registrar: registrar, manager: m, watched: watched, wake: state.NewSignal()}, nil
}

// staticMapper spares a new leader the discovery of every API in the cluster.
func staticMapper(*rest.Config, *http.Client) (meta.RESTMapper, error) {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(v1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"), meta.RESTScopeRoot)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("Namespace"), meta.RESTScopeRoot)
	mapper.Add(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), meta.RESTScopeRoot)
	return mapper, nil
}

// Wake has the controller make a pass, at once and past the queue's rate limiter.
func (l *Loop) Wake() { l.wake.Notify() }

// Run runs the controller, its parts and the other tasks until ctx ends.
func (l *Loop) Run(ctx context.Context, c *Controller, tasks ...func(context.Context)) error {
	queues := make(chan workqueue.TypedRateLimitingInterface[reconcile.Request], 1)
	building := builder.ControllerManagedBy(l.manager).Named("converge").
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			queues <- queue
			return nil
		}))
	for object := range l.watched {
		building.Watches(object, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
			return []reconcile.Request{onlyKey}
		}))
	}
	if err := building.Complete(c); err != nil {
		return fmt.Errorf("set up the controller: %w", err)
	}
	for _, task := range append(tasks,
		c.Servers.Run, c.watchSecret,
		func(ctx context.Context) { c.Keeper.Run(ctx, l.Wake) },
		func(ctx context.Context) { c.Gate.Run(ctx, l.Wake) },
		func(ctx context.Context) { c.Prover.Run(ctx, l.Wake) },
		func(ctx context.Context) { l.forwardWakes(ctx, queues) },
	) {
		if err := l.manager.Add(manager.RunnableFunc(func(ctx context.Context) error { task(ctx); return nil })); err != nil {
			return fmt.Errorf("set up the controller: %w", err)
		}
	}
	return l.manager.Start(ctx)
}

func (l *Loop) forwardWakes(ctx context.Context, queues <-chan workqueue.TypedRateLimitingInterface[reconcile.Request]) {
	var queue workqueue.TypedRateLimitingInterface[reconcile.Request]
	for {
		select {
		case <-ctx.Done():
			return
		case queue = <-queues:
		case <-l.wake:
		}
		if queue != nil {
			queue.Add(onlyKey)
		}
	}
}
