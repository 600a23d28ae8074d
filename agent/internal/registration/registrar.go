package registration

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/names"
)

const (
	repairBurst    = 20
	repairInterval = 500 * time.Millisecond
)

var (
	// ErrUninstalling means that the configuration's owner is gone or going, so the configuration has been removed.
	ErrUninstalling = errors.New("the agent is being uninstalled")
	// ErrContested means that repairs are being slowed down, because something undoes each of them.
	ErrContested = errors.New("something else keeps changing ValidatingWebhookConfiguration " + names.WebhookConfiguration)
	// ErrStale means that the configuration changed meanwhile. Look again.
	ErrStale = errors.New("the webhook configuration has changed")
)

// Registrar writes the configuration and repairs it.
type Registrar struct {
	// client reads from a cache, and direct does not.
	client    client.Client
	direct    client.Reader
	namespace string
	ownerRole string
	repairs   *rate.Limiter

	// What was last found or made right.
	stamp, resourceVersion string
	owner                  metav1.OwnerReference
	excluded               []string
}

// NewRegistrar returns a registrar whose configuration is owned by the named ClusterRole or, without one, by the
// agent's namespace. Kubernetes deletes it with its owner, even when no agent runs.
func NewRegistrar(cached client.Client, direct client.Reader, namespace, ownerRole string) *Registrar {
	return &Registrar{
		client: cached, direct: direct, namespace: namespace, ownerRole: ownerRole,
		repairs: rate.NewLimiter(rate.Every(repairInterval), repairBurst),
	}
}

// Live returns the configuration as the cache has it, or nil. It must not be changed.
func (r *Registrar) Live(ctx context.Context) (*v1.ValidatingWebhookConfiguration, error) {
	return read(ctx, r.client)
}

func read(ctx context.Context, from client.Reader) (*v1.ValidatingWebhookConfiguration, error) {
	live := &v1.ValidatingWebhookConfiguration{}
	switch err := from.Get(ctx, client.ObjectKey{Name: names.WebhookConfiguration}, live, client.UnsafeDisableDeepCopy); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("read ValidatingWebhookConfiguration %s: %w", names.WebhookConfiguration, err)
	}
	return live, nil
}

// Excluded returns the namespace labels that AKS has excluded from the hooks.
func (r *Registrar) Excluded() []string { return r.excluded }

// Register makes the configuration hold exactly these hooks, and writes only when it does not. The caller chose them
// after seeing the configuration as seen, from Live.
func (r *Registrar) Register(ctx context.Context, seen *v1.ValidatingWebhookConfiguration, hooks Hooks) error {
	owner, err := r.findOwner(ctx, r.client)
	if err == nil && seen != nil && seen.ResourceVersion == r.resourceVersion && hooks.Stamp == r.stamp && owner.UID == r.owner.UID {
		return nil
	}
	// The cache may not have the last write yet.
	live, readErr := read(ctx, r.direct)
	if readErr != nil {
		return readErr
	}
	if err != nil || live == nil {
		owner, err = r.findOwner(ctx, r.direct)
	}
	if errors.Is(err, ErrUninstalling) && live != nil {
		slog.Info("removing the webhook configuration", "reason", err)
		return errors.Join(err, client.IgnoreNotFound(r.client.Delete(ctx, live)))
	}
	if err != nil {
		return err
	}
	if suspension(live) != suspension(seen) {
		return ErrStale
	}
	wanted, excluded := configuration(live, hooks, owner)
	if live == nil || !equality.Semantic.DeepEqual(live, wanted) {
		if err := r.write(ctx, wanted, hooks.Stamp == r.stamp); err != nil {
			return err
		}
	}
	r.stamp, r.resourceVersion, r.owner, r.excluded = hooks.Stamp, wanted.ResourceVersion, owner, excluded
	return nil
}

func suspension(live *v1.ValidatingWebhookConfiguration) string {
	if live == nil {
		return ""
	}
	return live.Annotations[breakglass.Annotation]
}

// configuration replaces the hooks whole, so that foreign ones go, and leaves others' labels and annotations.
func configuration(live *v1.ValidatingWebhookConfiguration, hooks Hooks, owner metav1.OwnerReference) (*v1.ValidatingWebhookConfiguration, []string) {
	if live == nil {
		live = &v1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: names.WebhookConfiguration}}
	}
	wanted := &v1.ValidatingWebhookConfiguration{TypeMeta: live.TypeMeta, ObjectMeta: *live.ObjectMeta.DeepCopy()}
	metav1.SetMetaDataLabel(&wanted.ObjectMeta, enforcerLabel, "true")
	metav1.SetMetaDataLabel(&wanted.ObjectMeta, "app.kubernetes.io/managed-by", "hookfleet-agent")
	wanted.OwnerReferences = []metav1.OwnerReference{owner}
	var excluded []string
	wanted.Webhooks, excluded = withEnforcer(hooks.Webhooks, live.Webhooks)
	return wanted, excluded
}

func (r *Registrar) write(ctx context.Context, wanted *v1.ValidatingWebhookConfiguration, repair bool) error {
	if repair && !r.repairs.Allow() {
		return ErrContested
	}
	var err error
	if wanted.ResourceVersion == "" {
		err = r.create(ctx, wanted)
	} else {
		written := wanted.DeepCopy() // The reply is decoded into it, and wanted shares the caller's hooks.
		err = r.client.Update(ctx, written)
		wanted.ResourceVersion = written.ResourceVersion
	}
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		return ErrStale
	case err != nil:
		return fmt.Errorf("write ValidatingWebhookConfiguration %s: %w", names.WebhookConfiguration, err)
	case repair:
		slog.Warn("repaired the webhook configuration, which something else had changed")
	}
	return nil
}

// create uses server-side apply, because RBAC can limit that to one name and cannot limit a POST. It leaves the
// resource version empty, so that the next look compares the result.
func (r *Registrar) create(ctx context.Context, wanted *v1.ValidatingWebhookConfiguration) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(wanted)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{Object: content}
	object.SetGroupVersionKind(v1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"))
	return r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("hookfleet-agent"))
}

func (r *Registrar) findOwner(ctx context.Context, from client.Reader) (metav1.OwnerReference, error) {
	owner, err := reference(ctx, from, "v1", "Namespace", r.namespace, &corev1.Namespace{})
	if err != nil || r.ownerRole == "" {
		return owner, err
	}
	return reference(ctx, from, rbacv1.SchemeGroupVersion.String(), "ClusterRole", r.ownerRole, &rbacv1.ClusterRole{})
}

func reference(ctx context.Context, from client.Reader, apiVersion, kind, name string, object client.Object) (metav1.OwnerReference, error) {
	switch err := from.Get(ctx, client.ObjectKey{Name: name}, object); {
	case apierrors.IsNotFound(err), err == nil && object.GetDeletionTimestamp() != nil:
		return metav1.OwnerReference{}, fmt.Errorf("%w: %s %s is deleted", ErrUninstalling, kind, name)
	case err != nil:
		return metav1.OwnerReference{}, fmt.Errorf("read %s %s: %w", kind, name, err)
	}
	return metav1.OwnerReference{APIVersion: apiVersion, Kind: kind, Name: name, UID: object.GetUID()}, nil
}
