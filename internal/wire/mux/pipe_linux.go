package mux

import (
	"os"

	"golang.org/x/sys/unix"
)

// Widen lets a pipe that will carry bulk hold whole records, which spares both ends most of their wake-ups.
// It does nothing to another kind of file, or past the user's allowance for pipes.
func Widen(pipe *os.File) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 1<<20) })
	}
}
