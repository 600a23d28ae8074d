package engine

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"
)

func reviewOf(request string) []byte {
	return []byte(`{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1", "operation": "CREATE",
		"resource": {"version": "v1", "resource": "pods"}, "namespace": "shop", ` + request + `}}`)
}

func TestMalformedReviewsAreRefused(t *testing.T) {
	for body, want := range map[string]string{
		``:   "invalid JSON at byte 0: the text ends early",
		`[]`: "expected kind AdmissionReview of admission.k8s.io/v1 or admission.k8s.io/v1beta1",
		`{"apiVersion": "admission.k8s.io/v1beta1", "kind": "AdmissionReview"}`: "request is missing",
		string(reviewOf(`"object": []`)):                                        "request.object has the wrong type",
		string(reviewOf(`"namespace": 1`)):                                      "request.namespace has the wrong type",
		string(reviewOf(`"resource": null`)):                                    "request.resource needs a version and a resource",
		string(reviewOf(`"operation": "create"`)):                               "request.operation must be CREATE, UPDATE, DELETE or CONNECT",
		strings.Repeat(" ", MaxReviewBytes+1):                                   "larger than the limit of 7 MiB",
	} {
		_, err := ParseReview([]byte(body))
		assert.ErrorContains(t, err, want)
	}
}

func TestTheLastOfTwoKeysIsJudged(t *testing.T) {
	set := validateSet(t, `validations: [{expression: "!object.spec.hostPID"}]`)
	request, err := ParseReview(reviewOf(`"object": {"spec": {"hostPID": false, "hostPID": true}}`))
	require.NoError(t, err)
	result := set.Review(t.Context(), request, AllHooks)
	assert.Equal(t, Denied, result.Verdict())
}

func TestAReleasedRequestLeavesNothingBehind(t *testing.T) {
	set := validateSet(t, `variables: [{name: image, expression: object.image.lowerAscii()}], validations: [{expression: "variables.image == 'good'"}]`)
	for i := range 10 {
		image, want := []string{"GOOD", "EVIL"}[i%2], []Verdict{Allowed, Denied}[i%2]
		request, err := ParseReview(reviewOf(`"userInfo": {"groups": ["` + image + `"]}, "object": {"image": "` + image + `"}`))
		require.NoError(t, err)
		result := set.Review(t.Context(), request, AllHooks)
		assert.Equal(t, want, result.Verdict())
		assert.Equal(t, []string{image}, request.Groups)
		assert.Equal(t, []int{0}, result.Matched)
		request.Release()
	}
}

// FuzzParseReview holds the decoder to the typed one, and has every kind of rule judge what it accepts.
func FuzzParseReview(f *testing.F) {
	compiled, errs := Compile(railSource(f, `guardRails: [{name: a, protect: {namespaces: [shop]}}, {name: b, destinations: {}},
		{name: c, podSecurity: {level: restricted}}, {name: d, validate: {`+onPods+`, validations: [{expression: "object.spec.containers.all(c, c.image != 'a')"}]}}]`))
	require.Empty(f, errs)
	set := NewSet([]Member{{Policy: compiled}}, Options{})
	for _, operation := range []string{"CREATE", "UPDATE", "DELETE", "CONNECT"} {
		for _, objects := range []string{`"object": POD, "oldObject": null`, `"oldObject": POD`, `"object": POD, "oldObject": POD`, `"object": null`} {
			pod := `{"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "image": "a"}]}}`
			f.Add(reviewOf(`"operation": "` + operation + `", "userInfo": {"username": "dev", "groups": ["a"]}, ` + strings.ReplaceAll(objects, "POD", pod)))
		}
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		got, err := ParseReview(body)
		if err != nil {
			return
		}
		defer got.Release()
		result := set.Review(t.Context(), got, AllHooks)
		require.Equal(t, result.Verdict() == Denied, result.Message() != "")

		// The typed decoder merges objects with one key, where Kubernetes' CEL sees the last.
		var typed admissionv1.AdmissionReview
		if repeated, err := strictjson.UnmarshalStrict(body, &typed, strictjson.DisallowDuplicateFields); err != nil || len(repeated) > 0 {
			return
		}
		want := typed.Request
		require.Equal(t,
			[]any{string(want.UID), want.Operation, want.Kind, want.Resource, want.SubResource, want.Namespace, want.Name, want.UserInfo.Username, len(want.UserInfo.Groups)},
			[]any{got.UID, got.Operation, got.Kind, got.Resource, got.SubResource, got.Namespace, got.Name, got.Username, len(got.Groups)})
		var object any
		if want.Object.Raw != nil {
			require.NoError(t, json.Unmarshal(want.Object.Raw, &object))
		}
		require.Equal(t, object, got.Object.Interface())
	})
}
