package tree

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
	"github.com/cortexkit/ck-motor/internal/tree/watch"
)

// Options describe the directory that a Tracker follows.
type Options struct {
	Root   string
	Format Format
	// CacheFile keeps hashes across restarts; "" keeps none. Its directory is made
	// if need be. Losing the file costs only time.
	CacheFile string
	// Watch allows the file watcher. Without it every Refresh is a scan.
	Watch bool
	// Workspace marks a directory that jobs write to, as opposed to a checkout.
	// Its rules come from Rules.Base, and its ignored files are followed too.
	Workspace bool
	// MaxStray, if not zero, is the size above which a file that cannot be
	// Rules.Base's is not read. It gets an ID that no content has.
	MaxStray int64
}

// Tracker keeps the tree of a directory up to date. With the watcher its work is
// in proportion to what changed; without, it adds a stat for each file. It
// never writes to the directory and never follows a link in it. Any goroutine
// may use it.
type Tracker struct {
	pool    *Pool
	options Options

	// turn is the lock, held through a pass, for the fields up to mu.
	turn          chan struct{}
	root          *node // nil while unloaded
	subscriber    *watch.Subscriber
	rules         *Rules
	view          View
	timer         *time.Timer
	used, scanned time.Time
	swept         bool
	closed        bool
	// unsaved is the effort of the hashing that the cache file does not have.
	unsaved int64
	// saving is taken while turn is held and outlasts it, until the file is written.
	saving sync.Mutex

	mu            sync.Mutex
	written       map[string]Change
	suspects      []string
	ignoredWrites map[string]struct{}
	activity      chan struct{}
	stopSweep     context.CancelFunc
	waiting       int // for turn
}

// Open makes a tracker. It reads nothing until the first Refresh, and gives up
// its memory and watches by itself when it has long been idle.
func (p *Pool) Open(options Options) *Tracker {
	t := &Tracker{pool: p, options: options, turn: make(chan struct{}, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trackers[t] = struct{}{}
	return t
}

// lock takes the turn, cutting short a sweep that has it.
func (t *Tracker) lock(ctx context.Context) error {
	t.mu.Lock()
	t.waiting++
	if t.stopSweep != nil {
		t.stopSweep()
	}
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.waiting--
	}()
	select {
	case t.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *Tracker) unlock() { <-t.turn }

// Refresh returns a view that has every change completed before the call.
func (t *Tracker) Refresh(ctx context.Context, rules *Rules) (View, error) {
	if err := t.lock(ctx); err != nil {
		return View{}, err
	}
	defer t.unlock()
	if t.closed {
		return View{}, errors.New("motor is shutting down or has dropped this directory")
	}
	defer t.markUsed()
	t.mu.Lock()
	written, suspects := t.written, t.suspects
	t.written, t.suspects = nil, nil
	t.mu.Unlock()

	loading := t.root == nil
	if loading {
		t.load()
	}
	for _, path := range suspects {
		t.root.suspect(path)
	}
	t.adopt(rules)
	var lender Lender
	switch {
	case written != nil:
		lender = func(path string, stamp disk.Stamp) (ID, bool) {
			c := written[path]
			return c.ID, c.Mode.IsBlob() && c.Size == stamp.Size
		}
	case loading && len(t.root.items) == 0 && len(suspects) == 0 && rules.Borrow != nil:
		lender = rules.Borrow(ctx)
	}
	if err := t.update(ctx, loading, lender); err != nil {
		return View{}, err
	}
	return t.view, nil
}

func (t *Tracker) load() {
	t.root, t.rules = t.readCache(), &Rules{}
	if t.options.Watch {
		t.subscriber = t.pool.subscribe(t.signal)
	}
}

// adopt marks what the change from the present rules to next may affect.
func (t *Tracker) adopt(next *Rules) {
	previous := t.rules
	if t.rules = next; next == previous {
		return
	}
	if next.Base != previous.Base {
		t.root.touch() // each visit compares its own part
	}
	if !slices.Equal(next.Sources, previous.Sources) {
		t.root.walk((*node).touch)
	}
	if next.Tracked == nil && next.Included == nil && previous.Tracked == nil && previous.Included == nil {
		return
	}
	t.root.walk(func(n *node) {
		for i := range n.items {
			it := &n.items[i]
			if isDotGit(it.name) || it.flags&matched != 0 && next.selects(n.path, it) == (it.flags&skipped != 0) {
				it.flags |= due
				n.touch()
			}
		}
	})
}

// selects reports whether Tracked or Included wants an item of the directory dir.
func (r *Rules) selects(dir string, it *item) bool {
	if r.Tracked == nil && r.Included == nil {
		return false
	}
	path, isDir := Join(dir, it.name), it.kind == disk.Directory
	return r.Tracked != nil && r.Tracked(path, isDir) || r.Included != nil && r.Included(path, isDir)
}

// update brings the nodes and the view up to date. scan distrusts the watcher.
func (t *Tracker) update(ctx context.Context, scan bool, lender Lender) error {
	if t.subscriber != nil && !t.subscriber.Drain() {
		t.pool.log.Debug("file events were lost, so the directory is scanned", "root", t.options.Root)
		t.root.walk(func(n *node) {
			n.unwatch()
			n.touch()
		})
	}
	// No event tells that a directory above the root was moved or replaced.
	st, err := disk.StatPath(t.options.Root)
	if err != nil {
		return fmt.Errorf("read %s: %w", t.options.Root, err)
	}
	if !scan && !t.root.dirty && st.Device == t.root.device && st.Inode == t.root.inode {
		return nil
	}
	admitted := t.rules.Admit == nil
	for again := true; again; {
		p := newPass(ctx, t, scan, admitted, lender)
		if err := p.run(); err != nil {
			t.root.touch() // the view is behind the nodes
			return err
		}
		if scan {
			t.scanned = p.started
		}
		// A file that has gained a name may have changed through it, with no event
		// for its old name.
		scan = p.newLink.Load() && !scan && t.subscriber != nil
		if again = scan; p.putOff.Load() {
			if err := t.rules.Admit(t.view.Tree); err != nil {
				return err
			}
			admitted, again = true, true
		}
	}
	return nil
}

// Wrote says that the caller has put this content in place, so that the next
// Refresh need not read it. Nothing else may write to the file until then.
func (t *Tracker) Wrote(c Change) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.written == nil {
		t.written = map[string]Change{}
	}
	t.written[c.Path] = c
}

// Suspect makes the next Refresh read the file at path, or every file below
// it, whatever its stamp says.
func (t *Tracker) Suspect(path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.suspects = append(t.suspects, path)
}

// TakeIgnoredWrites returns, sorted, the ignored files of a workspace that were
// found new or written since the last call. It leaves out directories named
// target, node_modules and dist, which are not followed.
func (t *Tracker) TakeIgnoredWrites() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	paths := slices.Sorted(maps.Keys(t.ignoredWrites))
	t.ignoredWrites = nil
	return paths
}

