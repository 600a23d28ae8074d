// Package state holds what the agent's roles tell each other through the member's API server: the saved state,
// which sync writes and serve enforces, and the reports that serve processes write back.
package state

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/packed"
)

// FormatVersion is the newest format of the saved state that this agent reads, and the one it writes.
const FormatVersion = 1

const (
	savedKey = "state.pb.gz"
	// The policies inside are compressed already, so a real state hardly grows when it is unpacked.
	maxUnpackedBytes = 8 << 20
)

var (
	// ErrMissing means that the Secret does not exist.
	ErrMissing = errors.New("there is no saved state")
	// ErrNewerFormat means that a newer agent wrote the Secret. It must be left as it is.
	ErrNewerFormat = errors.New("the saved state was written by a newer agent")
	// ErrTooLarge means that the state does not fit in a Secret.
	ErrTooLarge = fmt.Errorf("the saved state would exceed a Secret's limit of %d bytes", corev1.MaxSecretSize)
)

// Store is the agent's namespace in the member cluster.
type Store struct {
	Client    kubernetes.Interface
	Namespace string
}

// Seal sets the format version, and the digest from the rest of the content.
func Seal(saved *api.SavedState) error {
	saved.FormatVersion, saved.Digest = FormatVersion, ""
	content, err := proto.MarshalOptions{Deterministic: true}.Marshal(saved)
	if err != nil {
		return fmt.Errorf("encode the saved state: %w", err)
	}
	sum := sha256.Sum256(content)
	saved.Digest = hex.EncodeToString(sum[:12])
	return nil
}

// Encode returns a sealed state as the Secret holds it.
func Encode(saved *api.SavedState) ([]byte, error) {
	data, err := packed.Marshal(saved, maxUnpackedBytes)
	switch {
	case errors.Is(err, packed.ErrTooLarge), len(data) > corev1.MaxSecretSize:
		return nil, ErrTooLarge
	case err != nil:
		return nil, fmt.Errorf("encode the saved state: %w", err)
	}
	return data, nil
}

// Decode is the reverse of Encode.
func Decode(data []byte) (*api.SavedState, error) {
	saved := &api.SavedState{}
	switch err := packed.Unmarshal(data, saved, maxUnpackedBytes); {
	case err != nil:
		return nil, fmt.Errorf("the saved state in Secret %s is corrupt: %w", names.StateSecret, err)
	case saved.FormatVersion == 0:
		return nil, fmt.Errorf("the saved state in Secret %s is corrupt: it has no format version", names.StateSecret)
	case saved.FormatVersion > FormatVersion:
		return nil, fmt.Errorf("%w: it has format %d and this agent reads up to %d", ErrNewerFormat, saved.FormatVersion, FormatVersion)
	}
	return saved, nil
}

// FromSecret decodes the state's Secret; nil gives ErrMissing.
func FromSecret(secret *corev1.Secret) (*api.SavedState, error) {
	if secret == nil {
		return nil, ErrMissing
	}
	return Decode(secret.Data[savedKey])
}

// Save seals the state and writes it over the Secret's given resource version, or creates the Secret when that is
// empty, so that a deposed leader cannot overwrite its successor. It returns the new resource version.
func (s Store) Save(ctx context.Context, saved *api.SavedState, resourceVersion string) (string, error) {
	if err := Seal(saved); err != nil {
		return "", err
	}
	data, err := Encode(saved)
	if err != nil {
		return "", err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: names.StateSecret, ResourceVersion: resourceVersion},
		Data:       map[string][]byte{savedKey: data},
	}
	secrets := s.Client.CoreV1().Secrets(s.Namespace)
	if resourceVersion == "" {
		secret, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else {
		secret, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if err != nil {
		return "", fmt.Errorf("write Secret %s: %w", names.StateSecret, err)
	}
	return secret.ResourceVersion, nil
}

// WatchSaved calls changed with the saved state, or with why there is none, at first and after every change.
// It returns when ctx ends.
func (s Store) WatchSaved(ctx context.Context, changed func(*api.SavedState, error)) {
	s.WatchSecret(ctx, names.StateSecret, func(secret *corev1.Secret) { changed(FromSecret(secret)) })
}
