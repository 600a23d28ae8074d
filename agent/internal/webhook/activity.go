package webhook

import (
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"hookfleet.dev/hookfleet/pkg/api"
	"hookfleet.dev/hookfleet/pkg/clip"
	"hookfleet.dev/hookfleet/pkg/engine"
)

const (
	// These keep a report below 200 KiB however many requests are denied.
	keptRecords     = 100
	maxMessageBytes = 1024
	maxNameBytes    = 256

	// keepTallies is how long a revision that is no longer served stays in the report, for sync to collect.
	keepTallies = 10 * time.Minute
)

type revisionKey struct {
	policy, id string
	shadow     bool
}

// tally counts the requests that one revision has reviewed.
type tally struct {
	revisionKey
	number                                    uint32
	reviewed, denied, warned, audited, errors atomic.Uint64
	// withdrawn is zero while the revision is served.
	withdrawn time.Time
}

// counts returns nil while there is nothing to tell.
func (t *tally) counts() *api.RevisionCounts {
	counts := &api.RevisionCounts{
		Policy: t.policy, RevisionId: t.id, Shadow: t.shadow,
		Denied: t.denied.Load(), Warned: t.warned.Load(), Audited: t.audited.Load(), Errors: t.errors.Load(), Reviewed: t.reviewed.Load(),
	}
	if counts.Reviewed+counts.Denied+counts.Warned+counts.Audited+counts.Errors == 0 {
		return nil
	}
	return counts
}

// subject is what is kept of a request.
type subject struct {
	time                                   time.Time
	user, operation, kind, namespace, name string
	dryRun                                 bool
}

// record is one violation.
type record struct {
	*subject
	revision      *tally
	rule, message string
	action        engine.Action
	failed        bool
}

// activity is what the process has seen: totals, and the latest violations.
type activity struct {
	log *denialLog
	// evaluationErrors outlives the revisions' own counts, for an alert to rely on.
	evaluationErrors atomic.Uint64

	mu         sync.Mutex
	tallies    []*tally
	ring       [keptRecords]record
	lastRecord uint64
}

func newActivity(log io.Writer) *activity { return &activity{log: newDenialLog(log)} }

// talliesFor returns a tally for each assignment, carrying on those that exist.
func (a *activity) talliesFor(assignments []*api.Assignment, now time.Time) []*tally {
	a.mu.Lock()
	defer a.mu.Unlock()
	known := make(map[revisionKey]*tally, len(a.tallies))
	for _, t := range a.tallies {
		if known[t.revisionKey] = t; t.withdrawn.IsZero() {
			t.withdrawn = now
		}
	}
	served := make([]*tally, len(assignments))
	for i, assignment := range assignments {
		key := revisionKey{assignment.Policy, assignment.RevisionId, assignment.Shadow}
		if served[i] = known[key]; served[i] == nil {
			served[i] = &tally{revisionKey: key, number: assignment.RevisionNumber}
			a.tallies = append(a.tallies, served[i])
		}
		served[i].withdrawn = time.Time{}
	}
	a.tallies = slices.DeleteFunc(a.tallies, func(t *tally) bool { return !t.withdrawn.IsZero() && now.Sub(t.withdrawn) > keepTallies })
	return served
}

// add counts a review for some members, and records its violations.
func (a *activity) add(request *engine.Request, result *engine.Result, reviewed []int, tallies []*tally, now time.Time) {
	for _, member := range reviewed {
		tallies[member].reviewed.Add(1)
	}
	if len(result.Violations)+len(result.Ignored) == 0 {
		return
	}
	a.count(result, tallies)

	about := &subject{
		time: now, dryRun: request.DryRun, user: shorten(request.Username, maxNameBytes), operation: strings.Clone(string(request.Operation)),
		kind: shorten(request.Kind.Kind, maxNameBytes), namespace: shorten(request.Namespace, maxNameBytes), name: shorten(request.ObjectName(), maxNameBytes),
	}
	records := make([]record, 0, len(result.Violations)+len(result.Ignored))
	keep := func(v *engine.Violation, action engine.Action) {
		message := shorten(v.RecordText(request), maxMessageBytes)
		records = append(records, record{about, tallies[v.Member], v.Rule, message, action, v.Error})
	}
	for i := range result.Violations {
		keep(&result.Violations[i], result.Violations[i].Action)
	}
	// An ignored error leaves nothing but this record, as an audit does.
	for i := range result.Ignored {
		keep(&result.Ignored[i], engine.Audit)
	}
	a.log.add(records)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, r := range records {
		a.ring[a.lastRecord%keptRecords] = r
		a.lastRecord++
	}
}

// count adds a request once to each of a revision's totals, however many of its rules it breaks.
func (a *activity) count(result *engine.Result, tallies []*tally) {
	counted := make(map[*atomic.Uint64]bool, 8)
	once := func(total *atomic.Uint64) {
		if !counted[total] {
			counted[total] = true
			total.Add(1)
		}
	}
	for i := range result.Violations {
		v := &result.Violations[i]
		t := tallies[v.Member]
		switch v.Action {
		case engine.Deny:
			once(&t.denied)
		case engine.Warn:
			once(&t.warned)
		case engine.Audit:
			once(&t.audited)
		}
		if v.Error {
			once(&t.errors)
			once(&a.evaluationErrors)
		}
	}
	for i := range result.Ignored {
		once(&tallies[result.Ignored[i].Member].errors)
		once(&a.evaluationErrors)
	}
}

// shorten returns a copy, since the original may hold a whole review in memory.
func shorten(text string, limit int) string { return strings.Clone(clip.Text(text, limit)) }

// totals returns the counts and the latest records, oldest first, with the number of the last.
func (a *activity) totals() (*api.Activity, uint64) {
	a.mu.Lock()
	tallies, ring, last := slices.Clone(a.tallies), a.ring, a.lastRecord
	a.mu.Unlock()

	totals := &api.Activity{}
	for _, t := range tallies {
		if counts := t.counts(); counts != nil {
			totals.Counts = append(totals.Counts, counts)
		}
	}
	for n := last - min(last, keptRecords); n < last; n++ {
		totals.Denials = append(totals.Denials, ring[n%keptRecords].denial())
	}
	return totals, last
}

func (r record) denial() *api.Denial {
	return &api.Denial{
		Time: timestamppb.New(r.time), Policy: r.revision.policy, Rule: r.rule, RevisionId: r.revision.id, RevisionNumber: r.revision.number,
		Action: string(r.action), Shadow: r.revision.shadow, User: r.user, Operation: r.operation, Kind: r.kind,
		Namespace: r.namespace, Name: r.name, Message: r.message, DryRun: r.dryRun, Error: r.failed,
	}
}
