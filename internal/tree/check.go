package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/cortexkit/ck-motor/internal/tree/disk"
)

// readBuffer is the size of one read, and of a file worth a goroutine.
type readBuffer [128 << 10]byte

// unadmittedEffort is how much of untracked files is hashed before Rules.Admit
// is asked: about 100 MiB, or 12,000 small files.
const unadmittedEffort = 12 << 10

// check brings one item up to date. It stays due if that could not be done.
func (v *visit) check(it *item) {
	it.flags |= due
	if it.child != nil && it.flags&(judged|matched) == judged {
		// Opening it tells whether it is still a directory, without a stat.
		v.share(func() { v.finish(it, v.descend(it, true)) })
		return
	}
	st, err := v.dir.Stat(it.name)
	switch {
	case err != nil:
		v.finish(it, err)
	case st.Kind == disk.Directory || st.Size > int64(len(readBuffer{})) && !it.knows(st):
		shared := st // so that only this case allocates
		v.share(func() { v.finish(it, v.examine(it, shared)) })
	default:
		v.finish(it, v.examine(it, st))
	}
}

// finish deals with the outcome of a check, and tries again if the entry changed
// under it.
func (v *visit) finish(it *item, err error) {
	for tries := 0; err != nil && tries < 3 && (disk.Vanished(err) || errors.Is(err, ErrChanged)); tries++ {
		var st disk.Stat
		if st, err = v.dir.Stat(it.name); err != nil {
			break
		}
		err = v.examine(it, st)
	}
	switch {
	case err == nil:
	case disk.Vanished(err):
		v.clear(it)
		it.kind, it.flags = 0, 0
	default:
		v.clear(it)
		if it.flags |= due; it.flags&matched == 0 || v.keeps(it) {
			v.noteUnreadable(Join(v.node.path, it.name), err)
		}
	}
}

// knows reports whether the item's hash is sure to be that of a file with stat st.
func (it *item) knows(st disk.Stat) bool {
	return it.flags&(hashed|unsettled) == hashed && it.stamp == st.Stamp && it.id != ID{}
}

// set gives the item its entry in the tree.
func (v *visit) set(it *item, mode Mode, id ID) {
	if it.mode != mode || mode != 0 && it.id != id {
		v.changed.Store(true)
	}
	it.mode, it.id = mode, id
}

// clear takes the item out of the tree and forgets what was in it.
func (v *visit) clear(it *item) {
	v.set(it, 0, ID{})
	it.dropChild()
	it.flags &^= hashed
	it.odd = 0
}

// keeps reports whether an item counts even if it is ignored.
func (v *visit) keeps(it *item) bool {
	_, inBase := v.node.base.Child(it.name)
	return inBase || v.rules.selects(v.node.path, it)
}

func (v *visit) examine(it *item, st disk.Stat) error {
	n := v.node
	if it.kind != st.Kind {
		v.clear(it)
		it.kind, it.flags = st.Kind, due
	}
	isDir := st.Kind == disk.Directory
	if it.flags&judged == 0 {
		it.setFlag(matched, n.inside.ignored || n.inside.matcher.Match(n.path, it.name, isDir).Ignored)
		it.flags |= judged
	}
	if isDotGit(it.name) {
		v.examineDotGit(it)
		return nil
	}
	if st.Linked && (it.flags&linked == 0 || it.stamp.Inode != st.Inode) {
		v.newLink.Store(true)
	}
	it.setFlag(linked, st.Linked)
	counts := it.flags&matched == 0 || v.keeps(it)
	followed := v.tracker.options.Workspace && !n.inside.quiet && !(isDir && isBulky(it.name))
	it.setFlag(skipped, !counts && !followed)
	switch {
	case it.flags&skipped != 0 || st.Kind == disk.Special:
		if v.clear(it); counts {
			it.odd = Special
		}
		it.stamp = st.Stamp
	case isDir:
		return v.descend(it, counts)
	case counts:
		return v.examineBlob(it, st)
	default:
		if it.flags&hashed == 0 || it.stamp != st.Stamp {
			v.tracker.noteIgnoredWrite(Join(n.path, it.name))
			v.learned.Add(1)
		}
		v.clear(it)
		it.stamp = st.Stamp
		it.flags |= hashed
	}
	it.flags &^= due
	return nil
}

// isBulky names the directories whose ignored files are too many to follow.
func isBulky(name string) bool { return name == "target" || name == "node_modules" || name == "dist" }

func (v *visit) examineDotGit(it *item) {
	n := v.node
	it.odd = 0
	if !n.inside.ignored && (!n.repository.Repository || it.name != ".git") {
		it.odd = DotGit
	}
	// No event comes when a half-made .git turns into a repository.
	it.setFlag(due, it.odd != 0 && it.name == ".git" && !v.tracker.options.Workspace)
}

