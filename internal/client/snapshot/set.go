package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

const (
	// forgetAfter is how long an unused checkout stays in memory.
	forgetAfter = 30 * time.Minute
	// cacheLifetime is how long a stat cache is kept after it was last written.
	cacheLifetime = 30 * 24 * time.Hour
)

// Options configure a Set.
type Options struct {
	// CacheDir holds a stat cache for each checkout. It is the Set's alone.
	CacheDir string
	// SpoolDir holds what is on its way to a runner: packs of history, and copies of files.
	SpoolDir string
	Config   func() *config.Client
	Log      *slog.Logger
}

// Set follows the checkouts that it has been asked about. Any goroutine may use it.
type Set struct {
	options Options
	pool    *tree.Pool

	mu sync.Mutex
	// repos and checkouts are by canonical top. checkouts is nil once closed.
	repos     map[string]*knownRepo
	checkouts map[string]*checkout
	// tidy runs while anything is remembered; tidying lets Close wait for it.
	tidy    *time.Timer
	tidying sync.Mutex
}

// NewSet makes an empty set. It does no I/O.
func NewSet(options Options) *Set {
	return &Set{
		options: options, pool: tree.NewPool(options.Log),
		repos: map[string]*knownRepo{}, checkouts: map[string]*checkout{},
	}
}

// Close saves the stat caches and releases everything.
func (s *Set) Close() error {
	s.forget(true)
	s.pool.Close()
	return nil
}

// Capture takes a snapshot that has every change made before the call. Its
// errors name the path at fault and the remedy.
func (s *Set) Capture(ctx context.Context, spec Spec) (*Snapshot, error) {
	snapshot, err := s.capture(ctx, spec, nil)
	if err != nil || spec.Quiet {
		return snapshot, err
	}
	for _, root := range snapshot.Roots {
		snapshot.Notes = append(snapshot.Notes, root.checkout.news(root.view.Odd, root.Tree)...)
	}
	return snapshot, nil
}

// capture calls before, if set, with each checkout that it is about to read.
func (s *Set) capture(ctx context.Context, spec Spec, before func(*checkout)) (_ *Snapshot, err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx) // and not the death of a git that it killed
		}
	}()
	repos, cwd, err := s.resolve(ctx, spec)
	if err != nil {
		return nil, err
	}
	settings := s.options.Config()
	snapshot := &Snapshot{Cwd: cwd}
	for i, repo := range repos {
		c, err := s.checkout(repo, settings.WatchFiles)
		if err != nil {
			return nil, err
		}
		if before != nil {
			before(c)
		}
		ask, path := request{rescan: spec.Rescan, settings: settings}, repo.Top
		if i == 0 {
			ask.include, ask.commit, ask.indexFile, path = spec.Include, spec.Commit, spec.IndexFile, filepath.Clean(spec.Key)
		}
		root, notes, err := c.capture(ctx, ask)
		if err != nil {
			return nil, err
		}
		root.Path = path
		snapshot.Roots, snapshot.Notes = append(snapshot.Roots, root), append(snapshot.Notes, notes...)
	}
	if err := checkLimits(snapshot.Roots, settings.MaxUntracked); err != nil {
		return nil, err
	}
	return snapshot, nil
}

// resolve finds the workspace's repository, then each sibling's, once.
func (s *Set) resolve(ctx context.Context, spec Spec) (repos []*git.Repo, cwd string, err error) {
	workspace, err := s.repoWithTop(ctx, spec.Key)
	if err != nil {
		return nil, "", err
	}
	repos = append(repos, workspace)
	for _, path := range spec.Siblings {
		if !filepath.IsAbs(path) {
			path = spec.Cwd + string(filepath.Separator) + path
		}
		sibling, err := s.repoWithTop(ctx, path)
		if err != nil {
			return nil, "", fmt.Errorf("a sibling must be the top of a git checkout: %w", err)
		}
		if !slices.ContainsFunc(repos, func(r *git.Repo) bool { return r.Top == sibling.Top }) {
			repos = append(repos, sibling)
		}
	}
	if spec.Cwd == "" || spec.Cwd == spec.Key {
		return repos, filepath.Clean(spec.Key), nil
	}
	if cwd, err = filepath.EvalSymlinks(spec.Cwd); err != nil {
		return nil, "", err
	}
	inside, ok := below(workspace.Top, cwd)
	if !ok {
		return nil, "", fmt.Errorf("%s is outside the checkout %s", spec.Cwd, spec.Key)
	}
	return repos, filepath.Join(spec.Key, inside), nil
}

// checkout returns the state kept for repo, which starts afresh if the
// repository or the choice of watching has changed.
func (s *Set) checkout(repo *git.Repo, watch bool) (*checkout, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.checkouts == nil {
		return nil, errors.New("motor is shutting down")
	}
	c := s.checkouts[repo.Top]
	if c != nil && (c.main.git != repo || c.watch != watch) {
		c.close()
		c = nil
	}
	if c == nil {
		name := sha256.Sum256([]byte(repo.Top))
		c = newCheckout(s, repo, watch, filepath.Join(s.options.CacheDir, hex.EncodeToString(name[:16])))
		s.checkouts[repo.Top] = c
	}
	c.used = time.Now()
	return c, nil
}

// scheduleTidy is called with mu held.
func (s *Set) scheduleTidy() {
	if s.tidy == nil && s.checkouts != nil {
		s.tidy = time.AfterFunc(forgetAfter, func() { s.forget(false) })
	}
}

// forget drops what has long been unused or, to close the set, everything.
func (s *Set) forget(closing bool) {
	s.tidying.Lock()
	defer s.tidying.Unlock()
	var idle []*checkout
	s.mu.Lock()
	maps.DeleteFunc(s.repos, func(_ string, r *knownRepo) bool { return closing || time.Since(r.used) > forgetAfter })
	for top, c := range s.checkouts {
		if closing || time.Since(c.used) > forgetAfter {
			idle = append(idle, c)
			delete(s.checkouts, top)
		}
	}
	if s.tidy != nil {
		s.tidy.Stop()
		s.tidy = nil
	}
	if closing {
		s.checkouts = nil
	} else if len(s.repos)+len(s.checkouts) > 0 {
		s.scheduleTidy()
	}
	s.mu.Unlock()
	for _, c := range idle {
		c.close()
	}
	s.expireCaches()
}

// expireCaches does its best: a cache that stays costs only space.
func (s *Set) expireCaches() {
	files, _ := os.ReadDir(s.options.CacheDir)
	for _, file := range files {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > cacheLifetime {
			_ = os.Remove(filepath.Join(s.options.CacheDir, file.Name()))
		}
	}
}
