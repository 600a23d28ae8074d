package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"errors"
	"flag"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/devfleet"
)

var denialsWithoutHub = flag.Int("denials", 5000, "how many denials to make while the hub is down")

func TestTheAgentOnItsOwn(t *testing.T) {
	t.Parallel()
	f := newFleetWith(t, devfleet.Options{Members: 1, Member: devfleet.MemberOptions{AgentFlags: []string{"--probe-interval", "2s"}}})
	member := f.Members[0]
	f.setPolicy(t, fleetPolicy("owners", everywhere+ownerRule))
	for _, step := range []struct {
		name string
		run  func(*testing.T, fleet, *devfleet.Member)
	}{
		{"denials with the hub down add no objects and are all counted", denialsAreCountedWithoutHub},
		{"restarts with the hub down admit no violation", restartsAdmitNothing},
		{"a rule that changes its class and name admits no violation", changesOfClassAdmitNothing},
		{"a deleted state is written again", deletedStateComesBack},
		{"a corrupt state keeps the pod unready until the hub replaces it", corruptStateIsNotServed},
		{"a newer agent's state is refused and left untouched", newerStateIsLeftAlone},
		{"a stale CA bundle is repaired, or reported when that is refused", staleBundleIsNoticed},
		{"no hook is added for a webhook that the API server cannot reach", unreachableWebhookGetsNoHooks},
		{"writes stop against an enforcer of selectors", enforcerIsLeftAlone},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, f, member) }) {
			return
		}
		awaitState(t, member, api.State_STATE_ENFORCED)
	}
}

const unownedReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "1", "operation": "CREATE",
	"kind": {"version": "v1", "kind": "ConfigMap"}, "resource": {"version": "v1", "resource": "configmaps"}, "namespace": "default",
	"name": "a", "userInfo": {"username": "dev"}, "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}}}`

func denialsAreCountedWithoutHub(t *testing.T, f fleet, member *devfleet.Member) {
	objects := func() (count, size int) {
		configMaps, err := member.Admin.CoreV1().ConfigMaps(names.DefaultNamespace).List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		events, err := member.Admin.CoreV1().Events("").List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		return len(configMaps.Items) + len(events.Items), configMaps.Size()
	}
	f.Hub.Kill()
	awaitGauge(t, member.HealthAddress, "hub_connected", 0)
	before, _ := objects()
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	defer client.CloseIdleConnections()
	path, err := member.RegisteredPath(t.Context(), names.PathClosed)
	require.NoError(t, err)
	var senders errgroup.Group
	senders.SetLimit(2)
	for range *denialsWithoutHub {
		senders.Go(func() error {
			response, err := client.Post("https://"+member.WebhookAddress+path, "application/json", strings.NewReader(unownedReview))
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, response.Body)
			return errors.Join(err, response.Body.Close())
		})
	}
	require.NoError(t, senders.Wait())
	after, size := objects()
	assert.Equal(t, before, after)
	assert.Less(t, size, 256<<10)

	require.NoError(t, f.StartHub(t.Context()))
	list := awaitDenied(t, f, *denialsWithoutHub)
	assert.NotZero(t, list.GetDropped())
	assert.NotEmpty(t, list.GetDenials())

	// The next leader finds the same totals in the report, and must not count them again.
	member.Agent.Stop()
	require.NoError(t, member.StartAgent(t.Context()))
	require.NoError(t, deniesUnowned(t, member))
	awaitDenied(t, f, *denialsWithoutHub+1)
}

// awaitDenied waits until the hub has counted exactly so many denials.
func awaitDenied(t *testing.T, f fleet, want int) *api.ListDenialsResponse {
	t.Helper()
	list := &api.ListDenialsResponse{}
	eventually(t, func(c *assert.CollectT) {
		require.NoError(c, protojson.Unmarshal([]byte(f.hubctl(t, "denials", "-o", "json")), list))
		assert.EqualValues(c, want, list.GetDenied())
	})
	return list
}

func restartsAdmitNothing(t *testing.T, f fleet, member *devfleet.Member) {
	f.Hub.Kill()
	violations := steadily(t, func() error {
		if writeConfigMap(t, member.Dev, "default", nil) == nil {
			return errors.New("a violation was admitted")
		}
		return nil
	})
	for _, end := range []func(){member.Agent.Kill, member.Agent.Stop, member.Agent.Kill, member.Agent.Kill} {
		end()
		require.NoError(t, member.StartAgent(t.Context()))
		violations.await(5)
	}
	violations.requireNoFailure()
	require.NoError(t, deniesUnowned(t, member))
	require.NoError(t, f.StartHub(t.Context()))
}

func stateSecret(t *testing.T, c require.TestingT, member *devfleet.Member) *corev1.Secret {
	secret, err := member.Admin.CoreV1().Secrets(names.DefaultNamespace).Get(t.Context(), names.StateSecret, metav1.GetOptions{})
	require.NoError(c, err)
	return secret
}

func overwriteState(t *testing.T, member *devfleet.Member, data []byte) *corev1.Secret {
	secret := stateSecret(t, t, member)
	for key := range secret.Data {
		secret.Data[key] = data
	}
	secret, err := member.Admin.CoreV1().Secrets(names.DefaultNamespace).Update(t.Context(), secret, metav1.UpdateOptions{})
	require.NoError(t, err)
	return secret
}

func deleteState(t *testing.T, member *devfleet.Member) {
	require.NoError(t, member.Admin.CoreV1().Secrets(names.DefaultNamespace).Delete(t.Context(), names.StateSecret, metav1.DeleteOptions{}))
}

func deletedStateComesBack(t *testing.T, _ fleet, member *devfleet.Member) {
	before := stateSecret(t, t, member)
	deleteState(t, member)
	require.NoError(t, deniesUnowned(t, member))
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, before.Data, stateSecret(t, c, member).Data) })
}

func corruptStateIsNotServed(t *testing.T, f fleet, member *devfleet.Member) {
	f.Hub.Kill()
	for _, damage := range []func(){func() { overwriteState(t, member, []byte("junk")) }, func() { deleteState(t, member) }} {
		member.Agent.Kill()
		damage()
		logged := strings.Count(member.Agent.Log(), "StateLost")
		require.NoError(t, member.Agent.Start())
		eventually(t, func(c *assert.CollectT) { assert.Greater(c, strings.Count(member.Agent.Log(), "StateLost"), logged) })
		require.Error(t, devfleet.AgentReady(t.Context(), member.HealthAddress))
		require.Error(t, writeConfigMap(t, member.Dev, "default", nil), "the hooks must stay")
	}
	require.NoError(t, f.StartHub(t.Context()))
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, deniesUnowned(t, member)) })
}

func newerStateIsLeftAlone(t *testing.T, f fleet, member *devfleet.Member) {
	content, err := proto.Marshal(&api.SavedState{FormatVersion: 2})
	require.NoError(t, err)
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err = writer.Write(content)
	require.NoError(t, errors.Join(err, writer.Close()))

	member.Agent.Kill()
	newer := overwriteState(t, member, packed.Bytes())
	require.NoError(t, member.Agent.Start())
	problem := awaitState(t, member, api.State_STATE_NOT_ENFORCED).GetProblem()
	assert.Contains(t, problem.GetMessage(), "it has format 2 and this agent reads up to 1")
	require.Error(t, devfleet.AgentReady(t.Context(), member.HealthAddress))
	require.Equal(t, newer.ResourceVersion, stateSecret(t, t, member).ResourceVersion)

	deleteState(t, member) // The remedy that the problem names.
	eventually(t, func(c *assert.CollectT) { assert.NoError(c, deniesUnowned(t, member)) })
}
