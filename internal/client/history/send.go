package history

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Up to these limits objects travel inside the update, which saves making a pack.
const (
	maxInlineObjects = 64
	maxInlineBytes   = 1 << 20
)

const chunkSize = 256 << 10

// packFiles is a pack and its index, open and already unlinked.
type packFiles struct{ pack, index *os.File }

func (p *packFiles) close() {
	p.pack.Close()
	p.index.Close()
}

// load puts the chosen objects into the update, or returns a pack of them.
func (s *selection) load(ctx context.Context, update *wire.GitUpdate) (*packFiles, error) {
	if len(s.chosen) <= maxInlineObjects && s.chosenBytes <= maxInlineBytes {
		return nil, s.objects.Read(ctx, idsOf(s.chosen), func(i int, kind string, content []byte) error {
			if kind == "" {
				return s.missing(s.chosen[i])
			}
			update.Objects = append(update.Objects, wire.GitObject{Kind: kind, Content: bytes.Clone(content)})
			return nil
		})
	}
	if s.guessed {
		return nil, errLongShot
	}
	bases, err := s.deltaBases()
	if err != nil {
		return nil, err
	}
	for file := range bases.Files() {
		update.Bases = append(update.Bases, file.Path)
	}
	path, err := s.objects.Pack(ctx, s.chosen, bases)
	if err != nil {
		return nil, err
	}
	return openPack(path)
}

func openPack(path string) (*packFiles, error) {
	var files packFiles
	var errs [2]error
	files.pack, errs[0] = os.Open(path + ".pack")
	files.index, errs[1] = os.Open(path + ".idx")
	if err := errors.Join(errs[:]...); err != nil {
		files.close()
		return nil, err
	}
	return &files, nil
}

// deltaBases returns the files of the snapshot of which other versions are chosen,
// or nil. Git stores those versions as deltas of the newest, and so they can stay.
func (s *selection) deltaBases() (*tree.Dir, error) {
	var files []tree.Change
	listed := map[string]bool{}
	for _, object := range s.chosen {
		if !object.Blob || listed[object.Path] {
			continue
		}
		listed[object.Path] = true
		if file, _ := s.dir.Lookup(object.Path); file.Mode.IsBlob() && s.seen[file.ID] != chosen {
			files = append(files, tree.Change{Path: object.Path, Mode: file.Mode, ID: file.ID, Size: file.Size})
		}
	}
	if files == nil {
		return nil, nil
	}
	return tree.Patch(s.state.repo.Format, nil, files)
}

func idsOf(objects []git.Named) []tree.ID {
	ids := make([]tree.ID, len(objects))
	for i, object := range objects {
		ids[i] = object.ID
	}
	return ids
}

// writeUpdate queues an update and its pack, if it has one, which it closes.
func writeUpdate(ctx context.Context, conn *wire.Conn, update wire.GitUpdate, files *packFiles) error {
	if files != nil {
		defer files.close()
	}
	data, err := wire.Marshal(update)
	if err != nil {
		return err
	}
	buf := make([]byte, min(len(data), chunkSize))
	if err := stream(ctx, conn.WriteData, wire.KindGitUpdate, bytes.NewReader(data), buf); err != nil || files == nil {
		return err
	}
	buf = make([]byte, chunkSize)
	if err := stream(ctx, conn.WriteRaw, wire.KindGitPackIndex, files.index, buf); err != nil {
		return err
	}
	return stream(ctx, conn.WriteRaw, wire.KindGitPack, files.pack, buf)
}

func stream(ctx context.Context, write func(kind wire.Kind, head, data []byte) error, kind wire.Kind, from io.Reader, buf []byte) error {
	for ctx.Err() == nil {
		n, err := from.Read(buf)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := write(kind, nil, buf[:n]); err != nil || n == 0 {
			return err
		}
	}
	return ctx.Err()
}
