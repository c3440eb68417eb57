// Package durable writes files so that they survive a crash or a power cut whole.
package durable

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/fault"
)

// WriteFile replaces path with data, readable by the owner alone. After a crash the path holds the old bytes or the new.
// It writes through path + ".tmp", so callers must not write one path concurrently.
func WriteFile(path string, data []byte) error {
	f, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err := f.Write(data); err != nil {
		return errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	return Commit(f, path)
}

// Commit closes f, a fully written file in the directory of path, and puts it in that path's place durably.
func Commit(f *os.File, path string) error {
	name := filepath.Base(path)
	// The bytes must be on disk before the name points at them.
	if err := errors.Join(fault.At(name+":before"), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	// The new name is only safe once its directory is on disk.
	return errors.Join(SyncDir(filepath.Dir(path)), fault.At(name+":after"))
}
