package main

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/test/kube"
)

var (
	seed  = flag.Uint64("seed", 1, "seed of the generated policies and objects")
	cases = flag.Int("cases", 150, "how many policies each generated test makes")
)

const (
	policiesPath = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
	bindingsPath = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
)

// fields is a JSON object.
type fields = map[string]any

func TestEngineAgreesWithTheAPIServer(t *testing.T) {
	server := prepare(t, kube.StartForTest(t, kube.Options{}))
	t.Run("on which policies are valid", func(t *testing.T) { compareValidity(t, server) })
	t.Run("on expressions and parameters", func(t *testing.T) { compareExpressions(t, server) })
	t.Run("on which requests match", func(t *testing.T) { compareMatching(t, server) })
}

// apiServer evaluates policies natively. A mutating webhook, which runs before them, keeps each request's review.
type apiServer struct {
	engine.Offline
	host   string
	http   *http.Client
	client kubernetes.Interface
	review atomic.Pointer[[]byte]
	marks  int
}

// namespaces hold the objects, under these labels.
var namespaces = map[string]fields{"red": {"team": "a", "tier": "web"}, "blue": {"team": "b"}, "plain": {}}

const widgetDefinition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: &any {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
  - {name: v2, served: true, storage: false, subresources: {status: {}}, schema: *any}
  - {name: v3, served: true, storage: false, subresources: {status: {}}, schema: *any}
`

const recorder = `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: recorder}
webhooks:
- name: recorder.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  timeoutSeconds: 30
  rules: [{apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}]
  matchConditions: [{name: generated, expression: "request.userInfo.username.startsWith('user-')"}]
  clientConfig: {url: %q, caBundle: %s}
