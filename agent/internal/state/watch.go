package state

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"hookfleet.dev/hookfleet/pkg/mirror"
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
	object := mirror.New(mirror.Options{
		Source: mirror.Named(s.Client.CoreV1().RESTClient(), resource, s.Namespace, name), Example: P(new(T)), Seen: func(any) { wake.Notify() },
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { object.Run(ctx) })
	if !object.Await(ctx) {
		return
	}
	var last P
	for first := true; ; first = false {
		if current, _ := object.Get(s.Namespace, name).(P); first || current != last {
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
