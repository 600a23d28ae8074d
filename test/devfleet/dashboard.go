package devfleet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
)

// StartDashboard runs hubctl dashboard until ctx ends or stop is called, and returns its one-time link.
func (f *Fleet) StartDashboard(ctx context.Context) (link string, stop func(), err error) {
	cmd := f.HubctlCommand(ctx, "dashboard", "--no-browser")
	output, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	if link, err = bufio.NewReader(output).ReadString('\n'); err != nil {
		return "", nil, fmt.Errorf("hubctl dashboard printed no link: %w", errors.Join(err, cmd.Wait()))
	}
	return strings.TrimSpace(link), func() {
		_ = cmd.Process.Kill() // It may have ended with ctx.
		_ = cmd.Wait()
	}, nil
}
