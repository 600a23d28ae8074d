package registration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	clientv1 "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"hookfleet.dev/hookfleet/pkg/breakglass"
	"hookfleet.dev/hookfleet/pkg/mirror"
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
	client  clientv1.ValidatingWebhookConfigurationInterface
	mirror  *mirror.Mirror
	owners  owners
	changed func()
	repairs *rate.Limiter

	// What was last found or made right.
	stamp, mark, resourceVersion string
	owner                        metav1.OwnerReference
	excluded                     []string
}

// NewRegistrar returns a registrar whose configuration is owned by the named ClusterRole or, without one, by the
// agent's namespace. Kubernetes deletes it with its owner, even when no agent runs.
// It calls changed when the configuration or its owner has.
func NewRegistrar(cluster kubernetes.Interface, namespace, ownerRole string, changed func()) *Registrar {
	seen, group := func(any) { changed() }, cluster.AdmissionregistrationV1()
	return &Registrar{
		client: group.ValidatingWebhookConfigurations(),
		mirror: mirror.New(mirror.Options{
			Source:  mirror.Named(group.RESTClient(), "validatingwebhookconfigurations", "", names.WebhookConfiguration),
			Example: &v1.ValidatingWebhookConfiguration{}, Seen: seen,
		}),
		owners: newOwners(cluster, namespace, ownerRole, seen), changed: changed,
		repairs: rate.NewLimiter(rate.Every(repairInterval), repairBurst),
	}
}

// Run follows the configuration and its owners until ctx ends.
func (r *Registrar) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, owner := range r.owners {
		running.Go(func() { owner.mirror.Run(ctx) })
	}
	running.Go(func() { r.mirror.Run(ctx) })
	if r.mirror.Await(ctx) {
		r.changed()
	}
}

// Live returns the configuration as it was last seen, or nil, and false until that is known. It must not be changed.
func (r *Registrar) Live() (*v1.ValidatingWebhookConfiguration, bool) {
	known := r.mirror.HasSynced()
	live, _ := r.mirror.Get("", names.WebhookConfiguration).(*v1.ValidatingWebhookConfiguration)
	return live, known
}

func (r *Registrar) read(ctx context.Context) (*v1.ValidatingWebhookConfiguration, error) {
	live, err := r.client.Get(ctx, names.WebhookConfiguration, metav1.GetOptions{})
	switch {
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
	owner, err := r.owners.find(ctx, false)
	current := err == nil && seen != nil && seen.ResourceVersion == r.resourceVersion
	same := hooks.Stamp == r.stamp && hooks.mark == r.mark
	if current && same && owner.UID == r.owner.UID {
		return nil
	}
	live := seen
	if !current {
		// What was seen may be older than the last write.
		var readErr error
		if live, readErr = r.read(ctx); readErr != nil {
			return readErr
		}
	}
	if err != nil || live == nil {
		owner, err = r.owners.find(ctx, true)
	}
	if errors.Is(err, ErrUninstalling) && live != nil {
		slog.Info("removing the webhook configuration", "reason", err)
		return errors.Join(err, client.IgnoreNotFound(r.client.Delete(ctx, live.Name, metav1.DeleteOptions{})))
	}
	if err != nil {
		return err
	}
	if suspension(live) != suspension(seen) {
		return ErrStale
	}
	wanted, excluded := configuration(live, hooks, owner)
	if live == nil || !equality.Semantic.DeepEqual(live, wanted) {
		if err := r.write(ctx, wanted, same); err != nil {
			return err
		}
	}
	r.stamp, r.mark, r.resourceVersion, r.owner, r.excluded = hooks.Stamp, hooks.mark, wanted.ResourceVersion, owner, excluded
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
		var written *v1.ValidatingWebhookConfiguration
		written, err = r.client.Update(ctx, wanted, metav1.UpdateOptions{})
		wanted.ResourceVersion = written.ResourceVersion
	}
	switch {
	case apierrors.IsConflict(err), apierrors.IsNotFound(err):
		r.resourceVersion = ""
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
	typed := *wanted
	typed.SetGroupVersionKind(v1.SchemeGroupVersion.WithKind("ValidatingWebhookConfiguration"))
	body, err := json.Marshal(typed)
	if err == nil {
		_, err = r.client.Patch(ctx, typed.Name, types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: "hookfleet-agent"})
	}
	return err
}
