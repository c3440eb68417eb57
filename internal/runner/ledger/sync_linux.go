package ledger

import (
	"os"

	"golang.org/x/sys/unix"
)

// syncData skips the file's times, which would cost a journal commit.
func syncData(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }
