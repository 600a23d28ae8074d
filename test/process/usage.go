package process

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// CPUTime sums the time on a processor of all the program's threads, on Linux. It is finer than the ticks of
// /proc/PID/stat.
func (p *Process) CPUTime() (total time.Duration, err error) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID())) // The pattern is well formed.
	if len(threads) == 0 {
		return 0, fmt.Errorf("%s has no schedstat in /proc", p.Name)
	}
	for _, path := range threads {
		text, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		var used time.Duration
		if _, err := fmt.Sscan(string(text), &used); err != nil {
			return 0, fmt.Errorf("read %s: %w", path, err)
		}
		total += used
	}
	return total, nil
}

// MemoryMiB returns a field of /proc/PID/status: VmRSS is what the program has resident, and VmHWM its peak.
func (p *Process) MemoryMiB(field string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(text), field+":")
	var kib float64
	_, err = fmt.Sscan(value, &kib)
	return kib / 1024, err
}
