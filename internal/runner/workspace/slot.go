package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// The entries of a workspace's directory, beside one mirror for each sibling.
const (
	// manifestFile's modification time is the end of the workspace's last use.
	manifestFile = "manifest"
	homeDir      = "home"
	mainMirror   = "tree"
)

// slot is a workspace's place in the store. Its directory need not exist.
type slot struct {
	key Key
	dir string

	// The store's lock guards these. A slot with a user is never removed unasked.
	users int
	used  time.Time
	// manifest is nil while there is no directory. Its value is never changed, only replaced.
	manifest *manifest

	// mu is held while the directory or mirrors change.
	mu      sync.Mutex
	mirrors map[string]*mirror
}

// manifest says what a workspace's directory holds.
type manifest struct {
	Key  Key
	Task bool
	// Boot is the boot of the machine in which the files were last checked.
	Boot string
	// Mirrors is the workspace's own, then the siblings'.
	Mirrors []mirrorRecord
}

type mirrorRecord struct {
	Name, Repository string
	Tree             tree.ID
	// Earlier names the trees of which files may be left, because putting Tree in their place has not finished.
	Earlier []tree.ID
	Layout  *wire.Layout
}

func (m *manifest) mirror(name string) (mirrorRecord, bool) {
	if m != nil {
		if i := slices.IndexFunc(m.Mirrors, func(r mirrorRecord) bool { return r.Name == name }); i >= 0 {
			return m.Mirrors[i], true
		}
	}
	return mirrorRecord{}, false
}

func (s *Store) findSlots() error {
	entries, err := os.ReadDir(s.path(workspacesDir))
	for _, entry := range entries {
		dir := s.path(workspacesDir, entry.Name())
		m, readErr := readRecord[*manifest](filepath.Join(dir, manifestFile))
		info, statErr := os.Stat(filepath.Join(dir, manifestFile))
		if readErr != nil || statErr != nil || m == nil || len(m.Mirrors) == 0 {
			err = errors.Join(err, s.discard(dir))
			continue
		}
		s.slots[m.Key] = &slot{key: m.Key, dir: dir, used: info.ModTime(), manifest: m}
	}
	return err
}

// useSlot returns a workspace's slot, which the caller must give to leaveSlot.
func (s *Store) useSlot(key Key) *slot {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[key] == nil {
		s.slots[key] = &slot{key: key, dir: s.path(workspacesDir, dirName(key.Client, key.Path))}
	}
	s.slots[key].users++
	return s.slots[key]
}

func (s *Store) leaveSlot(sl *slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sl.users--; sl.users == 0 && sl.manifest == nil {
		delete(s.slots, sl.key)
	}
}

func (s *Store) manifestOf(sl *slot) (*manifest, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sl.manifest, sl.used
}

// record stores a slot's manifest, if it has changed.
func (s *Store) record(sl *slot, m *manifest) error {
	if old, _ := s.manifestOf(sl); reflect.DeepEqual(old, m) {
		return nil
	}
	if err := fault.At("manifest:before"); err != nil {
		return err
	}
	if _, err := writeRecord(filepath.Join(sl.dir, manifestFile), 0, m); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	sl.manifest = m
	return nil
}

// touch notes that a slot was in use until now. The time never goes back, so it is later than any file made there.
func (s *Store) touch(sl *slot) {
	s.mu.Lock()
	if now := time.Now().Round(0); now.After(sl.used) {
		sl.used = now
	}
	used := sl.used
	s.mu.Unlock()
	_ = os.Chtimes(filepath.Join(sl.dir, manifestFile), used, used) // at worst the next runner evicts it sooner
}

// closeMirrors needs the slot's lock.
func (s *Store) closeMirrors(sl *slot) {
	for name := range sl.mirrors {
		s.closeMirror(sl, name)
	}
}

// empty moves a slot's directory to the trash, and reports whether it had one. It needs the slot's lock.
func (s *Store) empty(sl *slot) (bool, error) {
	s.closeMirrors(sl)
	if err := s.discard(sl.dir); err != nil {
		return false, err
	}
	s.history.Forget(sl.key.Client, sl.key.Path)
	s.mu.Lock()
	defer s.mu.Unlock()
	had := sl.manifest != nil
	sl.manifest = nil
	return had, nil
}

// discard moves a path, if it exists, to the trash. That is one step, so a crash leaves no half of a workspace.
func (s *Store) discard(path string) error {
	if err := s.places.Remove(path); err != nil {
		return err
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s.opts.Forget(path)
	if err := os.MkdirAll(s.path(trashDir), 0o700); err != nil {
		return err
	}
	// Moving a directory changes its ".." entry, which takes the right to write to it.
	return errors.Join(os.Chmod(path, 0o700), os.Rename(path, s.path(trashDir, uniqueName())))
}
