package fleet

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"runtime"
	"slices"
	"strings"
	"sync"
	"weak"

	"k8s.io/apimachinery/pkg/labels"

	"hookfleet.dev/hookfleet/pkg/api"
)

// assignment is one revision as it applies to a cluster.
type assignment struct {
	policy, revision string
	shadow           bool
	skipped          []uint32
}

func (a assignment) message(number uint32) *api.Assignment {
	return &api.Assignment{
		Policy: a.policy, RevisionId: a.revision, RevisionNumber: number, Shadow: a.shadow, SkippedExceptions: a.skipped,
	}
}

func (a assignment) equal(b assignment) bool {
	return a.policy == b.policy && a.revision == b.revision && a.shadow == b.shadow && slices.Equal(a.skipped, b.skipped)
}

func assignmentsOf(messages []*api.Assignment) []assignment {
	list := make([]assignment, len(messages))
	for i, m := range messages {
		list[i] = assignment{m.GetPolicy(), m.GetRevisionId(), m.GetShadow(), m.GetSkippedExceptions()}
	}
	return list
}

// compareAssignments orders by policy, a shadow after its stable revision.
func compareAssignments(a, b assignment) int {
	if order := strings.Compare(a.policy, b.policy); order != 0 || a.shadow == b.shadow {
		return order
	}
	if a.shadow {
		return 1
	}
	return -1
}

// appendKey adds bytes that are equal only for equal lists.
func appendKey(key []byte, list []assignment) []byte {
	for _, a := range list {
		key = append(binary.AppendUvarint(key, uint64(len(a.policy))), a.policy...)
		key = append(binary.AppendUvarint(key, uint64(len(a.revision))), a.revision...)
		flags := uint64(len(a.skipped)) << 1
		if a.shadow {
			flags |= 1
		}
		key = binary.AppendUvarint(key, flags)
		for _, index := range a.skipped {
			key = binary.AppendUvarint(key, uint64(index))
		}
	}
	return key
}

func hashOf(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:16])
}

// assignmentSet is what some clusters run or should run. Sets are immutable, and equal sets are one pointer.
type assignmentSet struct {
	hash string
	list []assignment
}

// of returns the assignments of one policy.
func (s *assignmentSet) of(policy string) []assignment {
	from, _ := slices.BinarySearchFunc(s.list, policy, func(a assignment, name string) int { return strings.Compare(a.policy, name) })
	to := from
	for to < len(s.list) && s.list[to].policy == policy {
		to++
	}
	return s.list[from:to]
}

// byPolicy yields the assignments of each policy in turn.
func (s *assignmentSet) byPolicy() iter.Seq[[]assignment] {
	return func(yield func([]assignment) bool) {
		for from, to := 0, 0; from < len(s.list); from = to {
			for to < len(s.list) && s.list[to].policy == s.list[from].policy {
				to++
			}
			if !yield(s.list[from:to]) {
				return
			}
		}
	}
}

func (s *assignmentSet) hasRevision(policy, id string) bool {
	return slices.ContainsFunc(s.of(policy), func(a assignment) bool { return a.revision == id })
}

// setPool shares equal sets for as long as anything refers to them.
type setPool struct {
	empty *assignmentSet

	mu   sync.Mutex
	sets map[string]weak.Pointer[assignmentSet]
}

func newSetPool() *setPool {
	return &setPool{empty: &assignmentSet{hash: hashOf(nil)}, sets: map[string]weak.Pointer[assignmentSet]{}}
}

// intern takes the list over.
func (p *setPool) intern(list []assignment) *assignmentSet {
	if len(list) == 0 {
		return p.empty
	}
	slices.SortStableFunc(list, compareAssignments)
	hash := hashOf(appendKey(make([]byte, 0, 1024), list))
	p.mu.Lock()
	defer p.mu.Unlock()
	set := p.sets[hash].Value()
	if set == nil {
		set = &assignmentSet{hash: hash, list: list}
		p.sets[hash] = weak.Make(set)
		runtime.AddCleanup(set, p.forget, hash)
	}
	return set
}

func (p *setPool) forget(hash string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sets[hash].Value() == nil {
		delete(p.sets, hash)
	}
}

// transitions remembers how one change of policies turns sets into others. A cluster then costs only the matching
// of the changed policies, however many it runs.
type transitions struct {
	results map[string]*assignmentSet
	fresh   []assignment
	key     []byte
}

// apply returns the set with the cluster's assignments of the changed policies replaced.
func (t *transitions) apply(pool *setPool, before *assignmentSet, changed []*policyState, cluster labels.Set) *assignmentSet {
	t.fresh = t.fresh[:0]
	for _, p := range changed {
		t.fresh = p.appendTarget(t.fresh, cluster)
	}
	t.key = appendKey(append(t.key[:0], before.hash...), t.fresh)
	if after, ok := t.results[string(t.key)]; ok {
		return after
	}
	replaced := make(map[string]bool, len(changed))
	for _, p := range changed {
		replaced[p.name()] = true
	}
	kept := slices.DeleteFunc(slices.Clone(before.list), func(a assignment) bool { return replaced[a.policy] })
	after := pool.intern(append(kept, t.fresh...))
	if t.results == nil {
		t.results = map[string]*assignmentSet{}
	}
	t.results[string(t.key)] = after
	return after
}
