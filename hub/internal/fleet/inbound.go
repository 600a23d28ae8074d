package fleet

import (
	"crypto/sha256"
	"sync"
	"weak"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"hookfleet.dev/hookfleet/pkg/api"
)

// keptEncodings bounds what runningSets remembers.
const keptEncodings = 4096

// runningSets remembers which set each encoding of a report's running revisions stands for. After a change most
// clusters send the same bytes, and decoding them again for each would be most of the cost of their reports.
type runningSets struct {
	mu   sync.Mutex
	sets map[[sha256.Size]byte]weak.Pointer[assignmentSet]
}

func (r *runningSets) find(key [sha256.Size]byte) *assignmentSet {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sets[key].Value()
}

func (r *runningSets) remember(key [sha256.Size]byte, set *assignmentSet) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sets == nil || len(r.sets) >= keptEncodings {
		r.sets = map[[sha256.Size]byte]weak.Pointer[assignmentSet]{}
	}
	r.sets[key] = weak.Make(set)
}

// inbound is a SyncRequest as the codec receives it for a stream.
type inbound struct {
	known   *runningSets
	request api.SyncRequest
	// running is set if a report's running revisions were recognised, and then left out of request.
	running *assignmentSet
	// encoding identifies them, if they can be remembered.
	encoding *[sha256.Size]byte
}

func (in *inbound) unmarshal(data []byte) error {
	before, running, after := splitReport(data)
	if len(running) == 0 {
		return proto.Unmarshal(data, &in.request)
	}
	key := sha256.Sum256(running)
	if in.running = in.known.find(key); in.running == nil {
		in.encoding = &key
		return proto.Unmarshal(data, &in.request)
	}
	report := &api.ClusterReport{}
	in.request.Kind = &api.SyncRequest_Report{Report: report}
	if err := proto.Unmarshal(before, report); err != nil {
		return err
	}
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(after, report)
}

// splitReport returns the fields of a report around its running revisions. It returns nothing for any other
// message, and for a report whose running revisions do not stand together.
func splitReport(data []byte) (before, running, after []byte) {
	number, kind, n := protowire.ConsumeTag(data)
	if number != reportField || kind != protowire.BytesType {
		return nil, nil, nil
	}
	report, length := protowire.ConsumeBytes(data[n:])
	if n+length != len(data) {
		return nil, nil, nil
	}
	from, to := 0, 0
	for at := 0; at < len(report); at += n {
		number, kind, n = protowire.ConsumeField(report[at:])
		switch {
		case n < 0, number == runningField && (kind != protowire.BytesType || to != 0 && to != at):
			return nil, nil, nil
		case number == runningField && to == 0:
			from, to = at, at+n
		case number == runningField:
			to = at + n
		}
	}
	return report[:from], report[from:to], report[to:]
}

// runningOf returns the set that the received report names, and whether it had to be cut.
func (f *Fleet) runningOf(in *inbound, report *api.ClusterReport) (set *assignmentSet, cut bool) {
	if in.running != nil {
		return in.running, false
	}
	var c cutter
	set = f.sets.intern(assignmentsOf(fitting(&c, report.GetRunning(), runningLimit, func(a *api.Assignment) int {
		return len(a.GetPolicy()) + len(a.GetRevisionId()) + 5*len(a.GetSkippedExceptions()) + 16
	})))
	if in.encoding != nil && !c.cut {
		in.known.remember(*in.encoding, set)
	}
	return set, c.cut
}
