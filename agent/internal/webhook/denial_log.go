package webhook

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"hookfleet.dev/hookfleet/agent/internal/state"
)

const (
	maxQueuedRecords = 8192
	// logDelay gathers the lines of a busy moment into few writes.
	logDelay = 20 * time.Millisecond
	// A pipe keeps a write of up to 4 KiB apart from those of other writers.
	maxWriteBytes = 4 << 10
)

// denialLog writes records as JSON lines, apart from the requests: when the output is stuck it drops and counts them.
type denialLog struct {
	out     io.Writer
	wake    state.Signal
	dropped atomic.Uint64

	mu    sync.Mutex
	queue []record
}

func newDenialLog(out io.Writer) *denialLog { return &denialLog{out: out, wake: state.NewSignal()} }

func (l *denialLog) add(records []record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		l.wake.Notify()
	}
	room := min(len(records), maxQueuedRecords-len(l.queue))
	l.queue = append(l.queue, records[:room]...)
	l.dropped.Add(uint64(len(records) - room))
}

// run writes until ctx ends, and then what is left.
func (l *denialLog) run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-l.wake:
			time.Sleep(logDelay)
		}
		l.flush(ctx)
	}
	l.flush(ctx)
}

func (l *denialLog) flush(ctx context.Context) {
	l.mu.Lock()
	records := l.queue
	l.queue = nil
	l.mu.Unlock()

	// Nothing can be told of an output that fails, and a buffer never does.
	var lines bytes.Buffer
	handler := slog.NewJSONHandler(&lines, nil)
	for _, r := range records {
		whole := lines.Len()
		_ = handler.Handle(ctx, r.logRecord())
		if lines.Len() > maxWriteBytes {
			_, _ = l.out.Write(lines.Next(whole))
		}
	}
	_, _ = lines.WriteTo(l.out)
}

func (r record) logRecord() slog.Record {
	line := slog.NewRecord(r.time, slog.LevelInfo, "violation", 0)
	line.AddAttrs(
		slog.String("action", string(r.action)), slog.String("policy", r.revision.policy), slog.Uint64("revision", uint64(r.revision.number)),
		slog.String("rule", r.rule), slog.String("user", r.user), slog.String("operation", r.operation), slog.String("kind", r.kind),
		slog.String("namespace", r.namespace), slog.String("name", r.name), slog.String("message", r.message),
		slog.Bool("shadow", r.revision.shadow), slog.Bool("dryRun", r.dryRun), slog.Bool("error", r.failed),
	)
	return line
}
