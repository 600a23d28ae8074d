// Package clustercache answers what rules ask about the member cluster. It watches only what the current policies
// need, since it runs on every node.
package clustercache

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/dynamic"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/mirror"
)

// callTimeout keeps a wait for the API server inside the shortest hook's timeout.
const callTimeout = engine.DefaultTimeout

// Cache is an engine.Cluster.
type Cache struct {
	// lifetime ends every watch.
	lifetime      context.Context
	core          *coreclient.CoreV1Client
	authorization *authorizationclient.AuthorizationV1Client
	dynamic       *dynamic.DynamicClient

	mu      sync.Mutex // Orders the calls of Need.
	watches atomic.Pointer[watches]
}

// watches is immutable, so that reviews take no lock to find one.
type watches struct {
	namespaces *watch
	lists      map[resource]*list
	// leaving holds the lists that the last change stopped, for the reviews that began before it.
	leaving map[resource]*list
}

type watch struct {
	*mirror.Mirror
	stop context.CancelFunc
}

// New returns a cache that watches nothing yet, and nothing after ctx has ended.
func New(ctx context.Context, config *rest.Config) (_ *Cache, err error) {
	// A request to the API server is waiting behind each call, and the API server has its own flow control.
	config = rest.CopyConfig(config)
	config.QPS, config.RateLimiter = -1, nil
	c := &Cache{lifetime: ctx}
	c.watches.Store(&watches{})
	if c.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return nil, fmt.Errorf("connect to the API server: %w", err)
	}
	config.ContentType = runtime.ContentTypeProtobuf
	// These fail only where the first one does.
	c.core, c.authorization = coreclient.NewForConfigOrDie(config), authorizationclient.NewForConfigOrDie(config)
	return c, nil
}

// Need starts the watches that these policies use, and stops all others.
func (c *Cache) Need(policies []*engine.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old, next := c.watches.Load(), &watches{lists: map[resource]*list{}}
	for _, policy := range policies {
		needs := policy.Needs()
		if needs.Namespaces && next.namespaces == nil {
			if next.namespaces = old.namespaces; next.namespaces == nil {
				next.namespaces = c.watchNamespaces()
			}
		}
		for _, lookup := range needs.Lookups {
			if key := resourceOf(lookup); next.lists[key] == nil {
				if next.lists[key] = old.lists[key]; next.lists[key] == nil {
					next.lists[key] = c.watchList(key)
				}
			}
		}
	}
	next.leaving = map[resource]*list{}
	for key, l := range old.lists {
		if next.lists[key] == nil {
			l.stop()
			next.leaving[key] = l
		}
	}
	c.watches.Store(next)
	if old.namespaces != nil && next.namespaces == nil {
		old.namespaces.stop()
	}
}

func (c *Cache) watchNamespaces() *watch {
	return c.start(mirror.Options{
		Source: cache.NewListWatchFromClient(c.core.RESTClient(), "namespaces", metav1.NamespaceAll, fields.Everything()), Example: &corev1.Namespace{},
	})
}

func (c *Cache) start(options mirror.Options) *watch {
	ctx, stop := context.WithCancel(c.lifetime)
	w := &watch{mirror.New(options), stop}
	go w.Run(ctx)
	return w
}

// Namespace asks the API server when the cache has no answer, as for a namespace that was created a moment ago.
func (c *Cache) Namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	if namespaces := c.watches.Load().namespaces; namespaces != nil {
		if namespace, found := namespaces.Get("", name).(*corev1.Namespace); found {
			return namespace, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
}

// Authorize asks the API server every time, so that a right that was taken away is gone at once.
func (c *Cache) Authorize(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	review, err := c.authorization.SubjectAccessReviews().Create(ctx, accessReview(attributes), metav1.CreateOptions{})
	switch {
	case err != nil:
		return authorizer.DecisionNoOpinion, "", fmt.Errorf("ask the API server for an access review: %w", err)
	case review.Status.Allowed:
		return authorizer.DecisionAllow, review.Status.Reason, nil
	case review.Status.Denied:
		return authorizer.DecisionDeny, review.Status.Reason, nil
	}
	return authorizer.DecisionNoOpinion, review.Status.Reason, nil
}

func accessReview(a authorizer.Attributes) *authorizationv1.SubjectAccessReview {
	var spec authorizationv1.SubjectAccessReviewSpec
	if user := a.GetUser(); user != nil {
		spec.User, spec.UID, spec.Groups = user.GetName(), user.GetUID(), user.GetGroups()
		spec.Extra = map[string]authorizationv1.ExtraValue{}
		for key, values := range user.GetExtra() {
			spec.Extra[key] = values
		}
	}
	if !a.IsResourceRequest() {
		spec.NonResourceAttributes = &authorizationv1.NonResourceAttributes{Path: a.GetPath(), Verb: a.GetVerb()}
		return &authorizationv1.SubjectAccessReview{Spec: spec}
	}
	spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: a.GetVerb(), Group: a.GetAPIGroup(), Version: a.GetAPIVersion(), Resource: a.GetResource(),
		Subresource: a.GetSubresource(), Namespace: a.GetNamespace(), Name: a.GetName(),
	}
	// A selector that does not parse is left out, which asks about more and so never allows more.
	if selector, err := a.GetLabelSelector(); err == nil && len(selector) > 0 {
		spec.ResourceAttributes.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: selector.String()}
	}
	if requirements, err := a.GetFieldSelector(); err == nil && len(requirements) > 0 {
		terms := make([]fields.Selector, len(requirements))
		for i, r := range requirements {
			if terms[i] = fields.OneTermEqualSelector(r.Field, r.Value); r.Operator == selection.NotEquals {
				terms[i] = fields.OneTermNotEqualSelector(r.Field, r.Value)
			}
		}
		spec.ResourceAttributes.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: fields.AndSelectors(terms...).String()}
	}
	return &authorizationv1.SubjectAccessReview{Spec: spec}
}
