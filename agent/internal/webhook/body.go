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
	"hookfleet.dev/hookfleet/pkg/engine/document"
)

const (
	// The buffers of large reviews are not kept.
	largeReviewBytes = 256 << 10
	// maxHeldBytes bounds the large reviews that have been read. The others wait in their senders' memory.
	maxHeldBytes = 32 << 20
	// An index can take 32 times its review's size. So the large reviews that are evaluated at once are few, and
	// together hold no more values than one may.
	maxLargeReviews = 4
	// ordinaryValues is what real objects of largeReviewBytes have. A smaller review with more counts as large.
	ordinaryValues = 16 << 10
)

// A waiting review holds its stream's window. All of them together must fit in the connection's, or they would stall
// the reviews that they wait for.
var http2Limits = http.HTTP2Config{MaxConcurrentStreams: 60, MaxReceiveBufferPerStream: 64 << 10, MaxReceiveBufferPerConnection: 62 * 64 << 10}

var (
	errTooLarge = fmt.Errorf("the AdmissionReview is larger than the limit of %d MiB", engine.MaxReviewBytes>>20)
	errBusy     = errors.New("too many large reviews at once")
)

// receiver reads reviews in bounded memory. Ordinary ones never wait.
type receiver struct{ held, evaluated *semaphore.Weighted }

func newReceiver() receiver {
	return receiver{semaphore.NewWeighted(maxHeldBytes), semaphore.NewWeighted(document.MaxValues)}
}

// receive reads a body into buffer. Unless it fails, done must be called when the review has been answered.
func (in receiver) receive(w http.ResponseWriter, r *http.Request, buffer *bytes.Buffer, deadline time.Time) (done func(), code int, err error) {
	var held, values int64
	_ = http.NewResponseController(w).SetReadDeadline(deadline) // Fails only on a closed connection, as reading will.
	switch size := r.ContentLength; {
	case size > engine.MaxReviewBytes:
		return nil, http.StatusRequestEntityTooLarge, errTooLarge
	case size < 0:
		held, r.Body = engine.MaxReviewBytes, http.MaxBytesReader(w, r.Body, engine.MaxReviewBytes)
	case size > largeReviewBytes:
		held = size
	}
	if !acquire(r.Context(), in.held, held, deadline) {
		return nil, http.StatusServiceUnavailable, errBusy
	}
	if held > 0 {
		buffer.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
	}
	if code, err = readBody(r, buffer); err == nil {
		if values = weigh(buffer.Bytes()); !acquire(r.Context(), in.evaluated, values, deadline) {
			code, err = http.StatusServiceUnavailable, errBusy
		}
	}
	switch {
	case err != nil:
		in.held.Release(held)
		return nil, code, err
	case held+values == 0:
		return func() {}, code, nil
	}
	return in.releaser(held, values), code, nil
}

func (in receiver) releaser(held, values int64) func() {
	return func() {
		in.evaluated.Release(values)
		in.held.Release(held)
	}
}

// weigh returns how many values a review counts for while it is evaluated, which is none for an ordinary one.
func weigh(body []byte) int64 {
	if len(body) <= 2*ordinaryValues {
		return 0
	}
	values := document.MostValues(body)
	switch {
	case len(body) > largeReviewBytes:
		return int64(max(values, document.MaxValues/maxLargeReviews))
	case values > ordinaryValues:
		return int64(values)
	}
	return 0
}

// acquire does not queue for nothing, as the semaphore itself would behind others.
func acquire(ctx context.Context, from *semaphore.Weighted, n int64, deadline time.Time) bool {
	if n == 0 {
		return true
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return from.Acquire(ctx, n) == nil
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
