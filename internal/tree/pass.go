package tree

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// pass is one walk over the directories that need it, on several goroutines.
type pass struct {
	tracker *Tracker
	rules   *Rules
	ctx     context.Context
	fail    context.CancelCauseFunc
	started time.Time
	// scan looks at every item, whatever the watcher says.
	scan bool
	// admitted lifts the limit on the hashing of untracked files.
	admitted bool
	lender   Lender // may be nil
	// repositories and extraRules are Rules.Sources, by directory.
	repositories, extraRules map[string]ignore.Source

	// spare is the number of goroutines that may yet be started.
	spare atomic.Int32
	// learned and untracked are efforts; putOff means that some hashing awaits Admit.
	learned, untracked atomic.Int64
	putOff, newLink    atomic.Bool

	mu         sync.Mutex
	unreadable []Odd
}

func newPass(ctx context.Context, t *Tracker, scan, admitted bool, lender Lender) *pass {
	p := &pass{
		tracker: t, rules: t.rules, started: time.Now(), scan: scan, admitted: admitted, lender: lender,
		repositories: map[string]ignore.Source{"": {Repository: true}}, extraRules: map[string]ignore.Source{},
	}
	p.ctx, p.fail = context.WithCancelCause(ctx)
	for _, source := range t.rules.Sources {
		if source.Repository {
			p.repositories[source.Dir] = source
		} else {
			p.extraRules[source.Dir] = source
		}
	}
	// More goroutines than cores keep a cold or remote disk busy.
	p.spare.Store(int32(min(2*runtime.GOMAXPROCS(0), 32)) - 1)
	return p
}

// run visits the root and sets the tracker's view.
func (p *pass) run() error {
	defer p.fail(nil)
	t := p.tracker
	view := View{Sources: p.rules.Sources}
	var st disk.Stat
	dir, err := disk.Open(t.options.Root)
	if err == nil {
		st, err = p.visit(t.root, dir, scope{}, p.rules.Base, 0)
	}
	t.unsaved += p.learned.Load()
	switch {
	case p.ctx.Err() != nil:
		return context.Cause(p.ctx)
	case disk.Vanished(err):
		return fmt.Errorf("read %s: %w", t.options.Root, err)
	case err != nil:
		t.root.touch()
		p.noteUnreadable("", err)
	default:
		view.Tree, view.Watched = t.root.dir, !t.root.dirty
		if t.root.notable {
			t.root.collect(&view)
		}
		if t.options.Workspace && !usualPermissions(st) {
			view.Odd = append(view.Odd, Odd{Kind: Permissions})
		}
	}
	if view.Tree == nil {
		view.Tree = t.pool.intern(NewDir(t.options.Format, nil))
	}
	slices.SortFunc(p.unreadable, func(a, b Odd) int { return strings.Compare(a.Path, b.Path) })
	view.Odd = append(p.unreadable, view.Odd...)
	t.view = view
	return nil
}

func (p *pass) noteUnreadable(path string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unreadable = append(p.unreadable, Odd{Path: path, Kind: Unreadable, Err: err})
}

// visit is the work on one open directory.
type visit struct {
	*pass
	node  *node
	dir   disk.Dir
	depth int
	// changed means that the node's tree must be built again.
	changed atomic.Bool
	// parallel is set if there is enough to do to share it.
	parallel bool
	helpers  sync.WaitGroup
}

// visit brings n up to date with dir, which it closes, and describes dir.
func (p *pass) visit(n *node, dir disk.Dir, outside scope, base *Dir, depth int) (disk.Stat, error) {
	defer dir.Close()
	v := &visit{pass: p, node: n, dir: dir, depth: depth}
	n.dirty = true // until settle knows better
	st, err := dir.Self()
	if err != nil {
		return st, err
	}
	if err := v.updateNames(st); err != nil {
		return st, err
	}
	if err := v.updateBase(base); err != nil {
		p.fail(err)
	} else {
		v.updateScope(outside)
		v.checkItems()
	}
	v.settle()
	return st, nil
}

// updateNames gives the node an item for each name, and marks those to look at.
func (v *visit) updateNames(st disk.Stat) error {
	n := v.node
	if st.Device != n.device || st.Inode != n.inode {
		n.unwatch()
		n.device, n.inode, n.listed = st.Device, st.Inode, disk.Stamp{}
		if n.parent != nil && n.parent.device == st.Device {
			n.local = n.parent.local
		} else {
			n.local = v.dir.Local()
		}
	}
	if n.watch == nil {
		// The watch comes before the reading, so that no change falls between them.
		if n.stale = true; n.local && v.tracker.subscriber != nil {
			if n.watch = v.tracker.subscriber.Add(v.dir, n.event); n.watch != nil {
				n.listed = disk.Stamp{} // st is older than the watch
			}
		}
	}
	for _, name := range n.removed {
		// It came back, or was swapped, or answers to another spelling.
		if _, err := v.dir.Stat(name); err == nil {
			n.stale, n.listed = true, disk.Stamp{}
		}
	}
	n.insert(n.created)
	n.created, n.removed = nil, nil
	if !n.stale && !v.scan {
		return nil
	}
	relist := st.Stamp != n.listed
	if relist {
		if err := v.list(); err != nil {
			return err
		}
		if n.listed = (disk.Stamp{}); n.local && st.Settled(v.started, true) {
			n.listed = st.Stamp
		}
	}
	for i := range n.items {
		if it := &n.items[i]; relist || it.flags&skipped == 0 || it.name == rulesFile {
			it.flags |= due
		}
	}
	n.stale = false
	return nil
}

