package status

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hubclient"
)

func TestOverviewPutsTheUrgentFirst(t *testing.T) {
	r := newRig(t)
	now := time.Now().Truncate(time.Second)
	r.now = func() time.Time { return now }
	forgotten, revoked := cluster("forgotten", "prod"), cluster("revoked", "dev")
	forgotten.IdentityExpires, revoked.Revoked = timestamppb.New(now.Add(-80*day)), true
	r.join(cluster("broken", "prod"), cluster("overdue", "prod"), cluster("short-lived", "prod"), cluster("bare", "dev"), forgotten, revoked)
	for i := range 30 {
		r.join(cluster(fmt.Sprint("offline-", i), "prod"))
	}
	exception := func(owner string, left time.Duration) string {
		return fmt.Sprintf("{guardRail: pods, namespaces: [%s], owner: %[1]s, reason: migrating, expires: %q}", owner, now.Add(left).Format(time.RFC3339))
	}
	r.setPolicy("baseline", inProd+", guardRails: [{name: pods, podSecurity: {level: baseline, version: v1.34}}], exceptions: ["+
		exception("team-a", 3*day)+", "+exception("team-b", 60*day)+"]")

	certificate := func(left time.Duration, lifetime string) func(*api.ClusterReport) {
		return func(report *api.ClusterReport) {
			report.Tls = &api.TLSStatus{
				CertificateExpires: timestamppb.New(now.Add(left)),
				Effective:          &api.EffectiveTLS{Settings: &api.TLS{Certificate: &api.ServingCertificate{Lifetime: lifetime}}},
			}
		}
	}
	r.connect("overdue", certificate(10*day, ""))
	r.connect("short-lived", certificate(10*time.Hour, "24h"))
	r.connect("bare", nil)
	r.connect("broken", func(report *api.ClusterReport) {
		report.Problem = &api.Problem{Message: "the probe timed out", Remedy: "open the port"}
	})
	r.awaitStates(map[string]api.State{
		"broken": api.State_STATE_NOT_ENFORCED, "overdue": api.State_STATE_ENFORCED, "short-lived": api.State_STATE_ENFORCED, "bare": api.State_STATE_ENFORCED,
	})

	overview := call(r, r.client.GetOverview, &api.GetOverviewRequest{})
	assert.Equal(t, []string{"NotEnforced 1", "Stale 31", "CertificateExpiring 1", "IdentityExpiring 1", "ExceptionExpiring 1", "NoPolicy 1"},
		each(overview.GetAttentionCounts(), func(c *api.AttentionCount) string { return fmt.Sprint(c.GetKind(), " ", c.GetCount()) }))
	assert.EqualValues(t, 36, overview.GetAttentionTotal())
	assert.EqualValues(t, 1, overview.GetClustersWithoutPolicy())
	items := each(overview.GetAttention(), func(a *api.Attention) string { return a.GetCluster() + a.GetPolicy() + ": " + a.GetMessage() })
	assert.Equal(t, "broken: the probe timed out", items[0])
	assert.True(t, overview.GetAttention()[0].GetUrgent())
	assert.Equal(t, []string{
		"overdue: the webhook's serving certificate is overdue for renewal and expires in 10d",
		"forgotten: the agent's right to reconnect expires in 10d",
		"baseline: the exception from pods for team-a expires in 3d",
		"bare: no policy selects this cluster",
	}, items[1+itemsPerKind:])

	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(r.Collector())
	text := assert.HTTPBody(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP, http.MethodGet, "/metrics", nil)
	assert.Subset(t, strings.Split(text, "\n"), []string{
		`hookfleet_hub_clusters{state="stale"} 31`, `hookfleet_hub_clusters{state="held"} 0`,
		`hookfleet_hub_attention{kind="NoPolicy"} 1`, `hookfleet_hub_policies{rollout="complete"} 1`,
	})
}

func TestOverviewShowsAStoppedRollout(t *testing.T) {
	r := newRig(t)
	r.join(cluster("east", "prod"), cluster("lab", "dev"))
	r.connect("lab", nil)
	r.setPolicy("baseline", everywhere+", rollout: {waves: [{clusters: {matchLabels: {env: dev}}, soak: 1h}]}")
	for _, step := range []struct {
		command api.RolloutCommand
		kind    string
		running int
	}{{api.RolloutCommand_ROLLOUT_COMMAND_PAUSE, "RolloutPaused", 1}, {api.RolloutCommand_ROLLOUT_COMMAND_ABORT, "RolledBack", 0}} {
		require.NoError(t, r.fleet.SteerRollout(r.ctx, "operator", "baseline", step.command))
		overview := call(r, r.client.GetOverview, &api.GetOverviewRequest{})
		assert.Contains(t, each(overview.GetAttention(), (*api.Attention).GetKind), step.kind)
		assert.Len(t, overview.GetRollouts(), step.running)
	}
}

func TestAnswersWithoutTheStoreAreMarked(t *testing.T) {
	r := newRig(t)
	r.join(cluster("east", "prod"))
	reasons := func() []string {
		var header metadata.MD
		list, err := r.client.ListClusters(r.ctx, &api.ListClustersRequest{}, grpc.Header(&header))
		require.NoError(t, err)
		require.Len(t, list.GetClusters(), 1)
		return header.Get(hubclient.StaleHeader)
	}
	assert.Empty(t, reasons())
	r.store.Close()
	assert.NotEmpty(t, reasons())
	assert.NotEmpty(t, call(r, r.client.GetOverview, &api.GetOverviewRequest{}).GetStale())
}

func TestWatch(t *testing.T) {
	r := newRig(t)
	watch := call(r, r.client.Watch, &api.WatchRequest{})
	until := func(holds func(*api.WatchResponse) bool) (messages int) {
		for {
			change, err := watch.Recv()
			require.NoError(t, err)
			if messages++; holds(change) {
				return messages
			}
		}
	}
	assert.Equal(t, 1, until(func(w *api.WatchResponse) bool {
		return w.GetClusters() && w.GetPolicies() && w.GetDenials() && w.GetFindings()
	}))

	r.setPolicy("baseline", everywhere)
	until((*api.WatchResponse).GetPolicies)

	began := time.Now()
	for i := range 200 {
		r.join(cluster(fmt.Sprint("member-", i), "dev"))
	}
	r.findings.RecordActivity("member-1", &api.Activity{Dropped: 1})
	messages := until((*api.WatchResponse).GetDenials)
	assert.LessOrEqual(t, messages, int(time.Since(began)/mergeWindow)+3, "a burst is merged")

	r.findings.RecordFindings("member-1", &api.Findings{Kind: &api.Findings_Tls{Tls: &api.TLSReport{Incomplete: "forbidden"}}})
	until((*api.WatchResponse).GetFindings)

	r.Close()
	var err error
	for err == nil {
		_, err = watch.Recv()
	}
	assert.Equal(t, codes.Unavailable, status.Code(err))
}
