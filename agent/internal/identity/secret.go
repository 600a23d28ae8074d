package identity

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// The Secret's fields.
const (
	keyField         = corev1.TLSPrivateKeyKey
	certificateField = corev1.TLSCertKey
	trustField       = "ca.crt"
	nextKeyField     = "next.key"
	tokenField       = "join-token.sha256"
	formatField      = "format"
)

const format = "1"

var errOvertaken = errors.New("another agent has put its key there")

// saved is the content of the Secret.
type saved struct {
	// credential is nil until the cluster has joined.
	credential *hubclient.Credential
	// tokenHash is of the token that it joined with.
	tokenHash string
	// nextKey is the key that a join in progress offers.
	nextKey crypto.Signer
}

// load reads the Secret, which another leader may have changed. What is in memory stands in while the API server is
// down, and restores a deleted Secret.
func (id *Identity) load(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	secret, err := id.options.Secrets.Get(ctx, names.IdentitySecret, metav1.GetOptions{})
	switch {
	case err != nil && id.saved != nil:
		id.unsaved = id.unsaved || apierrors.IsNotFound(err)
		return nil
	case apierrors.IsNotFound(err):
		id.saved = &saved{}
		return nil
	case err != nil:
		return fmt.Errorf("read the Secret %s: %w", names.IdentitySecret, err)
	case id.unsaved && id.saved.owns(secret):
		return nil
	}
	loaded, err := decode(secret.Data)
	if err != nil {
		return fmt.Errorf("the Secret %s is not usable: %w", names.IdentitySecret, err)
	}
	id.saved, id.unsaved = loaded, false
	id.credential.Store(loaded.credential)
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
	case err == nil && !content.owns(secret):
		err = errOvertaken
	case err == nil:
		secret.Data = data
		_, err = id.options.Secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("save the Secret %s: %w", names.IdentitySecret, err)
	}
	return nil
}

// owns reports whether s may replace the Secret's content: it must not lose a key that may be the registered one.
func (s *saved) owns(secret *corev1.Secret) bool {
	ours, err := s.encode()
	newest, found := secret.Data[nextKeyField]
	if !found {
		newest = secret.Data[keyField]
	}
	return err == nil && (len(newest) == 0 || bytes.Equal(newest, ours[keyField]) || bytes.Equal(newest, ours[nextKeyField]))
}

func (s *saved) encode() (data map[string][]byte, err error) {
	data = map[string][]byte{formatField: []byte(format)}
	if s.nextKey != nil {
		if data[nextKeyField], err = pki.EncodeKey(s.nextKey); err != nil {
			return nil, err
		}
	}
	if s.credential != nil {
		data[certificateField] = pki.EncodeCertificates(s.credential.Certificate)
		data[trustField] = pki.EncodeCertificates(s.credential.Trust...)
		data[tokenField] = []byte(s.tokenHash)
		data[keyField], err = pki.EncodeKey(s.credential.Key)
	}
	return data, err
}

func decode(data map[string][]byte) (loaded *saved, err error) {
	const remedy = "delete the Secret and join with a new token"
	loaded = &saved{tokenHash: string(data[tokenField])}
	if found := string(data[formatField]); found != format && len(data) > 0 {
		return nil, fmt.Errorf("it has format %q and this agent reads %q; run a newer agent, or %s", found, format, remedy)
	}
	if text, found := data[nextKeyField]; found {
		if loaded.nextKey, err = pki.ParseKey(text); err != nil {
			return nil, fmt.Errorf("%s: %w; %s", nextKeyField, err, remedy)
		}
	}
	if text, found := data[keyField]; found {
		key, err := pki.ParseKey(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w; %s", keyField, err, remedy)
		}
		if loaded.credential, err = hubclient.NewCredential(key, data[certificateField], data[trustField]); err != nil {
			return nil, fmt.Errorf("%w; %s", err, remedy)
		}
	}
	return loaded, nil
}
