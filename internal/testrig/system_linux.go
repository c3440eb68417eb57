package testrig

import (
	"os/exec"
	"syscall"
	"time"
)

func runAs(cmd *exec.Cmd, uid, gid int) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
}

// sleepUntil is exact to tens of microseconds, where time.Sleep may add a millisecond.
func sleepUntil(when time.Time) {
	for left := time.Until(when); left > 0; left = time.Until(when) {
		span := syscall.NsecToTimespec(int64(left))
		_ = syscall.Nanosleep(&span, nil)
	}
}
