package workspace

import (
	"bytes"
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	// stockDir holds the stocks. None outlives the runner that made it.
	stockDir = "stock"
	// restockAfter is how long the runner must have been idle before it writes files that nobody has asked for.
	restockAfter = 500 * time.Millisecond
	// A smaller checkout is quick to write anyway, and a larger one is too much disk to spend on a guess.
	minStockFiles, minStockBytes = 1000, 16 << 20
	maxStockBytes                = 2 << 30
	// stockHeadroom is how many times a stock must fit into the free space above the floor.
	stockHeadroom = 8
)

// stock is a directory into which a snapshot's files are written ahead of time: while they arrive, or while the runner
// is idle. A new workspace takes it by rename, whole or not, and is then put right like any other. No job has seen it.
type stock struct {
	dir        string
	repository *repository
	// tree is pinned until the stock is dropped.
	tree    *tree.Dir
	files   []tree.Change
	written []atomic.Bool
}

func (s *Store) newStock(r *repository, id tree.ID) (*stock, error) {
	st := &stock{dir: s.path(stockDir, uniqueName()), repository: r}
	if err := ensureDir(st.dir); err != nil {
		return nil, err
	}
	st.tree = r.pin(id)
	st.files = slices.AppendSeq(make([]tree.Change, 0, st.tree.Count), st.tree.Files())
	st.written = make([]atomic.Bool, len(st.files))
	return st, nil
}

// dropStock takes nil too.
func (s *Store) dropStock(st *stock) {
	if st == nil {
		return
	}
	st.repository.unpin(st.tree)
	if err := s.discard(st.dir); err != nil {
		s.opts.Log.Warn("cannot remove files that were written ahead", "error", err)
	}
}

// moveInto makes the stock a mirror's directory, which must not exist yet. If that fails the mirror starts empty.
func (st *stock) moveInto(m *mirror) {
	if st == nil || os.Rename(st.dir, m.dir) != nil {
		return
	}
	for i, file := range st.files {
		if st.written[i].Load() {
			m.tracker.Wrote(file)
		}
	}
}

// intake writes the blobs of an upload into a stock as they are stored, which spares unpacking them again.
type intake struct {
	*stock
	writer *writer
	// first leads from a blob to one file that holds it. Copies of it are left for later.
	first map[tree.ID]int
}

func (s *Store) newIntake(root *pinnedRoot) (*intake, error) {
	st, err := s.newStock(root.repository, root.tree.ID)
	if err != nil {
		return nil, err
	}
	in := &intake{stock: st, first: make(map[tree.ID]int, len(st.files))}
	if in.writer, err = openWriter(st.dir, time.Time{}); err != nil {
		s.dropStock(st)
		return nil, err
	}
	for i, file := range st.files {
		in.first[file.ID] = i
	}
	return in, nil
}

// take leaves a file that it cannot write for later too, when the error has someone to go to.
func (in *intake) take(id tree.ID, data []byte) {
	i, wanted := in.first[id]
	if wanted && in.files[i].Size == int64(len(data)) && in.written[i].CompareAndSwap(false, true) {
		in.written[i].Store(in.writer.write(in.files[i], bytes.NewReader(data)) == nil)
	}
}

// stockroom keeps a stock for each repository that is likely to get another workspace.
type stockroom struct {
	// filling is held while stocks are written, taken or dropped. It is taken after a slot's lock, before the store's.
	filling sync.Mutex
	// Each of the stocks counts as a user of its repository.
	stocks map[*repository]*stock

	mu sync.Mutex
	// wanted gives the tree for each repository whose stock is missing or unfinished.
	wanted map[*repository]tree.ID
	timer  *time.Timer
	stop   context.CancelFunc
	closed bool
}

// interrupt stops the writing of stocks, so that a job has the machine. What was written stays.
func (k *stockroom) interrupt() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stop != nil {
		k.timer.Stop()
		k.stop()
		k.stop = nil
	}
}

// takeStock returns the stock of a repository in use, which the caller must drop, or nil.
func (s *Store) takeStock(r *repository) *stock {
	k := &s.stockroom
	k.interrupt()
	k.filling.Lock()
	defer k.filling.Unlock()
	st := k.stocks[r]
	if st != nil {
		delete(k.stocks, r)
		s.leaveRepository(r)
	}
	return st
}

