package main

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/names"
	"hookfleet.dev/hookfleet/test/kube"
)

func TestALeaderGivesUpOnlyItsOwnLease(t *testing.T) {
	client := kube.Client(kube.StartForTest(t, kube.Options{}).Admin)
	leases := client.CoordinationV1().Leases(metav1.NamespaceDefault)
	// With so long a lease no renewal falls into a term, just as none does into a pause.
	a := &agent{
		options: &options{namespace: metav1.NamespaceDefault, leaseDuration: time.Hour, process: state.Process{Name: "first"}},
		store:   state.Store{Client: client},
	}
	holderAfterTerm := func(meanwhile func()) string {
		ctx, stop := context.WithCancel(t.Context())
		require.NoError(t, a.standOnce(ctx, func(term context.Context) error {
			meanwhile()
			stop()
			<-term.Done()
			return nil
		}))
		lease, err := leases.Get(t.Context(), names.LeaderLease, metav1.GetOptions{})
		require.NoError(t, err)
		return *lease.Spec.HolderIdentity
	}

	assert.Empty(t, holderAfterTerm(func() {}))
	assert.Equal(t, "successor", holderAfterTerm(func() {
		_, err := leases.Patch(t.Context(), names.LeaderLease, "application/merge-patch+json",
			[]byte(`{"spec": {"holderIdentity": "successor"}}`), metav1.PatchOptions{})
		require.NoError(t, err)
	}))
}
