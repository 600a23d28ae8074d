package engine

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"hookfleet.dev/hookfleet/pkg/api"
)

// exceptions are a policy's, compiled.
type exceptions []*exception

// exception excuses the requests that match all that it gives. Its end is judged at each review, so expiry needs
// neither the hub nor a timer.
type exception struct {
	// index is its place in the policy.
	index         uint32
	rule          string
	namespaces    []string
	objects       []exceptedObject
	users, groups []string
	ends          time.Time
}

type exceptedObject struct {
	kind string
	// resource stands in for kind in requests to a subresource, whose kind is Scale, Eviction or the like.
	resource string
	names    []string
}

// ExceptionEnd returns the first moment at which an exception that expires so no longer applies.
func ExceptionEnd(expires string) (time.Time, error) {
	if day, err := time.Parse(time.DateOnly, expires); err == nil {
		return day.AddDate(0, 0, 1), nil
	}
	end, err := time.Parse(time.RFC3339, expires)
	if err != nil {
		return time.Time{}, errors.New("must be a day such as 2027-06-30, or a time such as 2027-06-30T18:00:00Z")
	}
	return end, nil
}

func compileExceptions(source []*api.Exception, rules []*rule, path *field.Path) (exceptions, field.ErrorList) {
	var ruleNames []string
	for _, r := range rules {
		ruleNames = append(ruleNames, r.name)
	}
	slices.Sort(ruleNames)
	ruleNames = slices.Compact(ruleNames)

	var compiled exceptions
	var errs field.ErrorList
	for i, given := range source {
		errs = append(errs, validateException(given, ruleNames, path.Index(i))...)
		x := &exception{
			index: uint32(i), rule: given.GetGuardRail(), namespaces: given.GetNamespaces(),
			users: userPatterns(given.GetSubjects()), groups: given.GetSubjects().GetGroups(),
		}
		x.ends, _ = ExceptionEnd(given.GetExpires()) // validateException reports the error.
		for _, object := range given.GetObjects() {
			resource, _ := meta.UnsafeGuessKindToResource(schema.GroupVersionKind{Kind: object.GetKind()})
			x.objects = append(x.objects, exceptedObject{object.GetKind(), resource.Resource, []string{object.GetName()}})
		}
		compiled = append(compiled, x)
	}
	return compiled, errs
}

func validateException(x *api.Exception, ruleNames []string, path *field.Path) (errs field.ErrorList) {
	if _, known := slices.BinarySearch(ruleNames, x.GetGuardRail()); !known {
		errs = append(errs, field.Invalid(path.Child("guardRail"), x.GetGuardRail(),
			"must name a guard rail or a ValidatingAdmissionPolicy of this policy"))
	}
	subjects := len(userPatterns(x.GetSubjects())) + len(x.GetSubjects().GetGroups())
	if x.GetSubjects() != nil && subjects == 0 {
		errs = append(errs, field.Required(path.Child("subjects"), "give users, groups or serviceAccounts"))
	} else if len(x.GetNamespaces())+len(x.GetObjects())+subjects == 0 && x.GetClusters() == nil {
		errs = append(errs, field.Required(path, "give namespaces, objects, subjects or clusters"))
	}
	errs = append(errs, validateNamespacePatterns(x.GetNamespaces(), path.Child("namespaces"))...)
	errs = append(errs, validateSubjects(x.GetSubjects(), path.Child("subjects"))...)
	for i, object := range x.GetObjects() {
		errs = append(errs, validateExceptedObject(object, path.Child("objects").Index(i))...)
	}
	if strings.TrimSpace(x.GetOwner()) == "" {
		errs = append(errs, field.Required(path.Child("owner"), "say who answers for this exception"))
	}
	if strings.TrimSpace(x.GetReason()) == "" {
		errs = append(errs, field.Required(path.Child("reason"), "say why it is needed"))
	}
	if _, err := ExceptionEnd(x.GetExpires()); err != nil {
		errs = append(errs, field.Invalid(path.Child("expires"), x.GetExpires(), err.Error()))
	}
	return errs
}

var kindSyntax = regexp.MustCompile(`^[A-Z][A-Za-z0-9-]*$`)

func validateExceptedObject(object *api.ExceptedObject, path *field.Path) (errs field.ErrorList) {
	if !kindSyntax.MatchString(object.GetKind()) {
		errs = append(errs, field.Invalid(path.Child("kind"), object.GetKind(), "must be a kind as in a manifest, such as Deployment"))
	}
	for _, problem := range patternProblems(object.GetName()) {
		errs = append(errs, field.Invalid(path.Child("name"), object.GetName(), problem))
	}
	return errs
}

// of returns those that apply to a rule in a cluster, given the indexes of those that do not choose the cluster.
func (all exceptions) of(r *rule, skipped []uint32) (applying exceptions) {
	for _, x := range all {
		if x.rule == r.name && !slices.Contains(skipped, x.index) {
			applying = append(applying, x)
		}
	}
	return applying
}

// excuse reports whether one of them covers the request.
func (all exceptions) excuse(e *evaluation) bool {
	return slices.ContainsFunc(all, func(x *exception) bool {
		return x.coversNamespace(e.request) && x.coversObject(e.request) && x.coversCaller(e.request) && e.options.Now().Before(x.ends)
	})
}

func (x *exception) coversNamespace(request *Request) bool {
	return len(x.namespaces) == 0 || request.Namespace != "" && matchesName(x.namespaces, request.Namespace)
}

func (x *exception) coversObject(request *Request) bool {
	return len(x.objects) == 0 || slices.ContainsFunc(x.objects, func(object exceptedObject) bool {
		ofKind := object.kind == request.Kind.Kind || request.SubResource != "" && object.resource == request.Resource.Resource
		return ofKind && matchesName(object.names, targetName(request))
	})
}

func (x *exception) coversCaller(request *Request) bool {
	return len(x.users)+len(x.groups) == 0 || matchesName(x.users, request.Username) ||
		slices.ContainsFunc(x.groups, func(group string) bool { return slices.Contains(request.Groups, group) })
}
