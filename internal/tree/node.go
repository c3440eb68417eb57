package tree

import (
	"slices"
	"sort"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
	"github.com/cortexkit/ck-motor/internal/tree/watch"
)

// node is what a tracker remembers of one directory. All work that is owed is
// recorded in it and its items, so a pass can be cut short at any point.
type node struct {
	parent *node
	path   string
	items  []item // by name
	// dir is the tree of what counts here; nil if nothing does.
	dir *Dir

	// device and inode identify the directory; local is disk.Dir.Local.
	device, inode uint64
	local         bool
	// listed is the directory's stamp when items was known to have all its names.
	listed disk.Stamp
	// watch is nil if the directory must be scanned on every pass.
	watch *watch.Dir
	// created and removed are names from events that are not yet dealt with.
	created, removed []string

	// dirty means that a pass must come here; it is then set on all ancestors.
	dirty bool
	// stale asks for a scan of this directory, though it is watched.
	stale bool
	// notable means that collect finds something here or below.
	notable bool
	// hollow means that nothing but empty directories is here.
	hollow bool

	// The rules in force inside follow from those outside, the repository that
	// starts here, if any, and the text of the .gitignore that counts.
	outside, inside scope
	repository      ignore.Source
	rules           string
	// diskRules is the .gitignore on disk. baseRules is the one in base, the
	// part of Rules.Base that belongs here.
	diskRules, baseRules string
	base                 *Dir
}

// scope is what a directory hands down to its entries.
type scope struct {
	matcher *ignore.Matcher
	// ignored means that every entry is; quiet, that writes to ignored entries
	// are not reported.
	ignored, quiet bool
}

// item is one name in a directory. There is one per file, so it is kept small.
type item struct {
	name  string
	stamp disk.Stamp
	// mode and id are the item's entry in the tree; mode is 0 if it has none.
	id    ID
	child *node
	mode  Mode
	kind  disk.Kind
	flags itemFlags
	odd   OddKind
}

type itemFlags uint8

const (
	// due means that the next pass must look at the item.
	due itemFlags = 1 << iota
	// judged means that matched, the verdict of the ignore rules, is up to date.
	judged
	matched
	// hashed means that id belongs to stamp. For an ignored file, it means that
	// the last write has been noted.
	hashed
	// unsettled means that a later write might not change stamp.
	unsettled
	// linked means that the file has other names, through which it can change unseen.
	linked
	// skipped means that only the item's name and kind are of interest.
	skipped
)

func (it *item) setFlag(flag itemFlags, on bool) {
	if it.flags &^= flag; on {
		it.flags |= flag
	}
}

// search finds where the item of that name is or would go.
func (n *node) search(name string) (int, bool) {
	return sort.Find(len(n.items), func(i int) int { return strings.Compare(name, n.items[i].name) })
}

func (n *node) find(name string) *item {
	if i, found := n.search(name); found {
		return &n.items[i]
	}
	return nil
}

// below returns the node of the directory at path from n, or nil.
func (n *node) below(path string) *node {
	for n != nil && path != "" {
		name, rest, _ := strings.Cut(path, "/")
		it := n.find(name)
		if it == nil {
			return nil
		}
		n, path = it.child, rest
	}
	return n
}

// touch makes the next pass come here.
func (n *node) touch() {
	for ; n != nil && !n.dirty; n = n.parent {
		n.dirty = true
	}
}

// walk calls do for n and every node below it.
func (n *node) walk(do func(*node)) {
	do(n)
	for i := range n.items {
		if child := n.items[i].child; child != nil {
			child.walk(do)
		}
	}
}

func (n *node) unwatch() {
	n.watch.Remove()
	n.watch = nil
}

func (it *item) dropChild() {
	if it.child != nil {
		it.child.walk((*node).unwatch)
		it.child = nil
	}
}

// event records the watcher's news of one name.
func (n *node) event(name string, op watch.Op) {
	n.touch()
	if name == "" {
		if op&watch.Removed != 0 {
			n.unwatch()
		}
		return
	}
	it := n.find(name)
	if it != nil {
		it.flags |= due
		if op&(watch.Written|watch.Created) != 0 {
			it.flags &^= hashed
		}
	}
	switch {
	case op&watch.Removed != 0:
		n.removed = append(n.removed, name)
	case it != nil:
	case op&watch.Created != 0:
		n.created = append(n.created, name)
	default: // another spelling of a name, on a file system that folds case
		n.stale = true
	}
}

// suspect forgets the hash of the file at path, or of all files below it.
func (n *node) suspect(path string) {
	if path == "" {
		n.walk(func(n *node) {
			n.touch()
			n.stale, n.listed = true, disk.Stamp{}
			for i := range n.items {
				n.items[i].flags &^= hashed
			}
		})
		return
	}
	name, rest, _ := strings.Cut(path, "/")
	if it := n.find(name); it != nil {
		n.touch()
		it.flags = it.flags&^hashed | due
		if it.child != nil {
			it.child.suspect(rest)
		}
	}
}

// insert adds items for the names that have none.
func (n *node) insert(names []string) {
	names = slices.DeleteFunc(names, func(name string) bool { return n.find(name) != nil })
	slices.Sort(names)
	names = slices.Compact(names)
	old := len(n.items)
	n.items = slices.Grow(n.items, len(names))[:old+len(names)]
	// Merging from the end moves each item at most once.
	for i := len(names) - 1; i >= 0; i-- {
		for ; old > 0 && n.items[old-1].name > names[i]; old-- {
			n.items[old+i] = n.items[old-1]
		}
		n.items[old+i] = item{name: names[i], flags: due}
	}
}

const rulesFile = ".gitignore"

// hidesRules reports whether a .gitignore here has effect but is not in the tree.
func (n *node) hidesRules() bool {
	if n.diskRules == "" || n.rules != n.diskRules {
		return false
	}
	it := n.find(rulesFile)
	return it != nil && it.mode == 0
}
