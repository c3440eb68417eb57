//go:build unix

package workspace

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// diskSpace gives the bytes that this account may still write, and the disk's size.
func diskSpace(path string) (free, size uint64, err error) {
	var st unix.Statfs_t
	err = unix.Statfs(path, &st)
	return st.Bavail * uint64(st.Bsize), st.Blocks * uint64(st.Bsize), err
}

func diskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// heldOpen is false: here an open file is in nobody's way.
func heldOpen(error) bool { return false }

// bootID differs after each start of the machine.
func bootID() string {
	if id, err := os.ReadFile("/proc/sys/kernel/random/boot_id"); err == nil {
		return string(id)
	}
	return uniqueName()
}

// checkNames refuses a tree with names that this system cannot hold.
func checkNames(*tree.Dir) error { return nil }

// soleName reports whether a file is known to have no other hard link.
func soleName(info fs.FileInfo) bool {
	st, ok := info.Sys().(*syscall.Stat_t)
	return ok && st.Nlink == 1
}
