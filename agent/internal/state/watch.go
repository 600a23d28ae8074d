package state

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// Signal wakes one loop. Notifications that arrive while it works are merged into one.
type Signal chan struct{}

// NewSignal returns a signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// WatchSecret calls changed with the named Secret, or nil when it does not exist, at first and after every change.
// Calls never overlap, and skip versions that were replaced meanwhile. It needs list and watch on that name alone,
// and returns when ctx ends.
func (s Store) WatchSecret(ctx context.Context, name string, changed func(*corev1.Secret)) {
	watchOne(ctx, s, "secrets", name, changed)
}

// WatchConfigMap is WatchSecret for a ConfigMap.
func (s Store) WatchConfigMap(ctx context.Context, name string, changed func(*corev1.ConfigMap)) {
	watchOne(ctx, s, "configmaps", name, changed)
}

func watchOne[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, s Store, resource, name string, changed func(P)) {
	wake := NewSignal()
	store, informer := s.informer(resource, P(new(T)), func(any) { wake.Notify() }, func(options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { informer.RunWithContext(ctx) })
	if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
		return
	}
	var last P
	for first := true; ; first = false {
		item, _, _ := store.GetByKey(s.Namespace + "/" + name) // This store never fails.
		if current, _ := item.(P); first || current != last {
			last = current
			changed(current)
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		}
	}
}

// informer follows some of the namespace's objects, and calls seen with each version of them, the last included.
func (s Store) informer(resource string, example runtime.Object, seen func(any), narrow func(*metav1.ListOptions)) (cache.Store, cache.Controller) {
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewFilteredListWatchFromClient(s.Client.CoreV1().RESTClient(), resource, s.Namespace, narrow),
		ObjectType:    example,
		Transform:     trim,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    seen,
			UpdateFunc: func(_, object any) { seen(object) },
			DeleteFunc: seen,
		},
	})
}

// trim drops what nobody reads, since a cluster has a pod and a report for every node.
func trim(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
	}
	if pod, ok := object.(*corev1.Pod); ok {
		pod.Spec, pod.Status = corev1.PodSpec{}, corev1.PodStatus{Phase: pod.Status.Phase, Conditions: pod.Status.Conditions}
	}
	return object, nil
}
