package fleet

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/api"
)

// Cluster is how one member stood at one moment. It is shared and must not be changed.
type Cluster struct {
	Name   string
	Labels map[string]string
	// SelectorLabels are the labels and the name, as selectors see them.
	SelectorLabels labels.Set
	State          api.State
	// Problem says why the cluster is in its state and what to do, unless it is enforced or on its way.
	Problem   *api.Problem
	Connected bool
	// BreakGlass is the one in force, or else the one on its way.
	BreakGlass      *api.BreakGlass
	IdentityExpires *timestamppb.Timestamp
	// Report is the agent's latest, without its running revisions; nil if there is none.
	Report *api.ClusterReport

	standing       standing
	record         *api.ClusterRecord
	recordRevision int64
	session        *api.SessionRecord
	catalog        *catalog
	// held is set, even while the cluster is offline, if it differs from its target and would not be sent it.
	held bool
}

// standing is all that a cluster's state with each policy depends on, so clusters that share one are counted together.
type standing struct {
	target, running *assignmentSet
	state           api.State
	// phase is the state of the policies that are neither rejected nor blocked.
	phase api.State
	// rejected has each rejected revision's ID between spaces.
	rejected   string
	tlsBlocked bool
}

func (f *Fleet) view(m *member) *Cluster {
	if m.view != nil {
		return m.view
	}
	report := m.session.GetReport()
	c := &Cluster{
		Name: m.record.GetName(), Labels: m.record.GetLabels(), SelectorLabels: m.labels, Connected: f.connected(m),
		BreakGlass: report.GetBreakGlass(), IdentityExpires: m.record.GetIdentityExpires(), Report: report,
		record: m.record, recordRevision: m.recordRevision, session: m.session, catalog: f.catalog,
		held:     f.withheld(m) && !m.answersTarget() && !m.record.GetRevoked(),
		standing: standing{target: m.target, running: m.running},
	}
	if c.BreakGlass == nil {
		c.BreakGlass = m.breakGlass
	}
	if c.State, c.Problem = c.obstacle(m, f.ledger.GetSuspended()); c.State == api.State_STATE_UNSPECIFIED {
		c.judgeReport()
	}
	c.standing.state, m.view = c.State, c
	return c
}

// obstacle returns the state that applies to all of a cluster's policies alike, if there is one.
func (c *Cluster) obstacle(m *member, suspended bool) (api.State, *api.Problem) {
	switch {
	case c.record.GetRevoked():
		return api.State_STATE_REVOKED, &api.Problem{
			Reason: "Revoked", Message: "the cluster's identity was revoked; it keeps the policies that it had",
			Remedy: "to bring it back, create a new join token for it",
		}
	case !c.Connected:
		message := "the agent is not connected; it keeps enforcing what it last saved"
		if c.session == nil {
			message = "the agent has joined but never connected"
		}
		return api.State_STATE_STALE, &api.Problem{
			Reason: "Stale", Message: message, Remedy: "check that the agent runs and can reach the hub",
		}
	case c.Report.GetBreakGlass() != nil:
		return api.State_STATE_BREAK_GLASS, c.breakGlassProblem(m.breakGlass != nil)
	case c.held:
		message := "the cluster was given its policies by a hub with changes that this store does not have"
		if suspended {
			message = "the hub was restored, and the cluster differs from the backup"
		}
		return api.State_STATE_HELD, &api.Problem{
			Reason: "Held", Message: message,
			Remedy: "see what would change with `hubctl resume --dry-run`, set any missing policies, then run `hubctl resume`",
		}
	case c.Report.GetProblem() != nil:
		return api.State_STATE_NOT_ENFORCED, c.Report.GetProblem()
	case !m.answersTarget() || c.session.GetOvertaken():
		return api.State_STATE_PENDING, nil
	}
	return api.State_STATE_UNSPECIFIED, nil
}

func (c *Cluster) breakGlassProblem(fromHub bool) *api.Problem {
	b, where := c.Report.GetBreakGlass(), "--kubeconfig FILE"
	if fromHub {
		where = "--cluster " + c.Name
	}
	return &api.Problem{
		Reason: "BreakGlass",
		Message: fmt.Sprintf("enforcement is suspended until %s by %s: %s",
			b.GetUntil().AsTime().Format(time.RFC3339), b.GetUser(), b.GetReason()),
		Remedy: "it ends by itself, or earlier with `hubctl break-glass " + where + " --end`",
	}
}

