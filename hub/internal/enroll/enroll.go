// Package enroll decides who may call the hub. The Authority is its CA; the Registry holds the keys of clusters and
// users, and the tokens that let new ones in.
//
// A party's identity is its registered key. A certificate only says which record to compare the key with, and for
// how long the party may stay away.
package enroll

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	day = 24 * time.Hour

	caLifetime      = 3650 * day
	hubLifetime     = 30 * day
	clusterLifetime = day
	userLifetime    = 30 * day
	// Grace is how long after its last certificate has expired a key can still get a new one.
	Grace = 90 * day
)

// The kinds of refusal. An error of this package that is the caller's to fix matches one of them.
var (
	ErrInvalid         = errors.New("invalid request")
	ErrNotFound        = errors.New("not found")
	ErrExists          = errors.New("already exists")
	ErrNotNow          = errors.New("not possible in this state")
	ErrUnauthenticated = errors.New("not authenticated")
	ErrRateLimited     = errors.New("too many attempts")
	// ErrMustRenew refuses an out-of-date certificate for a good key.
	ErrMustRenew = errors.New("the certificate must be renewed")
	// ErrCannotSign means that this replica lacks the CA's key, or that the CA has expired.
	ErrCannotSign = errors.New("cannot sign")
)

// refusal is a message for the caller that matches a kind without repeating its words.
type refusal struct {
	kind    error
	message string
}

func (r refusal) Error() string { return r.message }
func (r refusal) Unwrap() error { return r.kind }

func refuse(kind error, format string, args ...any) error {
	return refusal{kind, fmt.Sprintf(format, args...)}
}

// every calls work at each interval, and whenever it is woken, until ctx ends.
func every(ctx context.Context, interval time.Duration, wake <-chan struct{}, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-wake:
		}
		work()
	}
}
