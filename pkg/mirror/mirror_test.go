package mirror

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// flakyServer holds the ConfigMap "before" for a minute, is down for ten, and then holds "after".
type flakyServer struct{ started time.Time }

const outageStart, outageEnd = time.Minute, 11 * time.Minute

func (s flakyServer) list(context.Context, metav1.ListOptions) (runtime.Object, error) {
	name := "after"
	if age := time.Since(s.started); age < outageStart {
		name = "before"
	} else if age < outageEnd {
		return nil, errors.New("down")
	}
	return &corev1.ConfigMapList{Items: []corev1.ConfigMap{{ObjectMeta: metav1.ObjectMeta{Name: name}}}}, nil
}

func (s flakyServer) watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return nil, errors.New("no watches")
}

func TestAMirrorCatchesUpSoonAfterALongOutage(t *testing.T) {
	// The usual handlers log, and pace themselves by the real clock.
	handlers := utilruntime.ErrorHandlers
	defer func() { utilruntime.ErrorHandlers = handlers }() //nolint:reassign // See above.
	utilruntime.ErrorHandlers = nil                         //nolint:reassign // See above.

	synctest.Test(t, func(t *testing.T) {
		server, exists := flakyServer{time.Now()}, map[string]bool{}
		var m *Mirror
		m = New(Options{
			Source: &cache.ListWatch{ListWithContextFunc: server.list, WatchFuncWithContext: server.watch}, Example: &corev1.ConfigMap{},
			Seen: func(object any) {
				name := object.(*corev1.ConfigMap).Name
				exists[name] = m.Get("", name) != nil
			},
		})
		ctx, cancel := context.WithTimeout(t.Context(), outageEnd+7*time.Second)
		defer cancel()
		m.Run(ctx)
		assert.True(t, m.HasSynced())
		assert.Equal(t, map[string]bool{"before": false, "after": true}, exists)
	})
}
