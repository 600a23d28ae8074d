package dashboard

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// sealer encrypts cookies, so that any replica can trust them and none stores them.
type sealer struct {
	aead cipher.AEAD
	now  func() time.Time
}

func newSealer(key []byte, now func() time.Time) (sealer, error) {
	if key == nil {
		key = make([]byte, 32)
		_, _ = rand.Read(key) // never fails
	}
	if now == nil {
		now = time.Now
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return sealer{}, fmt.Errorf("use the session key: %w", err)
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return sealer{aead, now}, err
}

// cookie is a sealed value that expires. The name is sealed with it, so one cookie cannot pass for another.
type cookie[T any] struct {
	sealer
	name     string
	lifetime time.Duration
	sameSite http.SameSite
}

type expiring[T any] struct {
	Value   T         `json:"value"`
	Expires time.Time `json:"expires"`
}

func (c cookie[T]) write(w http.ResponseWriter, value T) {
	plain, _ := json.Marshal(expiring[T]{value, c.now().Add(c.lifetime)}) // T holds only strings
	sealed := c.aead.Seal(nil, nil, plain, []byte(c.name))
	c.set(w, base64.RawURLEncoding.EncodeToString(sealed), int(c.lifetime.Seconds()))
}

func (c cookie[T]) clear(w http.ResponseWriter) { c.set(w, "", -1) }

func (c cookie[T]) set(w http.ResponseWriter, value string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: c.name, Value: value, Path: "/", MaxAge: maxAge, Secure: true, HttpOnly: true, SameSite: c.sameSite,
	})
}

func (c cookie[T]) read(r *http.Request) (value T, ok bool) {
	found, err := r.Cookie(c.name)
	if err != nil {
		return value, false
	}
	sealed, err := base64.RawURLEncoding.DecodeString(found.Value)
	if err != nil {
		return value, false
	}
	var content expiring[T]
	plain, err := c.aead.Open(nil, nil, sealed, []byte(c.name))
	if err != nil || json.Unmarshal(plain, &content) != nil || !c.now().Before(content.Expires) {
		return value, false
	}
	return content.Value, true
}
