package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/client/history"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// checkout is what is kept of one working tree between captures.
type checkout struct {
	set     *Set
	top     string
	watch   bool
	tracker *tree.Tracker
	objects *objectReader
	used    time.Time // guarded by set.mu

	// turn is the lock, held through a capture, for the fields up to mu.
	turn chan struct{}
	main *repository
	// rules is made from the three fields after it.
	rules        *tree.Rules
	indexes      indexes
	include      *inclusion
	maxUntracked config.Size
	// replaced is closed when rules is.
	replaced chan struct{}

	mu sync.Mutex
	// named holds the left-out paths that the user has been told of.
	named     map[string]bool
	untracked tally
}

func newCheckout(set *Set, repo *git.Repo, watch bool, cacheFile string) *checkout {
	return &checkout{
		set: set, top: repo.Top, watch: watch,
		tracker: set.pool.Open(tree.Options{Root: repo.Top, Format: repo.Format, CacheFile: cacheFile, Watch: watch}),
		objects: &objectReader{repo: repo},
		turn:    make(chan struct{}, 1), main: newRepository(repo, ""), replaced: make(chan struct{}), named: map[string]bool{},
	}
}

func (c *checkout) close() {
	c.tracker.Close()
	c.objects.stop()
}

// request is the part of a Spec that concerns one checkout.
type request struct {
	include   []string
	rescan    bool
	commit    string
	indexFile string
	settings  *config.Client
}

func (c *checkout) capture(ctx context.Context, ask request) (*Root, []string, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, nil, context.Cause(ctx)
	}
	if ask.commit != "" {
		root, err := c.captureCommit(ctx, ask)
		return root, nil, err
	}
	if err := c.main.update(ctx, c.set); err != nil {
		return nil, nil, err
	}
	repos := c.main.appendAll(nil)
	if err := c.updateRules(ctx, repos, ask); err != nil {
		return nil, nil, err
	}
	if ask.rescan {
		c.tracker.Suspect("")
	}
	view, err := c.tracker.Refresh(ctx, c.rules)
	if err != nil {
		return nil, nil, err
	}
	if err := c.checkReadable(view.Odd); err != nil {
		return nil, nil, err
	}
	root := c.newRoot(view.Tree, view.Sources)
	root.rules, root.replaced, root.view, root.EmptyDirs = c.rules, c.replaced, view, emptySubmodules(repos, view.Tree)
	root.Repos = make([]*history.State, len(repos))
	err = forEach(len(repos), func(i int) (err error) {
		own, _ := view.Tree.Lookup(repos[i].path)
		in := history.Input{Tree: own.Dir, Budget: int64(ask.settings.HistoryBudget)}
		if repos[i] == c.main {
			in.IndexFile = ask.indexFile
		}
		root.Repos[i], err = repos[i].history.Capture(ctx, in)
		return err
	})
	return root, c.include.unmatched(), err
}

func (c *checkout) newRoot(files *tree.Dir, sources []ignore.Source) *Root {
	return &Root{Repository: c.main.git.CommonDir, Format: c.main.git.Format, Tree: files, Ignore: sources, checkout: c}
}

// updateRules keeps the same rules for as long as it can: new ones make the
// tracker reconsider every ignored name.
func (c *checkout) updateRules(ctx context.Context, repos []*repository, ask request) error {
	all, files := make(indexes, len(repos)), 0
	var sources []ignore.Source
	for _, r := range repos {
		all[r.path] = foldingIndex{r.index, r.source.FoldCase}
		sources = append(append(sources, r.source), r.sparse.sources(ctx, r)...)
	}
	limit := ask.settings.MaxUntracked
	if c.rules != nil && maps.Equal(all, c.indexes) && slices.Equal(sources, c.rules.Sources) &&
		slices.Equal(ask.include, c.include.globs) && limit == c.maxUntracked {
		return nil
	}
	for _, r := range repos {
		files += countOnDisk(r.index)
	}
	if files > maxFiles {
		return tooManyTracked(repos, files)
	}
	if c.include == nil || !slices.Equal(ask.include, c.include.globs) {
		if err := config.CheckGlobs(ask.include); err != nil {
			return fmt.Errorf("include: %w", err)
		}
		c.include = newInclusion(ask.include)
	}
	rules := &tree.Rules{Sources: sources, Tracked: all.tracks}
	if len(ask.include) > 0 {
		rules.Included = c.include.selects
	}
	rules.Borrow = func(ctx context.Context) tree.Lender { return borrowIDs(ctx, repos) }
	rules.Admit = func(sized *tree.Dir) error {
		return checkLimits([]*Root{{Tree: sized, checkout: c, rules: rules}}, limit)
	}
	close(c.replaced)
	c.rules, c.indexes, c.maxUntracked, c.replaced = rules, all, limit, make(chan struct{})
	return nil
}

func (c *checkout) checkReadable(odd []tree.Odd) error {
	count := 0
	for count < len(odd) && odd[count].Kind == tree.Unreadable {
		count++
	}
	if count == 0 {
		return nil
	}
	first, others := odd[0], ""
	if count > 1 {
		others = fmt.Sprintf(" (and %d more)", count-1)
	}
	remedy := "repair or remove it"
	switch {
	case errors.Is(first.Err, tree.ErrChanged):
		remedy = "stop what keeps rewriting it"
	case errors.Is(first.Err, fs.ErrPermission):
		remedy = "make it readable"
	}
	if first.Path != "" && !c.rules.Tracked(first.Path, false) && !c.rules.Tracked(first.Path, true) {
		remedy += ", or list it in .gitignore or .git/info/exclude"
	}
	return fmt.Errorf("cannot read %s%s: %w; %s", filepath.Join(c.top, first.Path), others, first.Err, remedy)
}

func emptySubmodules(repos []*repository, files *tree.Dir) []string {
	var dirs []string
	for _, r := range repos {
		for _, sub := range r.submodules {
			if path := tree.Join(r.path, sub.path); sub.present && !occupied(files, path) {
				dirs = append(dirs, path)
			}
		}
	}
	return dirs
}

// occupied reports whether the tree has path, or a file or link on the way to it.
func occupied(files *tree.Dir, path string) bool {
	for at := path; at != ""; at, _ = tree.Split(at) {
		if e, ok := files.Lookup(at); ok {
			return at == path || e.Dir == nil
		}
	}
	return false
}

// news has a line for each thing left out that the user has not yet been told of.
func (c *checkout) news(odd []tree.Odd, files *tree.Dir) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var notes []string
	for _, o := range odd {
		if o.Kind != tree.Nested && o.Kind != tree.DotGit || c.named[o.Path] {
			continue
		}
		if _, included := files.Lookup(o.Path); included {
			continue
		}
		c.named[o.Path] = true
		switch path := filepath.Join(c.top, o.Path); {
		case o.Kind == tree.Nested:
			notes = append(notes, fmt.Sprintf("left out %q, an untracked repository of its own; to send it, add it as a submodule or name it with --include", path))
		case filepath.Base(path) != ".git":
			notes = append(notes, fmt.Sprintf("left out %q, a name that git cannot track; rename it to send it", path))
		}
	}
	return notes
}
