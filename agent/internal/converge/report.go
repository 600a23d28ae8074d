package converge

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/agent/internal/registration"
	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const maxReasonBytes = 1024

// publish rolls the pass up into a report, and hands it on if it differs from the last.
func (c *Controller) publish(p *pass) {
	status := Status{Report: &api.ClusterReport{PodsServing: uint32(p.serving), PodsTotal: uint32(len(p.servers)), BreakGlass: p.suspension}}
	if c.running != nil {
		status.Policies = c.running.policies
		c.describe(status.Report, p)
	}
	last := c.published.Report
	status.Report.Problem = c.lastingProblem(p, status.Report.Digest != last.GetDigest())
	if c.running == nil && c.secret == nil {
		return // A report without the saved state would tell the hub that there is none.
	}
	if status.Policies == c.published.Policies && proto.Equal(status.Report, last) {
		return
	}
	if problem := status.Report.Problem; problem != nil && problem.Reason != last.GetProblem().GetReason() {
		slog.Error("the policies are not enforced", "reason", problem.Reason, "message", problem.Message, "remedy", problem.Remedy)
	}
	if now := status.Report.BreakGlass; now != nil && !proto.Equal(now, last.GetBreakGlass()) {
		slog.Warn("enforcement is suspended", "until", now.Until.AsTime(), "reason", now.Reason, "user", now.User)
	}
	if status.Report.Phase == api.Phase_PHASE_ENFORCED && last.GetPhase() != api.Phase_PHASE_ENFORCED {
		slog.Info("the policies are enforced", "digest", c.running.saved.Digest)
	}
	c.published = status
	c.Publish(status)
}

func (c *Controller) describe(report *api.ClusterReport, p *pass) {
	saved := c.running.saved
	report.Digest, report.Rejections = saved.DesiredDigest, saved.Rejections
	for _, a := range saved.Assignments {
		report.Running = append(report.Running, &api.Assignment{
			Policy: a.Policy, RevisionId: a.RevisionId, RevisionNumber: a.RevisionNumber, SkippedExceptions: a.SkippedExceptions, Shadow: a.Shadow,
		})
	}
	if report.Tls = proto.CloneOf(p.tls.Status); report.Tls != nil && !p.expires.IsZero() {
		report.Tls.CertificateExpires = timestamppb.New(p.expires)
	}
	if report.Tls != nil && p.lowestTLS != 0 {
		report.Tls.LowestVersion = tlspolicy.VersionName(uint16(p.lowestTLS))
	}
	report.ReducedCoverage = c.running.policies.notes
	if labels := c.Registrar.Excluded(); len(labels) > 0 {
		note := "AKS's admissions enforcer keeps every rule out of namespaces labelled " + strings.Join(labels, " or ")
		report.ReducedCoverage = slices.Concat([]string{note}, report.ReducedCoverage)
	}
	switch {
	case !p.served():
		report.Phase = api.Phase_PHASE_STORED
	case !p.whole || !p.proof.Holds || p.tls.Pending:
		report.Phase = api.Phase_PHASE_SERVING
	default:
		if c.provedDigest != saved.Digest {
			c.provedDigest, c.provedAt = saved.Digest, p.now
		}
		report.Phase, report.EnforcedSince = api.Phase_PHASE_ENFORCED, timestamppb.New(c.provedAt)
	}
}

// lastingProblem holds a problem back for a while, since the hub rolls a revision back for it. While its reason
// stays, so does its first wording, or errors that name a time or a port would keep the report changing.
func (c *Controller) lastingProblem(p *pass, changed bool) *api.Problem {
	reported := c.published.Report.GetProblem()
	if p.problem == nil {
		c.troubledSince = time.Time{}
		return nil
	}
	if c.troubledSince.IsZero() || changed && reported == nil {
		c.troubledSince = p.now
	}
	if !p.certain && p.now.Sub(c.troubledSince) < c.Patience {
		return nil
	}
	c.provedDigest = ""
	if reported.GetReason() == p.problem.Reason && !changed {
		return reported
	}
	return p.problem
}

func problem(reason, message, remedy string) *api.Problem {
	return &api.Problem{Reason: reason, Message: clip.Text(message, maxReasonBytes), Remedy: remedy}
}

func saveFailed(err error) *api.Problem {
	return problem("SaveFailed", err.Error(), "Let the sync role read and write Secrets in its namespace, and check that namespace's quota.")
}

func stateLost(err error) *api.Problem {
	return problem("StateLost", err.Error(), "The hooks stay as they are until the hub sends the policies again.")
}

func newerState(err error) *api.Problem {
	return problem("NewerState", err.Error(), "Run the newer agent again, or delete Secret hookfleet-state to fetch the policies from the hub.")
}

func certificateFailed(message string) *api.Problem {
	return problem("CertificateFailed", message, "Check the serving certificate's Secrets, or the files that --serving-cert-dir names.")
}

func registrationRefused(err error) *api.Problem {
	remedy := "Let the sync role update ValidatingWebhookConfiguration hookfleet, in RBAC and in any ValidatingAdmissionPolicy."
	switch {
	case errors.Is(err, registration.ErrContested):
		remedy = "Stop the controller or GitOps tool that changes it; its managedFields name the writers."
	case errors.Is(err, registration.ErrUninstalling):
		remedy = "Finish uninstalling the agent, or install it again."
	}
	return problem("RegistrationRefused", err.Error(), remedy)
}

func probeFailed(err error) *api.Problem {
	return problem("ProbeFailed", err.Error(), "Check that the API server can reach the webhook's port: firewalls, NetworkPolicies and the Service's endpoints.")
}

func podsNotServing(lagging []state.Server) *api.Problem {
	message := "no webhook pod is ready"
	if len(lagging) > 0 {
		why := cmp.Or(lagging[0].Report.GetError(), "it has not reported them")
		message = fmt.Sprintf("%d of the ready webhook pods do not serve the saved policies; %s: %s", len(lagging), lagging[0].Name, why)
	}
	return problem("PodsNotServing", message, "Look at the status and the logs of the pods in the agent's namespace.")
}
