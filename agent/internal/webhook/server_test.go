package webhook

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/kube"
)

func TestServer(t *testing.T) {
	cluster := kube.StartForTest(t, kube.Options{})
	for name, test := range map[string]func(*pod){
		"every operation with either object null":      everyShapeGetsAReply,
		"each path has its class of rules":             pathsHaveTheirRules,
		"what is no review gets an HTTP error":         malformedGetsAnError,
		"the agent's namespace is protected":           ownNamespaceIsProtected,
		"a slow rule is cut off":                       slowRuleIsCutOff,
		"ready only with a whole saved state":          readyOnlyWithAState,
		"only changed policies are compiled":           onlyChangesAreCompiled,
		"break-glass ends by the clock":                breakGlassEnds,
		"a probe is answered with its handshake":       probeIsAnswered,
		"violations are counted and recorded":          violationsAreRecorded,
		"a request that reaches two hooks counts once": twoHooksCountOnce,
		"large reviews wait their turn":                largeReviewsWait,
		"records are bounded":                          recordsAreBounded,
		"a Secret's content is never recorded":         secretsAreNotRecorded,
		"stopping finishes what has begun":             stoppingFinishesRequests,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(startPod(t, cluster))
		})
	}
}

func everyShapeGetsAReply(p *pod) {
	p.servePolicies(assignment(p, "a", rail("named", "Deny", `expression: "object.metadata.name == 'ok'"`)))
	object := map[string]any{"metadata": map[string]any{"name": "ok"}}
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		p.client.Transport = &http.Transport{TLSClientConfig: certs.Pair{}.Caller(), ForceAttemptHTTP2: protocol == "HTTP/2.0"}
		require.Equal(p, protocol, p.post(names.PathAll, nil).proto)
		for _, version := range []string{"k8s.io/v1", "k8s.io/v1beta1"} {
			for _, operation := range []string{"CREATE", "UPDATE", "DELETE", "CONNECT"} {
				for _, objects := range [][2]any{{object, object}, {object, nil}, {nil, object}, {nil, nil}} {
					body := reviewOf("ok", map[string]any{"operation": operation, "object": objects[0], "oldObject": objects[1]})
					response := p.review(names.PathAll, strings.Replace(body, "k8s.io/v1", version, 1))
					assert.EqualValues(p, "uid-ok", response.UID)
					assert.Equal(p, objects[0] != nil, response.Allowed, body)
				}
			}
		}
		p.client.CloseIdleConnections()
	}
}

func pathsHaveTheirRules(p *pod) {
	p.servePolicies(assignment(p, "a", refusing("denied", "Deny"), refusing("warned", "Warn")))
	for path, want := range map[string][2]bool{
		names.PathAll: {true, true}, names.PathFloor: {true, true}, names.PathClosed: {true, false}, names.PathOpen: {false, true}, names.PathProtect: {},
	} {
		assert.Equal(p, want[0], !p.review(path+"?timeout=10s", reviewOf("denied", nil)).Allowed, path)
		assert.Equal(p, want[1], len(p.review(path, reviewOf("warned", nil)).Warnings) == 1, path)
	}
	assert.Equal(p, &metav1.Status{
		Status: metav1.StatusFailure, Message: `policy "a", rule "denied": say "no" to denied`, Reason: metav1.StatusReasonInvalid, Code: http.StatusUnprocessableEntity,
	}, p.review(names.PathAll, reviewOf("denied", nil)).Result)
}

func ownNamespaceIsProtected(p *pod) {
	p.servePolicies()
	for group, allowed := range map[string]bool{"team-a": false, kube.AllRights: true} {
		response := p.review(names.PathProtect, reviewOf("a", map[string]any{
			"namespace": p.store.Namespace, "userInfo": map[string]any{"username": "someone", "groups": []string{group}},
		}))
		assert.Equal(p, allowed, response.Allowed, group)
	}
	assert.Len(p, p.server.report().Activity.Denials, 1)
}

