//go:build unix

package listen

import (
	"errors"
	"os"
	"syscall"
)

// replace moves the running program to target in one step, with its bytes on disk first.
func replace(self, target string) error {
	file, err := os.Open(self)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(self, target)
}

// resetUmask keeps whatever a start-up file set from deciding the modes of the runner's files.
func resetUmask() { syscall.Umask(0o022) }
