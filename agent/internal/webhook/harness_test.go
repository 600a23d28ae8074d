package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/test/certs"
	"hookfleet.dev/hookfleet/test/kube"
	"hookfleet.dev/hookfleet/test/process"
)

const patience = time.Minute

// pod is a running server with a namespace of its own, in which the test plays the sync role.
type pod struct {
	*testing.T
	server  *Server
	store   state.Store
	metrics *prometheus.Registry
	log     lockedBuffer
	client  *http.Client
	address string
	stop    context.CancelFunc
	stopped chan struct{}
	version string
}

type lockedBuffer struct {
	sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(text []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.buffer.Write(text)
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.buffer.String()
}

func startPod(t *testing.T, cluster *kube.Cluster) *pod {
	client := kube.Client(cluster.Admin)
	namespace, err := client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "a-"}}, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = client.CoreV1().Secrets(namespace.Name).Create(t.Context(),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: names.ServingSecret}, Data: certs.NewCA(t).Server("127.0.0.1").Files()}, metav1.CreateOptions{})
	require.NoError(t, err)

	p := &pod{T: t, store: state.Store{Client: client, Namespace: namespace.Name}, metrics: prometheus.NewPedanticRegistry(), stopped: make(chan struct{})}
	p.client = &http.Client{Transport: &http.Transport{TLSClientConfig: certs.Pair{}.Caller()}}
	require.NoError(t, process.Reserve(&p.address))
	p.server, err = New(Options{
		Store: p.store, Process: state.Process{Name: "pod"}, Compiler: &state.Compiler{}, Config: cluster.Admin,
		Listen: p.address, Metrics: p.metrics, DenialLog: &p.log,
	})
	require.NoError(t, err)
	var ctx context.Context
	ctx, p.stop = context.WithCancel(t.Context())
	go func() {
		defer close(p.stopped)
		assert.NoError(t, p.server.Run(ctx))
	}()
	t.Cleanup(func() {
		p.client.CloseIdleConnections()
		<-p.stopped
	})
	p.eventually(func(c *assert.CollectT) { assert.NotEmpty(c, p.server.report().Certificate) })
	return p
}

func (p *pod) eventually(check func(*assert.CollectT)) {
	p.Helper()
	require.EventuallyWithT(p, check, patience, 5*time.Millisecond)
}

// assignment compiles guard rails, given in YAML's flow style.
func assignment(t testing.TB, name string, rails ...string) *api.Assignment {
	text := "apiVersion: hookfleet.dev/v1\nkind: FleetPolicy\nmetadata: {name: " + name + "}\nspec: {clusters: {all: true}, guardRails: [" + strings.Join(rails, ", ") + "]}"
	policies, err := policy.Parse(name+".yaml", []byte(text), policy.LoadOptions{})
	require.NoError(t, err)
	body, err := policy.Encode(policies[0])
	require.NoError(t, err)
	return &api.Assignment{Policy: name, RevisionId: name + "-1", RevisionNumber: 1, Body: body}
}

// rail is a guard rail on every operation on ConfigMaps and Secrets.
func rail(name, action, validation string) string {
	return `{name: ` + name + `, action: ` + action + `, validate: {validations: [{` + validation + `}], matchConstraints: {resourceRules:
    [{apiGroups: [""], apiVersions: [v1], operations: ["*"], resources: [configmaps, secrets]}]}}}`
}

// refusing is a guard rail that objects to requests for one name.
func refusing(name, action string) string {
	return rail(name, action, `expression: "request.name != '`+name+`'", message: "say \"no\" to `+name+`"`)
}

func (p *pod) save(saved *api.SavedState) {
	var err error
	p.version, err = p.store.Save(p.Context(), saved, p.version)
	require.NoError(p, err)
}

func (p *pod) serve(saved *api.SavedState) {
	p.Helper()
	p.save(saved)
	p.eventually(func(c *assert.CollectT) {
		report := p.server.report()
		assert.Equal(c, saved.Digest, report.Digest)
		assert.Empty(c, report.Error)
	})
}

func (p *pod) servePolicies(assignments ...*api.Assignment) {
	p.Helper()
	p.serve(&api.SavedState{Assignments: assignments})
}

// reviewOf returns a review of a ConfigMap's creation, with some of the request's fields replaced.
func reviewOf(name string, replace map[string]any) string {
	request := map[string]any{
		"uid": "uid-" + name, "operation": "CREATE", "namespace": "default", "name": name, "userInfo": map[string]any{"username": "dev"},
		"kind":     map[string]any{"version": "v1", "kind": "ConfigMap"},
		"resource": map[string]any{"version": "v1", "resource": "configmaps"},
		"object":   map[string]any{"metadata": map[string]any{"name": name}, "data": map[string]any{"key": "private"}},
	}
	for field, value := range replace {
		request[field] = value
	}
	text, _ := json.Marshal(map[string]any{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
	return string(text)
}

// answer is an HTTP response that has been read.
type answer struct {
	code        int
	proto, body string
}

func (p *pod) post(path string, body io.Reader) answer { return p.postWith(p.Context(), path, body) }

// postWith returns a failure as an answer without a code, so that any goroutine may call it.
func (p *pod) postWith(ctx context.Context, path string, body io.Reader) answer {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+p.address+path, body)
	if err != nil {
		return answer{body: err.Error()}
	}
	response, err := p.client.Do(request)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	assert.NoError(p, err)
	return answer{response.StatusCode, response.Proto, string(text)}
}

func (p *pod) review(path, body string) *admissionv1.AdmissionResponse {
	p.Helper()
	got := p.post(path, strings.NewReader(body))
	require.Equal(p, http.StatusOK, got.code, got.body)
	var review admissionv1.AdmissionReview
	require.NoError(p, json.Unmarshal([]byte(got.body), &review))
	require.Contains(p, body, `"apiVersion":"`+review.APIVersion+`"`)
	require.Equal(p, "AdmissionReview", review.Kind)
	return review.Response
}

func (p *pod) allows(name string) bool {
	p.Helper()
	return p.review(names.PathAll, reviewOf(name, nil)).Allowed
}
