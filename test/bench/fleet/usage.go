package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"hookfleet.dev/hookfleet/pkg/api"
)

// cpuTime sums the time on a processor of all of a process's threads. It is finer than the ticks of /proc/PID/stat.
func cpuTime(pid int) (total time.Duration, err error) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid)) // The pattern is well formed.
	if len(threads) == 0 {
		return 0, fmt.Errorf("process %d has no schedstat in /proc", pid)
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

// peakMiB returns the most memory that a process has had resident.
func peakMiB(pid int) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, peak, _ := strings.Cut(string(text), "VmHWM:")
	var kib float64
	_, err = fmt.Sscan(peak, &kib)
	return kib / 1024, err
}

// storeRevision reads the hub's metric of that name, after a status call has brought it up to date.
func (h *hub) storeRevision(ctx context.Context) (revision float64, err error) {
	if _, err := h.status.ListPolicies(ctx, &api.ListPoliciesRequest{}); err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+h.HTTPAddress+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	// Only a number is read, from a process that this one started.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	_, value, _ := strings.Cut(string(text), "\nhookfleet_hub_store_revision ")
	if _, err := fmt.Sscan(value, &revision); err != nil {
		return 0, fmt.Errorf("read the hub's metrics (%s): %w", response.Status, err)
	}
	return revision, nil
}
