package findings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/hub/internal/store"
	"hookfleet.dev/hookfleet/pkg/api"
)

const (
	prefix   = "findings/"
	headName = "activity"
)

var (
	headTable   = store.NewTable[*api.ActivityHead](prefix + "head")
	totalsTable = store.NewTable[*api.ActivityTotals](prefix + "totals")
	chunkTable  = store.NewTable[*api.DenialChunk](prefix + "denials")
	hourTable   = store.NewTable[*api.DenialHour](prefix + "hours")
	reportTable = store.NewTable[*api.StoredFindings](prefix + "reports")
)

// numberKey sorts as the number does.
func numberKey(n uint64) string { return fmt.Sprintf("%020d", n) }

// Versions rise whenever what they name changes.
type Versions struct{ Denials, Reports uint64 }

// view is this replica's copy of the stored findings. Its records are shared and never changed.
type view struct {
	lock         sync.RWMutex
	head         *api.ActivityHead
	headRevision int64
	totals       map[string]*api.ActivityTotals
	// fleetTotals is the sum of totals, and the only record that changes in place.
	fleetTotals *api.ActivityTotals
	hours       map[string]*api.DenialHour
	chunks      map[string]*api.DenialChunk
	reports     map[string]*api.StoredFindings
	reportBytes int
	// orderedChunks sorts the chunks, newest first, when first asked after a change.
	orderedChunks func() []*api.DenialChunk

	versions Versions
	changed  chan struct{}
}

func newView() *view {
	v := &view{
		fleetTotals: &api.ActivityTotals{Policies: map[string]*api.ActivityCounts{}},
		totals:      map[string]*api.ActivityTotals{}, hours: map[string]*api.DenialHour{},
		chunks: map[string]*api.DenialChunk{}, reports: map[string]*api.StoredFindings{}, changed: make(chan struct{}),
	}
	v.orderedChunks = sync.OnceValue(v.sortChunks)
	return v
}

// Changes returns the current versions, and a channel that is closed when they next rise.
func (v *view) Changes() (Versions, <-chan struct{}) {
	v.lock.RLock()
	defer v.lock.RUnlock()
	return v.versions, v.changed
}

func (v *view) apply(changes []store.Change) error {
	v.lock.Lock()
	defer v.lock.Unlock()
	before := v.versions
	defer func() {
		if v.versions.Denials != before.Denials {
			v.orderedChunks = sync.OnceValue(v.sortChunks)
		}
		close(v.changed)
		v.changed = make(chan struct{})
	}()
	for _, change := range changes {
		if err := v.applyOne(change); err != nil {
			return err
		}
	}
	return nil
}

func (v *view) applyOne(change store.Change) (err error) {
	if name, ok := reportTable.Match(change); ok {
		v.versions.Reports++
		report, err := reportTable.Decode(change)
		v.reportBytes += len(report.GetBody()) - len(v.reports[name].GetBody())
		setOrDelete(v.reports, name, report)
		return err
	}
	v.versions.Denials++
	if _, ok := headTable.Match(change); ok {
		v.head, err = headTable.Decode(change)
		if v.headRevision = change.Revision; change.Deleted {
			v.headRevision = 0
		}
		return err
	}
	if name, ok := totalsTable.Match(change); ok {
		totals, err := totalsTable.Decode(change)
		v.replaceTotals(name, totals)
		return err
	}
	return cmp.Or(mirror(chunkTable, v.chunks, change), mirror(hourTable, v.hours, change))
}

func mirror[V any, T interface {
	*V
	proto.Message
}](table store.Table[T], values map[string]*V, change store.Change) error {
	name, ok := table.Match(change)
	if !ok {
		return nil
	}
	value, err := table.Decode(change)
	setOrDelete(values, name, (*V)(value))
	return err
}

func (v *view) sortChunks() []*api.DenialChunk {
	return slices.SortedFunc(maps.Values(v.chunks), func(a, b *api.DenialChunk) int {
		return cmp.Compare(b.GetFirstSequence(), a.GetFirstSequence())
	})
}

// allChunks returns a shared list, newest first.
func (v *view) allChunks() []*api.DenialChunk {
	v.lock.RLock()
	defer v.lock.RUnlock()
	return v.orderedChunks()
}

func (v *view) clusterTotals(cluster string) *api.ActivityTotals {
	v.lock.RLock()
	defer v.lock.RUnlock()
	return v.totals[cluster]
}

func (v *view) storedReport(key string) *api.StoredFindings {
	v.lock.RLock()
	defer v.lock.RUnlock()
	return v.reports[key]
}

func (v *view) storedReportBytes() int {
	v.lock.RLock()
	defer v.lock.RUnlock()
	return v.reportBytes
}
