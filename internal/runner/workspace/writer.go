package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/content"
	"github.com/cortexkit/ck-motor/internal/runner/scrub"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// clockGrain is more than the step of any file system's clock.
const clockGrain = 3 * time.Second

// writer changes the files of a directory that a job has had. Any goroutine may use it.
type writer struct {
	root *os.Root
	// after is a time that every file written must be newer than.
	after    time.Time
	clearing sync.Mutex

	mu   sync.Mutex
	idle []*cursor
}

func openWriter(dir string, after time.Time) (*writer, error) {
	root, err := os.OpenRoot(dir)
	return &writer{root: root, after: after}, err
}

func (w *writer) close() {
	for _, c := range w.idle {
		c.leave(0)
	}
	_ = w.root.Close() // it was only read
}

// at calls do with the directory that holds path, and the path's last name. See cursor.enter for create.
func (w *writer) at(path string, create bool, do func(dir *os.Root, name string) error) error {
	parent, name := tree.Split(path)
	c := w.take(parent)
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.idle = append(w.idle, c)
	}()
	dir, err := c.enter(parent, create)
	if err == nil {
		err = do(dir, name)
	}
	if err != nil && (create || !errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("%q: %w", path, err)
	}
	return nil
}

func (w *writer) take(dir string) *cursor {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.idle) == 0 {
		return &cursor{root: w.root, clearing: &w.clearing}
	}
	i := slices.IndexFunc(w.idle, func(c *cursor) bool { return c.path == dir })
	if i < 0 {
		i = len(w.idle) - 1
	}
	c := w.idle[i]
	w.idle = slices.Delete(w.idle, i, i+1)
	return c
}

// forget closes the open directories, which a removal may have made stale.
func (w *writer) forget() {
	for _, c := range w.idle {
		c.leave(0)
	}
}

// remove removes whatever is at path, if anything is.
func (w *writer) remove(path string) error { return w.at(path, false, scrub.Remove) }

// removeFile removes a file or link, and leaves a directory.
func (w *writer) removeFile(path string) error {
	return w.at(path, false, func(dir *os.Root, name string) error {
		if info, err := dir.Lstat(name); err != nil || info.IsDir() {
			return err
		}
		return dir.Remove(name)
	})
}

func (w *writer) makeDir(path string) error {
	return w.at(path+"/", true, func(*os.Root, string) error { return nil })
}

// resetPermissions gives a file or directory the permissions that a checkout's would have.
func (w *writer) resetPermissions(path string) error {
	return w.at(path, false, func(dir *os.Root, name string) error {
		switch info, err := dir.Lstat(name); {
		case err != nil:
			return err
		case info.IsDir() || info.Mode().IsRegular() && info.Mode()&0o100 != 0:
			return dir.Chmod(name, dirPermissions)
		case info.Mode().IsRegular():
			return dir.Chmod(name, filePermissions)
		}
		return nil
	})
}

// writeAll puts files in place from the store.
func (w *writer) writeAll(ctx context.Context, files []tree.Change, from *content.Store, wrote func(tree.Change)) error {
	ids := make([]tree.ID, len(files))
	for i := range files {
		ids[i] = files[i].ID
	}
	return from.Each(ctx, ids, func(i int, size int64, body io.WriterTo) error {
		file := files[i]
		file.Size = size
		err := w.write(file, body)
		if err == nil {
			wrote(file)
		}
		return err
	})
}

// write puts a file or link in the place of whatever is there. It is always a new file, so that no other name which a
// job gave to the old one sees the change.
func (w *writer) write(file tree.Change, body io.WriterTo) error {
	return w.at(file.Path, true, func(dir *os.Root, name string) error {
		err := w.create(dir, name, file.Mode, body)
		if errors.Is(err, fs.ErrExist) {
			if err = scrub.Remove(dir, name); err == nil {
				err = w.create(dir, name, file.Mode, body)
			}
		}
		return err
	})
}

// create does not read body if the name is taken.
func (w *writer) create(dir *os.Root, name string, mode tree.Mode, body io.WriterTo) error {
	if mode == tree.Link {
		return createLink(dir, name, body)
	}
	permissions := filePermissions
	if mode == tree.Exec {
		permissions = dirPermissions
		// A process that forked now would inherit the descriptor, and running the file could fail with "text file busy".
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	// O_NONBLOCK means nothing to a regular file, but spares the calls with which package os would set and clear it.
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|syscall.O_NONBLOCK, permissions)
	if err != nil {
		return err
	}
	if err = fault.At("workspace:write"); err == nil {
		_, err = body.WriteTo(f)
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	return w.makeNewest(dir, name)
}

func createLink(dir *os.Root, name string, body io.WriterTo) error {
	if _, err := dir.Lstat(name); err == nil {
		return fs.ErrExist
	}
	var target strings.Builder
	if _, err := body.WriteTo(&target); err != nil {
		return err
	}
	return dir.Symlink(target.String(), name)
}

// makeNewest sees to it that a build tool takes a new file for newer than all that was built before it, even if the
// file system's clock has not ticked since, or has been set back.
func (w *writer) makeNewest(dir *os.Root, name string) error {
	if time.Since(w.after) > clockGrain {
		return nil
	}
	for _, step := range [...]time.Duration{time.Microsecond, time.Second, clockGrain} {
		if info, err := dir.Lstat(name); err != nil || info.ModTime().After(w.after) {
			return err
		}
		if err := dir.Chtimes(name, time.Time{}, w.after.Add(step)); err != nil {
			return err
		}
	}
	return nil
}
