package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/anishathalye/porcupine"
)

const (
	linearizeLimit = 2 * time.Minute
	shownProblems  = 10
	clock          = "15:04:05.000"
)

// history is everything that was observed. A marker is the unique value that one write put into its revision.
type history struct {
	operations []operation
	sightings  []sighting
	// rolledBack has the revisions of the staged policy that the hub said were rolled back.
	rolledBack map[uint32]bool
	// numbers has the revision number of each marker that the hub holds at the end.
	numbers map[int64]uint32
}

type opKind int

const (
	opRead opKind = iota
	opWrite
	// opRefused is a write whose base was no longer the present revision.
	opRefused
	// opUnknown is a write that got no answer. It may take effect at any later time, or never.
	opUnknown
)

// operation is one call to a hub about a policy.
type operation struct {
	policy       string
	kind         opKind
	marker, base int64
	start, end   time.Time
}

type subject struct{ cluster, policy string }

// sighting is a hub's claim that a cluster enforces a revision, or else the cluster's answer to a request that
// violates the policy: admitted, denied with a marker, or failed.
type sighting struct {
	subject
	start, end time.Time
	claimed    uint32
	marker     int64
	admitted   bool
}

func (h *history) verify() error {
	problems := slices.Concat(h.lostWrites(), h.admissions(), h.regressions())
	for _, name := range registers {
		problems = append(problems, h.linearizable(name))
	}
	problems = slices.DeleteFunc(problems, func(err error) bool { return err == nil })
	if more := len(problems) - shownProblems; more > 0 {
		problems = append(problems[:shownProblems], fmt.Errorf("and %d more", more))
	}
	return errors.Join(problems...)
}

func (h *history) lostWrites() (problems []error) {
	for _, op := range h.operations {
		_, stored := h.numbers[op.marker]
		if op.kind == opWrite && !stored {
			problems = append(problems, fmt.Errorf("%s: the acknowledged write %d to %s is lost", op.end.Format(clock), op.marker, op.policy))
		} else if op.kind == opRefused && stored {
			problems = append(problems, fmt.Errorf("%s: the refused write %d to %s was stored", op.end.Format(clock), op.marker, op.policy))
		}
	}
	return problems
}

// register is a policy's stable revision, with compare-and-swap.
var register = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		present, op := state.(int64), input.(operation)
		switch op.kind {
		case opRead:
			return present == op.marker, present
		case opRefused:
			return op.base != 0 && present != op.base, present
		default:
			return op.base == 0 || present == op.base, op.marker
		}
	},
}

func (h *history) linearizable(name string) error {
	var operations []porcupine.Operation
	for _, op := range h.operations {
		// The hub's revisions tell which unanswered writes happened, which keeps the search small.
		if _, stored := h.numbers[op.marker]; op.policy != name || op.kind == opUnknown && !stored {
			continue
		}
		origin := h.operations[0].start
		end := int64(op.end.Sub(origin))
		if op.kind == opUnknown {
			end = math.MaxInt64
		}
		operations = append(operations, porcupine.Operation{Input: op, Call: int64(op.start.Sub(origin)), Return: end})
	}
	if result := porcupine.CheckOperationsTimeout(register, operations, linearizeLimit); result != porcupine.Ok {
		return fmt.Errorf("the %d reads and writes of %s are not shown to be linearizable: %s", len(operations), name, result)
	}
	return nil
}

func (h *history) admissions() (problems []error) {
	for _, s := range h.sightings {
		if s.admitted {
			problems = append(problems, fmt.Errorf("%s: %s admitted a request that every revision of %s denies", s.end.Format(clock), s.cluster, s.policy))
		}
	}
	return problems
}

// regressions finds answers from a revision older than one that had been seen, or claimed, before the request began.
func (h *history) regressions() (problems []error) {
	bySubject := map[subject][]sighting{}
	for _, s := range h.sightings {
		bySubject[s.subject] = append(bySubject[s.subject], s)
	}
	for _, sightings := range bySubject {
		slices.SortFunc(sightings, func(a, b sighting) int { return a.end.Compare(b.end) })
		// highest[i] is the sighting among the first i whose revision the cluster may never fall below.
		highest := make([]sighting, len(sightings)+1)
		for i, s := range sightings {
			highest[i+1] = highest[i]
			if number := h.number(s); number > h.number(highest[i]) && (s.policy != stagedPolicy || !h.rolledBack[number]) {
				highest[i+1] = s
			}
		}
		for _, s := range sightings {
			before := sort.Search(len(sightings), func(i int) bool { return !sightings[i].end.Before(s.start) })
			if floor := highest[before]; s.marker != 0 && h.number(s) < h.number(floor) {
				problems = append(problems, h.regression(s, floor))
			}
		}
	}
	return problems
}

func (h *history) regression(s, floor sighting) error {
	how := "it had answered with"
	if floor.claimed != 0 {
		how = "status had said that it enforced"
	}
	return fmt.Errorf("%s: %s answered with revision %d of %s, but at %s %s revision %d",
		s.end.Format(clock), s.cluster, h.number(s), s.policy, floor.end.Format(clock), how, h.number(floor))
}

func (h *history) number(s sighting) uint32 {
	if s.marker != 0 {
		return h.numbers[s.marker]
	}
	return s.claimed
}

func (h *history) summary() string {
	var (
		kinds                  [opUnknown + 1]int
		claims, denied, failed int
	)
	for _, op := range h.operations {
		kinds[op.kind]++
	}
	for _, s := range h.sightings {
		switch {
		case s.claimed != 0:
			claims++
		case s.marker != 0:
			denied++
		case !s.admitted:
			failed++
		}
	}
	return fmt.Sprintf("%d writes acknowledged, %d refused, %d unanswered; %d reads; %d rollouts rolled back; "+
		"%d claims of enforcement; %d violations denied by a rule, %d failed closed or unanswered",
		kinds[opWrite], kinds[opRefused], kinds[opUnknown], kinds[opRead], len(h.rolledBack), claims, denied, failed)
}
