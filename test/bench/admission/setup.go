package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/corpus"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/process"
)

const (
	podPolicies       = 20
	unrelatedPolicies = 1000
	idlePolicies      = 60
	distinctPods      = 64
	// One pod in deniedEvery has a fault.
	deniedEvery = 4
)

// bench is a fleet with a member for each of the agent's set-ups, and the peers.
type bench struct {
	dir   string
	fleet *devfleet.Fleet
	files []string
	// policies are the Pod policies, and labels make their bindings choose a pod.
	policies []*upstreamPolicy
	labels   map[string]string

	floor, upstream, agent, crowded, podSecurity *server
}

// The members. The last has no policy until its memory is measured.
const (
	agentMember = iota
	crowdedMember
	podSecurityMember
	spareMember
	members
)

func (b *bench) start(ctx context.Context, corpusDir, bin string) (err error) {
	if err := b.choosePolicies(ctx, corpusDir); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "hookfleet-bench-"); err != nil {
		return err
	}
	options := devfleet.Options{Dir: b.dir, Bin: bin, Members: members, Member: devfleet.MemberOptions{NoAgent: true}}
	if b.fleet, err = devfleet.Start(ctx, options); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{b.startAgents, b.startPeers, b.setPolicies, b.makeReviews} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) stop() {
	for _, peer := range []*server{b.floor, b.upstream} {
		if peer != nil {
			peer.process.Kill()
		}
	}
	if b.fleet != nil {
		b.fleet.Stop()
	}
	os.RemoveAll(b.dir)
}

// choosePolicies takes the corpus's first policies that can deny a pod and that admit a well-kept one.
func (b *bench) choosePolicies(ctx context.Context, dir string) error {
	all, err := corpus.Read(dir)
	if err != nil {
		return err
	}
	for _, policy := range all {
		b.files = append(b.files, policy.Path)
	}
	slices.Sort(b.files)
	b.labels = map[string]string{}
	validations := 0
	for _, path := range b.files {
		policy, err := readUpstreamPolicy(path)
		if err != nil {
			return err
		}
		labels := policy.binding.Spec.MatchResources.ObjectSelector.MatchLabels
		if applied, denials := newUpstream(policy).judge(ctx, newPod(0, 2, labels)); applied == 0 || !policy.denies() {
			continue
		} else if len(denials) > 0 {
			fmt.Printf("leaving out %s, which would deny every pod: %s\n", path, denials[0])
			continue
		}
		maps.Copy(b.labels, labels)
		validations += len(policy.policy.Spec.Validations)
		if b.policies = append(b.policies, policy); len(b.policies) == podPolicies {
			break
		}
	}
	if len(b.policies) == 0 {
		return errors.New("the corpus has no policy for pods")
	}
	fmt.Printf("%d Pod policies with %d validations\n", len(b.policies), validations)
	return nil
}

func (b *bench) policyFiles() (files []string) {
	for _, policy := range b.policies {
		files = append(files, policy.path)
	}
	return files
}

