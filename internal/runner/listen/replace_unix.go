//go:build unix

package listen

import (
	"errors"
	"os"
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
