// Package cli holds hubctl's commands.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Exit codes.
const (
	exitDone     = 0
	exitNegative = 1 // denied, failed a check, did not converge
	exitUnusable = 2 // bad input, or no hub
)

// errNegative ends a command that has already printed a negative answer.
var errNegative = errors.New("negative answer")

// app is what every command shares: the standard streams, the global flags and the way to the hub.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	now            func() time.Time

	configPath   string
	output       outputFormat
	conn         *grpc.ClientConn
	staleAnswers atomic.Int64
}

// Run runs hubctl and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, now: time.Now, output: outputTable}
	root := newRootCommand(a)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetErr(stderr)

	ended := make(chan error, 1)
	go func() {
		err := execute(ctx, root)
		if a.conn != nil {
			_ = a.conn.Close()
		}
		ended <- err
	}()
	switch err := awaitEnd(ctx, ended); {
	case err == nil:
		return exitDone
	case errors.Is(err, errNegative):
		return exitNegative
	default:
		_, _ = fmt.Fprintln(stderr, "hubctl:", printableLines(explain(err)))
		return exitUnusable
	}
}

// interruptGrace is how long a command may tidy up after Ctrl-C. One that is reading a terminal never notices.
const interruptGrace = time.Second

func awaitEnd(ctx context.Context, ended <-chan error) error {
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-ended:
		return err
	case <-time.After(interruptGrace):
		return ctx.Err()
	}
}

var transportFraming = regexp.MustCompile(`^.*connection error: desc = "(?:transport: )?(?:Error while dialing: )?(.*)"$`)

// explain words an error for an operator, without gRPC's framing.
func explain(err error) string {
	var rpc interface{ GRPCStatus() *status.Status }
	if errors.Is(err, context.Canceled) {
		return "interrupted"
	}
	if !errors.As(err, &rpc) {
		return err.Error()
	}
	s := rpc.GRPCStatus()
	switch s.Code() {
	case codes.Unavailable, codes.DeadlineExceeded:
		return "the hub is not answering: " + transportFraming.ReplaceAllString(s.Message(), "$1") + "\nCheck that it runs, and the address in your config file."
	case codes.Canceled:
		return "interrupted"
	default:
		return s.Message()
	}
}

// say prints one line for people. Control characters in it are escaped.
func (a *app) say(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stdout, printable(fmt.Sprintf(format, args...)))
}

// note prints one line on standard error, where it does not disturb data. Control characters in it are escaped.
func (a *app) note(format string, args ...any) {
	_, _ = fmt.Fprintln(a.stderr, printable(fmt.Sprintf(format, args...)))
}

// remark prints a note on standard error about something that changes no answer.
func (a *app) remark(text string) { a.note("note: %s", text) }