`

func prepare(t *testing.T, cluster *kube.Cluster) *apiServer {
	client, err := rest.HTTPClientFor(cluster.Admin)
	require.NoError(t, err)
	s := &apiServer{host: cluster.Admin.Host, http: client, client: kube.Client(cluster.Admin)}

	hook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var review struct{ Request struct{ UID string } }
		_ = json.Unmarshal(body, &review)
		s.review.Store(&body)
		fmt.Fprintf(w, `{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":%q,"allowed":true}}`, review.Request.UID)
	}))
	t.Cleanup(hook.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hook.Certificate().Raw})
	s.create(t, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", fromYAML(t, fmt.Sprintf(recorder, hook.URL, toJSON(t, authority))))
	s.create(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fromYAML(t, widgetDefinition))
	for name, labels := range namespaces {
		s.create(t, "/api/v1/namespaces", fields{"metadata": fields{"name": name, "labels": labels}})
	}
	await(t, "widgets and the recorder", func() bool {
		widget := fields{"apiVersion": "example.com/v2", "kind": "Widget", "metadata": fields{"name": "first"}}
		answer := s.call(t, "user-0", http.MethodPost, "/apis/example.com/v2/namespaces/red/widgets?dryRun=All", widget)
		return answer.code == http.StatusCreated && answer.review != nil
	})
	return s
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !condition(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func toJSON(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func fromYAML(t *testing.T, text string) (object fields) {
	require.NoError(t, yaml.Unmarshal([]byte(text), &object), text)
	return object
}

// answer is how the API server ended a request.
type answer struct {
	code     int
	status   metav1.Status
	warnings []string
	review   []byte
}

// call acts as the administrator if user is "". Any other user has every right.
func (s *apiServer) call(t *testing.T, user, method, path string, body any) answer {
	var content io.Reader
	if body != nil {
		content = strings.NewReader(toJSON(t, body))
	}
	request, err := http.NewRequestWithContext(t.Context(), method, s.host+path, content)
	require.NoError(t, err)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/json-patch+json")
	}
	if user != "" {
		request.Header.Set("Impersonate-User", user)
		request.Header.Set("Impersonate-Group", kube.AllRights)
	}
	s.review.Store(new([]byte))
	response, err := s.http.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)

	a := answer{code: response.StatusCode, review: *s.review.Load()}
	if a.code >= http.StatusBadRequest && bytes.HasPrefix(text, []byte("{")) {
		require.NoError(t, json.Unmarshal(text, &a.status))
	}
	warnings, errs := utilnet.ParseWarningHeaders(response.Header.Values("Warning"))
	require.Empty(t, errs)
	for _, warning := range warnings {
		a.warnings = append(a.warnings, warning.Text)
	}
	return a
}

func (s *apiServer) create(t *testing.T, path string, object fields) {
	t.Helper()
	answer := s.call(t, "", http.MethodPost, path, object)
	require.Equal(t, http.StatusCreated, answer.code, "%s: %s", toJSON(t, object), answer.status.Message)
}

func admissionObject(kind, name string, spec fields) fields {
	return fields{"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": fields{"name": name}, "spec": spec}
}

// native is a policy and its binding, which has the same name.
type native struct {
	name            string
	policy, binding fields
	params          []fields
}

func (n native) documents() (policy, binding fields) {
	n.binding["policyName"] = n.name
	return admissionObject("ValidatingAdmissionPolicy", n.name, n.policy), admissionObject("ValidatingAdmissionPolicyBinding", n.name, n.binding)
}

// install gives a policy to both sides, which must agree on whether it is valid. It returns nil if it is not.
func (s *apiServer) install(t *testing.T, n native, query string) *engine.Policy {
	t.Helper()
	policy, binding := n.documents()
	source := &api.Policy{Name: "test", Documents: []string{toJSON(t, policy), toJSON(t, binding)}}
	for _, params := range n.params {
		source.Documents = append(source.Documents, toJSON(t, params))
	}
	compiled, errs := engine.Compile(source)
	answer := s.call(t, "", http.MethodPost, policiesPath+query, policy)
	if answer.code == http.StatusCreated {
		answer = s.call(t, "", http.MethodPost, bindingsPath+query, binding)
	}
	require.Equal(t, answer.code == http.StatusCreated, len(errs) == 0,
		"%s\nAPI server: %s\nengine: %v", strings.Join(source.Documents[:2], "\n"), answer.status.Message, errs)
	return compiled
}

// settle waits until the policies installed so far are in force.
func (s *apiServer) settle(t *testing.T) {
	s.marks++
	name := fmt.Sprintf("mark-%d", s.marks)
	require.NotNil(t, s.install(t, native{name: name, binding: fields{"validationActions": []string{"Warn"}}, policy: fromYAML(t, `{
		matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [podtemplates]}]},
		validations: [{expression: "false"}]}`)}, ""))
	template := fromYAML(t, `{metadata: {name: mark}, template: {spec: {containers: [{name: app, image: example.com/app:1}]}}}`)
	await(t, "the policies", func() bool {
		answer := s.call(t, "", http.MethodPost, "/api/v1/namespaces/plain/podtemplates?dryRun=All", template)
		return strings.Contains(strings.Join(answer.warnings, ""), name)
	})
}

func (s *apiServer) judge(t *testing.T, a answer, policies ...*engine.Policy) engine.Result {
	require.NotEmpty(t, a.review, "the request did not reach admission: %d %s", a.code, a.status.Message)
	request, err := engine.ParseReview(a.review)
	require.NoError(t, err)
	var members []engine.Member
	for _, policy := range policies {
		members = append(members, engine.Member{Policy: policy})
	}
	return engine.NewSet(members, engine.Options{Cluster: s, Timeout: time.Minute}).Review(t.Context(), request, engine.AllHooks)
}

// Namespace implements engine.Cluster.
func (s *apiServer) Namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	return s.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
}

// Authorize implements engine.Cluster.
func (s *apiServer) Authorize(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	review, err := s.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			User: a.GetUser().GetName(), Groups: a.GetUser().GetGroups(),
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: a.GetVerb(), Group: a.GetAPIGroup(), Resource: a.GetResource(), Namespace: a.GetNamespace()},
		},
	}, metav1.CreateOptions{})
	if err != nil || !review.Status.Allowed {
		return authorizer.DecisionNoOpinion, "", err
	}
	return authorizer.DecisionAllow, review.Status.Reason, nil
}
