package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

// A campaign that passes means something only if its checks can fail.
func TestEachCheckCatchesItsFault(t *testing.T) {
	op := func(kind opKind, marker, base int64, second int) operation {
		return operation{policy: "left", kind: kind, marker: marker, base: base, start: at(second), end: at(second + 1)}
	}
	answer := func(policy string, marker int64, second int) sighting {
		return sighting{subject: subject{"member", policy}, marker: marker, start: at(second), end: at(second + 1)}
	}
	claim := func(number uint32, second int) sighting {
		return sighting{subject: subject{"member", "left"}, claimed: number, end: at(second)}
	}
	// Marker 12 was unanswered but stored, and 13 never stored. Revision 2 of the staged policy was rolled back.
	sound := func() *history {
		return &history{
			numbers: map[int64]uint32{11: 1, 12: 2, 21: 1, 22: 2, 23: 3}, rolledBack: map[uint32]bool{2: true},
			operations: []operation{
				op(opWrite, 11, 0, 0), op(opUnknown, 12, 11, 2), op(opUnknown, 13, 0, 2), op(opRead, 11, 0, 4), op(opRead, 12, 0, 6), op(opRefused, 14, 11, 8),
			},
			sightings: []sighting{
				answer("left", 11, 2), answer("left", 0, 4), answer("left", 12, 6), answer("left", 11, 6), claim(1, 9),
				answer(stagedPolicy, 22, 2), answer(stagedPolicy, 21, 4), answer(stagedPolicy, 23, 6),
			},
		}
	}
	assert.NoError(t, sound().verify())

	for want, added := range map[string]operation{
		"write 15 to left is lost":     op(opWrite, 15, 0, 10),
		"write 21 to left was stored":  op(opRefused, 21, 11, 10),
		"not shown to be linearizable": op(opRead, 11, 0, 10),
		"linearizable: Illegal":        op(opWrite, 21, 11, 10),
	} {
		h := sound()
		h.operations = append(h.operations, added)
		assert.ErrorContains(t, h.verify(), want)
	}
	for want, added := range map[string]sighting{
		"admitted a request":                          {subject: subject{"member", "left"}, admitted: true},
		"it had answered with revision 2":             answer("left", 11, 10),
		"it had answered with revision 3":             answer(stagedPolicy, 21, 10),
		"status had said that it enforced revision 2": claim(2, 1),
	} {
		h := sound()
		h.sightings = append(h.sightings, added)
		assert.ErrorContains(t, h.verify(), want)
	}
}
