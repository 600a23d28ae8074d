// Package check judges manifests and AdmissionReviews by policies, with no hub and no cluster.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/floor"
	"hookfleet.dev/hookfleet/pkg/manifest"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/policy"
)

// Result is the answer for one input. Its JSON is a public contract.
type Result struct {
	// Verdict is at best warn while a rule was not evaluated.
	Verdict engine.Verdict `json:"verdict"`
	// Violations has the strongest action first, and is otherwise in the order of the rules.
	Violations []Violation `json:"violations"`
	// NotEvaluated holds the rules that need a live cluster.
	NotEvaluated []Violation `json:"notEvaluated,omitempty"`
	// Notes say why a cluster may treat the input otherwise than its rules suggest.
	Notes []string `json:"notes,omitempty"`

	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	File      string `json:"file"`
	Line      int    `json:"line"`

	matched bool
}

// Violation is one way in which an input breaks a rule.
type Violation struct {
	Policy string `json:"policy"`
	Rule   string `json:"rule"`
	// Message is, for a CEL rule, exactly what Kubernetes would say.
	Message string `json:"message"`
	// Detail names the offending field where Message may not.
	Detail string        `json:"detail,omitempty"`
	Action engine.Action `json:"action"`
}

// String words the violation as a denial does.
func (v Violation) String() string {
	return (&engine.Violation{Policy: v.Policy, Rule: v.Rule, Message: v.Message, Detail: v.Detail}).String()
}

// Objects judges everything in files, folders and standard input ("-"), and answers in the same order. If any
// input is unusable, it answers for none.
func Objects(ctx context.Context, policies []*api.Policy, paths []string, stdin io.Reader, opts Options) ([]Result, error) {
	members, err := compile(policies, opts)
	if err != nil {
		return nil, err
	}
	inputs, err := readInputs(paths, stdin, opts)
	if err != nil {
		return nil, err
	}
	var compiled []*engine.Policy
	for _, member := range members {
		compiled = append(compiled, member.Policy)
	}
	for _, note := range policy.Caveats(compiled...) {
		opts.note("%s", note)
	}
	cluster := &assumingCluster{Offline: namespacesOf(inputs)}
	results, err := judgeAll(ctx, newSet(members, cluster, opts), inputs, opts)
	if cluster.assumed != "" {
		opts.note("rules read namespaces that are not among the objects, such as %q, and saw no label but the name; "+
			"give their Namespace manifests to be sure", cluster.assumed)
	}
	if err == nil && !slices.ContainsFunc(results, func(r Result) bool { return r.matched }) {
		opts.note("no rule applied to any of the objects; compare their kinds, namespaces and labels with what the rules and bindings match")
	}
	return results, err
}

// compile returns the policies that the imagined cluster enforces.
func compile(policies []*api.Policy, opts Options) ([]engine.Member, error) {
	var members []engine.Member
	for _, p := range policies {
		selector, err := policy.Selector(p.GetSpec().GetClusters())
		compiled, errs := engine.Compile(p)
		if err := errors.Join(err, errs.ToAggregate()); err != nil {
			return nil, fmt.Errorf("policy %q: %w", p.GetName(), err)
		}
		if opts.ClusterLabels != nil && !selector.Matches(labels.Set(opts.ClusterLabels)) {
			opts.note("left out the policy %q, which chooses the clusters %s", p.GetName(), selector)
			continue
		}
		assignment := &api.Assignment{SkippedExceptions: policy.SkippedExceptions(p, opts.ClusterLabels)}
		members = append(members, engine.Member{Policy: compiled, Assignment: assignment})
	}
	if len(members) == 0 {
		return nil, errors.New("no policy chooses a cluster with these labels")
	}
	return members, nil
}

func newSet(members []engine.Member, cluster engine.Cluster, opts Options) *engine.Set {
	return engine.NewSet(members, engine.Options{
		Cluster: cluster,
		Now:     func() time.Time { return opts.Now },
		// A verdict should not depend on how busy a CI machine is. The step budget still bounds each review.
		Timeout:    time.Minute,
		AgentUsers: []string{serviceaccount.MakeUsername(names.DefaultNamespace, "hookfleet-agent")},
	})
}

const progressInterval = 1000

func judgeAll(ctx context.Context, set *engine.Set, inputs []*input, opts Options) ([]Result, error) {
	results := make([]Result, len(inputs))
	var problems manifest.Problems
	var next atomic.Int64
	var mutex sync.Mutex // guards problems and opts.Progress
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < len(inputs) && ctx.Err() == nil; i = int(next.Add(1) - 1) {
				var err error
				results[i], err = judge(ctx, set, inputs[i])
				mutex.Lock()
				if err != nil {
					problems = append(problems, inputs[i].problem(err))
				}
				if opts.Progress != nil && (i+1)%progressInterval == 0 {
					opts.Progress(i+1, len(inputs))
				}
				mutex.Unlock()
			}
		})
	}
	workers.Wait()
	if err := cmp.Or(ctx.Err(), problems.Err()); err != nil {
		return nil, err
	}
	return results, nil
}

func judge(ctx context.Context, set *engine.Set, in *input) (Result, error) {
	request, err := in.request()
	if err != nil {
		return Result{}, err
	}
	defer request.Release()
	result := Result{
		Kind: strings.Clone(request.Kind.Kind), Name: strings.Clone(request.ObjectName()), File: in.file, Line: in.line,
	}
	if request.Resource.Resource != "namespaces" {
		result.Namespace = strings.Clone(request.Namespace)
	}

	found := set.Review(ctx, request, engine.AllHooks)
	result.matched = len(found.Matched)+len(found.NotEvaluated)+len(found.Violations) > 0
	if len(found.Violations)+len(found.NotEvaluated) > 0 && floor.Unhooked(request.Resource.Group, request.Resource.Resource, string(request.Operation)) {
		result.Notes = append(result.Notes, "rules object to this request, but a cluster never sends it to the webhook")
		if in.review == nil { // A review is answered as the webhook would answer it.
			found = engine.Result{}
		}
	}
	for _, ignored := range found.Ignored {
		result.Notes = append(result.Notes, "ignored by failurePolicy: "+ignored.String())
	}
	result.Verdict, result.Violations, result.NotEvaluated = found.Verdict(), violations(found.Violations), violations(found.NotEvaluated)
	if result.Verdict == engine.Allowed && len(result.NotEvaluated) > 0 {
		result.Verdict = engine.Warned
	}
	return result, nil
}

func violations(found []engine.Violation) []Violation {
	list := make([]Violation, len(found))
	for i, v := range found {
		list[i] = Violation{v.Policy, v.Rule, strings.Clone(v.Message), strings.Clone(v.Detail), v.Action}
	}
	strength := []engine.Action{engine.Deny, engine.Warn, engine.Audit}
	slices.SortStableFunc(list, func(a, b Violation) int { return slices.Index(strength, a.Action) - slices.Index(strength, b.Action) })
	return list
}
