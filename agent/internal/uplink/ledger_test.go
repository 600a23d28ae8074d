package uplink

import (
	"errors"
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
	records                   []string
}

func (r *received) take(activity *api.Activity) error {
	for _, counts := range activity.Counts {
		r.denied, r.reviewed = r.denied+counts.Denied, r.reviewed+counts.Reviewed
	}
	for _, denial := range activity.Denials {
		r.records = append(r.records, denial.Name)
	}
	r.dropped += activity.Dropped
	return nil
}

func TestCountsStayExactThroughRestartsAndFailedSends(t *testing.T) {
	for seed := range uint64(50) {
		r := rand.New(rand.NewPCG(seed, 1))
		ledger, cursor := newLedger(state.Store{}, &api.ActivityCursor{}), &api.ActivityCursor{}
		pods, hub, denied := []*pod{{instance: "first"}}, &received{}, uint64(0)
		for step := range 200 {
			switch p := pods[r.IntN(len(pods))]; r.IntN(8) {
			case 0:
				pods = append(pods, &pod{instance: fmt.Sprint(step)})
			case 1:
				_ = ledger.drain(func(*api.Activity) error { return errors.New("the stream broke") })
			case 2:
				require.NoError(t, ledger.drain(hub.take))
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
		require.NoError(t, ledger.drain(hub.take))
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
	require.NoError(t, ledger.drain(func(activity *api.Activity) error {
		assert.Less(t, proto.Size(activity), 2*maxPendingDenialBytes)
		return hub.take(activity)
	}))
	assert.EqualValues(t, 1_000_000, hub.denied)
	assert.EqualValues(t, 1_000_000, hub.dropped+uint64(len(hub.records)))
	assert.Contains(t, hub.records, "a/1000000", "the latest are kept")
	assert.NoError(t, ledger.drain(func(*api.Activity) error { return errors.New("there is nothing more to send") }))
}

func TestWithoutACursorOldTotalsAreNotSentAgain(t *testing.T) {
	ledger, p := newLedger(state.Store{}, &api.ActivityCursor{Incomplete: true}), &pod{instance: "a", denied: 50}
	ledger.Observe(p.report())
	p.denied += 3
	ledger.Observe(p.report())
	hub := &received{}
	require.NoError(t, ledger.drain(hub.take))
	assert.Equal(t, &received{denied: 3, reviewed: 6, records: []string{"a/51", "a/52", "a/53"}}, hub)
}
