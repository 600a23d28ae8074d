// Package mirror keeps a copy of some of a cluster's objects. It is an informer that returns within seconds of its API
// server: client-go's own wait up to a minute after an outage, with no option to change that, and a webhook would judge
// by stale policies and labels meanwhile.
package mirror

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
)

// Options says what to mirror.
type Options struct {
	Source  cache.ListerWatcher
	Example runtime.Object
	// Transform, if set, reduces an object before it is kept. It may be given its own result.
	Transform cache.TransformFunc
	// Seen is called with each version of an object, the last included, once the mirror reflects it. Calls never overlap.
	Seen func(object any)
}

// Named returns a source of one object, for which RBAC may be limited to that name.
func Named(client cache.Getter, resource, namespace, name string) cache.ListerWatcher {
	return cache.NewListWatchFromClient(client, resource, namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, name))
}

// Mirror holds objects without their managed fields. Readers must not change them.
type Mirror struct {
	options Options
	objects cache.Store
	synced  chan struct{}
	once    sync.Once
}

// New returns a mirror that is empty until it runs.
func New(options Options) *Mirror {
	if options.Seen == nil {
		options.Seen = func(any) {}
	}
	return &Mirror{options: options, objects: cache.NewStore(cache.MetaNamespaceKeyFunc), synced: make(chan struct{})}
}

// Run follows the objects until ctx ends.
func (m *Mirror) Run(ctx context.Context) {
	cache.NewReflectorWithOptions(m.options.Source, m.options.Example, (*writer)(m), cache.ReflectorOptions{
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 3 * time.Second, Steps: 10},
	}).RunWithContext(ctx)
}

// Synced closes when the objects have been listed, and seen, for the first time.
func (m *Mirror) Synced() <-chan struct{} { return m.synced }

// HasSynced reports whether Synced is closed.
func (m *Mirror) HasSynced() bool {
	select {
	case <-m.synced:
		return true
	default:
		return false
	}
}

// Await reports whether the mirror synced before ctx ended.
func (m *Mirror) Await(ctx context.Context) bool {
	select {
	case <-m.synced:
		return true
	case <-ctx.Done():
		return false
	}
}

// Get returns an object, or nil. The namespace of a cluster-scoped one is empty.
func (m *Mirror) Get(namespace, name string) any {
	object, _, _ := m.objects.GetByKey(cache.NewObjectName(namespace, name).String()) // This store never fails.
	return object
}

// List returns the objects in no order.
func (m *Mirror) List() []any { return m.objects.List() }

// writer is the mirror as the reflector sees it.
type writer Mirror

func (w *writer) Add(object any) error    { return w.apply(w.objects.Add, object) }
func (w *writer) Update(object any) error { return w.apply(w.objects.Update, object) }
func (w *writer) Delete(object any) error { return w.apply(w.objects.Delete, object) }
func (w *writer) Resync() error           { return nil }

// Transformer lets the reflector reduce the objects of a streamed list as they arrive.
func (w *writer) Transformer() cache.TransformFunc { return w.transform }

func (w *writer) transform(object any) (any, error) {
	if meta, ok := object.(metav1.Object); ok {
		meta.SetManagedFields(nil)
	}
	if w.options.Transform == nil {
		return object, nil
	}
	return w.options.Transform(object)
}

func (w *writer) apply(change func(any) error, object any) error {
	object, err := w.transform(object)
	if err == nil {
		err = change(object)
	}
	if err == nil {
		w.options.Seen(object)
	}
	return err
}

func (w *writer) Replace(objects []any, resourceVersion string) (err error) {
	for i := range objects {
		if objects[i], err = w.transform(objects[i]); err != nil {
			return err
		}
	}
	before := w.objects.List()
	if err := w.objects.Replace(objects, resourceVersion); err != nil {
		return err
	}
	for _, object := range before {
		if _, kept, _ := w.objects.Get(object); !kept {
			w.options.Seen(object)
		}
	}
	for _, object := range objects {
		w.options.Seen(object)
	}
	w.once.Do(func() { close(w.synced) })
	return nil
}