func malformedGetsAnError(p *pod) {
	p.servePolicies(assignment(p, "a", refusing("denied", "Deny")))
	good := reviewOf("denied", nil)
	for _, body := range []string{"", "null", "{}", good[:len(good)/2], strings.Repeat("[", 1<<20), reviewOf("denied", map[string]any{"operation": 7})} {
		assert.Equal(p, http.StatusBadRequest, p.post(names.PathAll, strings.NewReader(body)).code)
	}
	assert.Equal(p, http.StatusNotFound, p.post("/mutate", strings.NewReader(good)).code)

	largest := good + strings.Repeat(" ", engine.MaxReviewBytes-len(good))
	assert.False(p, p.review(names.PathAll, largest).Allowed)
	unannounced := p.post(names.PathAll, io.MultiReader(strings.NewReader(largest+" ")))
	assert.Equal(p, http.StatusRequestEntityTooLarge, unannounced.code)
	assert.Contains(p, unannounced.body, "limit of 7 MiB")

	conn := p.begin(engine.MaxReviewBytes + 1)
	assert.Contains(p, readAll(p, conn), "HTTP/1.1 413", "the body must not be waited for")
	assert.False(p, p.allows("denied"))
}

// begin sends a request's header alone.
func (p *pod) begin(length int, headers ...string) *tls.Conn {
	conn, err := tls.Dial("tcp", p.address, certs.Pair{}.Caller())
	require.NoError(p, err)
	p.Cleanup(func() { _ = conn.Close() })
	require.NoError(p, conn.SetDeadline(time.Now().Add(patience)))
	_, err = fmt.Fprintf(conn, "POST /validate HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n%s\r\n", length, strings.Join(headers, ""))
	require.NoError(p, err)
	return conn
}

func readAll(p *pod, conn io.Reader) string {
	text, err := io.ReadAll(conn)
	require.NoError(p, err)
	return string(text)
}

func slowRuleIsCutOff(p *pod) {
	p.servePolicies(assignment(p, "a", rail("slow", "Deny", `expression: "object.n.all(a, object.n.all(b, object.n.all(c, a + b + c >= 0)))"`)))
	p.client.Timeout = patience
	response := p.review(names.PathAll, reviewOf("a", map[string]any{"object": map[string]any{"n": make([]int, 10000)}}))
	assert.False(p, response.Allowed)
	assert.EqualValues(p, 1, p.server.report().Activity.Counts[0].Errors)
}

func readyOnlyWithAState(p *pod) {
	unusable := &api.SavedState{Assignments: []*api.Assignment{assignment(p, "a", refusing("other", "Deny")), {Policy: "b", Body: []byte("damaged")}}}
	awaitError := func(text string) {
		p.eventually(func(c *assert.CollectT) { assert.Contains(c, p.server.report().Error, text) })
	}
	p.save(unusable)
	awaitError(`compile policy "b"`)
	assert.ErrorContains(p, p.server.Ready(), `compile policy "b"`)
	assert.Equal(p, http.StatusServiceUnavailable, p.post(names.PathAll, strings.NewReader(reviewOf("a", nil))).code)

	good := &api.SavedState{Assignments: []*api.Assignment{assignment(p, "a", refusing("denied", "Deny"))}}
	p.serve(good)
	p.save(unusable)
	awaitError(`compile policy "b"`)
	for _, name := range []string{names.StateSecret, names.ServingSecret} {
		require.NoError(p, p.store.Client.CoreV1().Secrets(p.store.Namespace).Delete(p.Context(), name, metav1.DeleteOptions{}))
	}
	awaitError("no saved state")
	awaitError(names.ServingSecret)
	p.client.CloseIdleConnections()
	assert.NoError(p, p.server.Ready())
	assert.Equal(p, good.Digest, p.server.report().Digest)
	assert.False(p, p.allows("denied"))
	assert.True(p, p.allows("other"), "half of a state was applied")
}

func onlyChangesAreCompiled(p *pod) {
	kept := assignment(p, "a", refusing("denied", "Deny"))
	p.servePolicies(kept, assignment(p, "b", refusing("before", "Deny")))
	before := p.server.snapshot.Load()
	p.servePolicies(kept, assignment(p, "b", refusing("after", "Deny")))
	assert.Same(p, before.revisions[0], p.server.snapshot.Load().revisions[0])
	assert.Equal(p, []bool{false, true, false}, []bool{p.allows("denied"), p.allows("before"), p.allows("after")})
}

func breakGlassEnds(p *pod) {
	saved := &api.SavedState{Assignments: []*api.Assignment{assignment(p, "a", refusing("denied", "Deny"))}}
	saved.BreakGlass = &api.BreakGlass{Until: timestamppb.New(time.Now().Add(time.Hour))}
	p.serve(saved)
	assert.True(p, p.allows("denied"))
	assert.False(p, p.review(names.PathProbe, reviewOf("probe", nil)).Allowed)

	saved.BreakGlass.Until = timestamppb.New(time.Now().Add(300 * time.Millisecond))
	p.serve(saved)
	p.eventually(func(c *assert.CollectT) { assert.False(c, p.allows("denied")) })
}

