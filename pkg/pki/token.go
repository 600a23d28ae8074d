package pki

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
)

// JoinToken lets one cluster register its key, once. Its text is hfjoin_CLUSTER_SECRET_PIN.
type JoinToken struct {
	Cluster string
	Secret  string
	// Pin is the key of the hub's CA, by which an agent knows the hub before it tells the secret.
	Pin KeyID
}

var joinTokenPattern = regexp.MustCompile(`\bhfjoin_([a-zA-Z0-9._-]{1,63})_([A-Z2-7]{26,64})_([0-9a-f]{64})\b`)

// NewJoinToken returns a token with a fresh secret.
func NewJoinToken(cluster string, pin KeyID) JoinToken {
	return JoinToken{Cluster: cluster, Secret: rand.Text(), Pin: pin}
}

// ParseJoinToken reads the one token in a text, which may be any output of 'hubctl token create'.
// Its error never repeats the text.
func ParseJoinToken(text string) (JoinToken, error) {
	found := joinTokenPattern.FindAllStringSubmatch(text, 2)
	if len(found) != 1 {
		return JoinToken{}, errors.New("expected one join token, the whole word starting hfjoin_ that `hubctl token create` printed")
	}
	parts := found[0]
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

// ID names the token where others may read.
func (t JoinToken) ID() string { return JoinTokenID(t.Hash()) }

// JoinTokenID returns the ID of the token that has this hash.
func JoinTokenID(hash string) string { return hash[:min(len(hash), 12)] }

// HashSecret hashes a random secret. With 128 bits of entropy it needs no salt or stretching.
func HashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
