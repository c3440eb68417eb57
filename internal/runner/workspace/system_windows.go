package workspace

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/windows"

	"github.com/cortexkit/ck-motor/internal/runner/guest"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// diskSpace gives the bytes that this account may still write, and the disk's size.
func diskSpace(path string) (free, size uint64, err error) {
	name, err := windows.UTF16PtrFromString(path)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, &size, nil)
	}
	return free, size, err
}

func diskFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// heldOpen reports whether err may come from a file that another program has open. A running program, and a file
// that is deleted but still open, give "access denied".
func heldOpen(err error) bool {
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
}

// bootID differs after each start of the machine. Here it differs for each runner, which costs only some hashing.
func bootID() string { return uniqueName() }

// checkNames refuses a tree with names that this system cannot hold.
func checkNames(d *tree.Dir) error { return guest.CheckTree(d, guest.CanLink) }

// soleName reports whether a file is known to have no other hard link.
func soleName(fs.FileInfo) bool { return false }
