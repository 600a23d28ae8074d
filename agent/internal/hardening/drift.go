package hardening

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/hardening"
	"hookfleet.dev/hookfleet/pkg/packed"
)

const (
	memoryConfigMap = "hookfleet-hardening"
	memoryKey       = "memory.pb.gz"
	memoryFormat    = 1
	maxMemoryBytes  = 256 << 20
	maxDriftRecords = 100
)

// memory is what passed last, kept in the cluster so that a change made while no agent leads is still drift.
type memory struct {
	*api.HardeningMemory
	store state.Store
	// unsaved is set after a change, and readOnly when a newer agent wrote the ConfigMap.
	unsaved, readOnly bool
}

func loadMemory(ctx context.Context, store state.Store) (*memory, error) {
	m := &memory{HardeningMemory: &api.HardeningMemory{FormatVersion: memoryFormat}, store: store}
	object, err := store.Client.CoreV1().ConfigMaps(store.Namespace).Get(ctx, memoryConfigMap, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m, nil
	} else if err != nil {
		return nil, fmt.Errorf("read ConfigMap %s: %w", memoryConfigMap, err)
	}
	switch saved, err := decodeMemory(object.BinaryData[memoryKey]); {
	case err != nil:
		slog.Warn("the record of hardening drift is damaged, and starts anew", "configMap", memoryConfigMap, "error", err)
	case saved.GetFormatVersion() > memoryFormat:
		m.readOnly = true
	default:
		m.HardeningMemory = saved
	}
	return m, nil
}

func decodeMemory(data []byte) (*api.HardeningMemory, error) {
	saved := &api.HardeningMemory{}
	return saved, packed.Unmarshal(data, saved, maxMemoryBytes)
}

// observe records the checks that passed on a node before and fail there now, and returns how many. A check that
// is unknown for a while, as when a mirror pod is made anew, keeps its last passing value.
func (m *memory) observe(outcomes []outcome, now time.Time) (drifted int) {
	if m.Passing == nil {
		m.Passing = map[string]*api.PassingValues{}
	}
	for _, o := range outcomes {
		values := m.Passing[o.node].GetValues()
		old, passed := values[o.key]
		switch value := clipped(o.Value); {
		case o.Status == hardening.Pass && (!passed || old != value):
			if values == nil {
				values = map[string]string{}
				m.Passing[o.node] = &api.PassingValues{Values: values}
			}
			values[o.key], m.unsaved = value, true
		case o.Status == hardening.Fail && passed:
			delete(values, o.key)
			m.Drift = slices.Insert(m.Drift[:min(len(m.Drift), maxDriftRecords-1)], 0, &api.HardeningDrift{
				Time: timestamppb.New(now), Id: o.ID, Component: string(o.Component), Setting: o.Setting, Node: o.node, OldValue: old, NewValue: value,
			})
			slog.Warn("a setting stopped passing", "check", o.ID, "setting", o.Setting, "node", o.node, "was", old, "is", value)
			m.unsaved = true
			drifted++
		}
	}
	return drifted
}

// forget drops the nodes that have left and the checks that no policy has any longer.
func (m *memory) forget(isNode func(string) bool, checks []hardening.Check) {
	keys := map[string]bool{}
	for _, check := range checks {
		keys[check.Key()] = true
	}
	for node, passing := range m.Passing {
		before := len(passing.GetValues())
		maps.DeleteFunc(passing.GetValues(), func(key, _ string) bool { return !keys[key] || !isNode(node) })
		if m.unsaved = m.unsaved || len(passing.GetValues()) < before; len(passing.GetValues()) == 0 {
			delete(m.Passing, node)
		}
	}
}

func (m *memory) save(ctx context.Context) error {
	if !m.unsaved || m.readOnly {
		return nil
	}
	// Sorted, the nodes repeat each other, and compress to a few bytes each.
	data, err := packed.Marshal(m.HardeningMemory, maxMemoryBytes)
	if err != nil {
		return err
	}
	err = m.store.PutConfigMap(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: memoryConfigMap}, BinaryData: map[string][]byte{memoryKey: data},
	})
	m.unsaved = err != nil
	return err
}
