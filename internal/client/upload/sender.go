package upload

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/client/snapshot"
	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/delta"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

const (
	progressEvery = 100 * time.Millisecond
	// openCost is what opening a file is worth in bytes when work is shared out.
	openCost = 512
)

// sender reads, checks, compresses and sends the files of one round on several cores, in bounded memory.
type sender struct {
	lanes    *lanes
	progress func(sent, total int64)
	parcels  []parcel
	total    int64
	// bulk is how much went by the extra lanes, once run has returned.
	bulk int64

	mu       sync.Mutex
	sent     int64
	reported time.Time
}

// parcel is one batch of small files, or one large file.
type parcel struct {
	index int
	root  *root
	files []tree.Change
	large bool
}

// batchLimit cuts even a small upload into several batches, so that the runner writes files, and on all its cores,
// while the rest are read.
func batchLimit(files []tree.Change) int64 {
	const parts = 8
	var total int64
	for _, c := range files {
		total += c.Size + openCost
	}
	return min(max(total, wire.BatchSize)/parts, wire.BatchSize)
}

// add plans the sending of a root's files, each blob once.
func (s *sender) add(index int, r *root, files []tree.Change) {
	seen := make(map[tree.ID]bool, len(files))
	batch, size, limit := parcel{index: index, root: r}, int64(0), batchLimit(files)
	for _, c := range files {
		if seen[c.ID] {
			continue
		}
		seen[c.ID], s.total = true, s.total+c.Size
		if _, signed := r.signatures[c.Path]; signed || c.Size > wire.MaxPiece {
			s.parcels = append(s.parcels, parcel{index, r, []tree.Change{c}, true})
			continue
		}
		batch.files = append(batch.files, c)
		if size += c.Size + openCost; size >= limit {
			s.parcels, batch.files, size = append(s.parcels, batch), nil, 0
		}
	}
	if len(batch.files) > 0 {
		s.parcels = append(s.parcels, batch)
	}
}

func (s *sender) run(ctx context.Context) error {
	s.reported = time.Now()
	defer context.AfterFunc(ctx, s.lanes.abort)()
	err := s.sendAll(ctx)
	var broken error
	s.bulk, broken = s.lanes.finish()
	return cmp.Or(broken, err)
}

// sendAll goes on past a file that has changed, so that one more snapshot deals with all of those.
func (s *sender) sendAll(ctx context.Context) error {
	if len(s.parcels) == 1 {
		return s.send(ctx, s.parcels[0])
	}
	var changed atomic.Pointer[error]
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(min(runtime.GOMAXPROCS(0)+1, 8)) // one more than the cores, for the one that waits on the link
	for _, p := range s.parcels {
		workers.Go(func() error {
			err := s.send(ctx, p)
			if errors.Is(err, snapshot.ErrChanged) {
				changed.Store(&err)
				return nil
			}
			return err
		})
	}
	if err := workers.Wait(); err != nil || changed.Load() == nil {
		return err
	}
	return *changed.Load()
}

// buffers holds one batch in both forms.
type buffers struct{ plain, packed []byte }

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

func (s *sender) send(ctx context.Context, p parcel) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	b := spareBuffers.Get().(*buffers)
	defer spareBuffers.Put(b)
	b.plain = b.plain[:0]
	if p.large {
		return s.sendLarge(ctx, p, b)
	}
	// The runner hashes all that it gets, and asks again for a file that was not the snapshot's. In the first try of a
	// large upload that check is enough.
	unchecked := s.total > maxUnasked && !p.root.asked && !p.root.again
	var changed error
	for _, c := range p.files {
		grown, room := wire.GrowBatch(b.plain, int(c.Size))
		err := p.root.read(c, func(file io.Reader) (tree.ID, error) {
			if _, err := io.ReadFull(file, room); err != nil || unchecked {
				return c.ID, p.root.readError(c, err)
			}
			return p.root.Format.Sum("blob", room), nil
		})
		switch {
		case err == nil:
			b.plain = grown
		case errors.Is(err, snapshot.ErrChanged):
			changed = err
		default:
			return err
		}
	}
	if err := s.writeBatch(p.index, b); err != nil {
		return err
	}
	s.advance(ctx, int64(len(b.plain)))
	return changed
}

func (s *sender) writeBatch(index int, b *buffers) error {
	if len(b.plain) == 0 {
		return nil
	}
	b.packed = wire.Compress(b.packed, s.lanes.main.Codec(int(s.total)), b.plain)
	return s.lanes.writeBatch(index, b.packed)
}

