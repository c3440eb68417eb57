//go:build unix

package resident

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// startDetached starts child in a session of its own. Go's descriptors close on
// exec, but those that we inherited do not, and a resident process that kept
// one would hold its starter's pipe or lock for good.
func startDetached(child *exec.Cmd) error {
	dir, err := os.Open("/dev/fd")
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	for _, name := range names {
		if fd, err := strconv.Atoi(name); err == nil && fd > unix.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return child.Start()
}

func releaseStarter() error {
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	// Through os.Stderr, a broken pipe would end the process.
	_, _ = unix.Write(unix.Stderr, []byte{listening})
	return errors.Join(unix.Dup2(int(null.Fd()), unix.Stderr), null.Close())
}
