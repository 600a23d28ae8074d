// Package browser drives a real headless Chromium.
package browser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

const patience = 90 * time.Second

// Find returns the browser that $CHROMIUM names, or else one on PATH.
func Find() (string, error) {
	if path := os.Getenv("CHROMIUM"); path != "" {
		return exec.LookPath(path)
	}
	for _, name := range []string{
		"chromium", "chromium-browser", "google-chrome", "google-chrome-stable",
		"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome", "/Applications/Chromium.app/Contents/MacOS/Chromium",
	} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("the dashboard's tests need Chromium or Chrome: run `sudo apt-get install chromium`, " +
		"or set CHROMIUM to the program's path")
}

// Launch runs a browser with a new profile, which can reach only loopback, and returns its tab for chromedp.
func Launch(ctx context.Context, options ...chromedp.ExecAllocatorOption) (tab context.Context, stop func(), err error) {
	path, err := Find()
	if err != nil {
		return nil, nil, err
	}
	// chromedp adds --no-sandbox by itself, for root only.
	allocator, stopAllocator := chromedp.NewExecAllocator(ctx, slices.Concat(chromedp.DefaultExecAllocatorOptions[:], options,
		[]chromedp.ExecAllocatorOption{
			chromedp.ExecPath(path), chromedp.WindowSize(1360, 900), chromedp.StartTimeout(patience), chromedp.DisableGPU,
			chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
			chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"),
		})...)
	tab, stopTab := chromedp.NewContext(allocator, chromedp.WithErrorf(func(string, ...any) {}))
	stop = func() {
		stopTab()
		stopAllocator()
	}
	if err := chromedp.Do(tab); err != nil {
		stop()
		return nil, nil, fmt.Errorf("start %s: %w", path, err)
	}
	return tab, stop, nil
}

// Page is a browser's tab in a test.
type Page struct {
	t   testing.TB
	ctx context.Context
}

// Start runs a browser until the test ends. The test fails if a script throws or breaks the content security policy.
func Start(t testing.TB, options ...chromedp.ExecAllocatorOption) *Page {
	t.Helper()
	ctx, stop, err := Launch(context.Background(), options...)
	require.NoError(t, err)
	console, problems := chromedp.Console(ctx), make(chan []string)
	go func() {
		var found []string
		for message, err := range console {
			if err == nil && (message.IsException() || message.Source == "security") {
				found = append(found, message.String())
			}
		}
		problems <- found
	}()
	t.Cleanup(func() {
		stop()
		require.Empty(t, <-problems, "the browser's console")
	})
	return &Page{t: t, ctx: ctx}
}

func try[T any](p *Page, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

// Run performs an action that must succeed.
func Run[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	result, err := try(p, action)
	require.NoError(p.t, err)
	return result
}

// Open loads an address.
func (p *Page) Open(url string) {
	p.t.Helper()
	Run(p, chromedp.Navigate(url))
}

// Go follows a link within the dashboard, such as "#/clusters".
func (p *Page) Go(route string) {
	p.t.Helper()
	p.Eval("location.hash = " + quote(route))
}

// Eval returns the value of a JavaScript expression.
func (p *Page) Eval(expression string) any {
	p.t.Helper()
	return Run(p, chromedp.Evaluate[any](expression))
}

// Await waits until a JavaScript expression is true, also across page loads.
func (p *Page) Await(expression string) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		holds, err := try(p, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		if holds {
			return
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("never true: %s (%v)\nThe page says:\n%s", expression, err, p.Eval("document.body.innerText"))
		}
	}
}

// AwaitText waits until the page shows all the texts.
func (p *Page) AwaitText(texts ...string) {
	p.t.Helper()
	conditions := make([]string, len(texts))
	for i, text := range texts {
		conditions[i] = "document.body.innerText.includes(" + quote(text) + ")"
	}
	p.Await(strings.Join(conditions, " && "))
}

// Click waits for a link or button that starts with the text, and clicks it.
func (p *Page) Click(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`[...document.querySelectorAll("a, button")]
		.filter((e) => (e.ariaLabel ?? e.innerText).startsWith(%s)).slice(0, 1).map((e) => e.click()).length`, quote(text)))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return string(quoted)
}
