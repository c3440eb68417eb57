package tree

import (
	"context"
	"errors"
	"slices"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// ErrChanged means that a file changed while it was being read.
var ErrChanged = errors.New("changed while it was being read")

// Rules say which files belong in a tree. They must not be changed once used:
// pass another pointer instead. Their functions are called concurrently.
type Rules struct {
	// Sources are the ignore rules from outside the tree.
	Sources []ignore.Source

	// Tracked and Included each select paths that count even if they are ignored,
	// and for a directory report whether it may hold any. A nested repository is
	// ignored unless Tracked claims it or Sources names it. Either may be nil.
	Tracked, Included func(path string, isDir bool) bool
	// Admit, if set, may refuse a tree before many untracked files are read. The
	// tree that it sees has every size but not every ID.
	Admit func(*Dir) error
	// Borrow, if set, is called by a Refresh that starts with no hashes at all.
	Borrow func(context.Context) Lender

	// Base is, for a workspace, the snapshot that it should hold. Its paths count
	// even if ignored, and its .gitignore files rule in place of those on disk.
	// Only a directory that Base lacks may bring its own, and only one that ignores
	// itself, as a virtualenv's does.
	Base *Dir
	// Blob reads a .gitignore of Base.
	Blob func(ID) ([]byte, error)
}

// Lender gives the ID of the file at path, if it knows it for that stamp.
type Lender func(path string, stamp disk.Stamp) (ID, bool)

// View is a directory as one Refresh found it. It is immutable.
type View struct {
	// Tree is never nil.
	Tree *Dir
	// Odd lists what is not ignored and yet is not shown by Tree: first all that
	// is Unreadable, then the rest with each directory after its contents.
	Odd []Odd
	// Sources is Rules.Sources and the .gitignore files that are themselves
	// ignored: with Tree, all that another tracker needs to judge alike.
	Sources []ignore.Source
	// Watched is true if any change will signal Activity.
	Watched bool
}

// Odd is something on disk that a tree cannot show.
type Odd struct {
	Path string
	Kind OddKind
	// Err is set for Unreadable.
	Err error
}

// OddKind is the way in which a path is odd.
type OddKind uint8

const (
	// EmptyDir is a directory that holds nothing but empty directories.
	EmptyDir OddKind = iota + 1
	// Special is a socket, pipe or device.
	Special
	// DotGit is an entry named .git, in any case, that is not known as a repository's.
	DotGit
	// Nested is the top of an untracked repository. A workspace has none: it
	// shows the files, and a DotGit.
	Nested
	// Unreadable is a file or directory that could not be read.
	Unreadable
	// Permissions is, in a workspace only, a directory whose permissions are not
	// 755 or a file whose permissions are neither that nor 644.
	Permissions
)

// usualPermissions reports whether a workspace may keep st as it is.
func usualPermissions(st disk.Stat) bool {
	return st.Kind == disk.Symlink || st.Permissions == 0o755 || st.Kind == disk.Regular && st.Permissions == 0o644
}

// collect adds what is notable at and below n to the view.
func (n *node) collect(v *View) {
	if n.hidesRules() {
		v.Sources = append(slices.Clip(v.Sources), ignore.Source{Dir: n.path, Patterns: n.diskRules})
	}
	for i := range n.items {
		it := &n.items[i]
		if it.child != nil && it.child.notable {
			it.child.collect(v)
		}
		if it.odd != 0 {
			v.Odd = append(v.Odd, Odd{Path: Join(n.path, it.name), Kind: it.odd})
		}
	}
}

// Stamper gives the ID of the file or link at path, and the stamp that goes with it. The ID is zero if there is none.
type Stamper func(path string) (ID, disk.Stamp)

// stamper is quickest when it is asked in order. n may be nil.
func (n *node) stamper() Stamper {
	at, next := n, 0
	return func(path string) (ID, disk.Stamp) {
		dir, name := Split(path)
		if at == nil || at.path != dir {
			if at, next = n.below(dir), 0; at == nil {
				return ID{}, disk.Stamp{}
			}
		}
		if next >= len(at.items) || at.items[next].name != name {
			var found bool
			if next, found = at.search(name); !found {
				return ID{}, disk.Stamp{}
			}
		}
		it := &at.items[next]
		if next++; !it.mode.IsBlob() {
			return ID{}, disk.Stamp{}
		}
		return it.id, it.stamp
	}
}

// Ignored is a file or a whole directory that the rules leave out.
type Ignored struct {
	Path  string
	IsDir bool
	// Verdict has the rule. It has none inside a nested repository.
	Verdict ignore.Verdict
}

// listIgnored appends what is left out below n. above is the verdict on the
// outermost ignored directory that n is in.
func (n *node) listIgnored(list []Ignored, above ignore.Verdict) []Ignored {
	for i := range n.items {
		it := &n.items[i]
		if it.flags&matched == 0 && it.child == nil || isDotGit(it.name) {
			continue
		}
		verdict := above
		if !n.inside.ignored {
			verdict = n.inside.matcher.Match(n.path, it.name, it.kind == disk.Directory)
		}
		switch {
		case it.flags&matched != 0 && it.mode == 0:
			list = append(list, Ignored{Join(n.path, it.name), it.kind == disk.Directory, verdict})
		case it.child != nil && (it.odd != Nested || it.mode != 0):
			list = it.child.listIgnored(list, verdict)
		}
	}
	return list
}
