package clustercache

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubewatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/pkg/mirror"
)

type resource struct{ apiVersion, plural string }

func resourceOf(lookup *api.Lookup) resource { return resource{lookup.ApiVersion, lookup.Resource} }

func (r resource) String() string { return r.plural + " of " + r.apiVersion }

// list follows every object of one resource.
type list struct {
	*watch
	resource resource
	// failure is why the last attempt to list failed, if it did; failed closes at the first.
	failure atomic.Pointer[error]
	failed  chan struct{}

	// array is built when a rule asks, since objects may change far more often than that.
	mu    sync.Mutex
	array *document.Value
}

// entry is an object, indexed once. Its metadata holds only what the store needs.
type entry struct {
	metav1.ObjectMeta
	value *document.Value
}

func (c *Cache) watchList(r resource) *list {
	version, _ := schema.ParseGroupVersion(r.apiVersion) // Checked when the policy was compiled.
	client := c.dynamic.Resource(version.WithResource(r.plural))
	l := &list{resource: r, failed: make(chan struct{})}
	fail := sync.OnceFunc(func() { close(l.failed) })
	l.watch = c.start(mirror.Options{
		Source: &cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				objects, err := client.List(ctx, options)
				if l.note(err) {
					fail()
				}
				return objects, err
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (kubewatch.Interface, error) {
				events, err := client.Watch(ctx, options)
				if l.note(err) {
					fail()
				}
				return events, err
			},
		},
		Example: &unstructured.Unstructured{}, Transform: index, Seen: l.changed,
	})
	return l
}

// note keeps the errors that will last until someone acts, and reports whether err is one. Through any other, such as
// an API server's restart, the cached objects stay in use.
func (l *list) note(err error) bool {
	switch {
	case err == nil:
		l.failure.Store(nil)
		return false
	case apierrors.IsForbidden(err):
		err = fmt.Errorf("the agent may not read %s; grant it list and watch", l.resource)
	case apierrors.IsNotFound(err):
		err = fmt.Errorf("this cluster does not serve %s", l.resource)
	default:
		return false
	}
	l.failure.Store(&err)
	return true
}

func index(item any) (any, error) {
	object, ok := item.(*unstructured.Unstructured)
	if !ok {
		return item, nil
	}
	text, err := object.MarshalJSON()
	if err != nil {
		return nil, err
	}
	value, err := document.Parse(string(text))
	meta := metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName(), ResourceVersion: object.GetResourceVersion()}
	return &entry{meta, value}, err
}

func (l *list) changed(any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.array = nil
}

// Lookup returns the objects by namespace and name. Just after a start it waits for them, since an empty list could
// change a verdict.
func (c *Cache) Lookup(ctx context.Context, lookup *api.Lookup) (*document.Value, error) {
	current, key := c.watches.Load(), resourceOf(lookup)
	l := cmp.Or(current.lists[key], current.leaving[key])
	if l == nil {
		return nil, fmt.Errorf("no policy in force looks up %s", key)
	}
	if err := l.await(ctx); err != nil {
		return nil, err
	}
	return l.objects(), nil
}

func (l *list) await(ctx context.Context) error {
	if !l.HasSynced() {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		select {
		case <-l.Synced():
		case <-l.failed:
		case <-ctx.Done():
		}
	}
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	if !l.HasSynced() {
		return fmt.Errorf("the agent is still reading %s; try again", l.resource)
	}
	return nil
}

func (l *list) objects() *document.Value {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.array == nil {
		items := l.List()
		slices.SortFunc(items, func(a, b any) int {
			x, y := a.(*entry), b.(*entry)
			return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name))
		})
		values := make([]*document.Value, len(items))
		for i, item := range items {
			values[i] = item.(*entry).value
		}
		l.array = document.NewArray(values)
	}
	return l.array
}
