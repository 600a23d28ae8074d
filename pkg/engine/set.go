package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
)

// Member is a policy as it applies to one cluster.
type Member struct {
	Policy *Policy
	// Assignment may be nil: the revision is then no shadow, and all its exceptions apply.
	Assignment *api.Assignment
}

// Options are a set's surroundings.
type Options struct {
	// Cluster defaults to Offline.
	Cluster Cluster
	// Now defaults to time.Now. Exceptions expire by it.
	Now func() time.Time
	// AgentUsers are the names under which the agent calls the API server.
	AgentUsers []string
	// AgentNamespace defaults to names.DefaultNamespace.
	AgentNamespace string
	// Timeout bounds the evaluation of one review, as does the context. It defaults to DefaultTimeout.
	Timeout time.Duration
}

// DefaultTimeout leaves time to answer before the API server gives up on the webhook.
const DefaultTimeout = 2 * time.Second

// Set is the policies of one cluster. It is safe for concurrent use.
type Set struct {
	options Options
	rules   []memberRule
	// byResource lists, by a resource's plural name, the rules that name it; anyResource those with a wildcard.
	byResource  map[string][]int
	anyResource []int
}

// memberRule is a rule as it applies to one cluster.
type memberRule struct {
	*rule
	member     int
	policy     string
	hook       Hooks
	shadow     bool
	exceptions exceptions
	resources  []registrationv1.RuleWithOperations
}

// NewSet indexes the members' rules. It compiles nothing.
func NewSet(members []Member, options Options) *Set {
	if options.Cluster == nil {
		options.Cluster = Offline(nil)
	}
	if options.Now == nil {
		options.Now = time.Now
	}
	if options.AgentNamespace == "" {
		options.AgentNamespace = names.DefaultNamespace
	}
	if options.Timeout == 0 {
		options.Timeout = DefaultTimeout
	}
	s := &Set{options: options, byResource: map[string][]int{}}
	for i, member := range members {
		for _, r := range member.Policy.rules {
			added := memberRule{
				rule: r, member: i, policy: member.Policy.name, hook: r.hook, shadow: member.Assignment.GetShadow(),
				exceptions: member.Policy.exceptions.of(r, member.Assignment.GetSkippedExceptions()),
			}
			if added.shadow {
				added.hook = HookOpen
			}
			s.add(added)
		}
	}
	return s
}

func (s *Set) add(r memberRule) {
	var resources []string
	r.resources = r.check.resources()
	for _, match := range r.resources {
		for _, resource := range match.Resources {
			resource, _, _ = strings.Cut(resource, "/")
			resources = append(resources, resource)
		}
	}
	slices.Sort(resources)
	if slices.Contains(resources, "*") {
		s.anyResource = append(s.anyResource, len(s.rules))
	} else {
		for _, resource := range slices.Compact(resources) {
			s.byResource[resource] = append(s.byResource[resource], len(s.rules))
		}
	}
	s.rules = append(s.rules, r)
}

// Review judges a request by the rules of the given classes.
func (s *Set) Review(ctx context.Context, request *Request, hooks Hooks) Result {
	e := &request.evaluation
	e.begin(ctx, request, &s.options, hooks)
	// Merging the two lists keeps the rules in order.
	named, wild := s.byResource[request.Resource.Resource], s.anyResource
	for len(named)+len(wild) > 0 {
		var next int
		if len(wild) == 0 || len(named) > 0 && named[0] < wild[0] {
			next, named = named[0], named[1:]
		} else {
			next, wild = wild[0], wild[1:]
		}
		if r := &s.rules[next]; r.hook&hooks != 0 {
			e.apply(r)
		}
	}
	return e.end()
}
