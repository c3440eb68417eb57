package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// fate is what has been settled about an object.
type fate uint8

const (
	unseen fate = iota
	held        // the runner has it
	met         // it is about to be chosen, or comes from the snapshot, or is missing
	chosen      // it travels
)

// selection chooses the objects of one update. It descends only where a tree
// differs both from the snapshot and from the trees that the runner has at the
// same path, so its work follows the change and not the checkout.
type selection struct {
	state   *State
	objects *git.Objects
	// dir is the snapshot of the repository's files.
	dir  *tree.Dir
	gain *wire.GitGain
	// guessed says that the runner has not told what it holds.
	guessed bool

	seen map[tree.ID]fate
	// bases are trees of the runner's, by path, whose entries are not in seen yet.
	bases map[string][]tree.ID
	// covered are directories of the snapshot, taken whole, whose entries are not in seen yet.
	covered []*tree.Dir

	reuse  []string
	chosen []git.Named
	// chosenBytes totals the content of chosen blobs.
	chosenBytes int64
	// spent is the part of the budget that is used. owed tells how much of it
	// comes back if a given object is chosen, because deltas of it then stay deltas.
	spent int64
	owed  map[tree.ID]int64
}

// node is an object that a walk has come to.
type node struct {
	git.Named
	// dir is the snapshot's directory at the same path, if any.
	dir *tree.Dir
	// rank is the place of the newest commit found to have the object.
	rank int
}

func (s *selection) take(object git.Named) {
	if s.seen[object.ID] != chosen {
		s.seen[object.ID] = chosen
		s.chosen = append(s.chosen, object)
	}
}

func (s *selection) missing(object git.Named) error {
	return fmt.Errorf("the object %s for %q is missing", s.state.repo.Format.Hex(object.ID), "./"+object.Path)
}

// reused reports whether n is the snapshot's entry, and if so has the runner take it from there.
func (s *selection) reused(n node, entry tree.Entry) bool {
	if entry.ID != n.ID {
		return false
	}
	if s.seen[n.ID] == unseen {
		s.seen[n.ID] = met
		s.reuse = append(s.reuse, n.Path)
		if entry.Dir != nil {
			s.covered = append(s.covered, entry.Dir)
		}
	}
	return true
}

func (s *selection) addBases(trees []tree.ID) {
	for _, id := range trees {
		s.seen[id] = max(s.seen[id], held)
		s.bases[""] = append(s.bases[""], id)
	}
}

// openBases marks as held what the base trees at the nodes' paths contain.
func (s *selection) openBases(ctx context.Context, nodes []node) error {
	var trees []git.Named
	for _, n := range nodes {
		for id := range setOf(s.bases[n.Path]) {
			trees = append(trees, git.Named{ID: id, Path: n.Path})
		}
		delete(s.bases, n.Path)
	}
	return s.readTrees(ctx, idsOf(trees), func(i int, entries []tree.Entry, _ bool) error {
		for _, e := range entries {
			if e.Mode == tree.Gitlink {
				continue
			}
			s.seen[e.ID] = max(s.seen[e.ID], held)
			if e.Mode == tree.Directory {
				path := tree.Join(trees[i].Path, e.Name)
				s.bases[path] = append(s.bases[path], e.ID)
			}
		}
		return nil
	})
}

func (s *selection) readTrees(ctx context.Context, ids []tree.ID, each func(i int, entries []tree.Entry, found bool) error) error {
	return s.objects.Read(ctx, ids, func(i int, kind string, content []byte) error {
		if kind != "tree" {
			return each(i, nil, false)
		}
		entries, err := tree.DecodeObject(s.state.repo.Format, content)
		if err != nil {
			return fmt.Errorf("tree %s: %w", s.state.repo.Format.Hex(ids[i]), err)
		}
		return each(i, entries, true)
	})
}

// walk returns the trees and blobs, at and below roots, that the runner has no
// other way to get. It reads a level at a time, which keeps git's pipe full.
func (s *selection) walk(ctx context.Context, roots []node) (trees, blobs []node, err error) {
	var next []node
	meet := func(list *[]node, n node, own tree.Entry) {
		if s.seen[n.ID] == unseen && !s.reused(n, own) {
			s.seen[n.ID] = met
			*list = append(*list, n)
		}
	}
	for _, root := range roots {
		var own tree.Entry
		if root.dir != nil {
			own = root.dir.Entry("")
		}
		meet(&next, root, own)
	}
	for len(next) > 0 && err == nil {
		level := next
		next = nil
		if err := s.openBases(ctx, level); err != nil {
			return nil, nil, err
		}
		err = s.readTrees(ctx, nodeIDs(level), func(i int, entries []tree.Entry, found bool) error {
			parent := level[i]
			if !found {
				return s.absent(parent)
			}
			trees = append(trees, parent)
			for _, e := range entries {
				if e.Mode == tree.Gitlink || s.seen[e.ID] != unseen {
					continue
				}
				own, _ := parent.dir.Child(e.Name)
				child := node{git.Named{ID: e.ID, Path: tree.Join(parent.Path, e.Name)}, own.Dir, parent.rank}
				if e.Mode == tree.Directory {
					meet(&next, child, own)
				} else {
					meet(&blobs, child, own)
				}
			}
			return nil
		})
	}
	return trees, blobs, err
}

