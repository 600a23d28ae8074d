package uplink

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	cursorConfigMap = "hookfleet-activity"
	cursorKey       = "cursor.pb"
	maxCursorBytes  = 900 << 10
	// The cursor is written after every message while it is small, and less often as it grows.
	cursorBytesPerSecond = 16 << 10

	maxPendingDenialBytes = 128 << 10
	// A process is remembered this long after its report is gone, since it writes a deleted one again.
	forgetAfter = 2 * state.RepeatInterval
	// Every report has been seen this long after a start.
	blindFor = time.Minute
)

// Ledger turns the serve processes' totals into what has happened since the last message that the hub took. It holds a
// counter for each revision and the latest denials, however long the hub is down. A cursor in a ConfigMap tells the
// next leader where to go on.
type Ledger struct {
	store state.Store
	sent  state.Signal

	mu        sync.Mutex
	processes map[string]*totals
	// Until blindUntil the first totals of a process are taken as sent, because the cursor could not say.
	blindUntil time.Time
	counts     map[countKey]*api.RevisionCounts
	denials    []*api.Denial
	bytes      int
	dropped    uint64
	// offered waits for the hub's acknowledgement, which makes afterOffered the cursor to save.
	offered              *api.Activity
	afterOffered, cursor *api.ActivityCursor
}

type countKey struct {
	revision string
	shadow   bool
}

// totals is the last report of one process, without its denials. The report is replaced, never changed.
type totals struct {
	report *api.PodReport
	seen   time.Time
}

// LoadLedger continues from the last leader's cursor.
func LoadLedger(ctx context.Context, store state.Store) (*Ledger, error) {
	saved, err := store.Client.CoreV1().ConfigMaps(store.Namespace).Get(ctx, cursorConfigMap, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("read ConfigMap %s: %w", cursorConfigMap, err)
	}
	cursor := &api.ActivityCursor{}
	if proto.Unmarshal(saved.BinaryData[cursorKey], cursor) != nil {
		cursor = &api.ActivityCursor{Incomplete: true}
	}
	return newLedger(store, cursor), nil
}

func newLedger(store state.Store, cursor *api.ActivityCursor) *Ledger {
	l := &Ledger{store: store, sent: state.NewSignal(), processes: map[string]*totals{}, counts: map[countKey]*api.RevisionCounts{}}
	for _, report := range cursor.Sent {
		l.processes[report.Instance] = &totals{report: report, seen: time.Now()}
	}
	if cursor.Incomplete {
		l.blindUntil = time.Now().Add(blindFor)
	}
	return l
}

// Observe takes a process's report. The same one may come again.
func (l *Ledger) Observe(report *api.PodReport) {
	if report.Instance == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var before *api.PodReport
	if known := l.processes[report.Instance]; known != nil {
		before = known.report
	} else if time.Now().Before(l.blindUntil) {
		before = report
	}
	if report.LastRecord < before.GetLastRecord() {
		return
	}
	l.processes[report.Instance] = &totals{seen: time.Now(), report: &api.PodReport{
		Instance: report.Instance, LastRecord: report.LastRecord, Activity: &api.Activity{Counts: report.GetActivity().GetCounts()},
	}}

	earlier := map[countKey]*api.RevisionCounts{}
	for _, counts := range before.GetActivity().GetCounts() {
		earlier[countKey{counts.RevisionId, counts.Shadow}] = counts
	}
	for _, counts := range report.GetActivity().GetCounts() {
		l.count(counts, earlier[countKey{counts.RevisionId, counts.Shadow}])
	}
	fresh, denials := report.LastRecord-before.GetLastRecord(), report.GetActivity().GetDenials()
	kept := min(fresh, uint64(len(denials)))
	l.record(denials[uint64(len(denials))-kept:], fresh-kept)
}

