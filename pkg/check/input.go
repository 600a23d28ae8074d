package check

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// DefaultUser sends manifests unless another user is named. It is in no administrators' group.
const DefaultUser = "dev"

// Options describe the cluster that is imagined, and how manifests are sent to it.
type Options struct {
	User   string
	Groups []string
	// Namespace is for namespaced manifests that name none.
	Namespace string
	// ClusterLabels, unless nil, leave out the policies that do not choose such a cluster.
	ClusterLabels map[string]string
	// DropUnknownFields does that to a manifest's unknown fields, instead of refusing them.
	DropUnknownFields bool
	// Now decides which exceptions have expired.
	Now time.Time
	// Note is told what limits the answer.
	Note func(message string)
	// Progress is called now and then while objects are judged, by one goroutine at a time.
	Progress func(done, total int)
}

func (o Options) note(format string, args ...any) {
	if o.Note != nil {
		o.Note(fmt.Sprintf(format, args...))
	}
}

func (o Options) decoding(create bool) apiserver.Options {
	return apiserver.Options{Namespace: o.Namespace, Create: create, Now: o.Now, DropUnknownFields: o.DropUnknownFields}
}

// userInfo adds the groups that authentication would.
func (o Options) userInfo() authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: cmp.Or(o.User, DefaultUser), Groups: slices.Clone(o.Groups)}
	implied := []string{user.AllAuthenticated}
	if namespace, _, err := serviceaccount.SplitUsername(info.Username); err == nil {
		implied = append(serviceaccount.MakeGroupNames(namespace), implied...)
	} else if info.Username == user.Anonymous {
		implied = []string{user.AllUnauthenticated}
	}
	for _, group := range implied {
		if !slices.Contains(info.Groups, group) {
			info.Groups = append(info.Groups, group)
		}
	}
	return info
}

// input is one request to judge: a whole review, or objects to put into one.
type input struct {
	file string
	line int

	review []byte

	object, oldObject *apiserver.Object
	operation         admissionv1.Operation
	subresource       string
	user              authenticationv1.UserInfo

	// pending is a custom resource that waits for the definitions, which may come after it.
	pending *manifest.Document
}

func (in *input) problem(err error) manifest.Problem {
	return manifest.Problem{File: in.file, Line: in.line, Message: err.Error()}
}

func isReview(d *manifest.Document) bool {
	return d.Kind == "AdmissionReview" && strings.HasPrefix(d.APIVersion, admissionv1.GroupName+"/")
}

func (in *input) readReview(d *manifest.Document, opts Options) manifest.Problems {
	problems := d.Conform(d.Root, "", reflect.TypeFor[admissionv1.AdmissionReview](), manifest.Leniency{UnknownFields: opts.DropUnknownFields})
	in.review = d.Root.JSON()
	return problems
}

// readInputs returns a CREATE request for each manifest, and each review as it is.
func readInputs(paths []string, stdin io.Reader, opts Options) ([]*input, error) {
	sender := opts.userInfo()
	inputs, problems := manifest.Convert(paths, manifest.Options{Stdin: stdin, Note: opts.Note}, func(d *manifest.Document) (in *input, problems manifest.Problems) {
		in = &input{file: d.File, line: d.Root.Line, operation: admissionv1.Create, user: sender}
		switch {
		case isReview(d):
			problems = in.readReview(d, opts)
		case apiserver.IsBuiltIn(d):
			in.object, problems = apiserver.Definitions(nil).Decode(d, opts.decoding(true))
		default:
			in.pending = d
		}
		return in, problems
	})
	var tools []*manifest.Document
	inputs = slices.DeleteFunc(inputs, func(in *input) bool {
		skip := in.pending != nil && policy.IsToolDocument(in.pending)
		if skip {
			tools = append(tools, in.pending)
		}
		return skip
	})
	policy.NoteSkipped(tools, func(text string) { opts.note("%s", text) })
	_, found := resolve(inputs, opts, true)
	if problems = append(problems, found...); len(inputs)+len(problems) == 0 {
		return nil, fmt.Errorf("found no objects in %s", manifest.DescribePaths(paths))
	}
	return inputs, problems.Err()
}

// resolve collects the definitions among the inputs, and decodes the pending ones by them.
func resolve(inputs []*input, opts Options, create bool) (apiserver.Definitions, manifest.Problems) {
	var problems manifest.Problems
	definitions := apiserver.Definitions{}
	for _, in := range inputs {
		if in.object != nil {
			if err := definitions.Add(in.object); err != nil {
				problems = append(problems, in.problem(err))
			}
		}
	}
	guessed := map[schema.GroupVersionKind]bool{}
	for _, in := range inputs {
		if in.pending == nil {
			continue
		}
		object, found := definitions.Decode(in.pending, opts.decoding(create))
		in.object, in.pending, problems = object, nil, append(problems, found...)
		if object != nil && object.Guessed && !guessed[object.Kind] {
			guessed[object.Kind] = true
			scope := map[bool]string{true: "namespaced", false: "cluster-scoped"}[object.Resource.Namespaced]
			opts.note("took %s for the %s resource %s; give its CustomResourceDefinition to be sure", object.Kind.Kind, scope, object.Resource.GroupResource())
		}
	}
	return definitions, problems
}

// request returns what the API server would send to the webhook.
func (in *input) request() (*engine.Request, error) {
	if in.review != nil {
		return engine.ParseReview(in.review)
	}
	subject := cmp.Or(in.object, in.oldObject)
	kind, resource := metav1.GroupVersionKind(subject.Kind), metav1.GroupVersionResource(subject.Resource.GroupVersionResource)
	request := &admissionv1.AdmissionRequest{
		UID: "offline", Operation: in.operation, UserInfo: in.user, DryRun: new(false),
		Kind: kind, Resource: resource, SubResource: in.subresource,
		RequestKind: &kind, RequestResource: &resource, RequestSubResource: in.subresource,
		Namespace: subject.Namespace, Name: subject.Name,
	}
	if isNamespace(subject) {
		request.Namespace = subject.Name
	}
	if in.object != nil {
		request.Object.Raw = in.object.JSON
	}
	if in.oldObject != nil {
		request.OldObject.Raw = in.oldObject.JSON
	}
	optionsKind := string(in.operation[:1]) + strings.ToLower(string(in.operation[1:])) + "Options"
	request.Options.Raw, _ = json.Marshal(metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: optionsKind})
	return engine.NewRequest(request)
}

func isNamespace(o *apiserver.Object) bool { return o.Kind.Group == "" && o.Kind.Kind == "Namespace" }