// startAgents runs the roles apart, as the chart does, so that only serve is measured.
func (b *bench) startAgents(ctx context.Context) error {
	for _, member := range b.fleet.Members {
		if _, err := member.Admin.CoreV1().Namespaces().Create(ctx, podNamespace(), metav1.CreateOptions{}); err != nil {
			return err
		}
		health, err := process.FreeAddress()
		if err != nil {
			return err
		}
		// The registered paths must not change during the run, or reviews would go unrecorded.
		if err := member.NewAgent("--roles", "sync", "--health-listen", health, "--rotation-settle", "24h").Start(); err != nil {
			return err
		}
		member.Agent = member.NewAgent("--roles", "serve")
		if err := member.StartAgent(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) startPeers(ctx context.Context) (err error) {
	if b.floor, err = startPeer(ctx, b.dir, floorPeer); err != nil {
		return err
	}
	b.upstream, err = startPeer(ctx, b.dir, upstreamPeer, b.policyFiles()...)
	return err
}

func (b *bench) selector(members ...int) string {
	var chosen []string
	for _, member := range members {
		chosen = append(chosen, b.fleet.Members[member].Name)
	}
	return fmt.Sprintf("%s in (%s)", names.ClusterLabel, strings.Join(chosen, ","))
}

// setFiles makes each file a policy of its own, and waits until the last is enforced.
func (b *bench) setFiles(ctx context.Context, prefix string, files []string, members ...int) error {
	for i, path := range files {
		args := []string{"set-policy", fmt.Sprintf("%s-%02d", prefix, i), "-f", path, "--clusters", b.selector(members...)}
		if i == len(files)-1 {
			args = append(args, "--wait")
		}
		if err := b.fleet.Hubctl(ctx, "", args...).Err(); err != nil {
			return err
		}
	}
	return nil
}

const fleetPolicy = `---
apiVersion: hookfleet.dev/v1
kind: FleetPolicy
metadata: {name: %s}
spec:
  clusters: {matchLabels: {` + names.ClusterLabel + `: %s}}
  guardRails: [{name: rule, %s}]
`

const unrelatedRule = `validate: {
    matchConstraints: {resourceRules: [{apiGroups: [example.com], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [widgets%d]}]},
    validations: [{expression: "!has(object.spec.parts) || object.spec.parts.all(part, part.size <= %[1]d)"}]}`

func (b *bench) setPolicies(ctx context.Context) (err error) {
	var own strings.Builder
	fmt.Fprintf(&own, fleetPolicy, "restricted", b.fleet.Members[podSecurityMember].Name, "podSecurity: {level: restricted}")
	for i := range unrelatedPolicies {
		fmt.Fprintf(&own, fleetPolicy, fmt.Sprintf("unrelated-%04d", i), b.fleet.Members[crowdedMember].Name, fmt.Sprintf(unrelatedRule, i))
	}
	if err := b.setFiles(ctx, "pods", b.policyFiles(), agentMember, crowdedMember); err != nil {
		return err
	}
	if err := b.fleet.Hubctl(ctx, own.String(), "set-policy", "-f", "-", "--wait", "--timeout", "10m").Err(); err != nil {
		return err
	}
	if b.agent, err = b.agentOf(ctx, agentMember, "hookfleet"); err != nil {
		return err
	}
	if b.crowded, err = b.agentOf(ctx, crowdedMember, fmt.Sprintf("hookfleet, %d more policies", unrelatedPolicies)); err != nil {
		return err
	}
	b.podSecurity, err = b.agentOf(ctx, podSecurityMember, "hookfleet, podSecurity")
	return err
}

func (b *bench) agentOf(ctx context.Context, index int, name string) (*server, error) {
	member := b.fleet.Members[index]
	config, err := member.WebhookTLS(ctx)
	if err != nil {
		return nil, err
	}
	path, err := member.RegisteredPath(ctx, names.PathClosed)
	return &server{name: name, process: member.Agent, address: member.WebhookAddress, path: path, tls: config}, err
}

// makeReviews takes the verdicts of the policies from the API server's evaluator.
func (b *bench) makeReviews(ctx context.Context) error {
	reference, denied := newUpstream(b.policies...), 0
	for i := range distinctPods {
		pod, faulty := newPod(i, 2, b.labels), i%deniedEvery == 0
		if faulty {
			faults[i/deniedEvery%len(faults)](&pod.Spec)
		}
		pod, err := completed(ctx, b.fleet.Members[spareMember].Admin, pod)
		if err != nil {
			return err
		}
		_, denials := reference.judge(ctx, pod)
		r, err := newReview(pod, len(denials) == 0)
		if err != nil {
			return err
		}
		denied += min(len(denials), 1)
		b.agent.reviews = append(b.agent.reviews, r)
		b.podSecurity.reviews = append(b.podSecurity.reviews, review{body: r.body, uid: r.uid, allowed: !faulty})
		b.floor.reviews = append(b.floor.reviews, review{body: r.body, allowed: true})
	}
	b.upstream.reviews, b.crowded.reviews = b.agent.reviews, b.agent.reviews
	bySize := func(a, b review) int { return len(a.body) - len(b.body) }
	fmt.Printf("%d reviews of %d to %d bytes, %d of them denied\n", distinctPods,
		len(slices.MinFunc(b.agent.reviews, bySize).body), len(slices.MaxFunc(b.agent.reviews, bySize).body), denied)
	return nil
}