// count adds what now has beyond before, which may be nil.
func (l *Ledger) count(now, before *api.RevisionCounts) {
	if proto.Equal(now, before) {
		return
	}
	if now.Reviewed < before.GetReviewed() {
		before = nil // The process forgot this revision, and has been given it again.
	}
	key := countKey{now.RevisionId, now.Shadow}
	if l.counts[key] == nil {
		l.counts[key] = &api.RevisionCounts{Policy: now.Policy, RevisionId: now.RevisionId, Shadow: now.Shadow}
	}
	since := func(now, before uint64) uint64 { return now - min(now, before) }
	pending := l.counts[key]
	pending.Reviewed += since(now.Reviewed, before.GetReviewed())
	pending.Denied += since(now.Denied, before.GetDenied())
	pending.Warned += since(now.Warned, before.GetWarned())
	pending.Audited += since(now.Audited, before.GetAudited())
	pending.Errors += since(now.Errors, before.GetErrors())
}

// record keeps the latest denials, and counts the rest as dropped.
func (l *Ledger) record(denials []*api.Denial, dropped uint64) {
	for _, denial := range denials {
		l.denials, l.bytes = append(l.denials, denial), l.bytes+proto.Size(denial)
	}
	for l.dropped += dropped; l.bytes > maxPendingDenialBytes; l.dropped++ {
		l.bytes -= proto.Size(l.denials[0])
		l.denials[0], l.denials = nil, l.denials[1:]
	}
}

// next returns the message that the hub has yet to take, or nil. It stays the same one until then, so that nothing is
// lost in a stream that has silently died, and so that the hub can tell a repeat.
func (l *Ledger) next() *api.Activity {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.offered != nil || len(l.counts) == 0 && len(l.denials) == 0 && l.dropped == 0 {
		return l.offered
	}
	slices.SortStableFunc(l.denials, func(a, b *api.Denial) int { return a.Time.AsTime().Compare(b.Time.AsTime()) })
	l.offered = &api.Activity{Id: rand.Uint64() | 1, Counts: slices.Collect(maps.Values(l.counts)), Denials: l.denials, Dropped: l.dropped}
	l.counts, l.denials, l.bytes, l.dropped = map[countKey]*api.RevisionCounts{}, nil, 0, 0
	l.afterOffered = &api.ActivityCursor{}
	for _, process := range l.processes {
		l.afterOffered.Sent = append(l.afterOffered.Sent, process.report)
	}
	return l.offered
}

// taken notes the hub's acknowledgement of a message.
func (l *Ledger) taken(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.offered != nil && l.offered.Id == id {
		l.cursor, l.offered, l.afterOffered = l.afterOffered, nil, nil
		l.sent.Notify()
	}
}

// Run writes the cursor after each message, and forgets the processes that are no longer among instances.
// It returns when ctx has ended and the last cursor is written.
func (l *Ledger) Run(ctx context.Context, instances func() map[string]bool) {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			l.forget(instances())
		case <-l.sent:
			select {
			case <-ctx.Done():
			case <-time.After(time.Duration(l.saveCursor(ctx)) * time.Second / cursorBytesPerSecond):
			}
		}
	}
	l.saveCursor(ctx)
}

func (l *Ledger) forget(existing map[string]bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.processes, func(instance string, process *totals) bool {
		if existing[instance] {
			process.seen = time.Now()
		}
		return time.Since(process.seen) > forgetAfter
	})
}

// saveCursor returns how many bytes it wrote.
func (l *Ledger) saveCursor(ctx context.Context) int {
	l.mu.Lock()
	cursor := l.cursor
	l.cursor = nil
	l.mu.Unlock()
	if cursor == nil {
		return 0
	}
	if proto.Size(cursor) > maxCursorBytes {
		cursor = &api.ActivityCursor{Incomplete: true}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	data, err := proto.Marshal(cursor)
	if err == nil {
		err = l.store.PutConfigMap(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: cursorConfigMap}, BinaryData: map[string][]byte{cursorKey: data}})
	}
	if err != nil {
		slog.Warn("cannot save what has been reported; a new leader may report it again", "error", err)
	}
	return len(data)
}
