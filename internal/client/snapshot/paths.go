package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/git"
)

// Paths say where a run comes from. All are absolute.
type Paths struct {
	// Key is the top of the checkout, and names its workspace.
	Key string
	// RepositoryRoot is the main checkout, if Key is a linked worktree of one.
	// Otherwise it is Key.
	RepositoryRoot string
	Cwd            string
}

func rejected(detail string) error {
	return &contract.Refusal{Reason: contract.WorkspaceKeyRejected, Detail: detail}
}

// Locate finds the canonical paths for a run in cwd. Its error is a *contract.Refusal.
func (s *Set) Locate(ctx context.Context, cwd string) (Paths, error) {
	if !filepath.IsAbs(cwd) {
		return Paths{}, rejected("paths must be absolute")
	}
	cwd, err := filepath.EvalSymlinks(cwd)
	if err != nil {
		return Paths{}, rejected(fmt.Sprintf("cannot find the working directory (%v); change to one that exists", err))
	}
	repo, err := s.repoAround(ctx, cwd)
	if errors.Is(err, git.ErrNotCheckout) {
		return Paths{}, rejected(cwd + " is not in a git checkout; change to one, or make one with git init")
	}
	if errors.Is(err, git.ErrDangling) {
		return Paths{}, rejected(fmt.Sprintf("the checkout at %s is broken (%v); if its main checkout has moved, run git worktree repair there", cwd, err))
	}
	if err != nil {
		return Paths{}, rejected(err.Error())
	}
	if _, ok := below(repo.Top, cwd); !ok {
		return Paths{}, rejected(fmt.Sprintf("%s is outside its repository's working tree, %s; run from there", cwd, repo.Top))
	}
	paths := Paths{Key: repo.Top, RepositoryRoot: repo.Top, Cwd: cwd}
	if repo.Dir != repo.CommonDir && filepath.Base(repo.CommonDir) == ".git" {
		// A bare repository may be called .git too, and has no checkout.
		if config, err := repo.Config(ctx); err == nil && !config.Bool("core.bare") {
			paths.RepositoryRoot = filepath.Dir(repo.CommonDir)
		}
	}
	return paths, nil
}

// Check verifies paths that a caller stated. Its error is a *contract.Refusal
// whose detail callers may compare.
func (s *Set) Check(ctx context.Context, p Paths) error {
	if !filepath.IsAbs(p.Key) || !filepath.IsAbs(p.RepositoryRoot) || !filepath.IsAbs(p.Cwd) {
		return rejected("paths must be absolute")
	}
	for _, field := range []struct {
		name string
		path *string
	}{{"key", &p.Key}, {"repository_root", &p.RepositoryRoot}, {"cwd", &p.Cwd}} {
		var err error
		if *field.path, err = filepath.EvalSymlinks(*field.path); err != nil {
			return rejected(field.name + " cannot be canonicalized")
		}
	}
	if _, ok := below(p.Key, p.Cwd); !ok {
		return rejected("cwd is outside workspace key")
	}
	key, err := s.repoAround(ctx, p.Key)
	if err != nil {
		return rejected("key has no repository toplevel")
	}
	if key.Top != p.Key {
		return rejected("key is not the worktree root")
	}
	root, err := s.repoAround(ctx, p.RepositoryRoot)
	if err != nil {
		return rejected("repository_root has no repository toplevel")
	}
	if root.Top != p.RepositoryRoot {
		return rejected("repository_root is not a repository root")
	}
	if here, err := s.repoAround(ctx, p.Cwd); err != nil || here.Top != p.Key {
		return rejected("cwd belongs to a different checkout than the workspace key")
	}
	if key.CommonDir != root.CommonDir || key.Top != root.Top && key.Dir == key.CommonDir {
		return rejected("not a linked worktree of the stated repository")
	}
	return nil
}

// below gives path relative to dir, if it is dir or inside it.
func below(dir, path string) (string, bool) {
	rel, err := filepath.Rel(dir, path)
	return rel, err == nil && filepath.IsLocal(rel)
}

// knownRepo is git's answer about one checkout, good while seen is current.
type knownRepo struct {
	repo *git.Repo
	seen *git.Stamps
	used time.Time
}

// repoWithTop opens the checkout whose top is at path.
func (s *Set) repoWithTop(ctx context.Context, path string) (*git.Repo, error) {
	top, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	repo, err := s.repoAround(ctx, top)
	if err == nil && repo.Top != top {
		return nil, fmt.Errorf("%s is only a part of the checkout %s", path, repo.Top)
	}
	return repo, err
}

// repoAround opens the checkout that holds the canonical directory dir. While a
// checkout is the same repository, the pointer is the same too.
func (s *Set) repoAround(ctx context.Context, dir string) (*git.Repo, error) {
	for top := dir; filepath.Base(top) != ".git"; top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err == nil {
			return s.repoAt(ctx, top)
		}
		if top == filepath.Dir(top) {
			break
		}
	}
	return s.repoAt(ctx, dir) // for git to say what is wrong
}

func (s *Set) repoAt(ctx context.Context, dir string) (*git.Repo, error) {
	s.mu.Lock()
	known := s.repos[dir]
	if known != nil {
		known.used = time.Now()
	}
	s.mu.Unlock()
	if known != nil && known.seen.Current() {
		return known.repo, nil
	}
	repo, err := git.Open(ctx, dir)
	if err != nil {
		return nil, err
	}
	repo.Scratch = s.options.SpoolDir
	// These are the files that decide what git.Open says. Stamps distrusts one
	// that has only just been written, which covers a change since git read it.
	seen := &git.Stamps{}
	if dotGit := filepath.Join(repo.Top, ".git"); dotGit != repo.Dir {
		if info, err := os.Stat(dotGit); err == nil && info.IsDir() {
			dotGit = filepath.Join(dotGit, "config")
		}
		seen.Add(dotGit)
		seen.Add(filepath.Join(repo.Dir, "commondir"))
	}
	seen.Add(filepath.Join(repo.CommonDir, "config"))

	s.mu.Lock()
	defer s.mu.Unlock()
	if known = s.repos[repo.Top]; known != nil {
		if old := known.repo; old.Dir == repo.Dir && old.CommonDir == repo.CommonDir && old.Format == repo.Format {
			repo = old
		}
	}
	s.repos[repo.Top] = &knownRepo{repo: repo, seen: seen, used: time.Now()}
	s.scheduleTidy()
	return repo, nil
}