func (s *sender) advance(ctx context.Context, n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent += n
	s.lanes.consider(ctx, s.sent, s.total)
	if s.progress != nil && time.Since(s.reported) >= progressEvery {
		s.reported = time.Now()
		s.progress(min(s.sent, s.total), s.total)
	}
}

// read opens a file for consume, which returns the ID of what it read, and checks that against the snapshot.
func (r *root) read(c tree.Change, consume func(io.Reader) (tree.ID, error)) error {
	file, err := r.Open(c.Path)
	if errors.Is(err, snapshot.ErrChanged) {
		return err
	} else if err != nil {
		return r.readError(c, err)
	}
	defer file.Close()
	id, err := consume(file)
	if err == nil && id != c.ID {
		err = r.readError(c, io.ErrUnexpectedEOF)
	}
	return err
}

// readError tells a file that is no longer the snapshot's from one that cannot be read.
func (r *root) readError(c tree.Change, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		r.Suspect(c.Path)
		return fmt.Errorf("%q %w", c.Path, snapshot.ErrChanged)
	}
	return &contract.Refusal{
		Reason: contract.SnapshotFailed,
		Detail: fmt.Sprintf("cannot read %q in %s: %v; make it readable, or have git ignore it", c.Path, r.Path, err),
	}
}

// sendLarge sends a file as pieces and a recipe: all of it, or what a signature shows the runner to lack.
func (s *sender) sendLarge(ctx context.Context, p parcel, b *buffers) error {
	c := p.files[0]
	base, signed := p.root.signatures[c.Path]
	out := &recipeWriter{sender: s, parcel: p, buffers: b, base: base.Blob}
	var signature delta.Signature
	err := p.root.read(c, func(file io.Reader) (_ tree.ID, err error) {
		hash := p.root.Format.NewHash("blob", c.Size)
		in := readerFunc(func(buffer []byte) (int, error) {
			n, err := file.Read(buffer)
			_, _ = hash.Write(buffer[:n])
			if s.advance(ctx, int64(n)); err != nil && !errors.Is(err, io.EOF) {
				return n, p.root.readError(c, err)
			} else if ctx.Err() != nil {
				return n, context.Cause(ctx)
			}
			return n, err
		})
		if signed {
			signature, err = delta.Compare(base.Signature, in, out)
		} else {
			_, err = io.CopyBuffer(out, in, make([]byte, delta.MinSize))
		}
		return hash.ID(), err
	})
	if err == nil {
		err = out.flush()
	}
	if err != nil {
		return err
	}
	if signed {
		p.root.belief.remember(c, signature)
	}
	if len(out.extents) == 1 && out.extents[0].Blob == c.ID {
		return nil // it went as one piece
	}
	return s.lanes.writeRecipe(wire.Recipe{Root: p.index, ID: c.ID, Extents: out.extents})
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// recipeWriter gathers new bytes into pieces, sends each when it is full, and lists where the file's bytes are.
type recipeWriter struct {
	sender  *sender
	parcel  parcel
	buffers *buffers
	base    tree.ID
	piece   []byte
	// Of the extents from open on, those that name no blob are in piece.
	extents []wire.Extent
	open    int
}

func (w *recipeWriter) Copy(offset, length int64) error {
	w.extents = wire.AppendExtent(w.extents, wire.Extent{Blob: w.base, Offset: offset, Length: length})
	return nil
}

func (w *recipeWriter) Write(data []byte) (int, error) { return len(data), w.Insert(data) }

func (w *recipeWriter) Insert(data []byte) error {
	for len(data) > 0 {
		n := min(len(data), wire.MaxPiece-len(w.piece))
		w.extents = wire.AppendExtent(w.extents, wire.Extent{Offset: int64(len(w.piece)), Length: int64(n)})
		if w.piece, data = append(w.piece, data[:n]...), data[n:]; len(w.piece) == wire.MaxPiece {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *recipeWriter) flush() error {
	if len(w.piece) == 0 {
		return nil
	}
	id := w.parcel.root.Format.Sum("blob", w.piece)
	for ; w.open < len(w.extents); w.open++ {
		if e := &w.extents[w.open]; e.Blob == (tree.ID{}) {
			e.Blob = id
		}
	}
	var room []byte
	w.buffers.plain, room = wire.GrowBatch(w.buffers.plain[:0], len(w.piece))
	copy(room, w.piece)
	w.piece = w.piece[:0]
	return w.sender.writeBatch(w.parcel.index, w.buffers)
}
