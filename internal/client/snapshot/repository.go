package snapshot

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sort"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// repository is a checkout's own repository, or one of its submodules.
type repository struct {
	git *git.Repo
	// path leads here from the top of the checkout.
	path    string
	history *history.Tracker

	index      *git.Index
	submodules []submodule

	// source is the ignore rules from outside the tree. It holds while config
	// and the files in sourceSeen do.
	source     ignore.Source
	config     *git.Config
	sourceSeen git.Stamps
	sparse     sparseRules
}

// submodule is a gitlink of the index.
type submodule struct {
	path string // from the top of its parent
	// present means that it has a directory; open is nil unless it is checked out.
	present bool
	open    *repository
}

func newRepository(repo *git.Repo, path string) *repository {
	return &repository{git: repo, path: path, history: history.NewTracker(repo, path), sparse: sparseRules{texts: map[tree.ID]string{}}}
}

// update follows the index, the ignore rules and the submodules.
func (r *repository) update(ctx context.Context, set *Set) error {
	index, err := r.git.Index()
	if err != nil {
		return err
	}
	if r.index == nil || r.index.Digest != index.Digest {
		r.readIndex(index)
	}
	r.index = index
	if err := r.updateSource(ctx); err != nil {
		return err
	}
	return forEach(len(r.submodules), func(i int) error { return r.submodules[i].update(ctx, set, r) })
}

// forEach calls do for 0 to n-1, on a few goroutines if there are several calls.
func forEach(n int, do func(i int) error) error {
	if n == 1 {
		return do(0)
	}
	var group errgroup.Group
	workers := min(n, runtime.GOMAXPROCS(0))
	for first := range workers {
		group.Go(func() error {
			for i := first; i < n; i += workers {
				if err := do(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

func (r *repository) readIndex(index *git.Index) {
	known := make(map[string]*repository, len(r.submodules))
	for _, sub := range r.submodules {
		known[sub.path] = sub.open
	}
	r.submodules, r.sparse.files = nil, nil
	for i := range index.Entries {
		switch e := &index.Entries[i]; {
		case e.Mode == tree.Gitlink:
			// A conflicted submodule has up to three entries.
			if n := len(r.submodules); n == 0 || r.submodules[n-1].path != e.Path {
				r.submodules = append(r.submodules, submodule{path: e.Path, open: known[e.Path]})
			}
		case isSparseRules(e):
			r.sparse.files = append(r.sparse.files, *e)
		}
	}
}

func (r *repository) updateSource(ctx context.Context) error {
	config, err := r.git.Config(ctx)
	if err != nil {
		return err
	}
	if config == r.config && r.sourceSeen.Current() {
		return nil
	}
	var seen git.Stamps
	var patterns strings.Builder
	for _, path := range []string{config.ExcludesFile(), filepath.Join(r.git.CommonDir, "info", "exclude")} {
		text, err := seen.ReadFile(path)
		if err != nil && !git.Absent(err) {
			// Git would warn and go on, but what these rules hide may be secret.
			return fmt.Errorf("cannot read ignore rules: %w; make the file readable or remove it", err)
		}
		for line := range strings.Lines(strings.TrimPrefix(string(text), ignore.ByteOrderMark)) {
			if line[0] != '#' && line != "\n" { // the rest goes to the runner
				patterns.WriteString(strings.TrimSuffix(line, "\n") + "\n")
			}
		}
	}
	r.source = ignore.Source{Dir: r.path, Repository: true, FoldCase: config.Bool("core.ignorecase"), Patterns: patterns.String()}
	r.config, r.sourceSeen = config, seen
	return nil
}

func (sub *submodule) update(ctx context.Context, set *Set, parent *repository) error {
	previous, dir := sub.open, filepath.Join(parent.git.Top, sub.path)
	info, err := os.Lstat(dir)
	if sub.open, sub.present = nil, err == nil && info.IsDir(); !sub.present {
		return nil
	}
	if _, err := os.Lstat(filepath.Join(dir, ".git")); git.Absent(err) {
		return nil
	}
	repo, err := set.repoAt(ctx, dir)
	if err != nil {
		// git neither updates a submodule in this state nor clones into a directory that holds files.
		return fmt.Errorf("the submodule %s is broken (%w); mend its .git, or move the directory away and run git submodule update --init", dir, err)
	}
	if repo.Top != dir {
		if top, _ := os.Stat(repo.Top); os.SameFile(top, info) || repo.Top == parent.git.Top {
			return nil // a link leads here, or its .git is no repository
		}
		return fmt.Errorf("git takes %s for the files of the submodule %s, as it does after a move; run git submodule update --init --recursive", repo.Top, dir)
	}
	if sub.open = previous; previous == nil || previous.git != repo {
		sub.open = newRepository(repo, tree.Join(parent.path, sub.path))
	}
	return sub.open.update(ctx, set)
}

// appendAll appends r and its checked-out submodules, each after its parent.
func (r *repository) appendAll(list []*repository) []*repository {
	list = append(list, r)
	for _, sub := range r.submodules {
		if sub.open != nil {
			list = sub.open.appendAll(list)
		}
	}
	return list
}

// indexes is the index of each repository of a checkout, by its path.
type indexes map[string]foldingIndex

type foldingIndex struct {
	*git.Index
	foldCase bool
}

// tracks reports whether path is tracked or, if a directory, is a submodule or
// holds something tracked.
func (all indexes) tracks(path string, isDir bool) bool {
	dir, _ := tree.Split(path)
	for all[dir].Index == nil {
		dir, _ = tree.Split(dir)
	}
	index := all[dir]
	path = strings.TrimPrefix(path[len(dir):], "/")
	for _, entries := range index.startingWith(path) {
		if entries[0].Path[len(path):] == "" && isDir == (entries[0].Mode == tree.Gitlink) {
			return true
		}
		if isDir && len(narrow(entries, len(path), "/")) > 0 {
			return true
		}
	}
	return false
}

// startingWith returns a run of entries for each spelling of prefix that has any.
func (x foldingIndex) startingWith(prefix string) [][]git.Entry {
	if !x.foldCase {
		if run := narrow(x.Entries, 0, prefix); len(run) > 0 {
			return [][]git.Entry{run}
		}
		return nil
	}
	prefix = ignore.Fold(prefix)
	runs := [][]git.Entry{x.Entries}
	for i := range len(prefix) {
		var next [][]git.Entry
		for _, run := range runs {
			next = append(next, narrow(run, i, prefix[i:i+1]))
			if c := prefix[i]; 'a' <= c && c <= 'z' {
				next = append(next, narrow(run, i, strings.ToUpper(prefix[i:i+1])))
			}
		}
		runs = slices.DeleteFunc(next, func(run []git.Entry) bool { return len(run) == 0 })
	}
	return runs
}

// narrow picks, of sorted entries that share their first skip bytes, those that
// go on with text.
func narrow(entries []git.Entry, skip int, text string) []git.Entry {
	entries = entries[sort.Search(len(entries), func(i int) bool { return entries[i].Path[skip:] >= text }):]
	return entries[:sort.Search(len(entries), func(i int) bool { return !strings.HasPrefix(entries[i].Path[skip:], text) })]
}
