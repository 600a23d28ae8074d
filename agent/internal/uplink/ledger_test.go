package uplink

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/agent/internal/state"
	"hookfleet.dev/hookfleet/pkg/api"
)

// pod keeps totals and its latest records, as a serve process does.
type pod struct {
	instance string
	denied   uint64
}

func (p *pod) report() *api.PodReport {
	activity := &api.Activity{Counts: []*api.RevisionCounts{{Policy: "p", RevisionId: "r", Reviewed: 2 * p.denied, Denied: p.denied}}}
	for number := p.denied - min(p.denied, 20) + 1; number <= p.denied; number++ {
		activity.Denials = append(activity.Denials, &api.Denial{Name: fmt.Sprint(p.instance, "/", number), Message: strings.Repeat("x", 200)})
	}
	return &api.PodReport{Instance: p.instance, LastRecord: p.denied, Activity: activity}
}

// received is what a hub has been told.
type received struct {
	denied, reviewed, dropped uint64
	lastID                    uint64
	records                   []string
}

// drain takes all that the ledger has.
func (r *received) drain(ledger *Ledger) {
	for activity := ledger.next(); activity != nil; activity = ledger.next() {
		r.take(activity)
		ledger.taken(activity.Id)
	}
}

func (r *received) take(activity *api.Activity) {
	if activity.GetId() == r.lastID || activity == nil {
		return
	}
	for _, counts := range activity.Counts {
		r.denied, r.reviewed = r.denied+counts.Denied, r.reviewed+counts.Reviewed
	}
	for _, denial := range activity.Denials {
		r.records = append(r.records, denial.Name)
	}
	r.dropped, r.lastID = r.dropped+activity.Dropped, activity.Id
}

func TestCountsStayExactThroughRestartsAndLostMessages(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 1))
		ledger, cursor := newLedger(state.Store{}, &api.ActivityCursor{}), &api.ActivityCursor{}
		pods, hub, denied := []*pod{{instance: "first"}}, &received{}, uint64(0)
		for step := range 200 {
			switch p := pods[r.IntN(len(pods))]; r.IntN(8) {
			case 0:
				pods = append(pods, &pod{instance: fmt.Sprint(step)})
			case 1:
				ledger.next() // The message is lost.
			case 2:
				hub.take(ledger.next()) // Its acknowledgement is.
				hub.drain(ledger)
				if ledger.cursor != nil {
					cursor = proto.CloneOf(ledger.cursor)
				}
			case 3:
				ledger = newLedger(state.Store{}, cursor)
				for _, p := range pods {
					ledger.Observe(p.report())
				}
			default:
				more := r.Uint64N(40)
				p.denied, denied = p.denied+more, denied+more
				ledger.Observe(p.report())
			}
		}
		hub.drain(ledger)
		require.Equal(t, denied, hub.denied)
		require.Equal(t, 2*denied, hub.reviewed)
		require.Equal(t, denied, hub.dropped+uint64(len(hub.records)))
		seen := map[string]bool{}
		for _, name := range hub.records {
			require.False(t, seen[name], "%s was sent twice", name)
			seen[name] = true
		}
	}
}

func TestAMillionDenialsWithTheHubDownTakeOneSmallMessage(t *testing.T) {
	ledger, p := newLedger(state.Store{}, &api.ActivityCursor{}), &pod{instance: "a"}
	for p.denied < 1_000_000 {
		p.denied += 100
		ledger.Observe(p.report())
	}
	hub := &received{}
	assert.Less(t, proto.Size(ledger.next()), 2*maxPendingDenialBytes)
	hub.drain(ledger)
	assert.EqualValues(t, 1_000_000, hub.denied)
	assert.EqualValues(t, 1_000_000, hub.dropped+uint64(len(hub.records)))
	assert.Contains(t, hub.records, "a/1000000", "the latest are kept")
}

func TestWithoutACursorOldTotalsAreNotSentAgain(t *testing.T) {
	ledger, p := newLedger(state.Store{}, &api.ActivityCursor{Incomplete: true}), &pod{instance: "a", denied: 50}
	ledger.Observe(p.report())
	p.denied += 3
	ledger.Observe(p.report())
	hub := &received{}
	hub.drain(ledger)
	assert.Equal(t, &received{lastID: hub.lastID, denied: 3, reviewed: 6, records: []string{"a/51", "a/52", "a/53"}}, hub)
}