// judgeReport sets the state from a report that answers the cluster's target.
func (c *Cluster) judgeReport() {
	s := &c.standing
	switch c.Report.GetPhase() {
	case api.Phase_PHASE_STORED:
		s.phase = api.State_STATE_STORED
	case api.Phase_PHASE_SERVING:
		s.phase = api.State_STATE_SERVING
	case api.Phase_PHASE_ENFORCED:
		s.phase = api.State_STATE_ENFORCED
	default:
		s.phase = api.State_STATE_PENDING
	}
	tls := c.Report.GetTls()
	s.tlsBlocked = s.phase == api.State_STATE_ENFORCED && tls.GetBlockedReason() != ""
	switch rejections := c.Report.GetRejections(); {
	case len(rejections) > 0:
		ids := make([]string, len(rejections))
		for i, r := range rejections {
			ids[i] = r.GetRevisionId()
		}
		s.rejected = " " + strings.Join(ids, " ") + " "
		c.State, c.Problem = api.State_STATE_REJECTED, &api.Problem{
			Reason:  "Rejected",
			Message: fmt.Sprintf("the agent rejected policy %s: %s", rejections[0].GetPolicy(), rejections[0].GetReason()),
			Remedy:  "correct the policy, roll it back, or upgrade the agent",
		}
	case s.running != s.target:
		c.State = api.State_STATE_PENDING
	case s.tlsBlocked:
		c.State, c.Problem = api.State_STATE_TLS_BLOCKED, &api.Problem{
			Reason: "TLSBlocked", Message: tls.GetBlockedReason(), Remedy: tls.GetRemedy(),
		}
	default:
		c.State = s.phase
	}
}

// with returns the state with one assignment of the target.
func (s *standing) with(a assignment, policies *catalog) api.State {
	switch {
	case s.phase == api.State_STATE_UNSPECIFIED:
		return s.state
	case s.rejected != "" && strings.Contains(s.rejected, " "+a.revision+" "):
		return api.State_STATE_REJECTED
	case s.running != s.target && !slices.ContainsFunc(s.running.of(a.policy), a.equal):
		return api.State_STATE_PENDING
	case s.tlsBlocked && !a.shadow && policies.live(a.policy, a.revision).tls() != nil:
		return api.State_STATE_TLS_BLOCKED
	}
	return s.phase
}

// withPolicy returns the state with a policy's assignments: that of the first which is not enforced.
func (s *standing) withPolicy(assignments []assignment, policies *catalog) (state api.State) {
	for _, a := range assignments {
		if state = s.with(a, policies); state != api.State_STATE_ENFORCED {
			break
		}
	}
	return state
}

// PolicyState returns the cluster's state with a policy, and whether it should run the policy at all.
func (c *Cluster) PolicyState(policy string) (api.State, bool) {
	assignments := c.standing.target.of(policy)
	return c.standing.withPolicy(assignments, c.catalog), len(assignments) > 0
}

// Brief returns the cluster's status without what grows with its policies. The new message's parts are shared.
func (c *Cluster) Brief() *api.ClusterStatus {
	return &api.ClusterStatus{
		Name: c.Name, Labels: c.Labels, State: c.State, Problem: c.Problem, Connected: c.Connected,
		ConnectionChanged: c.session.GetConnectionChanged(), AgentVersion: c.session.GetAgentVersion(),
		KubernetesVersion: c.session.GetKubernetesVersion(), BreakGlass: c.BreakGlass, IdentityExpires: c.IdentityExpires,
		Report: c.Report, PolicyCount: c.PolicyCount(),
	}
}

// PolicyCount returns the number of policies that the cluster should run.
func (c *Cluster) PolicyCount() (count uint32) {
	for range c.standing.target.byPolicy() {
		count++
	}
	return count
}

// Status is Brief with the revisions that the cluster should run and does run.
func (c *Cluster) Status() *api.ClusterStatus {
	status := c.Brief()
	number := func(a assignment) uint32 { return c.catalog.live(a.policy, a.revision).describe().GetNumber() }
	for _, a := range c.standing.target.list {
		status.Policies = append(status.Policies, &api.ClusterPolicy{
			Policy: a.policy, RevisionId: a.revision, RevisionNumber: number(a), Shadow: a.shadow,
			State: c.standing.with(a, c.catalog),
		})
	}
	if c.Report != nil {
		status.Report = proto.CloneOf(c.Report)
		for _, a := range c.standing.running.list {
			status.Report.Running = append(status.Report.Running, a.message(number(a)))
		}
	}
	return status
}
