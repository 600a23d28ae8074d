// Package identity keeps the key by which the hub knows this cluster, and the certificate that goes with it.
package identity

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"hookfleet.dev/hookfleet/pkg/hubclient"
	"hookfleet.dev/hookfleet/pkg/pki"
)

// callTimeout bounds Join and Renew, so that a replica that hangs is given up for another.
const callTimeout = 20 * time.Second

// Options configure an Identity.
type Options struct {
	// Secrets are those of the agent's namespace. It needs get, create and update on names.IdentitySecret.
	Secrets corev1client.SecretInterface
	Dialer  hubclient.Dialer
	// TokenFile holds a join token. It is read at each Connect, and may be missing once the cluster has joined.
	TokenFile string
	Log       *slog.Logger
}

// Identity is the cluster's standing with the hub. One process of a cluster uses it at a time.
type Identity struct {
	options Options
	// credential is read by handshakes while mu is held.
	credential atomic.Pointer[hubclient.Credential]

	mu    sync.Mutex
	saved *saved
	// unsaved says that the Secret lags behind saved.
	unsaved bool
}

// New returns an Identity. Nothing is read before Connect.
func New(options Options) *Identity {
	if options.Log == nil {
		options.Log = slog.Default()
	}
	return &Identity{options: options}
}

// Connect makes one attempt to reach a replica of the hub, joining or renewing first if need be.
// After an error, or when the session's stream breaks, close the session and call it again after a pause.
func (id *Identity) Connect(ctx context.Context, options ...grpc.DialOption) (*Session, error) {
	joinErr := id.joinIfNeeded(ctx)
	if id.credential.Load() == nil {
		return nil, joinErr
	}
	conn, err := id.options.Dialer.Dial(id.credential.Load, options...)
	if err != nil {
		return nil, err
	}
	after, err := id.renew(ctx, conn)
	if err != nil {
		_ = conn.Close()
		return nil, errors.Join(fmt.Errorf("connect to the hub: %w", err), joinErr)
	}
	if joinErr != nil {
		id.options.Log.Warn("keeping the identity that the cluster has", "error", joinErr)
	}
	return id.startSession(ctx, conn, after), nil
}

// joinIfNeeded loads the identity, and joins if there is a token that it has not used. So a new token is all it
// takes to bring back a revoked cluster, or to move one to another hub.
func (id *Identity) joinIfNeeded(ctx context.Context) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	if err := id.load(ctx); err != nil {
		return err
	}
	token, err := id.readToken()
	if id.saved.credential != nil && (errors.Is(err, fs.ErrNotExist) || (err == nil && token.Hash() == id.saved.tokenHash)) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("join the hub: give --join-token-file a token from `hubctl token create`: %w", err)
	}
	if err := id.join(ctx, token); err != nil {
		return fmt.Errorf("join the hub as %s: %w", token.Cluster, err)
	}
	return nil
}

// join always registers a new key, since the old one may be why the cluster was revoked. The key is saved before
// the hub hears of it, so that no crash can lose a registered key.
func (id *Identity) join(ctx context.Context, token pki.JoinToken) error {
	if id.saved.nextKey == nil {
		key, err := pki.NewKey()
		if err != nil {
			return err
		}
		prepared := *id.saved
		prepared.nextKey = key
		if err := id.save(ctx, &prepared); err != nil {
			return err
		}
		id.saved = &prepared
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	credential, err := id.options.Dialer.Join(call, token, id.saved.nextKey)
	if err != nil {
		return err
	}
	id.options.Log.Info("joined the hub", "cluster", credential.Name())
	id.saved.tokenHash, id.saved.nextKey = token.Hash(), nil
	id.adopt(ctx, credential)
	return nil
}

// readToken returns an error that is fs.ErrNotExist when there is no token.
func (id *Identity) readToken() (pki.JoinToken, error) {
	raw, err := os.ReadFile(id.options.TokenFile)
	if err != nil {
		return pki.JoinToken{}, err
	}
	// PowerShell's > writes UTF-16.
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(raw))
	if err == nil && strings.TrimSpace(text) == "" {
		return pki.JoinToken{}, fmt.Errorf("%s is empty: token %w", id.options.TokenFile, fs.ErrNotExist)
	}
	token, err := pki.ParseJoinToken(text)
	if err != nil {
		return pki.JoinToken{}, fmt.Errorf("%s: %w", id.options.TokenFile, err)
	}
	return token, nil
}

// renew brings the credential up to date, and says when to do so again.
func (id *Identity) renew(ctx context.Context, conn *grpc.ClientConn) (time.Duration, error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	renewed, after, err := id.credential.Load().Renew(call, conn)
	if err != nil {
		return 0, err
	}
	if renewed != id.saved.credential || id.unsaved {
		id.adopt(ctx, renewed)
	}
	if id.unsaved {
		after = min(after, retryAfter)
	}
	return after, nil
}

// adopt uses a credential even if it cannot be saved yet: the key is saved, and gets another from the hub.
func (id *Identity) adopt(ctx context.Context, credential *hubclient.Credential) {
	id.saved.credential = credential
	id.credential.Store(credential)
	err := id.save(ctx, id.saved)
	id.unsaved = err != nil
	if err != nil {
		id.options.Log.Warn("the new certificate is in use but not saved", "error", err)
	}
}
