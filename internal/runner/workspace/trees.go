package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/runner/scrub"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// Trees returns the checkouts of the snapshot, the workspace first: where a job sees each, and its tree.
func (p *Pinned) Trees() (paths []string, trees []*tree.Dir) {
	for _, root := range p.roots {
		paths, trees = append(paths, root.path), append(trees, root.tree)
	}
	return paths, trees
}

// RemoveAll removes a directory in which a job has run, whatever permissions that left in it.
func RemoveAll(dir string) error {
	parent, err := os.OpenRoot(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer parent.Close()
	return scrub.Remove(parent, filepath.Base(dir))
}
