package main

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALapsedTermStaysOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		term, end := context.WithCancel(t.Context())
		defer end()
		f := &fence{limit: 10 * time.Second, end: end}
		term = context.WithValue(term, fenceKey{}, f)
		renewAfter := func(pause time.Duration, result error) {
			<-time.After(pause)
			require.Equal(t, result, f.renew(func() error { return result }))
		}
		renewAfter(time.Hour, nil)
		renewAfter(9*time.Second, nil)
		renewAfter(9*time.Second, errors.New("no answer"))
		require.NoError(t, checkFence(term))

		<-time.After(2 * time.Second)
		require.ErrorIs(t, f.renew(func() error { return errors.New("it was written") }), errDeposed)
		require.Error(t, term.Err())
		require.ErrorIs(t, checkFence(context.WithoutCancel(term)), errDeposed)
		require.NoError(t, checkFence(t.Context()), "the serve role is never fenced")
	})
}
