package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/engine/document"
)

// MaxReviewBytes holds an object and its old self, each as large as the API server accepts.
const MaxReviewBytes = 7 << 20

const (
	reviewV1      = "admission.k8s.io/v1"
	reviewV1beta1 = "admission.k8s.io/v1beta1"
)

// Request is the request of an AdmissionReview, for one goroutine at a time. Its strings stay valid after Release,
// but each holds the whole review in memory: clone those that are kept.
type Request struct {
	// APIVersion is the review's own, which the reply must repeat.
	APIVersion string
	UID        string
	Operation  admissionv1.Operation

	// Kind and Resource describe Object. The API server may have converted it from RequestResource.
	Kind            metav1.GroupVersionKind
	Resource        metav1.GroupVersionResource
	RequestResource metav1.GroupVersionResource
	SubResource     string
	// Namespace is, as in Kubernetes, the object's own name when the object is a Namespace.
	Namespace string
	Name      string

	Username string
	Groups   []string
	DryRun   bool

	// Object and OldObject are nil where the review has null.
	Object, OldObject *document.Value

	fields     *document.Value
	parser     document.Parser
	evaluation evaluation
}

var requests = sync.Pool{New: func() any { return new(Request) }}

// ParseReview reads an AdmissionReview of v1 or v1beta1. It keeps no reference to body.
func ParseReview(body []byte) (*Request, error) {
	if len(body) > MaxReviewBytes {
		return nil, fmt.Errorf("the AdmissionReview is larger than the limit of %d MiB", MaxReviewBytes>>20)
	}
	r := requests.Get().(*Request)
	if err := r.parse(string(body)); err != nil {
		r.Release()
		return nil, fmt.Errorf("read AdmissionReview: %w", err)
	}
	return r, nil
}

// NewRequest makes a Request for an object that no API server sent. Object.Raw and OldObject.Raw hold JSON.
func NewRequest(request *admissionv1.AdmissionRequest) (*Request, error) {
	body, err := json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: reviewV1, Kind: "AdmissionReview"},
		Request:  request,
	})
	if err != nil {
		return nil, fmt.Errorf("encode AdmissionReview: %w", err)
	}
	return ParseReview(body)
}

// Release gives the request's memory to a later one. Object, OldObject, Groups and Result.Matched end with it.
func (r *Request) Release() {
	r.parser.Reset()
	r.evaluation.reset()
	*r = Request{parser: r.parser, Groups: r.Groups[:0], evaluation: r.evaluation}
	requests.Put(r)
}

// ObjectName is the name to show for the object, which has only a prefix while the API server is to name it.
func (r *Request) ObjectName() string {
	if r.Name != "" {
		return r.Name
	}
	metadata := r.Object.Get("metadata")
	if name := metadata.Get("name").Text(); name != "" {
		return name
	}
	return metadata.Get("generateName").Text()
}

func (r *Request) parse(text string) error {
	review, err := r.parser.Parse(text)
	if err != nil {
		return err
	}
	r.APIVersion, r.fields = review.Get("apiVersion").Text(), review.Get("request")
	if review.Get("kind").Text() != "AdmissionReview" || r.APIVersion != reviewV1 && r.APIVersion != reviewV1beta1 {
		return fmt.Errorf("expected kind AdmissionReview of %s or %s", reviewV1, reviewV1beta1)
	}
	if r.fields.Kind() != document.Object {
		return errors.New("request is missing")
	}
	for _, member := range r.fields.All {
		if want, known := r.read(member); known && member.Kind() != want && member.Kind() != document.Null {
			return fmt.Errorf("request.%s has the wrong type", member.Key())
		}
	}
	if r.RequestResource.Resource == "" {
		r.RequestResource = r.Resource
	}
	// Without these no rule would match, and the request would pass unjudged.
	if r.Resource.Resource == "" || r.Resource.Version == "" {
		return errors.New("request.resource needs a version and a resource")
	}
	switch r.Operation {
	case admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect:
		return nil
	}
	return errors.New("request.operation must be CREATE, UPDATE, DELETE or CONNECT")
}

// read takes one member of the request, and returns the kind that it should have been.
func (r *Request) read(member *document.Value) (want document.Kind, known bool) {
	want = document.Object
	switch member.Key() {
	case "uid":
		r.UID, want = member.Text(), document.String
	case "operation":
		r.Operation, want = admissionv1.Operation(member.Text()), document.String
	case "subResource":
		r.SubResource, want = member.Text(), document.String
	case "namespace":
		r.Namespace, want = member.Text(), document.String
	case "name":
		r.Name, want = member.Text(), document.String
	case "dryRun":
		r.DryRun, want = member.IsTrue(), document.Bool
	case "kind":
		r.Kind = metav1.GroupVersionKind{
			Group: member.Get("group").Text(), Version: member.Get("version").Text(), Kind: member.Get("kind").Text(),
		}
	case "resource":
		r.Resource = readResource(member)
	case "requestResource":
		r.RequestResource = readResource(member)
	case "userInfo":
		r.Username = member.Get("username").Text()
		for _, group := range member.Get("groups").All {
			r.Groups = append(r.Groups, group.Text())
		}
	case "object":
		r.Object = objectOrNil(member)
	case "oldObject":
		r.OldObject = objectOrNil(member)
	default:
		return want, false
	}
	return want, true
}

func readResource(v *document.Value) metav1.GroupVersionResource {
	return metav1.GroupVersionResource{
		Group: v.Get("group").Text(), Version: v.Get("version").Text(), Resource: v.Get("resource").Text(),
	}
}

func objectOrNil(v *document.Value) *document.Value {
	if v.Kind() != document.Object {
		return nil
	}
	return v
}

// converted reports whether the object is in another version than the caller sent.
func (r *Request) converted() bool { return r.Resource != r.RequestResource }

// isNamespace reports whether the request is about a Namespace object.
func (r *Request) isNamespace() bool {
	return r.Resource.Resource == "namespaces" && r.Resource.Group == ""
}
