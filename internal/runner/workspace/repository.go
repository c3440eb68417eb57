package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/delta"
	"github.com/cortexkit/ck-motor/internal/durable"
	"github.com/cortexkit/ck-motor/internal/fault"
	"github.com/cortexkit/ck-motor/internal/runner/content"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	// journalFile lists a repository's trees, each as changes to an earlier one.
	journalFile = "trees"
	// recentTrees is how many trees are kept besides those of workspaces and jobs.
	recentTrees = 8
	// maxGrowth is how many directory entries, or as much in trees, may be added before the old ones are let go.
	maxGrowth, treeGrowth = 200_000, 400
	// maxLayouts bounds the layouts that are remembered. One that is forgotten is asked for again.
	maxLayouts = 256
)

// repository is what the runner holds of one client's repository: file content, and the trees that name it.
type repository struct {
	dir    string
	format tree.Format
	// users and used are guarded by the store's lock. While there is a user, content stays loaded and is not replaced.
	users int
	used  time.Time

	mu      sync.Mutex
	content *content.Store // nil until loaded
	trees   map[tree.ID]*heldTree
	layouts map[uint64]*wire.Layout
	clock   uint64
	// journalSize is where the next record goes, and growth what has been added since the journal was rewritten.
	journalSize int64
	growth      int
}

// heldTree is a tree whose listing the runner has. Its content may be incomplete.
type heldTree struct {
	dir  *tree.Dir
	pins int
	// used orders the trees by their last use.
	used uint64
	// whole says that every blob was there when the content store's count of losses had this value.
	whole  bool
	losses uint64
}

// journalRecord holds a tree or a layout.
type journalRecord struct {
	Base    tree.ID      `cbor:"1,keyasint"`
	Listing []byte       `cbor:"2,keyasint,omitempty"`
	Layout  *wire.Layout `cbor:"3,keyasint,omitempty"`
}

func repositoryName(client, path string, f tree.Format) string {
	return dirName(client, path) + "." + f.String()
}

func (s *Store) findRepositories() error {
	entries, err := os.ReadDir(s.path(contentDir))
	for _, entry := range entries {
		s.repository(entry.Name())
	}
	return err
}

// repository needs the store's lock.
func (s *Store) repository(name string) *repository {
	r := s.repositories[name]
	if r == nil {
		r = &repository{dir: s.path(contentDir, name)}
		if strings.HasSuffix(name, tree.SHA256.String()) {
			r.format = tree.SHA256
		}
		s.repositories[name] = r
	}
	return r
}

// useRepository returns a loaded repository, which the caller must give to leaveRepository.
func (s *Store) useRepository(name string) (*repository, error) {
	s.mu.Lock()
	r := s.repository(name)
	r.users++
	s.mu.Unlock()
	if err := r.load(); err != nil {
		s.leaveRepository(r)
		return nil, err
	}
	return r, nil
}

func (s *Store) leaveRepository(r *repository) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.users--
	r.used = time.Now()
}

func (r *repository) name() string { return filepath.Base(r.dir) }

func (r *repository) load() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.content != nil {
		return nil
	}
	store, err := content.Open(r.dir, r.format)
	if err != nil {
		return err
	}
	journal, err := os.ReadFile(filepath.Join(r.dir, journalFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	empty := tree.NewDir(r.format, nil)
	r.content, r.layouts, r.journalSize = store, map[uint64]*wire.Layout{}, 0
	r.trees = map[tree.ID]*heldTree{empty.ID: {dir: empty, pins: 1}}
	for rest := journal; ; {
		var record journalRecord
		if record, rest, err = parseRecord[journalRecord](rest); err != nil {
			return nil //nolint:nilerr // the journal ends at its first torn record
		}
		r.journalSize = int64(len(journal) - len(rest))
		r.replay(record)
	}
}

func (r *repository) replay(record journalRecord) {
	if record.Layout != nil {
		r.layouts[record.Layout.Sum()] = record.Layout
	} else if base := r.trees[record.Base]; base != nil {
		if changes, err := wire.ParseListing(nil, r.format, record.Listing); err == nil {
			if d, err := tree.Patch(r.format, base.dir, changes); err == nil {
				r.insert(base.dir, d)
			}
		}
	}
}

func (r *repository) insert(base, d *tree.Dir) *heldTree {
	if r.trees[d.ID] == nil {
		r.trees[d.ID] = &heldTree{dir: d}
		r.growth += treeGrowth + newEntries(base, d)
	}
	r.clock++
	r.trees[d.ID].used = r.clock
	return r.trees[d.ID]
}

// newEntries counts the entries of the directories that d does not share with base.
func newEntries(base, d *tree.Dir) int {
	if base == d {
		return 0
	}
	count := len(d.Entries)
	for i := range d.Entries {
		if e := &d.Entries[i]; e.Dir != nil {
			before, _ := base.Child(e.Name)
			count += newEntries(before.Dir, e.Dir)
		}
	}
	return count
}

func (r *repository) log(record journalRecord) (err error) {
	if err := fault.At("trees:append"); err != nil {
		return err
	}
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return err
	}
	r.journalSize, err = writeRecord(filepath.Join(r.dir, journalFile), r.journalSize, record)
	return err
}

// pin keeps a tree and its content until unpin. It returns nil for a tree that is not held.
func (r *repository) pin(id tree.ID) *tree.Dir {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.trees[id]
	if held == nil {
		return nil
	}
	r.clock++
	held.pins, held.used = held.pins+1, r.clock
	return held.dir
}

