package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/cortexkit/ck-motor/internal/nameless"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// Spool copies the snapshot's files to a nameless file in dir, for a run that
// cannot upload yet. It returns an equal snapshot that reads from the copy until
// release is called. If a file has changed since the capture, the error wraps
// ErrChanged.
func (s *Snapshot) Spool(ctx context.Context, dir string) (_ *Snapshot, release func(), err error) {
	file, err := nameless.File(dir)
	if err != nil {
		return nil, nil, err
	}
	sp := &spool{file: file, out: bufio.NewWriterSize(file, 1<<20), buffer: make([]byte, 128<<10), offsets: map[tree.ID]int64{}}
	spooled := &Snapshot{Cwd: s.Cwd, Notes: s.Notes}
	for _, root := range s.Roots {
		if err := sp.addRoot(ctx, root); err != nil {
			return nil, nil, errors.Join(err, file.Close())
		}
		twin := *root
		twin.stored = sp.open
		spooled.Roots = append(spooled.Roots, &twin)
	}
	return spooled, func() { _ = file.Close() }, nil
}

// spool holds blobs end to end, each once.
type spool struct {
	file    *os.File
	out     *bufio.Writer
	buffer  []byte
	size    int64
	offsets map[tree.ID]int64
}

func (sp *spool) addRoot(ctx context.Context, root *Root) error {
	for blob := range root.Tree.Files() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if _, held := sp.offsets[blob.ID]; !held {
			if err := sp.add(root, blob); err != nil {
				return err
			}
		}
	}
	return sp.out.Flush()
}

func (sp *spool) add(root *Root, blob tree.Change) error {
	content, err := root.Open(blob.Path)
	if err != nil {
		return err
	}
	defer content.Close()
	hash := root.Format.NewHash("blob", blob.Size)
	if _, err := io.CopyBuffer(io.MultiWriter(sp.out, hash), content, sp.buffer); err != nil {
		return fmt.Errorf("keep a copy of %s: %w", filepath.Join(root.Path, blob.Path), err)
	}
	if hash.ID() != blob.ID {
		root.Suspect(blob.Path)
		return fmt.Errorf("%s: %w", filepath.Join(root.Path, blob.Path), ErrChanged)
	}
	sp.offsets[blob.ID] = sp.size
	sp.size += blob.Size
	return nil
}

func (sp *spool) open(e tree.Entry) (*Content, error) {
	return &Content{SectionReader: io.NewSectionReader(sp.file, sp.offsets[e.ID], e.Size)}, nil
}
