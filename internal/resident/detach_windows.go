package resident

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// startDetached starts child with a hidden console of its own, outside the Job
// Object with which Windows' sshd ends a session's processes. That job lets
// them break away.
func startDetached(child *exec.Cmd) error {
	child.SysProcAttr = &syscall.SysProcAttr{
		CreationFlags: windows.CREATE_BREAKAWAY_FROM_JOB | windows.CREATE_NEW_PROCESS_GROUP | windows.CREATE_NO_WINDOW,
	}
	return child.Start()
}

func releaseStarter() error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	old := os.Stderr
	_, _ = old.Write([]byte{listening})
	os.Stderr = null
	return errors.Join(windows.SetStdHandle(windows.STD_ERROR_HANDLE, windows.Handle(null.Fd())), old.Close())
}