func (v *visit) list() error {
	names, err := v.dir.List()
	if err != nil {
		return err
	}
	slices.Sort(names)
	n, rest := v.node, names
	kept := n.items[:0]
	for i := range n.items {
		it := &n.items[i]
		for len(rest) > 0 && rest[0] < it.name {
			rest = rest[1:]
		}
		if len(rest) > 0 && rest[0] == it.name {
			kept = append(kept, *it)
		} else {
			v.clear(it)
		}
	}
	clear(n.items[len(kept):])
	if n.items = kept; len(kept) < len(names) {
		n.insert(names)
	}
	return nil
}

// share runs work on another goroutine if one is to be had, else on this one.
func (v *visit) share(work func()) {
	if !v.parallel || v.spare.Load() <= 0 {
		work()
		return
	}
	v.spare.Add(-1)
	v.helpers.Go(func() {
		defer v.spare.Add(1)
		work()
	})
}

func (it *item) needsCheck() bool { return it.flags&due != 0 || it.child != nil && it.child.dirty }

func (v *visit) checkItems() {
	const batch = 256
	items, count := v.node.items, 0
	for i := 0; i < len(items) && count <= batch; i++ {
		if items[i].needsCheck() {
			count++
		}
	}
	v.parallel = count > 1
	for ; count > batch && len(items) > batch; items = items[batch:] {
		part := items[:batch]
		v.share(func() { v.checkBatch(part) })
	}
	v.checkBatch(items)
	v.spare.Add(1) // a goroutine that only waits does not count
	v.helpers.Wait()
	v.spare.Add(-1)
}

func (v *visit) checkBatch(items []item) {
	for i := range items {
		if it := &items[i]; it.needsCheck() && v.ctx.Err() == nil {
			v.check(it)
		}
	}
}

// settle drops the items that are gone and sums up the rest.
func (v *visit) settle() {
	n := v.node
	dirty, notable, hollow := n.watch == nil || v.ctx.Err() != nil, n.hidesRules(), true
	kept, count := 0, 0
	for i := range n.items {
		it := &n.items[i]
		if it.kind == 0 && it.flags&due == 0 {
			continue
		}
		if it.flags&linked != 0 && it.mode != 0 {
			it.flags |= due
		}
		dirty = dirty || it.needsCheck()
		notable = notable || it.odd != 0 || it.child != nil && it.child.notable
		hollow = hollow && it.odd == EmptyDir
		if it.mode != 0 {
			count++
		}
		if kept != i {
			n.items[kept] = *it
		}
		kept++
	}
	clear(n.items[kept:])
	n.items, n.dirty, n.notable, n.hollow = n.items[:kept], dirty, notable, hollow
	if v.changed.Load() {
		v.build(count)
	}
}

// build makes the node's tree from the count items that are in it.
func (v *visit) build(count int) {
	n := v.node
	if n.dir = nil; count == 0 {
		return
	}
	// A workspace mostly equals its base, whose tree is already hashed and held.
	if count == len(n.base.entries()) && n.holdsBase() {
		n.dir = n.base
		return
	}
	entries := make([]Entry, 0, count)
	for i := range n.items {
		switch it := &n.items[i]; it.mode {
		case 0:
		case Directory:
			entries = append(entries, it.child.dir.Entry(it.name))
		default:
			entries = append(entries, Entry{Name: it.name, Mode: it.mode, ID: it.id, Size: it.stamp.Size})
		}
	}
	// Items are in order of name, so only a directory can be out of git's order,
	// and only by being too early.
	for i := len(entries) - 2; i >= 0; i-- {
		for j := i; entries[j].Dir != nil && j+1 < len(entries) && compareEntries(entries[j], entries[j+1]) > 0; j++ {
			entries[j], entries[j+1] = entries[j+1], entries[j]
		}
	}
	n.dir = v.tracker.pool.intern(sortedDir(v.tracker.options.Format, entries))
}

// holdsBase reports whether each entry of the base is an item in the tree.
func (n *node) holdsBase() bool {
	next := 0
	for i := range n.base.Entries {
		e := &n.base.Entries[i]
		if next == len(n.items) || n.items[next].name != e.Name {
			var found bool
			if next, found = n.search(e.Name); !found {
				return false
			}
		}
		it := &n.items[next]
		if next++; it.mode != e.Mode || it.id != e.ID || e.Dir == nil && it.stamp.Size != e.Size {
			return false
		}
	}
	return true
}
