package tree

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// Change is the new state of one file or link. Mode 0 means that it is gone.
type Change struct {
	Path string
	Mode Mode
	ID   ID
	Size int64
}

// Diff yields the changes that turn from into to, at a cost that follows the
// difference and not the trees. Within each directory removals come first, so
// applying changes in order works when a directory becomes a file, or a name
// changes only in case.
func Diff(from, to *Dir) iter.Seq[Change] {
	return func(yield func(Change) bool) { diff("", from, to, yield) }
}

func diff(dir string, from, to *Dir, yield func(Change) bool) bool {
	if from == to || from != nil && to != nil && from.ID == to.ID {
		return true
	}
	type pair struct{ old, current *Entry }
	later := make([]pair, 0, 32)
	for old, current := range Differing(from, to) {
		switch {
		case current != nil:
			later = append(later, pair{old, current})
		case old.Dir != nil:
			if !diff(Join(dir, old.Name), old.Dir, nil, yield) {
				return false
			}
		case !yield(Change{Path: Join(dir, old.Name)}):
			return false
		}
	}
	for _, p := range later {
		switch old, current := p.old, p.current; {
		case current.Dir != nil:
			var before *Dir
			if old != nil {
				before = old.Dir
			}
			if !diff(Join(dir, current.Name), before, current.Dir, yield) {
				return false
			}
		case !yield(Change{Join(dir, current.Name), current.Mode, current.ID, current.Size}):
			return false
		}
	}
	return true
}

// Differing pairs the entries of two directories and yields the pairs that are
// not equal, with nil for a missing side. A file never pairs with a directory.
func Differing(from, to *Dir) iter.Seq2[*Entry, *Entry] {
	return func(yield func(*Entry, *Entry) bool) {
		a, b := from.entries(), to.entries()
		for len(a) > 0 || len(b) > 0 {
			var old, current *Entry
			switch {
			case len(a) > 0 && len(b) > 0 && a[0].Name == b[0].Name && (a[0].Mode == Directory) == (b[0].Mode == Directory):
				old, a, current, b = &a[0], a[1:], &b[0], b[1:]
				if old.ID == current.ID && old.Mode == current.Mode {
					continue
				}
			case len(b) == 0 || len(a) > 0 && compareEntries(a[0], b[0]) < 0:
				old, a = &a[0], a[1:]
			default:
				current, b = &b[0], b[1:]
			}
			if !yield(old, current) {
				return
			}
		}
	}
}

// Patch returns base with changes applied; their order does not matter. The
// changes may come from anywhere: it refuses a bad name or mode, a path given
// twice, the removal of what is not there, and a name that would be both a file
// and a directory. The result is never nil.
func Patch(f Format, base *Dir, changes []Change) (*Dir, error) {
	for _, c := range changes {
		if err := CheckPath(c.Path); err != nil {
			return nil, err
		}
		if c.Mode != 0 && !c.Mode.IsBlob() || c.Size < 0 {
			return nil, fmt.Errorf("path %q: mode %o with size %d is not a file or link", c.Path, c.Mode, c.Size)
		}
	}
	if len(changes) == 0 && base != nil {
		return base, nil
	}
	byPath := func(a, b Change) int { return strings.Compare(a.Path, b.Path) }
	if !slices.IsSortedFunc(changes, byPath) {
		changes = slices.Clone(changes)
		slices.SortFunc(changes, byPath)
	}
	return patch(f, base, changes, 0)
}

// patch applies sorted changes whose paths share their first skip bytes. The
// byte order of paths is git's order of entries, so this is one merge.
func patch(f Format, base *Dir, changes []Change, skip int) (*Dir, error) {
	old := base.entries()
	entries := make([]Entry, 0, len(old)+min(len(changes), 8))
	for len(changes) > 0 {
		c := changes[0]
		name, _, isDir := strings.Cut(c.Path[skip:], "/")
		at, found := search(old, name, isDir)
		entries, old = append(entries, old[:at]...), old[at:]
		var before Entry
		if found {
			before, old = old[0], old[1:]
		} else {
			before.Name = strings.Clone(name) // so that the tree does not keep whole paths alive
		}
		n := 1
		switch {
		case isDir:
			prefix := c.Path[skip : skip+len(name)+1]
			for n < len(changes) && strings.HasPrefix(changes[n].Path[skip:], prefix) {
				n++
			}
			sub, err := patch(f, before.Dir, changes[:n], skip+len(prefix))
			if err != nil {
				return nil, err
			}
			if len(sub.Entries) > 0 {
				entries = append(entries, sub.Entry(before.Name))
			}
		case len(changes) > 1 && changes[1].Path == c.Path:
			return nil, fmt.Errorf("path %q is changed twice", c.Path)
		case c.Mode != 0:
			entries = append(entries, Entry{Name: before.Name, Mode: c.Mode, ID: c.ID, Size: c.Size})
		case !found:
			return nil, fmt.Errorf("path %q is removed but is not in the tree", c.Path)
		}
		changes = changes[n:]
	}
	entries = append(entries, old...)
	for i := range entries {
		if entries[i].Dir == nil {
			continue
		}
		if _, clash := search(entries[:i], entries[i].Name, false); clash {
			return nil, fmt.Errorf("%q is both a file and a directory", entries[i].Name)
		}
	}
	return sortedDir(f, entries), nil
}
