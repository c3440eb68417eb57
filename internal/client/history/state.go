// Package history captures the git state of a checkout (HEAD, the refs and
// settings that shape git's answers, the index) and brings it to a runner with
// the objects that the runner lacks. It changes nothing in the checkout.
package history

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// State is the git state of one repository at one moment. It is immutable.
type State struct {
	// Path leads from the snapshot's root to a submodule; "" for the root's own repository.
	Path string
	// Head is zero before the first commit.
	Head tree.ID

	repo *git.Repo
	*layout
	index  *git.Index
	clean  map[string]cleanFile
	budget int64
	digest wire.GitDigest
}

// layout is all of a State that does not come from the index.
type layout struct {
	head  tree.ID
	files []wire.GitFile
	refs  []wire.GitRef
	// tips are the objects from which everything that the job may ask for is reached.
	tips    []tree.ID
	shallow []tree.ID
	// promisor is set in a partial clone, where missing objects are no fault.
	promisor bool
}

// Input is what Capture needs besides the repository.
type Input struct {
	// Tree holds the files below the repository's top.
	Tree *tree.Dir
	// Budget bounds the bytes of older trees and blobs in one upload.
	Budget int64
	// IndexFile is as for git.Repo.ChosenIndex.
	IndexFile string
	// Commit, if set, asks for a clean checkout of that commit in place of the real state.
	Commit tree.ID
}

// Tracker follows the git state of one checkout or submodule. Any goroutine may use it.
type Tracker struct {
	repo *git.Repo
	path string

	mu     sync.Mutex
	state  *State
	config *git.Config
	seen   git.Stamps
	tags   tagTracker
	abbrev abbreviation
	clean  cleanTracker
}

// NewTracker follows repo, which is at path in its snapshot.
func NewTracker(repo *git.Repo, path string) *Tracker { return &Tracker{repo: repo, path: path} }

// captureTries bounds the attempts to read a repository that git is changing.
const captureTries = 3

// Capture returns the current state. If only files were edited since the last
// call it returns the same pointer, and has cost some stats and no run of git.
func (t *Tracker) Capture(ctx context.Context, in Input) (state *State, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if in.Commit != (tree.ID{}) {
		state, err = t.captureCommit(ctx, in)
	} else {
		for range captureTries {
			var steady bool
			if state, steady, err = t.capture(ctx, in); err != nil || steady {
				break
			}
		}
	}
	if err != nil {
		return nil, repositoryError(t.repo, err)
	}
	return state, nil
}

func repositoryError(repo *git.Repo, err error) error {
	return fmt.Errorf("cannot read the git repository of %s: %w (git fsck there shows whether it is damaged)", repo.Top, err)
}

// capture reports steady unless refs moved while they and the index were read.
func (t *Tracker) capture(ctx context.Context, in Input) (state *State, steady bool, err error) {
	config, err := t.repo.Config(ctx)
	if err != nil {
		return nil, false, err
	}
	next := State{Path: t.path, repo: t.repo, budget: in.Budget}
	seen := t.seen
	cached := t.state != nil && config == t.config && seen.Current() && t.tags.seen.Current() && t.abbrev.seen.Current()
	if cached {
		next.layout = t.state.layout
	} else {
		seen = git.Stamps{}
		t.seen = seen
		if next.layout, err = t.readLayout(ctx, config, &seen, tree.ID{}); err != nil {
			return nil, false, err
		}
	}
	if next.index, err = t.repo.ChosenIndex(in.IndexFile); err != nil {
		return nil, false, err
	}
	cleanChanged, err := t.clean.update(ctx, t.repo, config, next.index, in.Tree)
	if err != nil {
		return nil, false, err
	}
	if cached && !cleanChanged && next.index == t.state.index && in.Budget == t.state.budget {
		return t.state, true, nil
	}
	next.clean = t.clean.files
	t.state, t.config, t.seen = next.sealed(), config, seen
	return t.state, !seen.Moved(), nil
}

func (t *Tracker) captureCommit(ctx context.Context, in Input) (*State, error) {
	config, err := t.repo.Config(ctx)
	if err != nil {
		return nil, err
	}
	state := State{Path: t.path, repo: t.repo, budget: in.Budget}
	// Another tracker, so that this one's stamps still describe its own state.
	if state.layout, err = NewTracker(t.repo, t.path).readLayout(ctx, config, &git.Stamps{}, in.Commit); err != nil {
		return nil, err
	}
	if state.index, err = t.repo.IndexOf(ctx, in.Commit); err != nil {
		return nil, err
	}
	return state.sealed(), nil
}

// sealed fills in what follows from the other fields.
func (s State) sealed() *State {
	s.Head = s.head
	sum := sha256.New()
	fmt.Fprintln(sum, s.Path, s.repo.Format, s.budget, len(s.files), len(s.refs))
	sum.Write(s.index.Digest[:])
	for _, file := range s.files {
		fmt.Fprintf(sum, "%q %d %s", file.Name, len(file.Content), file.Content)
	}
	add := func(name string, id tree.ID) {
		_, _ = io.WriteString(sum, name+"\x00")
		sum.Write(id[:])
	}
	for _, ref := range s.refs {
		add(ref.Name, ref.ID)
	}
	for _, path := range slices.Sorted(maps.Keys(s.clean)) {
		add(path, s.clean[path].disk)
	}
	s.digest = wire.GitDigest(sum.Sum(nil))
	return &s
}
