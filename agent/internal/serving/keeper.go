// Package serving keeps the one certificate that all webhook pods of a cluster present, the CA bundle by which
// the API server verifies it, and the marks by which the pods know the API server.
//
// A new CA comes in by three steps, so that no request fails: it joins the bundle; once the API servers have the
// bundle, the certificate is replaced; once every pod presents that, the old CA leaves. Each step is one write of one
// Secret and the next follows from what the Secrets hold, so a new leader resumes wherever the last one died.
package serving

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
)

// defaultSettle is far above the milliseconds in which a healthy API server sees a new bundle, and longer than a
// terminating pod, which no longer counts as a server, goes on answering.
const defaultSettle = 30 * time.Second

// renewalInterval is the time between looks at a certificate that needs nothing.
const renewalInterval = time.Minute

// Options configures a Keeper.
type Options struct {
	Store state.Store
	// Host is the name or IP address that the API server dials.
	Host string
	// MountedDir, if set, holds tls.crt, tls.key and ca.crt to use in place of the agent's own CA.
	MountedDir string
	// Settle is how long each step of a rotation must have held before the next. Zero means 30 s.
	Settle time.Duration
	// Now is time.Now when nil.
	Now func() time.Time
}

// Status is what the rest of the sync role needs to know.
type Status struct {
	// Bundle and Mark are what the webhook configuration must carry.
	Bundle []byte
	Mark   string
	// Certificate is the fingerprint of what the pods should present.
	Certificate string
	Expires     time.Time
	// Problem says why the mounted files are not in use. The last good certificate is still served.
	Problem string
}

// Keeper issues and rotates the serving certificate. Reconcile must not be called concurrently.
type Keeper struct {
	Options
	// stale is set when the Secrets have to be read again.
	stale       atomic.Bool
	ca, serving *corev1.Secret

	trusted, presented stopwatch
	// waiting is set while only time stands between a rotation and its next step.
	waiting atomic.Bool
	// rest is the last answer. It spares each pass of a policy change several signature checks.
	rest struct {
		wanted *api.ServingCertificate
		status Status
		at     time.Time
	}
}

// NewKeeper returns a keeper that has read nothing yet.
func NewKeeper(options Options) *Keeper {
	options.Settle = cmp.Or(options.Settle, defaultSettle)
	if options.Now == nil {
		options.Now = time.Now
	}
	k := &Keeper{Options: options}
	k.stale.Store(true)
	return k
}

// Run calls changed whenever Reconcile may have something to do, until ctx ends.
func (k *Keeper) Run(ctx context.Context, changed func()) {
	var watches sync.WaitGroup
	defer watches.Wait()
	for _, name := range []string{names.ServingSecret, names.ServingCASecret} {
		watches.Go(func() {
			k.Store.WatchSecret(ctx, name, func(*corev1.Secret) {
				k.stale.Store(true)
				changed()
			})
		})
	}
	often, renewal := time.NewTicker(min(k.Settle/4, 2*time.Second)), time.NewTicker(renewalInterval)
	defer often.Stop()
	defer renewal.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-renewal.C:
			changed()
		case <-often.C:
			if k.MountedDir != "" || k.waiting.Load() {
				changed()
			}
		}
	}
}

// Reconcile takes the next step, if one is due. It is given the bundle that the webhook configuration carries now,
// and calls the API server only when a Secret has changed or has to.
func (k *Keeper) Reconcile(ctx context.Context, wanted *api.ServingCertificate, registered []byte, servers []state.Server) (Status, error) {
	if !k.stale.Load() && !k.waiting.Load() && k.MountedDir == "" && proto.Equal(wanted, k.rest.wanted) && k.Now().Sub(k.rest.at).Abs() < renewalInterval/2 {
		return k.rest.status, nil
	}
	status, err := k.reconcile(ctx, wanted, registered, servers)
	if err != nil {
		k.stale.Store(true)
		return Status{}, fmt.Errorf("keep the serving certificate: %w", err)
	}
	k.rest.wanted, k.rest.status, k.rest.at = wanted, status, k.Now()
	return status, nil
}