func probeIsAnswered(p *pod) {
	saved, pair := &api.SavedState{}, certs.NewCA(p).Client("api")
	p.serve(saved)
	p.client.Transport = &http.Transport{TLSClientConfig: pair.Caller()}
	response := p.review(names.PathProbe, reviewOf("probe", map[string]any{
		"object": map[string]any{"metadata": map[string]any{"labels": map[string]any{names.ProbeLabel: "nonce"}}},
	}))
	require.False(p, response.Allowed)
	got := &api.ProbeAnswer{}
	require.NoError(p, protojson.Unmarshal([]byte(response.Result.Message), got))
	assert.Equal(p, []string{"nonce", saved.Digest, "pod"}, []string{got.Nonce, got.Digest, got.Pod})
	assert.Equal(p, pair.Certificate.Certificate, got.Handshake.Certificates)
}

func violationsAreRecorded(p *pod) {
	shadow := assignment(p, "a", refusing("allowed", "Deny"))
	shadow.RevisionId, shadow.Shadow = "a-2", true
	p.servePolicies(assignment(p, "a", refusing("denied", "Deny"), rail("again", "Deny", `expression: "request.name != 'denied'"`),
		refusing("warned", "Warn"), refusing("audited", "Audit")), shadow)
	scrape := func() []string {
		page := httptest.NewRecorder()
		promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return strings.Split(page.Body.String(), "\n")
	}
	assert.Contains(p, scrape(), `hookfleet_agent_policy_requests_total{policy="a",result="denied"} 0`)
	for _, name := range []string{"denied", "warned", "audited", "allowed"} {
		assert.Equal(p, name != "denied", p.allows(name), name)
	}
	assert.Subset(p, scrape(), []string{
		`hookfleet_agent_policy_requests_total{policy="a",result="denied"} 1`,
		`hookfleet_agent_policy_requests_total{policy="a",result="reviewed"} 4`,
		`hookfleet_agent_reviews_total{hook="all",verdict="allow"} 2`,
		`hookfleet_agent_review_duration_seconds_count{hook="all"} 4`,
	})

	p.servePolicies()
	report := p.server.report()
	assert.True(p, proto.Equal(&api.Activity{Counts: []*api.RevisionCounts{
		{Policy: "a", RevisionId: "a-1", Reviewed: 4, Denied: 1, Warned: 1, Audited: 1},
		{Policy: "a", RevisionId: "a-2", Shadow: true, Reviewed: 4, Denied: 1},
	}}, &api.Activity{Counts: report.Activity.Counts}), "withdrawn revisions stay until sync has seen them: %v", report.Activity.Counts)
	assert.EqualValues(p, 5, report.LastRecord)

	p.eventually(func(c *assert.CollectT) { assert.Equal(c, 5, strings.Count(p.log.String(), "\n")) })
	var line map[string]any
	require.NoError(p, json.NewDecoder(strings.NewReader(p.log.String())).Decode(&line))
	delete(line, "time")
	assert.Equal(p, map[string]any{
		"level": "INFO", "msg": "violation", "action": "Deny", "policy": "a", "revision": 1.0, "rule": "denied", "user": "dev", "operation": "CREATE",
		"kind": "ConfigMap", "namespace": "default", "name": "denied", "message": `say "no" to denied`, "shadow": false, "dryRun": false, "error": false,
	}, line)

	p.server.activity.talliesFor(nil, time.Now().Add(2*keepTallies))
	assert.Empty(p, p.server.report().Activity.Counts)
}

func twoHooksCountOnce(p *pod) {
	p.servePolicies(assignment(p, "both", refusing("denied", "Deny"), refusing("warned", "Warn")), assignment(p, "open", refusing("other", "Warn")))
	for _, path := range []string{names.PathOpen, names.PathClosed} {
		p.review(path, reviewOf("warned", nil))
	}
	counts := p.server.report().Activity.Counts
	require.Len(p, counts, 2)
	assert.Equal(p, []uint64{1, 1, 1}, []uint64{counts[0].Reviewed, counts[0].Warned, counts[1].Reviewed})
}

