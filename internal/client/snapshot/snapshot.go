// Package snapshot captures a checkout as it is on disk: tracked files, and
// untracked ones that git does not ignore. It never writes to a repository, and
// when nothing has changed it starts no process and reads no file.
package snapshot

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"sync"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// ErrChanged means that a file is no longer what the snapshot says. Capture again.
var ErrChanged = tree.ErrChanged

// Spec says what to capture.
type Spec struct {
	// Paths has come from Locate or passed Check.
	Paths
	// Siblings are the tops of further checkouts; a relative one starts at Cwd.
	Siblings []string
	// Include holds globs, from the workspace's top, of ignored files to capture
	// too. One that matches a directory takes all that is in it.
	Include []string
	// Rescan hashes every file afresh.
	Rescan bool
	// IndexFile is the caller's GIT_INDEX_FILE. It gives the job's index, and has no say in which files go.
	IndexFile string
	// Commit names a revision to capture in place of the workspace's files.
	Commit string
	// Quiet saves the notes that are given only once for a later capture.
	Quiet bool
}

// Snapshot is what one run is to see. It is immutable, and holds IDs, not bytes.
type Snapshot struct {
	// Roots is the workspace, then its siblings.
	Roots []*Root
	// Cwd is the job's directory, spelled so that it starts with Roots[0].Path.
	Cwd string
	// Notes are lines for the user about what was left out.
	Notes []string
}

// Root is one checkout of a snapshot.
type Root struct {
	// Path is where the job sees it. Repository is its canonical common git directory.
	Path, Repository string
	Format           tree.Format
	Tree             *tree.Dir
	// EmptyDirs are the submodules that have a directory and no files.
	EmptyDirs []string
	// Ignore is the ignore rules that are not in Tree.
	Ignore []ignore.Source
	// Repos is the repository, then each checked-out submodule after its parent.
	Repos []*history.State

	checkout *checkout
	// rules, replaced and view are zero for the capture of a commit.
	rules    *tree.Rules
	replaced <-chan struct{}
	view     tree.View
	// stored reads a blob that is not to be taken from the working tree.
	stored func(tree.Entry) (*Content, error)
}

// Content is a file's bytes or a link's target.
type Content struct {
	*io.SectionReader
	release func()
}

// Close releases the content. It may be called again.
func (c *Content) Close() error {
	if c.release != nil {
		c.release()
	}
	return nil
}

func inMemory(data []byte) *Content {
	return &Content{SectionReader: io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))}
}

// Open gives as many bytes as the tree says that path has. They are read from
// the disk now, so the caller must check them against the entry's ID and call
// Suspect if they differ. An error that wraps ErrChanged needs no such call.
// Any goroutine may call it.
func (r *Root) Open(path string) (*Content, error) {
	e, ok := r.Tree.Lookup(path)
	if !ok || !e.Mode.IsBlob() {
		return nil, fmt.Errorf("%q is not a file of the snapshot", path)
	}
	if r.stored != nil {
		return r.stored(e)
	}
	full := filepath.Join(r.checkout.top, path)
	content, err := openOnDisk(full, e)
	if err == nil {
		return content, nil
	}
	if r.Suspect(path); disk.Vanished(err) {
		err = ErrChanged
	}
	return nil, fmt.Errorf("%s: %w", full, err)
}

func openOnDisk(path string, e tree.Entry) (*Content, error) {
	dir, err := disk.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if e.Mode == tree.Link {
		target, err := dir.Readlink(e.Name)
		if err == nil && int64(len(target)) != e.Size {
			err = ErrChanged
		}
		return inMemory(target), err
	}
	file, st, err := dir.File(e.Name)
	if err != nil {
		return nil, err
	}
	if st.Size < e.Size { // a longer file may only have been appended to
		file.Close()
		return nil, ErrChanged
	}
	return &Content{SectionReader: io.NewSectionReader(file, 0, e.Size), release: sync.OnceFunc(file.Close)}, nil
}

// Suspect makes the next Capture hash the file at path again.
func (r *Root) Suspect(path string) { r.checkout.tracker.Suspect(path) }
