package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// What a role may have gained by the end. Streams move between hubs, and the hub keeps every revision's description.
const (
	goroutineSlack = 25
	heapSlack      = 48 << 20
	settleTime     = 45 * time.Second
)

// usage is the most that any process of a role uses. The heap is the collector's goal, about twice what is live.
type usage struct{ goroutines, heap float64 }

var scraper = &http.Client{
	Timeout: 2 * time.Second,
	// Only numbers are read, from processes that this one started.
	Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}},
}

// scrape returns the metrics that have no labels.
func (p part) scrape(ctx context.Context) (map[string]float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.metricsURL, nil)
	if err != nil {
		return nil, err
	}
	response, err := scraper.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	values, lines := map[string]float64{}, bufio.NewScanner(response.Body)
	for lines.Scan() {
		name, text, _ := strings.Cut(lines.Text(), " ")
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			values[name] = value
		}
	}
	return values, lines.Err()
}

func (w *world) usage(ctx context.Context) (map[string]usage, error) {
	roles := map[string]usage{}
	for _, p := range w.parts() {
		values, err := p.scrape(ctx)
		if err != nil {
			return nil, fmt.Errorf("read the metrics of %s: %w", p.Name, err)
		}
		if values["go_goroutines"] == 0 {
			return nil, fmt.Errorf("%s has no Go metrics", p.Name)
		}
		roles[p.role] = usage{
			max(roles[p.role].goroutines, values["go_goroutines"]), max(roles[p.role].heap, values["go_memstats_next_gc_bytes"]),
		}
	}
	return roles, nil
}

// checkUsage waits for goroutines and heap to return to about what they were before the first fault.
func (w *world) checkUsage(ctx context.Context, before map[string]usage) error {
	var (
		after   map[string]usage
		problem error
	)
	_ = wait.PollUntilContextTimeout(ctx, time.Second, settleTime, true, func(context.Context) (bool, error) {
		after, problem = w.usage(ctx)
		for role, now := range after {
			if now.goroutines > before[role].goroutines+goroutineSlack || now.heap > before[role].heap+heapSlack {
				problem = errors.Join(problem, fmt.Errorf("%s leaks goroutines or memory", role))
			}
		}
		return problem == nil, nil
	})
	for _, role := range slices.Sorted(maps.Keys(after)) {
		say("%s: %.0f goroutines and a heap of %.0f MiB before, %.0f and %.0f MiB after", role,
			before[role].goroutines, before[role].heap/(1<<20), after[role].goroutines, after[role].heap/(1<<20))
	}
	return problem
}
