package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// staged picks the exceptions whose objects did not go with an earlier index.
func staged(exceptions []wire.GitEntry, earlier *git.Index) (entries []wire.GitEntry) {
	for _, e := range exceptions {
		if e.Mode == 0 || e.Mode == tree.Gitlink {
			continue
		}
		// The flags count because a partial clone gets a blob when the sparse checkout takes it in.
		i, ok := slices.BinarySearchFunc(earlier.Entries, git.Entry{Path: e.Path, Stage: e.Stage}, git.Entry.Compare)
		if !ok || earlier.Entries[i].ID != e.ID || uint8(earlier.Entries[i].Flags) != e.Flags {
			entries = append(entries, e)
		}
	}
	return entries
}

func setOf(ids []tree.ID) map[tree.ID]bool {
	set := make(map[tree.ID]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}

// outgrows reports whether the state has history to give that what is held left
// out: the clone was deepened, or the budget raised.
func (s *State) outgrows(held wire.GitHeld) bool {
	shallow := setOf(s.shallow)
	return held.Short != 0 && s.budget >= held.Short ||
		slices.ContainsFunc(held.Shallow, func(id tree.ID) bool { return !shallow[id] })
}

// errLongShot says that an update is too large to be sent on a guess, which must cost little if it is wrong.
var errLongShot = errors.New("too much history for a guess")

// supply completes an update with the objects that the state needs beyond those
// held, and returns them as a pack if they are many. It runs no git if there are none.
func (s *State) supply(ctx context.Context, update *wire.GitUpdate, dir *tree.Dir, held wire.GitHeld, staged []wire.GitEntry) (*packFiles, error) {
	gain := &update.Gain
	if gain.Afresh = s.outgrows(held); gain.Afresh {
		held = wire.GitHeld{}
	}
	// The gaps are repeated in case another upload starts afresh meanwhile.
	gain.Shallow, gain.Partial, gain.Short = slices.Clone(held.Shallow), held.Partial || s.promisor, held.Short
	known, tips := setOf(held.Named), setOf(held.Tips)
	var fresh []tree.ID
	for _, id := range s.tips {
		switch {
		case known[id]:
		case tips[id]:
			gain.Tips = append(gain.Tips, id)
		default:
			fresh = append(fresh, id)
		}
		known[id] = true
	}
	born := s.head != tree.ID{}
	if born {
		gain.Whole = []tree.ID{s.head}
	}
	headLacking := born && held.Partial && !slices.Contains(held.Whole, s.head)
	if len(fresh)+len(staged) == 0 && !headLacking {
		return nil, nil
	}

	objects := s.repo.Objects(s.shallow)
	defer objects.Close()
	sel := &selection{
		state: s, objects: objects, dir: dir, gain: gain, guessed: update.Assumes != nil,
		seen: map[tree.ID]fate{}, bases: map[string][]tree.ID{}, owed: map[tree.ID]int64{},
	}
	if len(held.Tips) == 0 && !sel.guessed && s.fitsWhole(ctx, dir) {
		return sel.packWhole(ctx, update, fresh, staged)
	}
	if err := sel.choose(ctx, fresh, held, headLacking, staged); err != nil {
		return nil, err
	}
	update.Reuse = sel.reuse
	return sel.load(ctx, update)
}

// choose goes from what the job cannot do without to what the budget may leave out.
func (s *selection) choose(ctx context.Context, fresh []tree.ID, held wire.GitHeld, headLacking bool, staged []wire.GitEntry) error {
	head, err := s.headTree(ctx)
	if err == nil {
		err = s.chooseTips(ctx, fresh)
	}
	if err != nil {
		return err
	}
	var commits, boundary []git.Commit
	span := git.Span{Tips: fresh, Known: held.Tips, Gaps: s.state.promisor}
	if len(fresh) > 0 {
		if commits, boundary, err = s.objects.Commits(ctx, span); err != nil {
			return err
		}
	}
	if s.guessed && len(commits) > maxInlineObjects {
		return errLongShot
	}
	s.chooseCommits(commits, boundary, held)
	// Where held commits may have gaps, only the whole ones can stand in for parts of HEAD.
	trusted := treesOf(boundary)
	if held.Partial {
		if trusted, err = s.treesAt(ctx, held.Whole); err != nil {
			return err
		}
	}
	s.addBases(trusted)
	if s.seen[s.state.head] == chosen || headLacking {
		if err := s.require(ctx, []node{{Named: git.Named{ID: head}, dir: s.dir}}, nil); err != nil {
			return err
		}
	}
	if err := s.chooseStaged(ctx, head, staged); err != nil {
		return err
	}
	if held.Partial {
		s.addBases(treesOf(boundary))
	}
	return s.chooseOlder(ctx, span, treesOf(commits))
}

func treesOf(commits []git.Commit) []tree.ID {
	trees := make([]tree.ID, len(commits))
	for i, commit := range commits {
		trees[i] = commit.Tree
	}
	return trees
}

// treesAt returns the trees of those commits that the repository has.
func (s *selection) treesAt(ctx context.Context, commits []tree.ID) (trees []tree.ID, err error) {
	ends, err := peel(ctx, s.state.repo.Format, s.objects, commits, nil)
	for _, end := range ends {
		if end.kind == "commit" {
			trees = append(trees, end.tree)
		}
	}
	return trees, err
}

// headTree is zero before the first commit.
func (s *selection) headTree(ctx context.Context) (tree.ID, error) {
	if s.state.head == (tree.ID{}) {
		return tree.ID{}, nil
	}
	trees, err := s.treesAt(ctx, []tree.ID{s.state.head})
	if err == nil && len(trees) == 0 {
		err = fmt.Errorf("HEAD is %s, and there is no such commit", s.state.repo.Format.Hex(s.state.head))
	}
	if err != nil {
		return tree.ID{}, err
	}
	return trees[0], nil
}

// chooseTips takes the tags among the tips, and the trees and blobs that a
// replace ref may name. A tip that the caller lacks is passed over.
func (s *selection) chooseTips(ctx context.Context, fresh []tree.ID) error {
	ends, err := peel(ctx, s.state.repo.Format, s.objects, fresh, func(tag tree.ID) { s.take(git.Named{ID: tag}) })
	if err != nil {
		return err
	}
	var trees, blobs []node
	for i, end := range ends {
		switch end.kind {
		case "":
			continue
		case "tree":
			trees = append(trees, node{Named: git.Named{ID: end.id}})
		case "blob":
			blobs = append(blobs, node{Named: git.Named{ID: end.id}})
		}
		if end.kind == "commit" && end.id == fresh[i] {
			s.gain.Tips = append(s.gain.Tips, end.id)
		} else {
			s.gain.Named = append(s.gain.Named, fresh[i])
		}
	}
	return s.require(ctx, trees, blobs)
}

func (s *selection) chooseCommits(commits, boundary []git.Commit, held wire.GitHeld) {
	shallow, old := setOf(s.state.shallow), setOf(held.Tips)
	for _, commit := range commits {
		s.take(git.Named{ID: commit.ID})
		if shallow[commit.ID] {
			s.gain.Shallow = append(s.gain.Shallow, commit.ID)
		}
	}
	for _, commit := range boundary {
		if old[commit.ID] {
			s.gain.Passed = append(s.gain.Passed, commit.ID)
		}
	}
}

// chooseStaged takes the objects of index entries, unless HEAD has them.
func (s *selection) chooseStaged(ctx context.Context, head tree.ID, staged []wire.GitEntry) error {
	if len(staged) == 0 {
		return nil
	}
	// A partial clone may have been without a blob when its commit was sent.
	if head != (tree.ID{}) && !s.state.promisor {
		s.addBases([]tree.ID{head})
		if err := s.openBasesAbove(ctx, staged); err != nil {
			return err
		}
	}
	var trees, blobs []node
	for _, e := range staged {
		if s.state.promisor && s.seen[e.ID] == held {
			delete(s.seen, e.ID)
		}
		n := node{Named: git.Named{ID: e.ID, Path: strings.TrimSuffix(e.Path, "/")}}
		if e.Mode == tree.Directory {
			trees = append(trees, n)
		} else if file, _ := s.dir.Lookup(e.Path); !s.reused(n, file) {
			blobs = append(blobs, n)
		}
	}
	return s.require(ctx, trees, blobs)
}

// openBasesAbove opens the base trees of every directory that leads to an entry.
func (s *selection) openBasesAbove(ctx context.Context, entries []wire.GitEntry) error {
	var levels [][]node
	listed := map[string]bool{}
	for _, e := range entries {
		for path := strings.TrimSuffix(e.Path, "/"); path != ""; {
			if path, _ = tree.Split(path); listed[path] {
				break
			}
			listed[path] = true
			depth := strings.Count(path, "/") + min(len(path), 1)
			for len(levels) <= depth {
				levels = append(levels, nil)
			}
			levels[depth] = append(levels[depth], node{Named: git.Named{Path: path}})
		}
	}
	for _, level := range levels {
		if err := s.openBases(ctx, level); err != nil {
			return err
		}
	}
	return nil
}