func (v *visit) descend(it *item, counts bool) error {
	n := v.node
	if v.depth+1 >= maxDepth {
		return fmt.Errorf("it is more than %d directories deep", maxDepth)
	}
	dir, err := v.dir.Sub(it.name)
	if err != nil {
		return err
	}
	if it.child == nil {
		it.child = &node{parent: n, path: Join(n.path, it.name)}
	}
	child := it.child
	outside := scope{matcher: n.inside.matcher, ignored: it.flags&matched != 0, quiet: n.inside.quiet || isBulky(it.name)}
	base, _ := n.base.Child(it.name)
	st, err := v.visit(child, dir, outside, base.Dir, v.depth+1)
	if err != nil {
		return err
	}
	if child.dir != nil {
		v.set(it, Directory, child.dir.ID)
	} else {
		v.set(it, 0, ID{})
	}
	switch it.odd = 0; {
	case !counts:
	case child.inside.ignored && !outside.ignored:
		it.odd = Nested
	case v.tracker.options.Workspace && !usualPermissions(st):
		it.odd = Permissions
	case child.hollow:
		it.odd = EmptyDir
	}
	it.flags &^= due
	return nil
}

func (v *visit) examineBlob(it *item, st disk.Stat) error {
	id, known := it.id, it.knows(st)
	if !known {
		var err error
		if id, known, err = v.identify(it, &st); err != nil {
			return err
		}
		it.stamp = st.Stamp
		it.setFlag(hashed, known)
		it.setFlag(unsettled, !st.Settled(v.started, v.node.local))
	}
	v.set(it, v.modeOf(it.name, st), id)
	it.setFlag(due, !known)
	if it.odd = 0; v.tracker.options.Workspace && !usualPermissions(st) {
		it.odd = Permissions
	}
	return nil
}

func (v *visit) modeOf(name string, st disk.Stat) Mode {
	if st.Kind == disk.Symlink {
		return Link
	}
	if !disk.HasModes {
		if e, _ := v.node.base.Child(name); e.Mode.IsBlob() {
			return e.Mode
		}
	}
	if st.Permissions&0o100 != 0 {
		return Exec
	}
	return File
}

// identify finds a blob's ID, and corrects st to what it read. If the file is
// not to be read, or not yet, the ID is a placeholder and known is false.
func (v *visit) identify(it *item, st *disk.Stat) (id ID, known bool, err error) {
	format, cost := v.tracker.options.Format, Effort(1, st.Size)
	if st.Kind == disk.Symlink {
		target, err := v.dir.Readlink(it.name)
		st.Size = int64(len(target))
		return format.Sum("blob", target), true, err
	}
	if limit := v.tracker.options.MaxStray; limit > 0 && st.Size > limit {
		if want, _ := v.node.base.Child(it.name); want.Size != st.Size {
			return placeholder(format, st.Size), false, nil
		}
	}
	if v.lender != nil || !v.admitted {
		path := Join(v.node.path, it.name)
		// A stamp proves less on other file systems, but what Wrote says holds on all.
		if v.lender != nil && (v.node.local || v.tracker.options.Workspace) {
			if id, ok := v.lender(path, st.Stamp); ok {
				v.learned.Add(cost)
				return id, true, nil
			}
		}
		if !v.admitted && (v.rules.Tracked == nil || !v.rules.Tracked(path, false)) && v.untracked.Add(cost) > unadmittedEffort {
			v.putOff.Store(true)
			return placeholder(format, st.Size), false, nil
		}
	}
	file, opened, err := v.dir.File(it.name)
	if err != nil {
		return ID{}, false, err
	}
	defer file.Close()
	*st = opened
	v.learned.Add(cost)
	id, err = v.hashFile(file, st.Size)
	return id, true, err
}

// placeholder depends on size so that trees with equal IDs have equal sizes.
func placeholder(f Format, size int64) ID { return f.Sum("size", binary.AppendVarint(nil, size)) }

// hashFile hashes the first size bytes, so a log that keeps growing has a hash too.
func (p *pass) hashFile(file disk.File, size int64) (ID, error) {
	buffers := &p.tracker.pool.buffers
	buffer, _ := buffers.Get().(*readBuffer)
	defer buffers.Put(buffer)
	h := p.tracker.options.Format.NewHash("blob", size)
	for offset := int64(0); offset < size; offset += int64(len(buffer)) {
		if p.ctx.Err() != nil {
			return ID{}, context.Cause(p.ctx)
		}
		piece := buffer[:min(size-offset, int64(len(buffer)))]
		if _, err := file.ReadAt(piece, offset); errors.Is(err, io.EOF) {
			return ID{}, ErrChanged
		} else if err != nil {
			return ID{}, err
		}
		_, _ = h.Write(piece)
	}
	return h.ID(), nil
}
