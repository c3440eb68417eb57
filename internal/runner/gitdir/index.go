package gitdir

import (
	"context"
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

// maxRacyFiltered is how many filtered files may be as young as the index. Git
// trusts stat data only from an earlier second, and the job would run the filter
// on each; for more it is quicker to wait for that second to end.
const maxRacyFiltered = 16

// index returns the index file for a root that holds the files in stamps. An
// entry gets stat data only if the file's bytes are what the caller's git calls clean.
func (s *state) index(ctx context.Context, stamps []stamped) ([]byte, error) {
	entries := s.entries()
	clean := map[string]tree.ID{}
	for _, e := range s.exceptions {
		if e.Clean != (tree.ID{}) {
			clean[e.Path] = e.Clean
		}
	}
	stamps, skip := below(stamps, s.Path)
	second := time.Now().Truncate(time.Second)
	racy := 0
	for i := range entries {
		e := &entries[i]
		for len(stamps) > 0 && stamps[0].path[skip:] < e.Path {
			stamps = stamps[1:]
		}
		if len(stamps) == 0 || stamps[0].path[skip:] != e.Path || e.Stage != 0 || e.Flags&git.IntentToAdd != 0 {
			continue
		}
		switch file := &stamps[0]; file.id {
		case e.ID:
			e.Stat = file.stat
		case clean[e.Path]:
			if e.Stat = file.stat; e.Stat.ModifySec >= uint32(second.Unix()) {
				racy++
			}
		}
	}
	if racy > maxRacyFiltered && slices.ContainsFunc(s.files, func(f wire.GitFile) bool { return f.Name == wire.GitCleanFilter }) {
		const coarseClockLag = 20 * time.Millisecond
		select {
		case <-time.After(time.Until(second.Add(time.Second + coarseClockLag))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return git.EncodeIndex(s.Format, entries, jobID, jobID), nil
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
