//go:build !linux

package process

import "syscall"

// childAttributes keeps a terminal's Ctrl-C for the parent, which ends its children in order.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
