package main

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/chromedp/chromedp"

	"hookfleet.dev/hookfleet/test/browser"
)

// painted resolves to the milliseconds from the start of navigation until the page has drawn an element.
const painted = `new Promise(function check(resolve) {
	if (!document.querySelector(%q)) return requestAnimationFrame(() => check(resolve));
	requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
})`

// measureDashboard times whole page loads through hubctl dashboard. The pages forbid caching, so each is cold.
func (s *simulation) measureDashboard(ctx context.Context, o options, r *results) error {
	if _, err := browser.Find(); err != nil {
		log.Printf("not measuring the dashboard: %v", err)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	link, stopServer, err := s.StartDashboard(ctx)
	if err != nil {
		return err
	}
	defer stopServer()
	tab, stopBrowser, err := browser.Launch(ctx)
	if err != nil {
		return err
	}
	defer stopBrowser()
	if err := chromedp.Do(tab, chromedp.Navigate(link)); err != nil {
		return err
	}
	origin, _, _ := strings.Cut(link, "/link")

	for _, page := range []struct{ name, route, element string }{
		{"dashboard_overview_ms", "", ".hero ~ .columns :is(.grid-map path, .tile)"},
		{"dashboard_filtered_page_ms", "clusters?selector=env%3Dprod&search=cluster", "tbody tr"},
	} {
		var times []float64
		for range o.pushes {
			if err := chromedp.Do(tab, chromedp.Navigate("about:blank"), chromedp.Navigate(origin+"/#/"+page.route)); err != nil {
				return err
			}
			took, err := chromedp.Run(tab, chromedp.Evaluate[float64](fmt.Sprintf(painted, page.element), chromedp.EvalAwaitPromise))
			if err != nil {
				return fmt.Errorf("measure %s: %w", page.name, err)
			}
			times = append(times, took)
		}
		r.add(page.name, median(times))
	}
	return nil
}
