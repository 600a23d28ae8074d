package webhook

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

func TestReviewsWaitByTheValuesThatTheyHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := newReceiver()
		receive := func(body string) (func(), int) {
			request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
			done, code, _ := in.receive(httptest.NewRecorder(), request, new(bytes.Buffer), time.Now().Add(callTimeout))
			return done, code
		}
		zeros := func(n int) string { return "[" + strings.Repeat("0,", n) + "0]" }
		text := func(n int) string { return `"` + strings.Repeat("x", n) + `"` }

		densest, code := receive(zeros(document.MaxValues))
		require.Equal(t, http.StatusOK, code)
		for body, want := range map[string]int{
			zeros(ordinaryValues / 2):  http.StatusOK,
			text(largeReviewBytes - 2): http.StatusOK,
			zeros(2 * ordinaryValues):  http.StatusServiceUnavailable,
			text(largeReviewBytes):     http.StatusServiceUnavailable,
		} {
			_, code := receive(body)
			assert.Equal(t, want, code, "%d bytes", len(body))
		}
		densest()

		for range maxLargeReviews {
			done, code := receive(text(largeReviewBytes))
			require.Equal(t, http.StatusOK, code)
			defer done()
		}
		_, code = receive(text(largeReviewBytes))
		assert.Equal(t, http.StatusServiceUnavailable, code)
	})
}
