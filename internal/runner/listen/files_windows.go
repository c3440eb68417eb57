package listen

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// replace moves the running program to target. Windows lets a running program be renamed but not overwritten, so
// the old one goes into the upload's directory, to be swept once nothing runs it.
func replace(self, target string) error {
	aside := filepath.Join(filepath.Dir(self), "replaced.exe")
	if err := os.Rename(target, aside); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.Rename(self, target); err != nil {
		return errors.Join(err, os.Rename(aside, target))
	}
	return nil
}

// resetUmask does nothing: Windows has none.
func resetUmask() {}
