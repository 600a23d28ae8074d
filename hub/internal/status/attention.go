package status

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"hookfleet.dev/hookfleet/hub/internal/enroll"
	"hookfleet.dev/hookfleet/hub/internal/fleet"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/engine"
	"hookfleet.dev/hookfleet/pkg/policy"
	"hookfleet.dev/hookfleet/pkg/tlspolicy"
)

const (
	// itemsPerKind keeps a thousand stale clusters from hiding one expiring exception.
	itemsPerKind = 20

	day              = 24 * time.Hour
	exceptionWarning = 14 * day
	identityWarning  = 30 * day
)

type attentionKind struct {
	name   string
	urgent bool
}

var (
	notEnforced         = attentionKind{"NotEnforced", true}
	breakGlass          = attentionKind{"BreakGlass", true}
	rejected            = attentionKind{"Rejected", true}
	rolledBack          = attentionKind{"RolledBack", false}
	stale               = attentionKind{"Stale", false}
	held                = attentionKind{"Held", false}
	tlsBlocked          = attentionKind{"TLSBlocked", false}
	rolloutPaused       = attentionKind{"RolloutPaused", false}
	rolloutWaiting      = attentionKind{"RolloutWaiting", false}
	certificateExpiring = attentionKind{"CertificateExpiring", false}
	identityExpiring    = attentionKind{"IdentityExpiring", false}
	exceptionExpiring   = attentionKind{"ExceptionExpiring", false}
	noPolicy            = attentionKind{"NoPolicy", false}

	// attentionKinds is in the order of urgency.
	attentionKinds = []attentionKind{
		notEnforced, breakGlass, rejected, rolledBack, stale, held, tlsBlocked, rolloutPaused, rolloutWaiting,
		certificateExpiring, identityExpiring, exceptionExpiring, noPolicy,
	}

	kindOfState = map[api.State]attentionKind{
		api.State_STATE_NOT_ENFORCED: notEnforced, api.State_STATE_BREAK_GLASS: breakGlass, api.State_STATE_REJECTED: rejected,
		api.State_STATE_STALE: stale, api.State_STATE_HELD: held, api.State_STATE_TLS_BLOCKED: tlsBlocked,
	}
)

// attentionList counts everything that needs attention, and words the first few of each kind.
type attentionList struct {
	now    time.Time
	counts map[attentionKind]uint32
	items  map[attentionKind][]*api.Attention
}

func newAttentionList(now time.Time) *attentionList {
	return &attentionList{now: now, counts: map[attentionKind]uint32{}, items: map[attentionKind][]*api.Attention{}}
}

func (l *attentionList) add(kind attentionKind, word func() *api.Attention) {
	if l.counts[kind]++; l.counts[kind] <= itemsPerKind {
		item := word()
		item.Kind, item.Urgent = kind.name, kind.urgent
		l.items[kind] = append(l.items[kind], item)
	}
}

func (l *attentionList) fill(overview *api.GetOverviewResponse) {
	for _, kind := range attentionKinds {
		if count := l.counts[kind]; count > 0 {
			overview.Attention = append(overview.Attention, l.items[kind]...)
			overview.AttentionCounts = append(overview.AttentionCounts, &api.AttentionCount{Kind: kind.name, Count: count, Urgent: kind.urgent})
			overview.AttentionTotal += count
		}
	}
}

func (l *attentionList) checkCluster(cluster *fleet.Cluster) {
	if kind, ok := kindOfState[cluster.State]; ok {
		l.add(kind, func() *api.Attention {
			return &api.Attention{Cluster: cluster.Name, Message: cluster.Problem.GetMessage(), Remedy: cluster.Problem.GetRemedy()}
		})
	}
	// An offline agent goes on renewing its serving certificate, unseen.
	if tls := cluster.Report.GetTls(); cluster.Connected && renewalOverdue(tls, l.now) {
		l.add(certificateExpiring, func() *api.Attention {
			return &api.Attention{
				Cluster: cluster.Name,
				Message: "the webhook's serving certificate is overdue for renewal and " + l.ends(tls.GetCertificateExpires().AsTime()),
				Remedy:  "read the agent's log for why it cannot renew",
			}
		})
	}
	if expires := cluster.IdentityExpires; expires != nil && l.now.Sub(expires.AsTime()) > enroll.Grace-identityWarning {
		l.add(identityExpiring, func() *api.Attention {
			return &api.Attention{
				Cluster: cluster.Name, Message: "the agent's right to reconnect " + l.ends(expires.AsTime().Add(enroll.Grace)),
				Remedy: "bring the agent online before then, or let it join again with a new token",
			}
		})
	}
}

// renewalOverdue is true in the last sixth of a certificate's life. The agent renews before the last third.
func renewalOverdue(tls *api.TLSStatus, now time.Time) bool {
	if tls.GetCertificateExpires() == nil {
		return false
	}
	lifetime := tlspolicy.DefaultLifetime
	if text := tls.GetEffective().GetSettings().GetCertificate().GetLifetime(); text != "" {
		lifetime = cmp.Or(policy.Duration(text), lifetime)
	}
	return tls.GetCertificateExpires().AsTime().Sub(now) < lifetime/6
}

func (l *attentionList) addNoPolicy(cluster *fleet.Cluster) {
	l.add(noPolicy, func() *api.Attention {
		return &api.Attention{
			Cluster: cluster.Name, Message: "no policy selects this cluster",
			Remedy: "change its labels with `hubctl cluster label`, or widen a policy's clusters",
		}
	})
}

func (l *attentionList) checkRollout(p *api.PolicyStatus) {
	add := func(kind attentionKind, what, remedy string) {
		l.add(kind, func() *api.Attention {
			message := fmt.Sprintf("revision %d: %s", p.GetCandidate().GetNumber(), cmp.Or(p.GetRollout().GetReason(), what))
			return &api.Attention{Policy: p.GetName(), Message: message, Remedy: fmt.Sprintf(remedy, p.GetName())}
		})
	}
	switch p.GetRollout().GetState() {
	case api.RolloutState_ROLLOUT_STATE_ROLLED_BACK:
		add(rolledBack, "rolled back", "see `hubctl diff %s`, then set a corrected policy")
	case api.RolloutState_ROLLOUT_STATE_PAUSED:
		add(rolloutPaused, "paused", "run `hubctl rollout resume %s`, or abort it")
	case api.RolloutState_ROLLOUT_STATE_WAITING:
		add(rolloutWaiting, "waiting", "run `hubctl rollout promote %s`, or abort it")
	}
}

// checkExceptions also lists those that ended lately, since they explain sudden denials.
func (l *attentionList) checkExceptions(p *api.Policy) {
	for _, exception := range p.GetSpec().GetExceptions() {
		end, err := engine.ExceptionEnd(exception.GetExpires())
		if err != nil || end.Sub(l.now).Abs() > exceptionWarning {
			continue
		}
		l.add(exceptionExpiring, func() *api.Attention {
			return &api.Attention{
				Policy:  p.GetName(),
				Message: fmt.Sprintf("the exception from %s for %s %s", exception.GetGuardRail(), exception.GetOwner(), l.ends(end)),
				Remedy:  "fix what it excuses and remove it, or extend it",
			}
		})
	}
}

func (l *attentionList) ends(t time.Time) string {
	if t.After(l.now) {
		return "expires in " + duration.HumanDuration(t.Sub(l.now))
	}
	return "expired " + duration.HumanDuration(l.now.Sub(t)) + " ago"
}
