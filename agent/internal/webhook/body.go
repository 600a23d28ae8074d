package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/semaphore"

	"hookfleet.dev/hookfleet/pkg/engine"
)

const (
	// Indexing a review can take many times its size, so only a few large ones are evaluated at once, and their
	// buffers are not kept.
	largeReviewBytes = 256 << 10
	maxLargeReviews  = 4
	// maxHeldBytes bounds the large reviews that have been read. The others wait in their senders' memory.
	maxHeldBytes = 64 << 20
)

// A waiting review holds its stream's window. All of them together must fit in the connection's, or they would stall
// the reviews that they wait for.
var http2Limits = http.HTTP2Config{MaxConcurrentStreams: 60, MaxReceiveBufferPerStream: 64 << 10, MaxReceiveBufferPerConnection: 62 * 64 << 10}

var (
	errTooLarge = fmt.Errorf("the AdmissionReview is larger than the limit of %d MiB", engine.MaxReviewBytes>>20)
	errBusy     = errors.New("too many large reviews at once")
)

// receiver reads reviews in bounded memory. Small ones never wait.
type receiver struct{ held, evaluated *semaphore.Weighted }

func newReceiver() receiver {
	return receiver{semaphore.NewWeighted(maxHeldBytes), semaphore.NewWeighted(maxLargeReviews)}
}

// receive reads a body into buffer. Unless it fails, done must be called when the review has been answered.
func (in receiver) receive(w http.ResponseWriter, r *http.Request, buffer *bytes.Buffer, deadline time.Time) (done func(), code int, err error) {
	size := r.ContentLength
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // Fails only on a closed connection, as reading will.
	switch {
	case size > engine.MaxReviewBytes:
		return nil, http.StatusRequestEntityTooLarge, errTooLarge
	case size < 0:
		size, r.Body = engine.MaxReviewBytes, http.MaxBytesReader(w, r.Body, engine.MaxReviewBytes)
	case size <= largeReviewBytes:
		code, err = readBody(r, buffer)
		return func() {}, code, err
	}
	ctx, cancel := context.WithDeadline(r.Context(), deadline)
	defer cancel()
	if in.held.Acquire(ctx, size) != nil {
		return nil, http.StatusServiceUnavailable, errBusy
	}
	buffer.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
	if code, err = readBody(r, buffer); err == nil && in.evaluated.Acquire(ctx, 1) != nil {
		code, err = http.StatusServiceUnavailable, errBusy
	}
	if err != nil {
		in.held.Release(size)
		return nil, code, err
	}
	return func() {
		in.evaluated.Release(1)
		in.held.Release(size)
	}, code, nil
}

func readBody(r *http.Request, buffer *bytes.Buffer) (int, error) {
	if _, err := buffer.ReadFrom(r.Body); err != nil {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return http.StatusRequestEntityTooLarge, errTooLarge
		}
		return http.StatusBadRequest, fmt.Errorf("read the request: %w", err)
	}
	return http.StatusOK, nil
}
