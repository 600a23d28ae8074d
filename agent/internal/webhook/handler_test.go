package webhook

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"hookfleet.dev/hookfleet/agent/internal/clustercache"
	"hookfleet.dev/hookfleet/agent/internal/serving"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
)

// sink is a ResponseWriter that costs nothing.
type sink struct {
	header http.Header
	body   []byte
}

func (s *sink) Header() http.Header           { return s.header }
func (*sink) WriteHeader(int)                 {}
func (*sink) SetReadDeadline(time.Time) error { return nil }

func (s *sink) Write(body []byte) (int, error) {
	s.body = append(s.body[:0], body...)
	return len(body), nil
}

// BenchmarkHandler measures what the handler adds to net/http and to the cheapest rule, logging included.
func BenchmarkHandler(b *testing.B) {
	server, err := New(Options{Compiler: &state.Compiler{}, DenialLog: io.Discard})
	require.NoError(b, err)
	server.cluster, err = clustercache.New(b.Context(), &rest.Config{})
	require.NoError(b, err)
	require.NoError(b, server.load(&api.SavedState{Assignments: []*api.Assignment{assignment(b, "a", refusing("denied", "Deny"))}}))
	mark := strings.Repeat("m", 26)
	server.marks.Store(&serving.Marks{Current: mark})
	for name, want := range map[string]string{"admitted": `"allowed":true`, "denied": `"allowed":false`} {
		b.Run(name, func(b *testing.B) {
			review := reviewOf(name, nil)
			body, w := strings.NewReader(review), &sink{header: http.Header{}}
			request := httptest.NewRequest(http.MethodPost, "/"+mark+names.PathClosed, body)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				body.Reset(review)
				server.handle(w, request)
				if i%100 == 0 {
					server.activity.log.flush(b.Context())
				}
			}
			require.Contains(b, string(w.body), want)
		})
	}
}