func (r *repository) unpin(d *tree.Dir) {
	if d != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.trees[d.ID].pins--
	}
}

// pinLatest pins the preferred tree if that is held, and else the one that was used last.
func (r *repository) pinLatest(preferred tree.ID) *tree.Dir {
	r.mu.Lock()
	defer r.mu.Unlock()
	held := r.trees[preferred]
	if held == nil {
		held = r.byAge()[0]
	}
	held.pins++
	return held.dir
}

// byAge lists the trees, the last used first.
func (r *repository) byAge() []*heldTree {
	return slices.SortedFunc(maps.Values(r.trees), func(a, b *heldTree) int { return cmp.Compare(b.used, a.used) })
}

// add holds and pins d, which the changes made out of base, a pinned tree.
func (r *repository) add(base, d *tree.Dir, changes []tree.Change) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trees[d.ID] == nil {
		if err := r.log(journalRecord{Base: base.ID, Listing: wire.AppendListing(nil, r.format, changes)}); err != nil {
			return err
		}
	}
	r.insert(base, d).pins++
	return nil
}

// share replaces a pinned tree with an equal one, so that only one of the two takes memory.
func (r *repository) share(d *tree.Dir) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trees[d.ID].dir = d
}

// layout returns the layout with that sum, or nil. offered, if not nil, is that layout.
func (r *repository) layout(sum uint64, offered *wire.Layout) (*wire.Layout, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.layouts[sum] == nil && offered != nil {
		if err := r.log(journalRecord{Layout: offered}); err != nil {
			return nil, err
		}
		r.layouts[sum] = offered
		r.growth += treeGrowth
	}
	return r.layouts[sum], nil
}

// missing lists one file for each blob of d that is not stored. d and base, which may be nil, are pinned.
func (r *repository) missing(base, d *tree.Dir) []tree.Change {
	losses := r.content.Losses()
	whole := func(d *tree.Dir) bool { return d != nil && r.trees[d.ID].whole && r.trees[d.ID].losses == losses }
	r.mu.Lock()
	if whole(d) {
		base = d
	} else if !whole(base) {
		base = nil
	}
	r.mu.Unlock()
	var files []tree.Change
	listed := map[tree.ID]bool{}
	for c := range tree.Diff(base, d) {
		if c.Mode != 0 && !listed[c.ID] && !r.content.Has(c.ID) {
			files, listed[c.ID] = append(files, c), true
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trees[d.ID].whole, r.trees[d.ID].losses = len(files) == 0, losses
	return files
}

func (r *repository) read(id tree.ID) ([]byte, error) {
	var data bytes.Buffer
	err := r.content.Each(context.Background(), []tree.ID{id}, func(_ int, _ int64, body io.WriterTo) error {
		_, err := body.WriteTo(&data)
		return err
	})
	return data.Bytes(), err
}

func (r *repository) overgrown() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.growth > maxGrowth
}

// collect lets go of every tree that is not pinned, in use by a workspace or among the most recent, and then of the
// content that no tree names, in the files of which that is at least the given share. Calls must not overlap.
func (r *repository) collect(inUse func() map[tree.ID]bool, recent int, waste float64) error {
	r.mu.Lock()
	used, before := inUse(), len(r.trees)
	var kept []*tree.Dir
	for age, held := range r.byAge() {
		if age < recent || held.pins > 0 || used[held.dir.ID] {
			kept = append(kept, held.dir)
		} else {
			delete(r.trees, held.dir.ID)
		}
	}
	if len(kept) == before && r.growth == 0 && recent > 0 {
		r.mu.Unlock()
		return nil // Nothing has become garbage, and looking holds up a job for a time that grows with the files.
	}
	r.content.Retain(kept, waste)
	var err error
	if r.growth = 0; len(kept) < before || len(r.layouts) > maxLayouts {
		err = r.rewriteJournal(kept)
	}
	r.mu.Unlock()
	return errors.Join(err, r.content.Compact(), r.content.Seal())
}

// rewriteJournal replaces the journal with one that holds just these trees, of which the last used is first.
func (r *repository) rewriteJournal(trees []*tree.Dir) (err error) {
	if len(r.layouts) > maxLayouts {
		clear(r.layouts)
	}
	var records []journalRecord
	for _, layout := range r.layouts {
		records = append(records, journalRecord{Layout: layout})
	}
	base := tree.NewDir(r.format, nil)
	for _, d := range slices.Backward(trees) {
		if d.Count > 0 {
			listing := wire.AppendListing(nil, r.format, slices.Collect(tree.Diff(base, d)))
			records, base = append(records, journalRecord{Base: base.ID, Listing: listing}), d
		}
	}
	var journal []byte
	for _, record := range records {
		if journal, err = appendRecord(journal, record); err != nil {
			return err
		}
	}
	path := filepath.Join(r.dir, journalFile)
	err = durable.WriteFile(path, journal)
	if info, statErr := os.Stat(path); statErr == nil { // the new journal may be in place even after an error
		r.journalSize = info.Size()
	}
	return err
}

// olderVersion finds a stored large file at that path, in base or else in another tree. It returns zero for none.
func (r *repository) olderVersion(path string, base *tree.Dir) tree.ID {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, held := range append([]*heldTree{{dir: base}}, r.byAge()...) {
		if e, _ := held.dir.Lookup(path); e.Size >= delta.MinSize/2 && r.content.Has(e.ID) {
			return e.ID
		}
	}
	return tree.ID{}
}

func (r *repository) loaded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.content != nil
}
