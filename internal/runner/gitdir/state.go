package gitdir

import (
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// checkout is the git state of one root. It is immutable.
type checkout struct {
	digest wire.GitDigest
	// states has the root's own repository first, then its submodules.
	states []*state
}

func (c *checkout) state(path string, digest wire.GitDigest) *state {
	if c != nil {
		for _, s := range c.states {
			if s.Path == path && s.Digest == digest {
				return s
			}
		}
	}
	return nil
}

// state is the git state of one repository. It is immutable once its upload is finished.
type state struct {
	wire.GitRepo
	serial uint64
	head   tree.ID
	files  []wire.GitFile
	refs   []wire.GitRef
	// partial is set if some older trees or blobs did not come.
	partial bool
	// The index is the files of dir, which is from the snapshot that the state came with, but for exceptions.
	dir        *tree.Dir
	exceptions []wire.GitEntry
}

// walkIndex goes through the index in order. It calls plain for each entry that
// is a file of dir, whose path is valid during the call, and other for the rest.
// It passes over the directories for which skip, if not nil, is true.
func (s *state) walkIndex(plain func(path []byte, file *tree.Entry), other func(*wire.GitEntry), skip func(tree.ID) bool) {
	rest := s.exceptions
	next := func() {
		if rest[0].Mode != 0 {
			other(&rest[0])
		}
		rest = rest[1:]
	}
	var walk func(dir *tree.Dir, prefix []byte)
	walk = func(dir *tree.Dir, prefix []byte) {
		for i := range dir.Entries {
			file := &dir.Entries[i]
			path := append(prefix, file.Name...)
			if file.Dir != nil {
				path = append(path, '/')
			}
			for len(rest) > 0 && rest[0].Path < string(path) {
				next()
			}
			switch {
			case len(rest) > 0 && rest[0].Path == string(path):
			case file.Dir == nil:
				plain(path, file)
			case skip == nil || !skip(file.ID):
				walk(file.Dir, path)
			}
		}
	}
	if s.dir != nil {
		walk(s.dir, make([]byte, 0, 256))
	}
	for len(rest) > 0 {
		next()
	}
}
