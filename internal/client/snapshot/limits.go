package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// maxFiles bounds the files and links of a snapshot.
const maxFiles = 2_000_000

// tally is the size of a tree's untracked files under some rules.
type tally struct {
	rules *tree.Rules
	files *tree.Dir
	bytes int64
}

// untrackedBytes adjusts the checkout's last tally, so that a checkout with
// gigabytes of tracked files pays only for what changed.
func (r *Root) untrackedBytes() int64 {
	if r.rules == nil {
		return 0
	}
	r.checkout.mu.Lock()
	defer r.checkout.mu.Unlock()
	t := &r.checkout.untracked
	if t.rules != r.rules {
		*t = tally{rules: r.rules}
	}
	for change := range tree.Diff(t.files, r.Tree) {
		if !r.rules.Tracked(change.Path, false) {
			before, _ := t.files.Lookup(change.Path)
			t.bytes += change.Size - before.Size
		}
	}
	t.files = r.Tree
	return t.bytes
}

func checkLimits(roots []*Root, maxUntracked config.Size) error {
	var files, bytes int64
	for _, r := range roots {
		files, bytes = files+r.Tree.Count, bytes+r.Tree.Bytes
	}
	if files > maxFiles {
		counts := map[string]int64{}
		for _, r := range roots {
			for _, e := range r.Tree.Entries {
				if counts[filepath.Join(r.checkout.top, e.Name)] = 1; e.Dir != nil {
					counts[filepath.Join(r.checkout.top, e.Name)] = e.Dir.Count
				}
			}
		}
		return tooManyFiles(files, counts)
	}
	if bytes <= int64(maxUntracked) {
		return nil
	}
	var untracked int64
	for _, r := range roots {
		untracked += r.untrackedBytes()
	}
	if untracked <= int64(maxUntracked) {
		return nil
	}
	sizes := map[string]int64{}
	for _, r := range roots {
		if r.rules != nil {
			r.sizeUntracked("", r.Tree, sizes)
		}
	}
	return fmt.Errorf("untracked files total %s, over the limit of %s; the largest are %s; list them in .gitignore, or raise max_untracked in the config",
		config.Size(untracked), maxUntracked, largest(sizes, func(n int64) string { return config.Size(n).String() }))
}

// sizeUntracked records untracked files, and wholly untracked directories as
// one entry, as git status does.
func (r *Root) sizeUntracked(path string, dir *tree.Dir, sizes map[string]int64) {
	for _, e := range dir.Entries {
		switch path := tree.Join(path, e.Name); {
		case r.rules.Tracked(path, e.Dir != nil):
			if e.Dir != nil {
				r.sizeUntracked(path, e.Dir, sizes)
			}
		case e.Dir != nil:
			sizes[filepath.Join(r.checkout.top, path)+"/"] = e.Dir.Bytes
		default:
			sizes[filepath.Join(r.checkout.top, path)] = e.Size
		}
	}
}

// countOnDisk counts the entries of an index that should be files on disk.
func countOnDisk(index *git.Index) int {
	count := 0
	for i := range index.Entries {
		if index.Entries[i].Flags&git.SkipWorktree == 0 {
			count++
		}
	}
	return count
}

// tooManyTracked refuses a checkout from its indexes, before any file is read.
func tooManyTracked(repos []*repository, files int) error {
	counts := map[string]int64{}
	for _, r := range repos {
		for i := range r.index.Entries {
			if e := &r.index.Entries[i]; e.Flags&git.SkipWorktree == 0 {
				name, _, _ := strings.Cut(e.Path, "/")
				counts[r.git.Top+"/"+name]++
			}
		}
	}
	return tooManyFiles(int64(files), counts)
}

func tooManyFiles(files int64, counts map[string]int64) error {
	return fmt.Errorf("the snapshot would have %d files, over the limit of %d; the most are in %s; list what is untracked in .gitignore, or use git sparse-checkout",
		files, maxFiles, largest(counts, func(n int64) string { return strconv.FormatInt(n, 10) }))
}

// largest lists the three paths with the greatest amounts.
func largest(amounts map[string]int64, spell func(int64) string) string {
	paths := slices.SortedFunc(maps.Keys(amounts), func(a, b string) int {
		return cmp.Or(cmp.Compare(amounts[b], amounts[a]), strings.Compare(a, b))
	})
	paths = paths[:min(3, len(paths))]
	for i, path := range paths {
		paths[i] = fmt.Sprintf("%s (%s)", path, spell(amounts[path]))
	}
	return strings.Join(paths, ", ")
}
