package check

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/check/apiserver"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// testFile is a PolicyTest document. Its objects are read from the document's nodes, which know their lines.
type testFile struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Policies        []string          `json:"policies"`
	Cluster         []any             `json:"cluster"`
	ClusterLabels   map[string]string `json:"clusterLabels"`
	Now             metav1.Time       `json:"now"`
	Cases           []testCase        `json:"cases"`
}

type testCase struct {
	Name        string      `json:"name"`
	Object      any         `json:"object"`
	OldObject   any         `json:"oldObject"`
	Operation   string      `json:"operation"`
	Subresource string      `json:"subresource"`
	User        string      `json:"user"`
	Groups      []string    `json:"groups"`
	Expect      expectation `json:"expect"`
}

type expectation struct {
	Verdict engine.Verdict `json:"verdict"`
	// Rules, unless nil, are all the rules that are violated.
	Rules   []string `json:"rules"`
	Message string   `json:"message"`
}

// suite is a PolicyTest that is ready to run. It has an input for each case.
type suite struct {
	testFile
	document *manifest.Document
	opts     Options
	set      *engine.Set
	inputs   []*input
	problems manifest.Problems
}

func loadSuite(d *manifest.Document, opts Options) (*suite, manifest.Problems) {
	s := &suite{document: d, opts: opts}
	s.problems = d.Conform(d.Root, "", reflect.TypeFor[testFile](), manifest.Leniency{UnquotedText: true})
	if err := json.Unmarshal(d.Root.JSON(), &s.testFile); err != nil {
		s.refuse("", "%v", err)
	}
	if len(s.problems) > 0 {
		return nil, s.problems
	}
	s.opts.ClusterLabels, s.opts.Now = s.ClusterLabels, cmp.Or(s.Now.Time, opts.Now, time.Now())
	if len(s.Cases) == 0 {
		s.refuse("cases", "give at least one case")
	}
	members := s.loadPolicies()
	cluster, definitions := s.loadCluster()
	s.set = newSet(members, cluster, s.opts)
	for i := range s.Cases {
		s.inputs = append(s.inputs, s.loadCase(i, definitions))
	}
	return s, s.problems
}

func (s *suite) refuse(field, format string, args ...any) {
	s.problems = append(s.problems, s.document.Problem(field, format, args...))
}

func (s *suite) loadPolicies() []engine.Member {
	if len(s.Policies) == 0 {
		s.refuse("policies", "name the files or folders of the policies to test")
		return nil
	}
	paths := slices.Clone(s.Policies)
	for i, path := range paths {
		if !filepath.IsAbs(path) {
			paths[i] = filepath.Join(filepath.Dir(s.document.File), path)
		}
	}
	policies, err := policy.Load(paths, nil, policy.LoadOptions{Offline: true})
	if problems, ok := errors.AsType[manifest.Problems](err); ok {
		s.problems = append(s.problems, problems...)
		return nil
	}
	members, err := compile(policies, s.opts)
	if err != nil {
		s.refuse("clusterLabels", "%v", err)
	}
	return members
}

func (s *suite) loadCluster() (engine.Cluster, apiserver.Definitions) {
	var objects []*input
	for _, n := range s.document.Root.ItemsAt("cluster") {
		in := &input{file: s.document.File, line: n.Line}
		if d := s.embedded(n); d != nil && apiserver.IsBuiltIn(d) {
			in.object = s.decode(d, nil, false)
		} else {
			in.pending = d
		}
		objects = append(objects, in)
	}
	definitions, problems := resolve(objects, s.opts, false)
	s.problems = append(s.problems, problems...)
	return statedCluster{namespacesOf(objects), objects}, definitions
}

// embedded returns the object in a field of the test, or nil for none.
func (s *suite) embedded(n *manifest.Node) *manifest.Document {
	if n == nil {
		return nil
	}
	d, problems := manifest.NewDocument(s.document.File, n)
	s.problems = append(s.problems, problems...)
	return d
}

func (s *suite) decode(d *manifest.Document, definitions apiserver.Definitions, create bool) *apiserver.Object {
	if d == nil {
		return nil
	}
	object, problems := definitions.Decode(d, s.opts.decoding(create))
	s.problems = append(s.problems, problems...)
	return object
}

func (s *suite) loadCase(i int, definitions apiserver.Definitions) *input {
	c, n, at := &s.Cases[i], s.document.Root.ItemsAt("cases")[i], fmt.Sprintf("cases[%d]", i)
	c.Name = cmp.Or(c.Name, at)
	c.Expect.Verdict = engine.Verdict(strings.ToLower(string(c.Expect.Verdict)))
	if !slices.Contains([]engine.Verdict{engine.Allowed, engine.Warned, engine.Denied}, c.Expect.Verdict) {
		s.refuse(at+".expect.verdict", "must be allow, warn or deny")
	}
	in := &input{file: s.document.File, line: n.Line, subresource: c.Subresource, user: Options{User: c.User, Groups: c.Groups}.userInfo()}
	dropNull(n, "object", "oldObject")
	object, oldObject := s.embedded(n.Get("object")), s.embedded(n.Get("oldObject"))
	if object != nil && isReview(object) {
		if c.OldObject != nil || c.Operation+c.Subresource+c.User != "" || c.Groups != nil {
			s.refuse(at, "an AdmissionReview is the whole request; leave out oldObject, operation, subresource, user and groups")
		}
		s.problems = append(s.problems, in.readReview(object, s.opts)...)
		return in
	}
	if in.operation = c.operation(); in.operation == "" {
		s.refuse(at, "give object for CREATE, object and oldObject for UPDATE, oldObject for DELETE, or an AdmissionReview as object")
	}
	in.object = s.decode(object, definitions, in.operation == admissionv1.Create)
	in.oldObject = s.decode(oldObject, definitions, false)
	return in
}

// dropNull lets a case take back with null what it merged from another.
func dropNull(n *manifest.Node, keys ...string) {
	for _, key := range keys {
		if value := n.Get(key); value != nil && value.Kind == manifest.Null {
			n.Delete(key)
		}
	}
}

// operation returns the one that the case's objects imply, or nothing if the case names another.
func (c *testCase) operation() admissionv1.Operation {
	var implied admissionv1.Operation
	switch {
	case c.Object != nil && c.OldObject != nil:
		implied = admissionv1.Update
	case c.Object != nil:
		implied = admissionv1.Create
	case c.OldObject != nil:
		implied = admissionv1.Delete
	}
	if c.Operation != "" && !strings.EqualFold(c.Operation, string(implied)) {
		return ""
	}
	return implied
}