// Over HTTP/2 those that wait share a connection with the small ones.
func largeReviewsWait(p *pod) {
	p.servePolicies(assignment(p, "a", refusing("denied", "Deny")))
	p.client.Transport = &http.Transport{TLSClientConfig: certs.Pair{}.Caller(), ForceAttemptHTTP2: true}
	require.False(p, p.allows("denied"))
	require.True(p, p.server.receiver.held.TryAcquire(maxHeldBytes))
	const waiting = 20
	large, answers := reviewOf("denied", nil)+strings.Repeat(" ", largeReviewBytes), make(chan answer, waiting)
	begun := make(chan struct{}, waiting)
	trace := httptrace.WithClientTrace(p.Context(), &httptrace.ClientTrace{WroteHeaders: func() { begun <- struct{}{} }})
	for range waiting {
		go func() { answers <- p.postWith(trace, names.PathAll, strings.NewReader(large)) }()
		<-begun
	}
	assert.True(p, p.allows("small"))
	assert.Empty(p, answers)
	p.server.receiver.held.Release(maxHeldBytes)
	for range waiting {
		assert.Contains(p, (<-answers).body, `"allowed":false`)
	}
}

func recordsAreBounded(p *pod) {
	rails := make([]string, 50)
	for i := range rails {
		rails[i] = rail(fmt.Sprint("rule-", i), "Deny", `expression: "false", messageExpression: "request.name"`)
	}
	p.servePolicies(assignment(p, "a", rails...))
	// Nothing can be logged meanwhile, and replies must not wait for it.
	p.log.Lock()
	const requests = 3 * maxQueuedRecords / 50
	for range requests {
		require.False(p, p.allows(strings.Repeat("é", 1000)))
	}
	p.log.Unlock()

	report := p.server.report()
	assert.EqualValues(p, requests, report.Activity.Counts[0].Denied)
	assert.EqualValues(p, 50*requests, report.LastRecord)
	require.Len(p, report.Activity.Denials, keptRecords)
	assert.Equal(p, "rule-49", report.Activity.Denials[keptRecords-1].Rule)
	encoded, err := proto.Marshal(report)
	require.NoError(p, err)
	assert.Less(p, len(encoded), 200<<10)

	dropped := int(p.server.activity.log.dropped.Load())
	assert.Positive(p, dropped)
	p.eventually(func(c *assert.CollectT) { assert.Equal(c, 50*requests, dropped+strings.Count(p.log.String(), "\n")) })
}

func secretsAreNotRecorded(p *pod) {
	p.servePolicies(assignment(p, "a", rail("quote", "Deny", `expression: "false", messageExpression: "string(object.data.key)"`)))
	response := p.review(names.PathAll, reviewOf("a", map[string]any{"resource": map[string]any{"version": "v1", "resource": "secrets"}}))
	assert.Contains(p, response.Result.Message, `rule "quote": (hidden)`)
	p.eventually(func(c *assert.CollectT) { assert.Contains(c, p.log.String(), "the object is a Secret") })
	assert.NotContains(p, response.Result.Message+p.log.String()+p.server.report().String(), "private")
}

func stoppingFinishesRequests(p *pod) {
	p.servePolicies(assignment(p, "a", refusing("denied", "Deny")))
	body := reviewOf("denied", nil)
	conn := p.begin(len(body), "Expect: 100-continue\r\n")
	_, err := conn.Read(make([]byte, 100))
	require.NoError(p, err)
	p.stop()
	p.eventually(func(c *assert.CollectT) { assert.ErrorContains(c, p.server.Ready(), "shutting down") })

	_, err = io.WriteString(conn, body)
	require.NoError(p, err)
	assert.Contains(p, readAll(p, conn), `"allowed":false`)
	<-p.stopped
	assert.Contains(p, p.log.String(), `"rule":"denied"`)
}

// The reply is written by hand, so it is held to what encoding/json makes of the same text.
func FuzzReply(f *testing.F) {
	f.Add("uid", "plain")
	f.Add(`"}}\`, "line\nbreak \x00 \xff é <\u2028")
	f.Fuzz(func(t *testing.T, uid, text string) {
		answer := reply{message: text, reason: "Invalid", code: 422, warnings: []string{text}, auditAnnotations: map[string]string{"key": text}}
		var got admissionv1.AdmissionReview
		require.NoError(t, json.Unmarshal(answer.appendTo(nil, &engine.Request{APIVersion: "admission.k8s.io/v1", UID: uid}), &got))
		uid, text = string([]rune(uid)), string([]rune(text))
		assert.EqualValues(t, uid, got.Response.UID)
		assert.False(t, got.Response.Allowed)
		assert.Equal(t, []string{text, text, text}, []string{got.Response.Result.Message, got.Response.Warnings[0], got.Response.AuditAnnotations["key"]})
	})
}
