package fleet

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	// maxTLSRollouts bounds the rollouts that change one cluster's TLS at once: each doubles the mixtures to check.
	maxTLSRollouts = 6
	// maxConflicts is the number of different conflicts reported.
	maxConflicts = 5
)

// fit checks that a cluster's policies fit into its Secret and agree on TLS, whichever way their rollouts go.
type fit struct {
	// sized is empty if all policies together are within the limit, and withTLS if no two can conflict.
	sized, withTLS []*policyState
	// verdicts holds the result for each choice of revisions with TLS.
	verdicts map[string]error
}

func newFit(c *catalog) *fit {
	f, total := &fit{verdicts: map[string]error{}}, 0
	for _, p := range c.policies {
		total += p.bytes(p.stable, p.rolling())
		if p.stable.tls() != nil || p.rolling().tls() != nil {
			f.withTLS = append(f.withTLS, p)
		}
	}
	if total > policy.MaxClusterBytes {
		f.sized = c.policies
	}
	if len(f.withTLS) == 1 {
		f.withTLS = nil
	}
	return f
}

// trivial reports whether the policies fit whatever a cluster's labels are.
func (f *fit) trivial() bool { return len(f.sized)+len(f.withTLS) == 0 }

// bytes returns the most that a cluster stores of the given revisions, either of which may be nil.
func (p *policyState) bytes(stable, candidate *revision) int {
	size := func(r *revision) int {
		if r == nil {
			return 0
		}
		return len(r.body)
	}
	if p.record.GetRollout().GetShadow() {
		return size(stable) + size(candidate)
	}
	return max(size(stable), size(candidate))
}

// selecting returns those of the stable revision and the candidate that select a cluster.
func (p *policyState) selecting(cluster labels.Set) (stable, candidate *revision) {
	if p.stable.selects(cluster) {
		stable = p.stable
	}
	if p.rolling().selects(cluster) {
		candidate = p.candidate
	}
	return stable, candidate
}

func (f *fit) check(cluster labels.Set) error {
	total := 0
	for _, p := range f.sized {
		total += p.bytes(p.selecting(cluster))
	}
	if total > policy.MaxClusterBytes {
		return fmt.Errorf("the policies together compress to %d KiB and a cluster holds %d KiB; narrow their selectors or remove one",
			(total+1023)>>10, policy.MaxClusterBytes>>10)
	}
	var key strings.Builder
	for _, p := range f.withTLS {
		stable, candidate := p.selecting(cluster)
		key.WriteString(stable.id() + "/" + candidate.id() + " ")
	}
	verdict, known := f.verdicts[key.String()]
	if !known {
		verdict = f.checkTLS(cluster)
		f.verdicts[key.String()] = verdict
	}
	return verdict
}

func (f *fit) checkTLS(cluster labels.Set) error {
	sections := map[string]*api.TLS{}
	var changing []*policyState
	for _, p := range f.withTLS {
		stable, candidate := p.selecting(cluster)
		sections[p.name()] = stable.tls()
		if p.rolling() != nil && !proto.Equal(stable.tls(), candidate.tls()) {
			changing = append(changing, p)
		}
	}
	if len(changing) > maxTLSRollouts {
		return fmt.Errorf("%d rollouts would change TLS at once and the limit is %d; let some finish first", len(changing), maxTLSRollouts)
	}
	for mixture := range 1 << len(changing) {
		for i, p := range changing {
			r, candidate := p.selecting(cluster)
			if mixture>>i&1 == 1 {
				r = candidate
			}
			sections[p.name()] = r.tls()
		}
		if _, err := tlspolicy.Merge(sections); err != nil && len(changing) > 0 {
			return fmt.Errorf("%w (during a rollout, both the stable revision and the candidate must fit)", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// conflicts returns what does not fit on the clusters that the changed policies select.
func (f *fit) conflicts(clusters []*Cluster, changed []*policyState) []string {
	var problems []string
	affected := map[string][]string{}
	for _, c := range clusters {
		selected := slices.ContainsFunc(changed, func(p *policyState) bool {
			return p.stable.selects(c.SelectorLabels) || p.rolling().selects(c.SelectorLabels)
		})
		if !selected || c.record.GetRevoked() {
			continue
		}
		if err := f.check(c.SelectorLabels); err != nil {
			if affected[err.Error()] == nil {
				problems = append(problems, err.Error())
			}
			affected[err.Error()] = append(affected[err.Error()], c.Name)
		}
	}
	problems = problems[:min(len(problems), maxConflicts)]
	for i, problem := range problems {
		problems[i] = "on " + someOf(affected[problem]) + ": " + problem
	}
	return problems
}

func someOf(clusters []string) string {
	const named = 3
	switch {
	case len(clusters) == 1:
		return "cluster " + clusters[0]
	case len(clusters) <= named:
		return "clusters " + strings.Join(clusters, ", ")
	}
	return fmt.Sprintf("clusters %s and %d more", strings.Join(clusters[:named], ", "), len(clusters)-named)
}

// conflicts returns why the draft's policies cannot be committed.
func (d *draft) conflicts() []string {
	fit, changed := newFit(d.catalog), d.catalog.changedSince(d.base.catalog)
	if !slices.ContainsFunc(changed, func(p *policyState) bool { return slices.Contains(fit.withTLS, p) }) {
		fit.withTLS = nil
	}
	if fit.trivial() {
		return nil
	}
	// The verdict is for these clusters only, so one that joins meanwhile makes the edit start again.
	joinTable.Expect(d.tx, only, d.base.joinRevision)
	return fit.conflicts(d.base.clusters, changed)
}

func (d *draft) check() error {
	existing := 0
	for _, p := range d.catalog.policies {
		if p.exists() {
			existing++
		}
	}
	if existing > MaxPolicies {
		return errTooManyPolicies(existing)
	}
	if conflicts := d.conflicts(); len(conflicts) > 0 {
		return status.Error(codes.FailedPrecondition, clip.Text(strings.Join(conflicts, "\n"), 2*textLimit))
	}
	return nil
}