func nodeIDs(nodes []node) []tree.ID {
	ids := make([]tree.ID, len(nodes))
	for i, n := range nodes {
		ids[i] = n.ID
	}
	return ids
}

// absent judges an object that the caller lacks, which only a partial clone may.
func (s *selection) absent(n node) error {
	if s.state.promisor {
		return nil
	}
	return s.missing(n.Named)
}

// require chooses trees with all that is below them, and blobs, whatever the budget.
func (s *selection) require(ctx context.Context, roots, loose []node) error {
	trees, blobs, err := s.walk(ctx, roots)
	if err != nil {
		return err
	}
	for _, n := range trees {
		s.take(n.Named)
	}
	blobs = append(blobs, slices.DeleteFunc(loose, func(n node) bool { return s.seen[n.ID] != unseen })...)
	return s.sized(ctx, blobs, func(git.Named, git.Size) bool { return true })
}

// sized chooses nodes in order for as long as admit agrees.
func (s *selection) sized(ctx context.Context, nodes []node, admit func(git.Named, git.Size) bool) error {
	sizes, err := s.objects.Sizes(ctx, nodeIDs(nodes))
	if err != nil {
		return err
	}
	for i, n := range nodes {
		switch {
		case sizes[i].Kind == "":
			if err := s.absent(n); err != nil {
				return err
			}
		case !s.takeIf(admit, n.Named, sizes[i]):
			return nil
		}
	}
	return nil
}

// maxWalked is the most commits whose trees are walked here. For more, git's own walk is quicker, although it
// starts with work in proportion to the checkout.
const maxWalked = 64

// chooseOlder chooses what is below the trees of a span's commits, which are newest first, until the budget is spent.
func (s *selection) chooseOlder(ctx context.Context, span git.Span, roots []tree.ID) error {
	var group []node
	for i, id := range roots {
		if s.seen[id] == unseen {
			group = append(group, node{git.Named{ID: id}, s.dir, i})
		}
	}
	if len(group) == 0 {
		return nil
	}
	if s.markCovered(); len(group) > maxWalked {
		return s.objects.Walk(ctx, span, func(object git.Named, size git.Size) bool {
			return s.seen[object.ID] != unseen || s.takeIf(s.charge, object, size)
		})
	}
	trees, blobs, err := s.walk(ctx, group)
	if err != nil {
		return err
	}
	found := append(trees, blobs...)
	slices.SortStableFunc(found, func(a, b node) int { return cmp.Compare(a.rank, b.rank) })
	return s.sized(ctx, found, s.charge)
}

// takeIf chooses an object if admit agrees, and reports whether it did.
func (s *selection) takeIf(admit func(git.Named, git.Size) bool, object git.Named, size git.Size) bool {
	if !admit(object, size) {
		return false
	}
	object.Blob = size.Kind == "blob"
	s.take(object)
	s.chosenBytes += size.Content
	return true
}

func (s *selection) markCovered() {
	for len(s.covered) > 0 {
		last := len(s.covered) - 1
		dir := s.covered[last]
		s.covered = s.covered[:last]
		for _, e := range dir.Entries {
			s.seen[e.ID] = max(s.seen[e.ID], met)
			if e.Dir != nil {
				s.covered = append(s.covered, e.Dir)
			}
		}
	}
}

// charge takes an object's cost from the budget, or records that it does not
// fit. An object costs what it takes on the caller's disk, but a delta whose
// base is neither chosen nor the snapshot's file has to travel whole.
func (s *selection) charge(object git.Named, size git.Size) bool {
	cost := size.Stored
	orphan := size.Base != tree.ID{} && s.seen[size.Base] != chosen
	if orphan && size.Kind == "blob" {
		file, _ := s.dir.Lookup(object.Path)
		orphan = file.ID != size.Base
	}
	if orphan {
		cost = max(size.Content, cost)
	}
	total := s.spent + cost - s.owed[object.ID]
	if total > s.state.budget {
		s.gain.Partial = true
		s.gain.Short = cmp.Or(min(s.gain.Short, total), total)
		return false
	}
	s.spent = total
	if orphan {
		s.owed[size.Base] += cost - size.Stored
	}
	return true
}
