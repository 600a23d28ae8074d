package kube_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/test/kube"
)

func TestClusterKeepsUsersAndDataAcrossARestart(t *testing.T) {
	cluster := kube.StartForTest(t, kube.Options{})
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}
	_, err := kube.Client(cluster.Dev).CoreV1().ConfigMaps("default").Create(t.Context(), object, metav1.CreateOptions{})
	require.NoError(t, err)

	require.NoError(t, cluster.Restart(t.Context()))

	_, err = kube.Client(cluster.User("someone", kube.AllRights)).CoreV1().ConfigMaps("default").Get(t.Context(), "kept", metav1.GetOptions{})
	require.NoError(t, err)
	_, err = kube.Client(cluster.User("someone")).CoreV1().ConfigMaps("default").Get(t.Context(), "kept", metav1.GetOptions{})
	require.True(t, apierrors.IsForbidden(err), "got %v", err)
}
