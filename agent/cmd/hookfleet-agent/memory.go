package main

import (
	"os"
	"runtime/debug"
	"strconv"
)

// gcPercent is above Go's default because the heap is a few megabytes, and would be collected every few hundred reviews.
const gcPercent = 150

// tuneGarbageCollector leaves alone what Go's own variables set.
func tuneGarbageCollector() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	// The container's limit also counts sockets and the program's own pages, and Go's is only an aim.
	if limit, _ := strconv.ParseInt(os.Getenv("MEMORY_LIMIT"), 10, 64); limit > 0 && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 3 * 2)
	}
}
