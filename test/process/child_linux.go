package process

import "syscall"

// childAttributes keeps a terminal's Ctrl-C for the parent, which ends its children in order, and leaves
// no child behind when the parent is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
