package tree

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Dir is a directory. It is immutable, so trees share subtrees and any
// goroutine may read one. As in git, only a root can be empty. Methods treat a
// nil *Dir as empty.
type Dir struct {
	ID ID
	// Entries is in git's order: by name, a directory's with a slash added.
	Entries []Entry
	// Count and Bytes total the files and links at any depth.
	Count, Bytes int64
}

// Entry is one name in a directory.
type Entry struct {
	Name string
	Mode Mode
	ID   ID
	// Size is the length of a file or of a link's target; 0 for a directory.
	Size int64
	// Dir is set for a directory.
	Dir *Dir
}

// NewDir takes ownership of entries, whose names must be valid and distinct,
// sorts them, and computes the directory's ID. NewDir(f, nil) is the empty tree.
func NewDir(f Format, entries []Entry) *Dir {
	if !slices.IsSortedFunc(entries, compareEntries) {
		slices.SortFunc(entries, compareEntries)
	}
	return sortedDir(f, entries)
}

func sortedDir(f Format, entries []Entry) *Dir {
	d := &Dir{ID: hashEntries(f, entries), Entries: entries}
	for i := range entries {
		if e := &entries[i]; e.Dir != nil {
			d.Count += e.Dir.Count
			d.Bytes += e.Dir.Bytes
		} else {
			d.Count++
			d.Bytes += e.Size
		}
	}
	return d
}

// Entry is d as an entry of its parent.
func (d *Dir) Entry(name string) Entry {
	return Entry{Name: name, Mode: Directory, ID: d.ID, Dir: d}
}

func (d *Dir) entries() []Entry {
	if d == nil {
		return nil
	}
	return d.Entries
}

func compareEntries(a, b Entry) int {
	return compareNames(a.Name, a.Mode == Directory, b.Name, b.Mode == Directory)
}

func compareNames(a string, aIsDir bool, b string, bIsDir bool) int {
	n := min(len(a), len(b))
	if c := strings.Compare(a[:n], b[:n]); c != 0 {
		return c
	}
	return cmp.Compare(byteAfter(a, n, aIsDir), byteAfter(b, n, bIsDir))
}

func byteAfter(name string, n int, isDir bool) int {
	switch {
	case n < len(name):
		return int(name[n])
	case isDir:
		return '/'
	}
	return -1
}

// search finds where a file, or a directory, of that name is or would go.
func search(entries []Entry, name string, isDir bool) (int, bool) {
	low, high := 0, len(entries)
	for low < high {
		mid := (low + high) / 2
		switch c := compareNames(entries[mid].Name, entries[mid].Mode == Directory, name, isDir); {
		case c == 0:
			return mid, true
		case c < 0:
			low = mid + 1
		default:
			high = mid
		}
	}
	return low, false
}

// Child finds the entry with the given name.
func (d *Dir) Child(name string) (Entry, bool) {
	for _, isDir := range [...]bool{false, true} {
		if i, ok := search(d.entries(), name, isDir); ok {
			return d.Entries[i], true
		}
	}
	return Entry{}, false
}

// Lookup finds the file, link or directory at path. "" is d itself.
func (d *Dir) Lookup(path string) (Entry, bool) {
	if path == "" && d != nil {
		return d.Entry(""), true
	}
	for {
		name, rest, deeper := strings.Cut(path, "/")
		e, ok := d.Child(name)
		if !ok || !deeper {
			return e, ok
		}
		d, path = e.Dir, rest
	}
}

// Files yields every file and link below d, in the byte order of their paths,
// which is also the order of git's index.
func (d *Dir) Files() iter.Seq[Change] { return Diff(nil, d) }

// Join is the path of name in the directory dir.
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// Split is the inverse of Join.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// CheckName refuses a name that would leave its directory or reach into a
// repository's own files.
func CheckName(name string) error {
	if name == "" || name == "." || name == ".." || isDotGit(name) || strings.ContainsAny(name, "/\x00") {
		return fmt.Errorf("%q cannot be a name in a snapshot", name)
	}
	return nil
}

// isDotGit folds case as git does, which refuses to track any spelling of it.
func isDotGit(name string) bool { return len(name) == 4 && strings.EqualFold(name, ".git") }

// maxDepth bounds recursion over paths that came from outside. It is git's
// default for core.maxTreeDepth.
const maxDepth = 2048

// CheckPath applies CheckName to each part of path.
func CheckPath(path string) error {
	if strings.Count(path, "/") >= maxDepth {
		return fmt.Errorf("path %.80q is more than %d directories deep", path, maxDepth)
	}
	for name := range strings.SplitSeq(path, "/") {
		if err := CheckName(name); err != nil {
			return fmt.Errorf("path %q: %w", path, err)
		}
	}
	return nil
}
