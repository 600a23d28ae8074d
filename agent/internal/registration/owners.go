package registration

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/pkg/mirror"
)

// owners are the objects without which the agent counts as uninstalled. Only the last one owns the configuration,
// since Kubernetes would keep it until all of them were gone.
type owners []owner

type owner struct {
	reference metav1.OwnerReference
	client    rest.Interface
	resource  string
	mirror    *mirror.Mirror
}

func newOwners(cluster kubernetes.Interface, namespace, role string, seen func(any)) (all owners) {
	add := func(client rest.Interface, resource, kind, name string, example runtime.Object) {
		all = append(all, owner{
			reference: metav1.OwnerReference{APIVersion: client.APIVersion().String(), Kind: kind, Name: name}, client: client, resource: resource,
			mirror: mirror.New(mirror.Options{Source: mirror.Named(client, resource, "", name), Example: example, Seen: seen}),
		})
	}
	add(cluster.CoreV1().RESTClient(), "namespaces", "Namespace", namespace, &corev1.Namespace{})
	if role != "" {
		add(cluster.RbacV1().RESTClient(), "clusterroles", "ClusterRole", role, &rbacv1.ClusterRole{})
	}
	return all
}

// find returns the configuration's owner, or ErrUninstalling. Only a fresh answer is to be trusted with the latter.
func (all owners) find(ctx context.Context, fresh bool) (reference metav1.OwnerReference, err error) {
	for _, o := range all {
		reference = o.reference
		found := o.mirror.Get("", reference.Name)
		if fresh {
			if found, err = o.client.Get().Resource(o.resource).Name(reference.Name).Do(ctx).Get(); err != nil && !apierrors.IsNotFound(err) {
				return reference, fmt.Errorf("read %s %s: %w", reference.Kind, reference.Name, err)
			}
		}
		object, exists := found.(metav1.Object)
		if !exists || object.GetDeletionTimestamp() != nil {
			return reference, fmt.Errorf("%w: %s %s is deleted", ErrUninstalling, reference.Kind, reference.Name)
		}
		reference.UID = object.GetUID()
	}
	return reference, nil
}
