package e2e

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/devfleet"
)

func TestOnlyTheAPIServersReviewsAreRecorded(t *testing.T) {
	t.Parallel()
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{AgentFlags: []string{"--rotation-settle", "250ms"}}})
	member := f.Members[0]
	first, err := member.RegisteredPath(t.Context(), names.PathClosed)
	require.NoError(t, err)
	f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
	config, err := member.WebhookTLS(t.Context())
	require.NoError(t, err)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	post := func(path string) {
		response, err := client.Post("https://"+member.WebhookAddress+path, "application/json",
			strings.NewReader(strings.Replace(unownedReview, `"dev"`, `"made-up"`, 1)))
		require.NoError(t, err)
		defer response.Body.Close()
		reply, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Contains(t, string(reply), "needs an owner label", "every caller gets the verdict")
	}

	// The change of policy has the mark replaced, which must lose none of the real denials.
	var denied atomic.Uint64
	writes := steadily(t, func() error {
		denied.Add(1)
		return deniesUnowned(t, member)
	})
	oldMark := strings.Split(first, "/")[1]
	eventually(t, func(c *assert.CollectT) {
		secret, err := member.Admin.CoreV1().Secrets(names.DefaultNamespace).Get(t.Context(), names.ServingSecret, metav1.GetOptions{})
		require.NoError(c, err)
		require.NotContains(c, string(secret.Data["marks"]), oldMark)
	})
	writes.requireNoFailure()
	paths := []string{names.PathAll, names.PathClosed, "/guess" + names.PathClosed, "/" + names.PathClosed, first}
	for _, path := range paths {
		post(path)
	}
	require.NoError(t, deniesUnowned(t, member))

	awaitDenied(t, f, int(denied.Load())+1)
	assert.NotContains(t, f.hubctl(t, "denials", "-o", "json"), "made-up")
	awaitGauge(t, member.HealthAddress, "unmarked_reviews_total", len(paths))
	awaitState(t, member, api.State_STATE_ENFORCED)
}
