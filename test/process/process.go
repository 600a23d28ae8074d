// Package process runs the programs that tests and the development fleet are made of.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	stopGrace    = 15 * time.Second
	readyTimeout = 2 * time.Minute
	pollInterval = 25 * time.Millisecond
	logTailLines = 25
)

// Process is a program that can be started, ended and started again. Its output is appended to Dir/Name.log
// and its ID written to Dir/Name.pid. One goroutine at a time may use it.
type Process struct {
	Name string
	Dir  string
	Path string
	Args []string
	// Env is added to this process's own environment.
	Env []string

	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs the program.
func (p *Process) Start() error {
	if p.Running() {
		return fmt.Errorf("%s is already running", p.Name)
	}
	log, err := os.OpenFile(p.LogPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.Path, p.Args...)
	cmd.Env = append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttributes()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	exited := make(chan struct{})
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return os.WriteFile(p.PIDPath(), []byte(strconv.Itoa(cmd.Process.Pid)+"\n"), 0o600)
}

// Running tells whether the program was started and has not ended.
func (p *Process) Running() bool {
	if p.cmd == nil {
		return false
	}
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// PID returns the ID that the program got when it was last started.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, if the program runs.
func (p *Process) Signal(signal syscall.Signal) {
	if p.Running() {
		_ = p.cmd.Process.Signal(signal)
	}
}

// Kill ends the program at once.
func (p *Process) Kill() {
	if p.Running() {
		p.Signal(syscall.SIGKILL)
		<-p.exited
	}
}

// Stop asks the program to end, and kills it if it takes too long.
func (p *Process) Stop() {
	if !p.Running() {
		return
	}
	p.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(stopGrace):
		p.Kill()
	}
}

// WaitUntil calls ready until it succeeds. It gives up, with the end of the log, when the program ends.
func (p *Process) WaitUntil(ctx context.Context, ready func(context.Context) error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, pollInterval, readyTimeout, true, func(ctx context.Context) (bool, error) {
		if !p.Running() {
			return false, errors.New("it ended")
		}
		last = ready(ctx)
		return last == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%s did not become ready: %w\n%s", p.Name, errors.Join(err, last), p.LogTail())
	}
	return nil
}

// LogPath returns the file that holds the program's output.
func (p *Process) LogPath() string { return filepath.Join(p.Dir, p.Name+".log") }

// PIDPath returns the file that holds the program's ID.
func (p *Process) PIDPath() string { return filepath.Join(p.Dir, p.Name+".pid") }

// Log returns all of the program's output.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.LogPath())
	return string(text)
}

// LogTail returns the last lines of the program's output, under a heading.
func (p *Process) LogTail() string {
	lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return "--- " + p.LogPath() + "\n" + strings.Join(lines[max(0, len(lines)-logTailLines):], "\n")
}