func (t *Tracker) noteIgnoredWrite(path string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ignoredWrites == nil {
		t.ignoredWrites = map[string]struct{}{}
	}
	t.ignoredWrites[path] = struct{}{}
}

// Ignored lists what the last Refresh left out because of the rules.
func (t *Tracker) Ignored(ctx context.Context) ([]Ignored, error) {
	if err := t.lock(ctx); err != nil {
		return nil, err
	}
	defer t.unlock()
	if t.root == nil {
		return nil, nil
	}
	return t.root.listIgnored(nil, ignore.Verdict{}), nil
}

// Stamps lends use the stamps of the last Refresh, or none if the tracker has been
// idle since. use must not call the tracker.
func (t *Tracker) Stamps(use func(Stamper)) {
	_ = t.lock(context.Background()) // fails only if its context ends
	defer t.unlock()
	use(t.root.stamper())
}

// Coverage counts a tracker's directories by the way their changes are found.
type Coverage struct {
	Watched int
	// Remote ones are scanned because of their file system, and Unwatched ones
	// for want of a watch.
	Remote, Unwatched int
}

// Coverage describes the last Refresh.
func (t *Tracker) Coverage(ctx context.Context) (Coverage, error) {
	var c Coverage
	if err := t.lock(ctx); err != nil {
		return c, err
	}
	defer t.unlock()
	if t.root != nil {
		t.root.walk(func(n *node) {
			switch {
			case n.watch != nil:
				c.Watched++
			case n.local:
				c.Unwatched++
			default:
				c.Remote++
			}
		})
	}
	return c, nil
}

// Activity returns a channel that is closed when something may have changed.
// Get it before the Refresh whose view it is to guard, and see View.Watched.
func (t *Tracker) Activity() <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.activity == nil {
		t.activity = make(chan struct{})
	}
	return t.activity
}

func (t *Tracker) signal() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.activity != nil {
		close(t.activity)
		t.activity = nil
	}
}

// Close saves the cache file and releases everything. It may be called again.
func (t *Tracker) Close() {
	_ = t.lock(context.Background()) // fails only if its context ends
	t.closed = true
	if t.timer != nil {
		t.timer.Stop()
	}
	t.unloadAndUnlock()
	t.pool.mu.Lock()
	defer t.pool.mu.Unlock()
	delete(t.pool.trackers, t)
}
