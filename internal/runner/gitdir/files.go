package gitdir

import (
	"sort"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// Files describes a root whose files are in place.
type Files struct {
	Tree *tree.Dir
	// Stamps goes through the files in the order of their paths, as tree.Tracker's does.
	Stamps func(each func(path []byte, id tree.ID, stamp disk.Stamp))
}

// stamped is a file of a workspace.
type stamped struct {
	path string
	id   tree.ID
	stat git.Stat
}

func (f Files) list() []stamped {
	files := make([]stamped, 0, f.Tree.Count)
	var paths arena
	f.Stamps(func(path []byte, id tree.ID, s disk.Stamp) {
		files = append(files, stamped{paths.keep(path), id, git.StatOf(s)})
	})
	return files
}

// below returns the files below dir, and the length of what precedes their paths from there.
func below(files []stamped, dir string) ([]stamped, int) {
	if dir == "" {
		return files, 0
	}
	from := func(path string) int {
		return sort.Search(len(files), func(i int) bool { return files[i].path >= path })
	}
	return files[from(dir+"/"):from(dir+string('/'+1))], len(dir) + 1
}

// arena makes many strings out of few allocations.
type arena struct{ block strings.Builder }

func (a *arena) keep(text []byte) string {
	if a.block.Cap()-a.block.Len() < len(text) {
		a.block.Reset()
		a.block.Grow(max(len(text), 32<<10))
	}
	start := a.block.Len()
	a.block.Write(text)
	return a.block.String()[start:]
}
