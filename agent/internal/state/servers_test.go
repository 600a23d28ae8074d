package state

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/test/kube"
)

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, time.Minute, 10*time.Millisecond)
}

// background runs a task until the test ends or stop is called.
func background(t *testing.T, task func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { task(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestStore(t *testing.T) {
	store := Store{Client: kube.Client(kube.StartForTest(t, kube.Options{}).Admin), Namespace: "default"}
	var lastRecord atomic.Uint64
	servers := store.NewServers(func(report *api.PodReport) { lastRecord.Store(report.LastRecord) }, func() {})
	background(t, servers.Run)
	await := func(t *testing.T, want map[string]bool) {
		t.Helper()
		eventually(t, func(c *assert.CollectT) {
			list, known := servers.List()
			serving := map[string]bool{}
			for _, server := range list {
				serving[server.Name] = server.Ready && server.Report.GetDigest() == "d"
			}
			assert.True(c, known)
			assert.Equal(c, want, serving)
		})
	}
	report := &api.PodReport{Digest: "d", Certificate: "c", Instance: "i"}

	t.Run("a watcher sees each state, and a deposed leader cannot overwrite one", func(t *testing.T) {
		seen := make(chan string, 8)
		background(t, func(ctx context.Context) {
			store.WatchSaved(ctx, func(saved *api.SavedState, _ error) { seen <- saved.GetDesiredDigest() })
		})
		require.Empty(t, <-seen)
		first, err := store.Save(t.Context(), &api.SavedState{DesiredDigest: "1"}, "")
		require.NoError(t, err)
		require.Equal(t, "1", <-seen)
		_, err = store.Save(t.Context(), &api.SavedState{DesiredDigest: "2"}, first)
		require.NoError(t, err)
		require.Equal(t, "2", <-seen)
		_, err = store.Save(t.Context(), &api.SavedState{DesiredDigest: "late"}, first)
		assert.True(t, apierrors.IsConflict(err), "got %v", err)
	})

	t.Run("a process that is no pod counts until it stops, and its last totals arrive", func(t *testing.T) {
		var records atomic.Uint64
		reporter := store.NewReporter(Process{Name: "host"}, func() *api.PodReport {
			return &api.PodReport{Digest: "d", Certificate: "c", LastRecord: records.Load()}
		})
		reporter.Flush()
		stop := background(t, reporter.Run)
		await(t, map[string]bool{"host": true})
		records.Store(7)
		stop()
		await(t, map[string]bool{})
		assert.EqualValues(t, 7, lastRecord.Load())
	})

	t.Run("one that was killed stops counting, and its report is deleted later", func(t *testing.T) {
		require.NoError(t, store.NewReporter(Process{Name: "killed"}, nil).write(t.Context(), report, time.Now()))
		await(t, map[string]bool{"killed": true})
		silentFor := func(duration time.Duration) {
			servers.mu.Lock()
			servers.reports["killed"].renewed = time.Now().Add(-duration)
			servers.mu.Unlock()
			servers.expire(t.Context())
		}
		silentFor(silenceLimit)
		await(t, map[string]bool{})
		silentFor(abandonedAfter)
		eventually(t, func(c *assert.CollectT) { assert.NotContains(c, servers.Instances(), "i") })
	})

	t.Run("a pod counts by its status", func(t *testing.T) {
		pods := store.Client.CoreV1().Pods(store.Namespace)
		pod, err := pods.Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "pod", Labels: map[string]string{ServeLabel: "true"}},
			Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "agent", Image: "example.com/app:1"}}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		require.NoError(t, store.NewReporter(Process{Name: pod.Name, PodUID: pod.UID}, nil).write(t.Context(), report, time.Now()))
		await(t, map[string]bool{"pod": false})

		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		require.NoError(t, err)
		await(t, map[string]bool{"pod": true})

		require.NoError(t, pods.Delete(t.Context(), pod.Name, metav1.DeleteOptions{}))
		await(t, map[string]bool{})
	})
}
