package store

import (
	"context"
	"maps"
	"sync"

	"google.golang.org/protobuf/proto"
)

// Mirror is a copy of one table in memory. Its values are shared and must not be changed.
type Mirror[T proto.Message] struct {
	*Follower

	mu     sync.RWMutex
	values map[string]T
}

// Mirror loads the table and keeps the copy current until ctx ends or the store closes. If changed is not nil it is
// called, from one goroutine at a time, for each record loaded, written or deleted; an absent value is nil.
func (t Table[T]) Mirror(ctx context.Context, s *Store, changed func(name string, before, after T)) (*Mirror[T], error) {
	m := &Mirror[T]{values: map[string]T{}}
	follower, err := s.Follow(ctx, t.prefix, func(changes []Change) error {
		for _, change := range changes {
			name, _ := t.Match(change)
			after, err := t.Decode(change)
			if err != nil {
				return err
			}
			before := m.swap(name, after, change.Deleted)
			if changed != nil {
				changed(name, before, after)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	m.Follower = follower
	return m, nil
}

func (m *Mirror[T]) swap(name string, value T, deleted bool) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.values[name]
	if deleted {
		delete(m.values, name)
	} else {
		m.values[name] = value
	}
	return before
}

// Get returns a record's value, or nil.
func (m *Mirror[T]) Get(name string) T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.values[name]
}

// All returns every value by name.
func (m *Mirror[T]) All() map[string]T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return maps.Clone(m.values)
}