func (k *Keeper) reconcile(ctx context.Context, wanted *api.ServingCertificate, registered []byte, servers []state.Server) (_ Status, err error) {
	if k.stale.Swap(false) {
		if k.ca, err = k.read(ctx, names.ServingCASecret); err != nil {
			return Status{}, err
		}
		if k.serving, err = k.read(ctx, names.ServingSecret); err != nil {
			return Status{}, err
		}
	}
	current := parseCredential(k.serving.Data)

	var from source
	if k.MountedDir == "" {
		if from, err = k.ownCA(ctx, wanted); err != nil {
			return Status{}, err
		}
	} else if from, err = readMounted(k.MountedDir, k.Host, k.Now()); err != nil {
		if current.leaf == nil {
			return Status{}, err
		}
		return current.status(err.Error()), nil
	}

	next, err := k.step(current, from, parseCertificates(registered), servers)
	if err != nil {
		return Status{}, err
	}
	if data := next.data(); !maps.EqualFunc(data, current.data(), slices.Equal) {
		if k.serving, err = k.write(ctx, k.serving, data); err != nil {
			return Status{}, err
		}
		slog.Info("serving certificate updated", "expires", next.leaf.NotAfter, "trustedCAs", len(next.bundle))
	}
	return next.status(""), nil
}

// source is where certificates come from: the agent's own CA, or mounted files.
type source interface {
	// root is the CA that verifies what issue returns.
	root() *x509.Certificate
	// satisfiedBy reports whether a certificate needs no replacing.
	satisfiedBy(credential) bool
	issue() (certPEM, keyPEM []byte, err error)
}

// step returns what the Secret should hold next.
func (k *Keeper) step(current credential, from source, registered []*x509.Certificate, servers []state.Server) (credential, error) {
	now, root := k.Now(), from.root()
	next := current
	if next.marks.Current == "" {
		next.marks = Marks{Current: newMark(), Next: newMark(), Since: now}
	}
	next.bundle = slices.DeleteFunc(slices.Clone(current.bundle), func(ca *x509.Certificate) bool { return now.After(ca.NotAfter) })
	if !slices.ContainsFunc(next.bundle, root.Equal) {
		next.bundle = append(next.bundle, root)
	}
	trusted := k.trusted.observe(Fingerprint(root), slices.ContainsFunc(registered, root.Equal), now) >= k.Settle
	presented := k.presented.observe(Fingerprint(current.leaf), allPresent(servers, current.leaf), now) >= k.Settle

	issuer, err := next.verify(k.Host, now)
	switch failing := err != nil; {
	case failing, !from.satisfiedBy(current) && (trusted || issuer.Equal(root)):
		// A certificate that fails already has nothing to wait for.
		certPEM, keyPEM, err := from.issue()
		if err != nil {
			return credential{}, err
		}
		next.setPair(certPEM, keyPEM)
		// Saving one that fails would have the next call replace it, for ever.
		if _, err := next.verify(k.Host, now); err != nil {
			return credential{}, fmt.Errorf("issue a certificate for %s: %w", k.Host, err)
		}
	case issuer.Equal(root) && presented:
		next.bundle = []*x509.Certificate{root}
	}
	k.waiting.Store(len(next.bundle) > 1)
	return next, nil
}

// allPresent reports whether no serve process presents another certificate. One that has not loaded any will start
// with this one.
func allPresent(servers []state.Server, leaf *x509.Certificate) bool {
	fingerprint := Fingerprint(leaf)
	return !slices.ContainsFunc(servers, func(server state.Server) bool {
		presents := server.Report.GetCertificate()
		return presents != fingerprint && (server.Ready || presents != "")
	})
}

// stopwatch times how long something has been true of one subject. A new leader starts it again, which only waits longer.
type stopwatch struct {
	subject string
	since   time.Time
}

func (s *stopwatch) observe(subject string, holds bool, now time.Time) time.Duration {
	if !holds {
		*s = stopwatch{}
		return 0
	}
	if s.since.IsZero() || s.subject != subject {
		*s = stopwatch{subject, now}
	}
	return now.Sub(s.since)
}

// read returns a Secret without a resource version when it does not exist.
func (k *Keeper) read(ctx context.Context, name string) (*corev1.Secret, error) {
	secret, err := k.Store.Client.CoreV1().Secrets(k.Store.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS}, nil
	} else if err != nil {
		return nil, fmt.Errorf("read Secret %s: %w", name, err)
	}
	return secret, nil
}

// write fails if the Secret has changed since it was read, so that two writers cannot each bring their own CA.
func (k *Keeper) write(ctx context.Context, old *corev1.Secret, data map[string][]byte) (_ *corev1.Secret, err error) {
	secrets, secret := k.Store.Client.CoreV1().Secrets(k.Store.Namespace), old.DeepCopy()
	if secret.Data = data; secret.ResourceVersion == "" {
		secret, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		secret, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("write Secret %s: %w", old.Name, err)
	}
	return secret, nil
}
