// Package scrub removes what a job left behind, whatever its permissions, and
// follows no link out of the directory that it is given.
package scrub

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// Remove removes an entry of dir and all that is below it. An absent one is no error.
func Remove(dir *os.Root, name string) error {
	err := dir.RemoveAll(name)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTEMPTY) {
		unlock(dir, name)
		err = dir.RemoveAll(name)
	}
	return err
}

// unlock makes every directory at and below an entry writable. What it fails at, the removal after it reports.
func unlock(parent *os.Root, name string) {
	if info, err := parent.Lstat(name); err != nil || !info.IsDir() || parent.Chmod(name, 0o755) != nil {
		return
	}
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	entries, _ := fs.ReadDir(dir.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() {
			unlock(dir, entry.Name())
		}
	}
}
