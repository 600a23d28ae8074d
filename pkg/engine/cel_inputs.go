package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/cel-go/common/types/ref"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	admissionauthorizer "k8s.io/apiserver/pkg/admission/plugin/authorizer"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/library"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine/document"
	"hookfleet.dev/hookfleet/pkg/engine/expression"
)

// fetched is what a review has asked of the cluster, so that all its rules get one answer.
type fetched struct {
	namespace       *corev1.Namespace
	err             error
	namespaceObject *document.Value
	lookups         map[*api.Lookup]*document.Value

	authorizer, requestResource ref.Val
}

// clusterContext bounds a call to the cluster. It is made for each, since most reviews make none.
func (e *evaluation) clusterContext() (context.Context, context.CancelFunc) {
	return context.WithDeadline(e.ctx, e.deadline)
}

// frame returns the review's CEL state.
func (e *evaluation) frame() *expression.Frame {
	if e.cel == nil {
		e.cel = new(expression.Frame)
	}
	if f := e.cel; f.Source == nil {
		f.Object, f.OldObject, f.Request = e.request.Object, e.request.OldObject, e.request.fields
		f.Source, f.Context, f.Deadline = e, e.ctx, e.deadline
	}
	return e.cel
}

// NamespaceObject implements expression.Source.
func (e *evaluation) NamespaceObject() (*document.Value, error) {
	if e.fetched.namespaceObject != nil || e.request.Namespace == "" || e.request.isNamespace() {
		return e.fetched.namespaceObject, nil
	}
	namespace, err := e.namespace()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(admissioncel.CreateNamespaceObject(namespace))
	if err != nil {
		return nil, err
	}
	e.fetched.namespaceObject, err = document.Parse(string(text))
	return e.fetched.namespaceObject, err
}

// Lookup implements expression.Source.
func (e *evaluation) Lookup(name string) (*document.Value, error) {
	lookup := e.lookups[slices.IndexFunc(e.lookups, func(lookup *api.Lookup) bool { return lookup.GetName() == name })]
	if objects, ok := e.fetched.lookups[lookup]; ok {
		return objects, nil
	}
	ctx, cancel := e.clusterContext()
	defer cancel()
	objects, err := e.options.Cluster.Lookup(ctx, lookup)
	if err != nil {
		return nil, fmt.Errorf("lookups.%s: %w", name, err)
	}
	if e.fetched.lookups == nil {
		e.fetched.lookups = map[*api.Lookup]*document.Value{}
	}
	e.fetched.lookups[lookup] = objects
	return objects, nil
}

// Authorizers implements expression.Source.
func (e *evaluation) Authorizers() (root, requestResource ref.Val) {
	if e.fetched.authorizer == nil {
		r, caller := e.request, e.request.caller()
		resource := admission.NewAttributesRecord(nil, nil, schema.GroupVersionKind{}, r.Namespace, r.Name,
			schema.GroupVersionResource(r.RequestResource), r.SubResource, "", nil, r.DryRun, caller)
		cached := admissionauthorizer.NewCachingAuthorizer(authorizer.AuthorizerFunc(e.authorize))
		e.fetched.authorizer = library.NewAuthorizerVal(caller, cached)
		e.fetched.requestResource = library.NewResourceAuthorizerVal(caller, cached, resource)
	}
	return e.fetched.authorizer, e.fetched.requestResource
}

// authorize stops the expression when there is no cluster, since to CEL an error is only a decision not to allow.
func (e *evaluation) authorize(_ context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	ctx, cancel := e.clusterContext()
	defer cancel()
	decision, reason, err := e.options.Cluster.Authorize(ctx, attributes)
	if errors.Is(err, ErrNoCluster) {
		e.cel.Stop(fmt.Errorf("authorizer: %w", err))
	}
	return decision, reason, err
}

func (r *Request) caller() user.Info {
	source := r.fields.Get("userInfo")
	caller := &user.DefaultInfo{Name: r.Username, UID: source.Get("uid").Text(), Groups: slices.Clone(r.Groups), Extra: map[string][]string{}}
	for _, extra := range source.Get("extra").All {
		for _, value := range extra.All {
			caller.Extra[extra.Key()] = append(caller.Extra[extra.Key()], value.Text())
		}
	}
	return caller
}
