package git

import (
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree"
)

// Named is an object and a path where it occurs, which helps git find deltas.
type Named struct {
	ID   tree.ID
	Path string
	Blob bool
}

// maxHint keeps a line of pack-objects' input within the buffer that it has on any system.
const maxHint = 900

// Pack makes a pack of exactly the given objects, which lasts until Close, and
// returns its path without ".pack" or ".idx". A blob may be a delta of the file
// at its path in bases, none of which may be among the objects; the pack is then
// thin, and of no use to git until those files are added to it.
func (o *Objects) Pack(ctx context.Context, objects []Named, bases *tree.Dir) (string, error) {
	if err := o.makeScratch(); err != nil {
		return "", err
	}
	var input bytes.Buffer
	if bases != nil {
		// Git looks for each object's name in this tree. Only blobs are named so as to be found.
		root := tree.NewDir(o.format, []tree.Entry{bases.Entry("blob")})
		deflate, _ := zlib.NewWriterLevel(nil, zlib.NoCompression) // the level is valid
		if err := o.writeTrees(root, deflate); err != nil {
			return "", err
		}
		input.Write(o.lines("-", []tree.ID{root.ID}))
	}
	for _, object := range objects {
		kind := " other/"
		if object.Blob {
			kind = " blob/"
		}
		hint := object.Path[max(strings.LastIndexByte(object.Path, '\n')+1, len(object.Path)-maxHint):]
		input.WriteString(o.format.Hex(object.ID) + kind + hint + "\n")
	}
	return o.pack(ctx, &input, "--no-revs")
}

// PackAll is Pack for the given objects and all that they reach.
func (o *Objects) PackAll(ctx context.Context, tips []tree.ID) (string, error) {
	return o.pack(ctx, o.revisions(Span{Tips: tips}), "--revs")
}

func (o *Objects) pack(ctx context.Context, input io.Reader, mode string) (string, error) {
	cmd := o.command(ctx, "-c", "core.fsync=none", "-c", "core.bigFileThreshold=64m", "-c", "pack.windowMemory=128m",
		"-c", "pack.writeReverseIndex=false", "pack-objects", "-q", "--delta-base-offset", "--compression=1", mode, "out")
	out, err := run(cmd, "pack-objects", input)
	return filepath.Join(o.scratch, "out-"+strings.TrimSpace(string(out))), err
}

// writeTrees stores dir and its subdirectories as loose objects. Git is not
// asked to, because it would touch the user's copy of any that exists.
func (o *Objects) writeTrees(dir *tree.Dir, deflate *zlib.Writer) error {
	var stored bytes.Buffer
	deflate.Reset(&stored)
	content := tree.AppendObject(nil, o.format, dir.Entries)
	_, err := fmt.Fprintf(deflate, "tree %d\x00%s", len(content), content)
	hex := o.format.Hex(dir.ID)
	parent := filepath.Join(o.scratch, "objects", hex[:2])
	err = errors.Join(err, deflate.Close(), os.MkdirAll(parent, 0o700), os.WriteFile(filepath.Join(parent, hex[2:]), stored.Bytes(), 0o600))
	for i := 0; i < len(dir.Entries) && err == nil; i++ {
		if sub := dir.Entries[i].Dir; sub != nil {
			err = o.writeTrees(sub, deflate)
		}
	}
	return err
}
