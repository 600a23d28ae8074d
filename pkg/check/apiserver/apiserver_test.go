package apiserver_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/test/kube"
)

func TestAgainstRealAPIServer(t *testing.T) {
	cluster := kube.StartForTest(t, kube.Options{})
	// Test clusters leave this plugin out, and real ones run it.
	cluster.APIServer.Args = slices.DeleteFunc(cluster.APIServer.Args, func(flag string) bool { return flag == "--disable-admission-plugins=ServiceAccount" })
	require.NoError(t, cluster.Restart(t.Context()))

	t.Run("resources", func(t *testing.T) {
		_, lists, err := kube.Client(cluster.Admin).Discovery().ServerGroupsAndResources()
		require.NoError(t, err)
		require.NotEmpty(t, lists)
		for _, list := range lists {
			for _, served := range list.APIResources {
				if !strings.Contains(served.Name, "/") {
					kind := schema.FromAPIVersionAndKind(list.GroupVersion, served.Kind)
					got, known := apiserver.BuiltInResource(kind)
					assert.True(t, known, kind)
					assert.Equal(t, apiserver.Resource{GroupVersionResource: kind.GroupVersion().WithResource(served.Name), Namespaced: served.Namespaced}, got)
				}
			}
		}
	})

	t.Run("defaults", func(t *testing.T) {
		documents, problems := manifest.Read([]string{"testdata/objects.yaml"}, manifest.Options{})
		require.NoError(t, problems.Err())
		definitions, client := apiserver.Definitions{}, dynamic.NewForConfigOrDie(cluster.Admin)
		latest := recordAdmission(t, cluster)
		for _, d := range documents {
			var sent *unstructured.Unstructured
			require.NoError(t, json.Unmarshal(d.Root.JSON(), &sent))
			ours, problems := definitions.Decode(d, apiserver.Options{Create: true, Now: time.Now()})
			require.NoError(t, problems.Err())
			require.NoError(t, definitions.Add(ours))
			sent.SetNamespace(ours.Namespace)

			require.EventuallyWithT(t, func(c *assert.CollectT) { // A new CRD takes a moment to be served.
				_, err := client.Resource(ours.Resource.GroupVersionResource).Namespace(ours.Namespace).Create(t.Context(), sent, metav1.CreateOptions{})
				assert.NoError(c, err)
			}, time.Minute, 20*time.Millisecond, d.Place())
			if diff := cmp.Diff(predictable(t, latest.Load().Object.Raw), predictable(t, ours.JSON)); diff != "" {
				t.Errorf("%s %s (-API server +ours):\n%s", d.Kind, d.Name(), diff)
			}
		}
	})
}

// recordAdmission registers a webhook that keeps the administrator's latest request. Comparing with stored objects
// would not do, since reading one applies defaults again.
func recordAdmission(t *testing.T, cluster *kube.Cluster) *atomic.Pointer[admissionv1.AdmissionRequest] {
	latest := &atomic.Pointer[admissionv1.AdmissionRequest]{}
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, r admission.Request) admission.Response {
		if r.UserInfo.Username != user.APIServerUser {
			latest.Store(&r.AdmissionRequest)
		}
		return admission.Allowed("")
	})})
	t.Cleanup(server.Close)

	client, all := kube.Client(cluster.Admin), []string{"*"}
	_, err := client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "record"},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "record.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone), TimeoutSeconds: new(int32(30)),
			ClientConfig: registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: all, APIVersions: all, Resources: all},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		probe := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
		_, err := client.CoreV1().Namespaces().Create(t.Context(), probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err == nil && latest.Load() != nil
	}, time.Minute, 20*time.Millisecond)
	return latest
}

var madeUp = regexp.MustCompile(`kube-api-access-\w+|[0-9a-f-]{36}"|\d+-\d+-\d+T[\d:]+Z`)

// predictable removes what only a cluster can know.
func predictable(t *testing.T, text []byte) map[string]any {
	var object map[string]any
	require.NoError(t, json.Unmarshal(madeUp.ReplaceAllFunc(text, func(match []byte) []byte {
		return match[len(strings.TrimSuffix(string(match), `"`)):]
	}), &object))
	unstructured.RemoveNestedField(object, "metadata", "managedFields")
	unstructured.RemoveNestedField(object, "metadata", "resourceVersion")
	if spec, _ := object["spec"].(map[string]any); object["kind"] == "Service" {
		delete(spec, "ipFamilies")
		delete(spec, "ipFamilyPolicy")
		if spec["clusterIP"] != "None" {
			delete(spec, "clusterIP")
			delete(spec, "clusterIPs")
		}
		ports, _ := spec["ports"].([]any)
		for _, port := range ports {
			delete(port.(map[string]any), "nodePort")
		}
	}
	return object
}

func decode(t *testing.T, text string, opts apiserver.Options) (*apiserver.Object, error) {
	documents, problems := manifest.Parse("in.yaml", []byte(text), manifest.Options{})
	require.NoError(t, problems.Err())
	object, problems := apiserver.Definitions{}.Decode(documents[0], opts)
	return object, problems.Err()
}

func TestRefusesWhatKubectlWould(t *testing.T) {
	for text, want := range map[string]string{
		"{apiVersion: apps/v1, kind: Deploymnet}":                                `kind: Kubernetes does not serve Deploymnet in apps/v1; did you mean "Deployment"?`,
		"{apiVersion: extensions/v1beta1, kind: Deployment}":                     `apiVersion: Kubernetes does not serve Deployment in extensions/v1beta1; use apps/v1`,
		"{apiVersion: a/b/c, kind: Pod}":                                         `apiVersion: must be GROUP/VERSION or v1, not "a/b/c"`,
		"{apiVersion: v1, kind: Pod, metadata: {labels: {version: 1.10}}}":       `metadata.labels.version: must be text, but unquoted 1.10 is a number; write "1.10"`,
		"{apiVersion: example.com/v1, kind: A, metadata: {labels: {debug: on}}}": `metadata.labels.debug: must be text, but unquoted on is true or false; write "on"`,
		"{apiVersion: v1, kind: Pod, spec: {hostnetwork: true}}":                 `spec.hostnetwork: unknown field; did you mean "hostNetwork"?`,
		"{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 1.5}}":         `spec.replicas: must be a whole number that fits int32, not 1.5`,
		"{apiVersion: v1, kind: Secret, data: {key: hunter2!}}":                  `data.key: must be base64 text`,
	} {
		_, err := decode(t, text, apiserver.Options{})
		assert.EqualError(t, err, "in.yaml:1: "+want)
	}
}

func TestDropsUnknownFieldsOnRequest(t *testing.T) {
	object, err := decode(t, "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}, future: 1}", apiserver.Options{DropUnknownFields: true, Namespace: "team-a"})
	require.NoError(t, err)
	assert.JSONEq(t, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a-xxxxx","generateName":"a-","namespace":"team-a"}}`, string(object.JSON))
}

func TestGuessesResourcesWithoutDefinitions(t *testing.T) {
	for kind, want := range map[string]string{"Gateway": "default/gateways", "ClusterIssuer": "/clusterissuers", "Sandbox": "default/sandboxes", "Proxy": "default/proxies"} {
		object, err := decode(t, "{apiVersion: example.com/v1, kind: "+kind+"}", apiserver.Options{})
		require.NoError(t, err)
		assert.True(t, object.Guessed)
		assert.Equal(t, want, object.Namespace+"/"+object.Resource.Resource)
	}
}
