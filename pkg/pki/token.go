package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"
)

// JoinToken lets one cluster register its key, once. Its text is hfjoin_CLUSTER_SECRET_PIN.
type JoinToken struct {
	Cluster string
	Secret  string
	// Pin is the key of the hub's CA, by which an agent knows the hub before it tells the secret.
	Pin KeyID
}

var joinTokenPattern = regexp.MustCompile(`^hfjoin_([a-zA-Z0-9._-]{1,63})_([A-Z2-7]{26,64})_([0-9a-f]{64})$`)

// NewJoinToken returns a token with a fresh secret.
func NewJoinToken(cluster string, pin KeyID) JoinToken {
	return JoinToken{Cluster: cluster, Secret: rand.Text(), Pin: pin}
}

// ParseJoinToken reads a token, ignoring space around it. Its error never repeats the text, which may be secret.
func ParseJoinToken(text string) (JoinToken, error) {
	parts := joinTokenPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return JoinToken{}, errors.New("not a join token: expected the whole line starting hfjoin_ that 'hubctl token create' printed")
	}
	token := JoinToken{Cluster: parts[1], Secret: parts[2]}
	_, err := hex.Decode(token.Pin[:], []byte(parts[3]))
	return token, err
}

// Text returns the token as people pass it on.
func (t JoinToken) Text() string {
	return "hfjoin_" + t.Cluster + "_" + t.Secret + "_" + t.Pin.String()
}

// Hash returns what is stored in place of the token.
func (t JoinToken) Hash() string { return HashSecret(t.Text()) }

// HashSecret hashes a random secret. With 128 bits of entropy it needs no salt or stretching.
func HashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
