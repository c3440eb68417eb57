package git

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/cortexkit/ck-motor/internal/tree"
)

const indexName = "index"

// Flags are the marks that git can put on an index entry.
type Flags uint8

// The marks of git update-index --assume-unchanged, --skip-worktree and git add -N.
const (
	AssumeUnchanged Flags = 1 << iota
	SkipWorktree
	IntentToAdd
)

// Entry is one line of the index. In a sparse index an entry of mode
// tree.Directory, whose path ends in a slash, stands for a whole tree.
type Entry struct {
	Path string
	ID   tree.ID
	Mode tree.Mode
	// Stage is 0, or 1 to 3 for the sides of a conflict.
	Stage uint8
	Flags Flags
	Stat  Stat
}

// Compare orders entries as the index does.
func (e Entry) Compare(other Entry) int {
	return cmp.Or(strings.Compare(e.Path, other.Path), cmp.Compare(e.Stage, other.Stage))
}

// Index is a checkout's index. It is immutable.
type Index struct {
	// Entries is sorted by path, then stage.
	Entries []Entry
	// Written is the second in which the file was written. An entry's Stat
	// proves nothing about a file modified in that second or later.
	Written uint32
	// Digest identifies the entries apart from their Stat.
	Digest tree.ID
}

// NewIndex makes the index that holds entries, which must be sorted.
func NewIndex(f tree.Format, entries []Entry) *Index {
	sum := sha256.New()
	buf := make([]byte, 0, 32<<10)
	for i := range entries {
		e := &entries[i]
		buf = append(append(buf, e.Path...), 0, e.Stage, byte(e.Flags))
		buf = append(binary.BigEndian.AppendUint16(buf, uint16(e.Mode)), e.ID[:f.Size()]...)
		if len(buf) > 24<<10 {
			sum.Write(buf)
			buf = buf[:0]
		}
	}
	sum.Write(buf)
	return &Index{Entries: entries, Digest: tree.ID(sum.Sum(nil))}
}

// Find returns the entry for path at stage 0.
func (x *Index) Find(path string) (Entry, bool) {
	i, ok := slices.BinarySearchFunc(x.Entries, Entry{Path: path}, Entry.Compare)
	if !ok {
		return Entry{}, false
	}
	return x.Entries[i], true
}

// Index returns the current index, which is empty if there is none yet. While
// the file is unchanged it returns the same pointer, at the cost of one stat.
func (r *Repo) Index() (*Index, error) {
	path := filepath.Join(r.Dir, indexName)
	index, err := r.index.read(r, path)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w; if git status fails too, remove the file and run git reset", path, err)
	}
	return index, nil
}

// ChosenIndex is Index for a caller whose GIT_INDEX_FILE is path, or unset if that is "". Git sets it for its hooks, and
// their children inherit it wherever they go and however long they live. So a file in another git directory is passed
// over, as is one that is gone, or is empty like the lock of a git that is still at work.
func (r *Repo) ChosenIndex(path string) (*Index, error) {
	if path == "" {
		return r.Index()
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(r.Top, path)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil || dir == r.Dir && filepath.Base(path) == indexName || dir != r.Dir && hasBytes(filepath.Join(dir, "HEAD")) {
		return r.Index()
	}
	switch index, err := r.chosenIndex.read(r, path); {
	case !hasBytes(path):
		return r.Index()
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w; unset GIT_INDEX_FILE to use the checkout's own index", path, err)
	default:
		return index, nil
	}
}

func hasBytes(path string) bool { return statOrZero(path).Size > 0 }

// indexCache holds the index that was last read through it.
type indexCache struct {
	mu    sync.Mutex
	index *Index
	seen  Stamps
}

func (c *indexCache) read(r *Repo, path string) (*Index, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, same := c.seen.files[path]; same && c.seen.Current() {
		return c.index, nil
	}
	var seen Stamps
	seen.Add(path)
	index, err := ReadIndex(r.Format, func(name string) ([]byte, error) {
		if name == indexName {
			return os.ReadFile(path)
		}
		return os.ReadFile(filepath.Join(r.Dir, name))
	})
	if err != nil {
		return nil, err
	}
	index.Written = StatOf(seen.files[path].Stamp).ModifySec
	if old := c.index; old == nil || old.Digest != index.Digest || old.Written != index.Written || !slices.Equal(old.Entries, index.Entries) {
		c.index = index
	}
	c.seen = seen
	return c.index, nil
}

// ReadIndex reads the index of a git directory, whose files read returns by
// name. It knows versions 2 to 4, split and sparse, and trusts none of it.
func ReadIndex(f tree.Format, read func(name string) ([]byte, error)) (*Index, error) {
	data, err := read(indexName)
	if errors.Is(err, fs.ErrNotExist) {
		return NewIndex(f, nil), nil
	}
	if err != nil {
		return nil, err
	}
	entries, link, err := decodeIndex(f, data)
	if err != nil {
		return nil, err
	}
	if link != nil {
		if entries, err = joinSplit(f, entries, link, read); err != nil {
			return nil, err
		}
	}
	for i := 1; i < len(entries); i++ {
		if entries[i-1].Compare(entries[i]) >= 0 {
			return nil, fmt.Errorf("%w: %q is out of order", errBadIndex, entries[i].Path)
		}
	}
	return NewIndex(f, entries), nil
}

// IndexOf returns the index that a fresh checkout of commit would have.
func (r *Repo) IndexOf(ctx context.Context, commit tree.ID) (*Index, error) {
	out, err := Output(ctx, r.Top, "ls-tree", "-r", "-z", "--full-tree", r.Format.Hex(commit))
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for line := range strings.SplitSeq(string(out), "\x00") {
		head, path, _ := strings.Cut(line, "\t")
		if fields := strings.Fields(head); len(fields) == 3 {
			mode, badMode := strconv.ParseUint(fields[0], 8, 32)
			id, badID := r.Format.Parse(fields[2])
			if err := errors.Join(badMode, badID); err != nil {
				return nil, fmt.Errorf("git ls-tree: %w", err)
			}
			entries = append(entries, Entry{Path: path, ID: id, Mode: tree.Mode(mode)})
		}
	}
	return NewIndex(r.Format, entries), nil
}
