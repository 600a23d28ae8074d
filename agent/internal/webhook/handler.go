package webhook

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
)

var (
	buffers  = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	jsonType = []string{"application/json"}
)

// route is a path with its metrics, which are looked up once.
type route struct {
	path string
	// hooks is empty for the probe.
	hooks   engine.Hooks
	metrics hookMetrics
}

func newRoutes(m *metrics) []route {
	return []route{
		{names.PathClosed, engine.HookClosed, m.forHook("closed")},
		{names.PathOpen, engine.HookOpen, m.forHook("open")},
		{names.PathFloor, engine.HookClosed | engine.HookOpen, m.forHook("floor")},
		{names.PathProtect, engine.HookProtect, m.forHook("protect")},
		{names.PathAll, engine.AllHooks, m.forHook("all")},
		{path: names.PathProbe},
	}
}

// routeOf goes by the end of the path, since the mark and a proxy in front of the webhook add to its start.
func (s *Server) routeOf(path string) *route {
	for i := range s.routes {
		if strings.HasSuffix(path, s.routes[i].path) {
			return &s.routes[i]
		}
	}
	return nil
}

// markIn returns the segment before the route's own path.
func (r *route) markIn(path string) string {
	before := path[:len(path)-len(r.path)]
	return before[strings.LastIndexByte(before, '/')+1:]
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	if s.draining.Load() {
		w.Header().Set("Connection", "close")
	}
	buffer := buffers.Get().(*bytes.Buffer)
	// Without a verdict the answer is an HTTP error, to which the API server applies the hook's failure policy.
	if code, err := s.answer(w, r, buffer); err != nil {
		s.metrics.countRefusal(code)
		http.Error(w, err.Error(), code)
	}
	if buffer.Cap() <= largeReviewBytes {
		buffer.Reset()
		buffers.Put(buffer)
	}
}

// answer writes the reply to a review, or returns why it cannot, with an HTTP status.
func (s *Server) answer(w http.ResponseWriter, r *http.Request, buffer *bytes.Buffer) (int, error) {
	start, route, current := time.Now(), s.routeOf(r.URL.Path), s.snapshot.Load()
	switch {
	case route == nil:
		return http.StatusNotFound, errors.New("no such hook; post an AdmissionReview to " + names.PathAll)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return http.StatusMethodNotAllowed, errors.New("post an AdmissionReview")
	case current == nil:
		return http.StatusServiceUnavailable, errors.New("this Hookfleet agent has not loaded its policies")
	}
	done, code, err := s.receiver.receive(w, r, buffer, start.Add(callTimeout))
	if err != nil {
		return code, err
	}
	defer done()
	request, err := engine.ParseReview(buffer.Bytes())
	if err != nil {
		return http.StatusBadRequest, err
	}
	defer request.Release()

	var answer reply
	if route.hooks == 0 {
		if answer, err = s.probe(r, request, current); err != nil {
			return http.StatusBadRequest, err
		}
	} else {
		answer = s.review(r, request, route, current, start)
	}
	buffer.Reset()
	header := w.Header()
	header["Content-Type"], header["Date"] = jsonType, nil
	_, _ = w.Write(answer.appendTo(buffer.AvailableBuffer(), request)) // A caller that has left needs no answer.
	return http.StatusOK, nil
}

func (s *Server) review(r *http.Request, request *engine.Request, route *route, current *snapshot, start time.Time) reply {
	// Break-glass ends by this clock, so it needs neither the hub nor sync to end.
	if start.Before(current.breakGlassUntil) {
		route.metrics.suspended.Inc()
		return reply{allowed: true}
	}
	result := current.set.Review(r.Context(), request, route.hooks)
	// Any pod can post a review. Only the API server's may steer a rollout or name a user among the denials.
	if s.marks.Load().Accept(route.markIn(r.URL.Path)) {
		s.activity.add(request, &result, current.set.CountedHere(request), current.tallies, start)
	} else {
		s.metrics.unmarked.Inc()
	}

	answer := reply{allowed: true, auditAnnotations: result.AuditAnnotations}
	switch result.Verdict() {
	case engine.Allowed:
		route.metrics.allowed.Inc()
	case engine.Warned:
		route.metrics.warned.Inc()
		answer.warnings = result.Warnings()
	case engine.Denied:
		route.metrics.denied.Inc()
		answer.allowed, answer.message, answer.warnings = false, result.Message(), result.Warnings()
		answer.reason, answer.code = result.Status()
	}
	route.metrics.duration.Observe(time.Since(start).Seconds())
	return answer
}

// probe answers with a denial, which only a webhook that was really called can produce.
func (s *Server) probe(r *http.Request, request *engine.Request, current *snapshot) (reply, error) {
	text, err := protojson.Marshal(&api.ProbeAnswer{
		Nonce:     request.Object.At("metadata", "labels", names.ProbeLabel).Text(),
		Digest:    current.digest,
		Pod:       s.options.Process.Name,
		Handshake: s.tls.Offer(r),
	})
	return reply{message: string(text), reason: metav1.StatusReasonForbidden, code: http.StatusForbidden}, err
}
