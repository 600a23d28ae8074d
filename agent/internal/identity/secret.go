package identity

import (
	"context"
	"crypto"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// The Secret's fields, beside tls.key and tls.crt.
const (
	trustField  = "ca.crt"
	tokenField  = "join-token.sha256"
	formatField = "format"
	format      = "1"
)

// saved is the content of the Secret.
type saved struct {
	key crypto.Signer
	// credential is nil until the hub has accepted the key.
	credential *hubclient.Credential
	tokenHash  string
}

// load reads the Secret, which another leader may have changed, or makes it. What is in memory stands in while the
// API server is down, and restores a deleted Secret.
func (id *Identity) load(ctx context.Context) error {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	secret, err := id.options.Secrets.Get(call, names.IdentitySecret, metav1.GetOptions{})
	switch {
	case err != nil && id.saved != nil:
		id.unsaved = id.unsaved || apierrors.IsNotFound(err)
		return nil
	case apierrors.IsNotFound(err):
		return id.replaceKey(ctx)
	case err != nil:
		return fmt.Errorf("read the Secret %s: %w", names.IdentitySecret, err)
	case id.unsaved:
		return nil
	}
	loaded, err := decode(secret.Data)
	if err != nil {
		return fmt.Errorf("the Secret %s is not usable: %w", names.IdentitySecret, err)
	}
	id.saved = loaded
	id.credential.Store(loaded.credential)
	return nil
}

// replaceKey saves a new key before the hub hears of it, so that no crash can leave a registered key lost.
func (id *Identity) replaceKey(ctx context.Context) error {
	key, err := pki.NewKey()
	if err != nil {
		return err
	}
	fresh := &saved{key: key}
	if err := id.save(ctx, fresh); err != nil {
		return err
	}
	id.saved, id.unsaved = fresh, false
	id.credential.Store(nil)
	return nil
}

func (id *Identity) save(ctx context.Context, content *saved) error {
	data, err := content.encode()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	secret, err := id.options.Secrets.Get(ctx, names.IdentitySecret, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: names.IdentitySecret}, Data: data}
		_, err = id.options.Secrets.Create(ctx, secret, metav1.CreateOptions{})
	case err == nil && !id.holdsKeyOf(secret):
		// The key in the Secret may be registered already, so it wins.
		return errOvertaken
	case err == nil:
		secret.Data = data
		_, err = id.options.Secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("save the Secret %s: %w", names.IdentitySecret, err)
	}
	return nil
}

var errOvertaken = fmt.Errorf("another agent has put its key into the Secret %s", names.IdentitySecret)

func (id *Identity) holdsKeyOf(secret *corev1.Secret) bool {
	if id.saved == nil {
		return false
	}
	key, err := pki.EncodeKey(id.saved.key)
	return err == nil && string(key) == string(secret.Data[corev1.TLSPrivateKeyKey])
}

func (s *saved) encode() (map[string][]byte, error) {
	key, err := pki.EncodeKey(s.key)
	data := map[string][]byte{formatField: []byte(format), corev1.TLSPrivateKeyKey: key}
	if s.credential != nil {
		data[corev1.TLSCertKey] = pki.EncodeCertificates(s.credential.Certificate)
		data[trustField] = pki.EncodeCertificates(s.credential.Trust...)
		data[tokenField] = []byte(s.tokenHash)
	}
	return data, err
}

func decode(data map[string][]byte) (*saved, error) {
	if found := string(data[formatField]); found != format {
		return nil, fmt.Errorf("it has format %q and this agent reads %q: run a newer agent, or delete the Secret and join again", found, format)
	}
	key, err := pki.ParseKey(data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return nil, fmt.Errorf("%s: %w: delete the Secret and join again", corev1.TLSPrivateKeyKey, err)
	}
	loaded := &saved{key: key, tokenHash: string(data[tokenField])}
	if certificate := data[corev1.TLSCertKey]; len(certificate) > 0 {
		if loaded.credential, err = hubclient.NewCredential(key, certificate, data[trustField]); err != nil {
			return nil, fmt.Errorf("%w: delete the Secret and join again", err)
		}
	}
	return loaded, nil
}
