package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/gitdir"
	"github.com/cortexkit/ck-motor/internal/runner/kept"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// A mirror's own files lie beside its directory, where no job sees them.
	hashesSuffix = ".hashes"
	gitSuffix    = ".git"
	// maxPasses bounds the looks at a directory. Each may uncover what the one before could not read.
	maxPasses = 8
)

// errUnsettled says that a directory could not be made equal to its snapshot.
var errUnsettled = errors.New("the workspace does not settle")

// mirror is a directory that holds one checkout of a snapshot.
type mirror struct {
	dir        string
	repository *repository
	tracker    *tree.Tracker
	git        *gitdir.Mirror
	rules      *tree.Rules
	layout     *wire.Layout
}

// openMirror needs the slot's lock, and the repository to be in use.
func (s *Store) openMirror(sl *slot, name string, r *repository) *mirror {
	if m := sl.mirrors[name]; m != nil {
		return m
	}
	s.mu.Lock()
	r.users++
	s.mu.Unlock()
	own := filepath.Join(sl.dir, name)
	m := &mirror{dir: s.places.Dir(own), repository: r}
	m.git = gitdir.NewMirror(m.dir, own+gitSuffix)
	m.tracker = s.trackers.Open(tree.Options{
		Root: m.dir, Format: r.format, CacheFile: own + hashesSuffix, Watch: true, Workspace: true, MaxStray: int64(kept.MaxReturned),
	})
	if sl.mirrors == nil {
		sl.mirrors = map[string]*mirror{}
	}
	sl.mirrors[name] = m
	return m
}

func (s *Store) closeMirror(sl *slot, name string) {
	if m := sl.mirrors[name]; m != nil {
		m.tracker.Close()
		s.leaveRepository(m.repository)
		delete(sl.mirrors, name)
	}
}

func (s *Store) discardMirror(sl *slot, name string) error {
	s.closeMirror(sl, name)
	dir := filepath.Join(sl.dir, name)
	return errors.Join(s.discard(dir+hashesSuffix), s.discard(dir+gitSuffix), s.discard(dir))
}

// expect sets the snapshot by which the directory is judged.
func (m *mirror) expect(want *tree.Dir, layout *wire.Layout) {
	if m.rules == nil || m.rules.Base.ID != want.ID || m.layout != layout {
		m.rules, m.layout = &tree.Rules{Sources: layout.Ignore, Base: want, Blob: m.repository.read}, layout
	}
}

// ensureDir makes a directory that is the root of a job's mount. The job can change its permissions, and no more.
func ensureDir(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			err = os.Mkdir(path, dirPermissions)
		}
	} else if err != nil || !disk.HasModes || info.Mode() == fs.ModeDir|dirPermissions {
		return err
	}
	return errors.Join(err, os.Chmod(path, dirPermissions))
}

// restoration is the making of a mirror equal to the snapshot that it expects.
type restoration struct {
	// earlier holds the trees of which files may be left. Those go even if they are ignored.
	earlier []*tree.Dir
	// stock, if not nil, becomes the directory, which is new.
	stock *stock
	// dirs must exist, empty or not.
	dirs []string
	// after is the end of the last job.
	after time.Time
}

// restore returns the tree that the directory then has.
func (m *mirror) restore(ctx context.Context, job restoration) (*tree.Dir, error) {
	job.stock.moveInto(m)
	if err := ensureDir(m.dir); err != nil {
		return nil, err
	}
	w, err := openWriter(m.dir, job.after)
	if err != nil {
		return nil, err
	}
	defer w.close()
	want := m.rules.Base
	for _, earlier := range job.earlier {
		for c := range tree.Diff(earlier, want) {
			if c.Mode == 0 {
				if err := w.removeFile(c.Path); err != nil {
					return nil, err
				}
			}
		}
	}
	var view tree.View
	for range maxPasses {
		if view, err = m.look(ctx, w); err != nil {
			return nil, err
		}
		clean, err := sweepOdd(w, view.Odd, job.dirs)
		if err != nil {
			return nil, err
		}
		if view.Tree.ID != want.ID {
			if err := m.apply(ctx, w, view.Tree, want); err != nil {
				return nil, err
			}
		} else if clean {
			for _, dir := range job.dirs {
				err = errors.Join(err, w.makeDir(dir))
			}
			return view.Tree, err
		}
	}
	for c := range tree.Diff(view.Tree, want) {
		return nil, fmt.Errorf("%w: %q keeps differing from the snapshot", errUnsettled, c.Path)
	}
	return nil, fmt.Errorf("%w: %q keeps coming back", errUnsettled, view.Odd[0].Path)
}

// look returns a view of the directory with nothing left out for want of permission.
func (m *mirror) look(ctx context.Context, w *writer) (tree.View, error) {
	for tried := map[string]bool{}; ; {
		view, err := m.tracker.Refresh(ctx, m.rules)
		if err != nil {
			return view, err
		}
		again := false
		for _, odd := range view.Odd {
			if odd.Kind != tree.Unreadable {
				continue
			}
			if tried[odd.Path] || odd.Path == "" {
				return view, fmt.Errorf("%w: %q: %w", errUnsettled, odd.Path, odd.Err)
			}
			if err := w.resetPermissions(odd.Path); err != nil {
				return view, err
			}
			tried[odd.Path], again = true, true
		}
		if !again {
			return view, nil
		}
	}
}

// sweepOdd undoes what a job left that is not a file, and reports whether there was nothing to undo.
func sweepOdd(w *writer, odds []tree.Odd, keep []string) (clean bool, err error) {
	defer w.forget()
	clean = true
	for _, odd := range odds {
		needed := func(dir string) bool { return strings.HasPrefix(dir+"/", odd.Path+"/") }
		switch {
		case odd.Path == "", odd.Kind == tree.EmptyDir && slices.ContainsFunc(keep, needed):
			continue
		case odd.Kind == tree.Permissions:
			err = w.resetPermissions(odd.Path)
		default:
			err = w.remove(odd.Path)
		}
		if clean = false; err != nil {
			return false, err
		}
	}
	return clean, nil
}

func (m *mirror) apply(ctx context.Context, w *writer, have, want *tree.Dir) error {
	var files []tree.Change
	for c := range tree.Diff(have, want) {
		if c.Mode != 0 {
			files = append(files, c)
		} else if err := w.remove(c.Path); err != nil {
			return err
		}
	}
	if err := fault.At("workspace:removed"); err != nil {
		return err
	}
	defer w.forget()
	w.forget()
	return w.writeAll(ctx, have, files, m.repository.content, m.tracker.Wrote)
}
