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

// entries returns the state's index, without stat data.
func (s *state) entries() []git.Entry {
	var entries []git.Entry
	if s.dir != nil {
		entries = make([]git.Entry, 0, int(s.dir.Count)+len(s.exceptions))
	}
	var paths arena
	s.walkIndex(func(path []byte, file *tree.Entry) {
		entries = append(entries, git.Entry{Path: paths.keep(path), ID: file.ID, Mode: file.Mode})
	}, func(e *wire.GitEntry) {
		entries = append(entries, git.Entry{Path: e.Path, ID: e.ID, Mode: e.Mode, Stage: e.Stage, Flags: git.Flags(e.Flags)})
	}, nil)
	return entries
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

// index returns the index file for a root that holds the files in stamps. An
// entry gets stat data only if the file's bytes are what the caller's git calls clean.
// If many of those files are young, latest is the second of the youngest; else 0.
func (s *state) index(ctx context.Context, stamps []stamped) (data []byte, latest int64, err error) {
	entries := s.entries()
	clean := map[string]tree.ID{}
	for _, e := range s.exceptions {
		if e.Clean != (tree.ID{}) {
			clean[e.Path] = e.Clean
		}
	}
	stamps, skip := below(stamps, s.Path)
	now := time.Now().Unix()
	young, youngFiltered := 0, 0
	for i := range entries {
		e := &entries[i]
		for len(stamps) > 0 && stamps[0].path[skip:] < e.Path {
			stamps = stamps[1:]
		}
		if len(stamps) == 0 || stamps[0].path[skip:] != e.Path || e.Stage != 0 || e.Flags&git.IntentToAdd != 0 {
			continue
		}
		file := &stamps[0]
		if file.id != e.ID && file.id != clean[e.Path] {
			continue
		}
		if e.Stat = file.stat; int64(e.Stat.ModifySec) >= now {
			young, latest = young+1, max(latest, int64(e.Stat.ModifySec))
			if file.id != e.ID {
				youngFiltered++
			}
		}
	}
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
	return git.EncodeIndex(s.Format, entries, jobID, jobID), latest, nil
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
