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
	"sync/atomic"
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
	after time.Time
	// past says that the file system's clock has been seen to be later than that.
	past     atomic.Bool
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

// writeAll puts files in place from the store, in a directory that has the tree have.
func (w *writer) writeAll(ctx context.Context, have *tree.Dir, files []tree.Change, from *content.Store, wrote func(tree.Change)) error {
	ids := make([]tree.ID, len(files))
	for i := range files {
		ids[i] = files[i].ID
	}
	return from.Each(ctx, ids, func(i int, size int64, body io.WriterTo) error {
		file := files[i]
		file.Size = size
		write := w.write
		if old, _ := have.Lookup(file.Path); old.Mode == tree.File && file.Mode == tree.File {
			write = w.rewrite
		}
		err := write(file, body)
		if err == nil {
			wrote(file)
		}
		return err
	})
}

// write puts a new file or link in the place of whatever is there.
func (w *writer) write(file tree.Change, body io.WriterTo) error {
	return w.at(file.Path, true, func(dir *os.Root, name string) error { return w.replace(dir, name, file.Mode, body) })
}

func (w *writer) replace(dir *os.Root, name string, mode tree.Mode, body io.WriterTo) error {
	err := w.create(dir, name, mode, body)
	if errors.Is(err, fs.ErrExist) {
		if err = scrub.Remove(dir, name); err == nil {
			err = w.create(dir, name, mode, body)
		}
	}
	return err
}

// rewrite is write for a plain file that probably exists. Writing over it is much quicker than making a new one, and
// is done unless a job has changed its kind or permissions, or given it another name that would see the change.
func (w *writer) rewrite(file tree.Change, body io.WriterTo) error {
	return w.at(file.Path, true, func(dir *os.Root, name string) error {
		old, err := dir.Lstat(name)
		if err != nil || old.Mode() != filePermissions || !soleName(old) {
			return w.replace(dir, name, file.Mode, body)
		}
		// Without O_TRUNC, for which ext4 would flush the file.
		f, err := dir.OpenFile(name, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return w.replace(dir, name, file.Mode, body)
		}
		if old.Size() > file.Size {
			err = f.Truncate(file.Size)
		}
		return errors.Join(err, w.fill(dir, name, f, body))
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
	return w.fill(dir, name, f, body)
}

// fill writes and closes f, the open file of that name.
func (w *writer) fill(dir *os.Root, name string, f *os.File, body io.WriterTo) error {
	err := fault.At("workspace:write")
	if err == nil {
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
	if w.past.Load() || time.Since(w.after) > clockGrain {
		return nil
	}
	for i, step := range [...]time.Duration{time.Microsecond, time.Second, clockGrain} {
		info, err := dir.Lstat(name)
		if err != nil {
			return err
		}
		if info.ModTime().After(w.after) {
			w.past.CompareAndSwap(false, i == 0)
			return nil
		}
		if err := dir.Chtimes(name, time.Time{}, w.after.Add(step)); err != nil {
			return err
		}
	}
	return nil
}
