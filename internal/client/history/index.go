package history

import (
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// exceptions expresses the state's index as its difference from dir.
func (s *State) exceptions(dir *tree.Dir) (list []wire.GitEntry) {
	differs := func(e git.Entry, _ tree.Entry) {
		list = append(list, wire.GitEntry{
			Path: e.Path, Stage: e.Stage, Mode: e.Mode, Flags: uint8(e.Flags), ID: e.ID, Clean: s.clean[e.Path].disk,
		})
	}
	c := comparison{rest: s.index.Entries, differs: differs, untracked: func(path []byte) {
		list = append(list, wire.GitEntry{Path: string(path)})
	}}
	c.run(dir)
	return list
}

// mismatches calls differs for each entry that is more than a plain copy of the
// file in dir. That file is zero if there is none.
func mismatches(index *git.Index, dir *tree.Dir, differs func(git.Entry, tree.Entry)) {
	c := comparison{rest: index.Entries, differs: differs, untracked: func([]byte) {}}
	c.run(dir)
}

// comparison walks an index and a tree together; both have the same order.
type comparison struct {
	rest    []git.Entry
	differs func(git.Entry, tree.Entry)
	// untracked gets each file, and each directory with a slash added, that has no entry.
	untracked func(path []byte)
}

func (c *comparison) run(dir *tree.Dir) {
	if dir != nil {
		c.walk(dir, make([]byte, 0, 256))
	}
	for _, entry := range c.rest {
		c.differs(entry, tree.Entry{})
	}
}

func (c *comparison) walk(dir *tree.Dir, prefix []byte) {
	for i := range dir.Entries {
		file := &dir.Entries[i]
		path := append(prefix, file.Name...)
		if file.Dir != nil {
			path = append(path, '/')
		}
		for ; len(c.rest) > 0 && c.rest[0].Path < string(path); c.rest = c.rest[1:] {
			c.differs(c.rest[0], tree.Entry{})
		}
		tracked := false
		for ; len(c.rest) > 0 && c.rest[0].Path == string(path); c.rest = c.rest[1:] {
			tracked = true
			if e := &c.rest[0]; e.ID != file.ID || e.Mode != file.Mode || e.Stage != 0 || e.Flags != 0 || file.Dir != nil {
				c.differs(*e, *file)
			}
		}
		switch {
		case tracked:
		case file.Dir != nil && len(c.rest) > 0 && strings.HasPrefix(c.rest[0].Path, string(path)):
			c.walk(file.Dir, path)
		default:
			c.untracked(path)
		}
	}
}
