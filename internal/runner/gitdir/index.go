package gitdir

import (
	"context"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// jobID is the user and group that own a workspace's files as the job sees them.
const jobID = 1000

// Files describes a root whose files are in place.
type Files struct {
	Tree *tree.Dir
	// Stamps is as tree.Tracker's.
	Stamps func(use func(tree.Stamper))
}

// entries yields the state's index, without stat data.
func (s *state) entries(yield func(git.Entry) bool) {
	var paths arena
	more := true
	s.walkIndex(func(path []byte, file *tree.Entry) {
		more = more && yield(git.Entry{Path: paths.keep(path), ID: file.ID, Mode: file.Mode})
	}, func(e *wire.GitEntry) {
		more = more && yield(git.Entry{Path: e.Path, ID: e.ID, Mode: e.Mode, Stage: e.Stage, Flags: git.Flags(e.Flags)})
	}, nil)
}

// arena makes many strings out of few allocations.
type arena struct{ block strings.Builder }

func (a *arena) keep(text []byte) string {
	if a.block.Cap()-a.block.Len() < len(text) {
		a.block.Reset()
		a.block.Grow(max(len(text), 32<<10))
	}
	start := a.block.Len()
	a.block.Write(text)
	return a.block.String()[start:]
}

// Git trusts a file's stat data only if it is from a second before the index's
// own, and reads every younger file each time that it is asked for the status.
const (
	// maxYoung is how many such files are not worth a thought.
	maxYoung = 100
	// maxYoungFiltered is how many may need the clean filter; for more it is quicker to wait for the second to end.
	maxYoungFiltered = 16
)

// secondOver is when the kernel's coarse clock has surely left the given second.
func secondOver(second int64) time.Time { return time.Unix(second+1, int64(20*time.Millisecond)) }

// ripenIndex makes an index that has young files newer than them, once it can.
// The workspace has just been found to equal root, so only the files that
// changed since the index was written could hide behind their old stat data.
func (g *dotGit) ripenIndex(root *tree.Dir) error {
	now := time.Now()
	if g.young.root == nil || now.Before(secondOver(g.young.second)) {
		return nil
	}
	then, _ := g.young.root.Lookup(g.state.Path)
	own, _ := root.Lookup(g.state.Path)
	g.young.root = nil
	for change := range tree.Diff(then.Dir, own.Dir) {
		if info, err := os.Lstat(g.top + "/" + change.Path); err == nil && info.ModTime().Unix() <= g.young.second {
			return nil
		}
	}
	err := os.Chtimes(g.top+"/"+indexName, now, now)
	if err == nil {
		g.items[indexName].stat, err = g.stat(indexName)
	}
	return err
}

// index returns the index file for a root whose files are in place. An
// entry gets stat data only if the file's bytes are what the caller's git calls clean.
// If many of those files are young, latest is the second of the youngest; else 0.
func (s *state) index(ctx context.Context, files Files) (data []byte, latest int64, err error) {
	clean := map[string]tree.ID{}
	for _, e := range s.exceptions {
		if e.Clean != (tree.ID{}) {
			clean[e.Path] = e.Clean
		}
	}
	now := time.Now().Unix()
	young, youngFiltered := 0, 0
	stat := func(e git.Entry, stamper tree.Stamper) git.Stat {
		id, stamp := stamper(tree.Join(s.Path, e.Path))
		if id == (tree.ID{}) || e.Stage != 0 || e.Flags&git.IntentToAdd != 0 || id != e.ID && id != clean[e.Path] {
			return git.Stat{}
		}
		stat := git.StatOf(stamp)
		if int64(stat.ModifySec) >= now {
			young, latest = young+1, max(latest, int64(stat.ModifySec))
			if id != e.ID {
				youngFiltered++
			}
		}
		return stat
	}
	count := len(s.exceptions)
	if s.dir != nil {
		count += int(s.dir.Count)
	}
	files.Stamps(func(stamper tree.Stamper) {
		data = git.EncodeIndex(s.Format, func(yield func(git.Entry) bool) {
			s.entries(func(e git.Entry) bool {
				e.Stat = stat(e, stamper)
				return yield(e)
			})
		}, count, jobID, jobID)
	})
	if youngFiltered > maxYoungFiltered && slices.ContainsFunc(s.files, func(f wire.GitFile) bool { return f.Name == wire.GitCleanFilter }) {
		select {
		case <-time.After(time.Until(secondOver(now))):
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}
	if young <= maxYoung {
		latest = 0
	}
	return data, latest, nil
}

// indexTree is the tree that git write-tree would make of an index, or zero if it has conflicts.
func indexTree(f tree.Format, entries []git.Entry) tree.ID {
	if slices.ContainsFunc(entries, func(e git.Entry) bool { return e.Stage != 0 }) {
		return tree.ID{}
	}
	id, _ := subtree(f, slices.DeleteFunc(slices.Clone(entries), func(e git.Entry) bool { return e.Flags&git.IntentToAdd != 0 }), "")
	return id
}

// subtree hashes the leading entries that are below prefix, and counts them.
func subtree(f tree.Format, entries []git.Entry, prefix string) (id tree.ID, n int) {
	var children []tree.Entry
	for n < len(entries) && strings.HasPrefix(entries[n].Path, prefix) {
		e := entries[n]
		name, below, _ := strings.Cut(e.Path[len(prefix):], "/")
		child, used := tree.Entry{Name: name, Mode: e.Mode, ID: e.ID}, 1
		if below != "" && len(prefix) < maxPath {
			child.Mode = tree.Directory
			child.ID, used = subtree(f, entries[n:], e.Path[:len(prefix)+len(name)+1])
		}
		children, n = append(children, child), n+used
	}
	return f.Sum("tree", tree.AppendObject(nil, f, children)), n
}

// maxPath bounds the recursion that a job's index can cause.
const maxPath = 1 << 16
