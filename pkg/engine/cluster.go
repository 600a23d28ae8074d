package engine

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// ErrNoCluster is returned by a Cluster that cannot answer because it is offline. The rule that asked is reported
// as not evaluated.
var ErrNoCluster = errors.New("needs a live cluster")

// Cluster answers what rules ask beyond the request. The engine changes nothing that it returns.
type Cluster interface {
	// Namespace must ask the API server before it says that a namespace does not exist: a cache may lag.
	Namespace(ctx context.Context, name string) (*corev1.Namespace, error)
	// Authorize answers CEL's authorizer, as a SubjectAccessReview does.
	Authorize(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error)
	// Lookup returns an array of all objects of a resource.
	Lookup(ctx context.Context, lookup *api.Lookup) (*document.Value, error)
}

// Needs says which methods of Cluster a policy may call.
type Needs struct {
	Namespaces bool
	Authorizer bool
	Lookups    []*api.Lookup
}

// Offline is a Cluster that knows only the given namespaces, and takes any other to exist with its name label.
type Offline map[string]*corev1.Namespace

// Namespace implements Cluster.
func (o Offline) Namespace(_ context.Context, name string) (*corev1.Namespace, error) {
	if namespace, ok := o[name]; ok {
		return namespace, nil
	}
	return &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelMetadataName: name}},
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	}, nil
}

// Authorize implements Cluster.
func (Offline) Authorize(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
	return authorizer.DecisionNoOpinion, "", ErrNoCluster
}

// Lookup implements Cluster.
func (Offline) Lookup(context.Context, *api.Lookup) (*document.Value, error) {
	return nil, ErrNoCluster
}
