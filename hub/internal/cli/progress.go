package cli

import (
	"fmt"
	"io"
	"strings"
)

// progress redraws a few lines in place on a terminal, and prints nothing in a pipe.
type progress struct {
	out   io.Writer
	drawn int
}

// progress starts a display on standard error; clear ends it.
func (a *app) progress() *progress { return &progress{out: a.stderr} }

func (p *progress) show(lines ...string) {
	width, height := terminalSize(p.out)
	if width == 0 {
		return
	}
	// The cursor cannot go back to a line that has scrolled away.
	lines = lines[:min(len(lines), max(height-1, 1))]
	var frame strings.Builder
	frame.WriteString(strings.Repeat("\r\x1b[2K\x1b[A\x1b[2K", p.drawn))
	for _, line := range lines {
		// A wrapped line would leave a row that the next frame does not erase.
		fmt.Fprintf(&frame, "%.*s\n", width-1, printable(line))
	}
	p.drawn = len(lines)
	_, _ = io.WriteString(p.out, frame.String())
}

func (p *progress) clear() { p.show() }
