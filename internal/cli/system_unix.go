//go:build unix

package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync"

	"golang.org/x/sys/unix"
)

// whenReaderLeaves returns a channel that closes if file is a pipe and its reader goes away before ctx ends.
// Without it, a job that has fallen silent would keep `ck-motor run | head` waiting.
func whenReaderLeaves(ctx context.Context, owner *sync.WaitGroup, file *os.File) <-chan struct{} {
	if stat, err := file.Stat(); err != nil || stat.Mode()&fs.ModeNamedPipe == 0 {
		return nil
	}
	wake, waker, err := os.Pipe()
	if err != nil {
		return nil
	}
	context.AfterFunc(ctx, func() { _ = waker.Close() })
	gone := make(chan struct{})
	owner.Go(func() {
		defer wake.Close()
		fds := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLHUP}, {Fd: int32(wake.Fd()), Events: unix.POLLIN}}
		_, err := unix.Poll(fds, -1)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(fds, -1)
		}
		if fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			close(gone)
		}
	})
	return gone
}

// inForeground reports whether this process may read the terminal without being stopped for it.
func inForeground(terminal *os.File) bool {
	owner, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	// The call fails on a terminal that is not our controlling one, where job control does not apply.
	return err != nil || owner == unix.Getpgrp()
}

func notifyResize(c chan<- os.Signal) { signal.Notify(c, unix.SIGWINCH) }

// become replaces this process with the command. It returns only on failure.
func become(cmd *exec.Cmd) error {
	return &fs.PathError{Op: "exec", Path: cmd.Path, Err: unix.Exec(cmd.Path, cmd.Args, os.Environ())}
}