// dropStocks drops those of the repositories for which stale is true.
func (s *Store) dropStocks(stale func(*repository) bool) {
	k := &s.stockroom
	k.interrupt()
	k.filling.Lock()
	defer k.filling.Unlock()
	for r, st := range k.stocks {
		if stale(r) {
			delete(k.stocks, r)
			s.dropStock(st)
			s.leaveRepository(r)
		}
	}
}

// restockSoon follows a job. A repository is likely to get another workspace if it has just got one or has several.
func (s *Store) restockSoon(root *pinnedRoot, fresh bool) {
	d := root.tree
	large := (d.Count >= minStockFiles || d.Bytes >= minStockBytes) && d.Bytes <= maxStockBytes
	likely := large && (fresh || s.countWorkspaces(root.repository) > 1)
	k := &s.stockroom
	k.interrupt()
	k.mu.Lock()
	defer k.mu.Unlock()
	if likely {
		k.wanted[root.repository] = d.ID
	}
	if len(k.wanted) > 0 && !k.closed && k.stop == nil {
		ctx, stop := context.WithCancel(context.Background())
		k.timer, k.stop = time.AfterFunc(restockAfter, func() { s.restock(ctx) }), stop
	}
}

// restock is waited for through the stockroom's filling lock.
func (s *Store) restock(ctx context.Context) {
	k := &s.stockroom
	k.filling.Lock()
	defer k.filling.Unlock()
	for ctx.Err() == nil && s.idle() {
		var r *repository
		var id tree.ID
		k.mu.Lock()
		for r, id = range k.wanted {
			break
		}
		k.mu.Unlock()
		if r == nil {
			return
		}
		if err := s.fillStock(ctx, r, id); ctx.Err() != nil {
			return
		} else if err != nil {
			s.opts.Log.Warn("cannot write files ahead", "error", err)
		}
		k.mu.Lock()
		delete(k.wanted, r)
		k.mu.Unlock()
	}
}

func (s *Store) fillStock(ctx context.Context, r *repository, id tree.ID) error {
	st := s.stockroom.stocks[r]
	if st == nil {
		if !s.useIfLoaded(r) {
			return nil
		}
		d := r.pin(id)
		defer r.unpin(d)
		free, floor, err := s.measure()
		if d != nil && err == nil && free > floor && (free-floor)/stockHeadroom > uint64(d.Bytes+d.Count<<12) {
			st, err = s.newStock(r, id)
		}
		if st == nil {
			s.leaveRepository(r)
			return err
		}
		s.stockroom.stocks[r] = st
	}
	var todo []int
	var ids []tree.ID
	for i := range st.files {
		if !st.written[i].Load() {
			todo, ids = append(todo, i), append(ids, st.files[i].ID)
		}
	}
	w, err := openWriter(st.dir, time.Time{})
	if err != nil {
		return err
	}
	defer w.close()
	return r.content.Each(ctx, ids, func(n int, _ int64, body io.WriterTo) error {
		err := w.write(st.files[todo[n]], body)
		st.written[todo[n]].Store(err == nil)
		return err
	})
}

// idle reports whether no job is uploading, waiting or running.
func (s *Store) idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sl := range s.slots {
		if sl.users > 0 {
			return false
		}
	}
	return true
}

// useIfLoaded is useRepository for one that may have been unloaded or removed since it was last used.
func (s *Store) useIfLoaded(r *repository) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.repositories[r.name()] == r
	if current {
		r.users++
	}
	return current
}

func (s *Store) countWorkspaces(r *repository) (count int) {
	name := r.name()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sl := range s.slots {
		if sl.manifest != nil && sl.manifest.Mirrors[0].Repository == name {
			count++
		}
	}
	return count
}

// closeStockroom ends the writing of stocks for good, and leaves them in the trash.
func (s *Store) closeStockroom() {
	s.stockroom.mu.Lock()
	s.stockroom.closed = true
	s.stockroom.mu.Unlock()
	s.dropStocks(func(*repository) bool { return true })
}
