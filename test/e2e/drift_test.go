package e2e

import (
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/pkg/pki"
	"hookfleet.dev/hookfleet/test/devfleet"
	"hookfleet.dev/hookfleet/test/process"
)

// editHooks changes each of the agent's hooks, and reports whether that made a difference.
func editHooks(t *testing.T, member *devfleet.Member, change func(*admissionregistrationv1.ValidatingWebhook)) (changed bool, err error) {
	configurations := member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live, err := configurations.Get(t.Context(), names.WebhookConfiguration, metav1.GetOptions{})
		if err != nil {
			return err
		}
		for i := range live.Webhooks {
			change(&live.Webhooks[i])
		}
		written, err := configurations.Update(t.Context(), live, metav1.UpdateOptions{})
		changed = written.ResourceVersion != live.ResourceVersion
		return err
	})
	return changed, err
}

func staleBundleIsNoticed(t *testing.T, _ fleet, member *devfleet.Member) {
	key, err := pki.NewKey()
	require.NoError(t, err)
	other, err := pki.NewCA("other", key, time.Now(), time.Hour)
	require.NoError(t, err)
	spoil := func() {
		_, err := editHooks(t, member, func(hook *admissionregistrationv1.ValidatingWebhook) {
			hook.ClientConfig.CABundle, hook.FailurePolicy = pki.EncodeCertificates(other.Certificate), new(admissionregistrationv1.Ignore)
		})
		require.NoError(t, err)
	}
	spoil()
	eventually(t, func(c *assert.CollectT) {
		live, err := member.Admin.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), names.WebhookConfiguration, metav1.GetOptions{})
		require.NoError(c, err)
		require.NotEqual(c, pki.EncodeCertificates(other.Certificate), live.Webhooks[0].ClientConfig.CABundle)
		assert.NoError(c, deniesUnowned(t, member))
	})

	output, err := runKubectl(t, member, "admin", "apply", "-f", "testdata/freeze-webhooks.yaml")
	require.NoError(t, err, output)
	eventually(t, func(c *assert.CollectT) {
		output, _ := runKubectl(t, member, "agent", "label", "validatingwebhookconfiguration", names.WebhookConfiguration, "a=b", "--dry-run=server")
		assert.Contains(c, output, "webhooks are frozen")
	})
	spoil()
	problem := awaitState(t, member, api.State_STATE_NOT_ENFORCED).GetProblem()
	assert.Equal(t, "RegistrationRefused", problem.GetReason())
	assert.Contains(t, problem.GetMessage(), "webhooks are frozen")

	output, err = runKubectl(t, member, "admin", "delete", "-f", "testdata/freeze-webhooks.yaml")
	require.NoError(t, err, output)
}

func unreachableWebhookGetsNoHooks(t *testing.T, f fleet, member *devfleet.Member) {
	elsewhere, err := process.FreeAddress()
	require.NoError(t, err)
	member.Agent.Stop()
	misplaced := member.NewAgent("--listen", elsewhere, "--probe-interval", "1s")
	require.NoError(t, f.trySetPolicy(t, fleetPolicy("pods", everywhere+strings.Replace(ownerRule, "[configmaps]", "[pods]", 1))).Err())
	require.NoError(t, misplaced.Start())
	status := awaitState(t, member, api.State_STATE_NOT_ENFORCED)
	assert.Equal(t, "ProbeFailed", status.GetProblem().GetReason())
	assert.Len(t, status.GetReport().GetRunning(), 2)
	assert.NoError(t, createPlainPod(t, member.Dev, "default"), "the new rule must wait")
	assert.ErrorContains(t, writeOwned(t, member), "failed calling webhook", "the old one must stay")

	misplaced.Stop()
	require.NoError(t, member.StartAgent(t.Context()))
	awaitState(t, member, api.State_STATE_ENFORCED)
	assert.ErrorContains(t, createPlainPod(t, member.Dev, "default"), "needs an owner label")
}

func enforcerIsLeftAlone(t *testing.T, f fleet, member *devfleet.Member) {
	exclusion := metav1.LabelSelectorRequirement{Key: "kubernetes.azure.com/managedby", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"aks"}}
	var injections atomic.Int64
	enforcer := steadily(t, func() error {
		changed, _ := editHooks(t, member, func(hook *admissionregistrationv1.ValidatingWebhook) {
			if selected := hook.NamespaceSelector; !slices.ContainsFunc(selected.MatchExpressions, func(e metav1.LabelSelectorRequirement) bool { return e.Key == exclusion.Key }) {
				selected.MatchExpressions = append(selected.MatchExpressions, exclusion)
			}
		})
		if changed {
			injections.Add(1)
		}
		return nil
	})
	awaitQuiet := func() {
		eventually(t, func(c *assert.CollectT) {
			coverage := awaitState(t, member, api.State_STATE_ENFORCED).GetReport().GetReducedCoverage()
			assert.Contains(c, strings.Join(coverage, "\n"), "namespaces labelled kubernetes.azure.com/managedby")
		})
		before := injections.Load()
		enforcer.await(40)
		require.Equal(t, before, injections.Load(), "the agent and the enforcer undo each other")
	}
	awaitQuiet()
	f.setPolicy(t, fleetPolicy("owners", everywhere+strings.Replace(ownerRule, "[configmaps]", "[configmaps, secrets]", 1)))
	awaitQuiet()
	enforcer.requireNoFailure()
}
