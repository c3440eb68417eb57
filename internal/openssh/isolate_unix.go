//go:build unix

package openssh

import (
	"os/exec"
	"syscall"
)

// Isolate gives a command that has a context a session of its own, without a terminal, and makes the end of that
// context kill its proxy commands with it.
func Isolate(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setpgid = true, false
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
