package history

import (
	"context"
	"slices"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// tagTracker knows which tags HEAD reaches. When HEAD moves it looks only at
// the commits between the old and the new.
type tagTracker struct {
	seen git.Stamps
	all  []git.Ref
	// commit is what each tag's ID comes to; zero if that is no commit.
	commit map[tree.ID]tree.ID
	// reached tells, for each such commit, whether head reaches it within shallow.
	reached map[tree.ID]bool
	head    tree.ID
	shallow []tree.ID
}

// reachable returns the tags that head reaches, and the IDs of those that are objects of their own.
func (t *tagTracker) reachable(ctx context.Context, repo *git.Repo, config *git.Config, head tree.ID, shallow []tree.ID) (tags []wire.GitRef, annotated []tree.ID, err error) {
	if err := t.update(ctx, repo, config, head, shallow); err != nil {
		*t = tagTracker{}
		return nil, nil, err
	}
	for _, tag := range t.all {
		if commit := t.commit[tag.ID]; t.reached[commit] {
			tags = append(tags, wire.GitRef{Name: tag.Name, ID: tag.ID})
			if commit != tag.ID {
				annotated = append(annotated, tag.ID)
			}
		}
	}
	return tags, annotated, nil
}

func (t *tagTracker) update(ctx context.Context, repo *git.Repo, config *git.Config, head tree.ID, shallow []tree.ID) error {
	if !t.seen.Current() {
		t.seen = git.Stamps{}
		refs, err := repo.Refs(ctx, config, &t.seen)
		if err != nil {
			return err
		}
		if t.all, err = refs.List("refs/tags"); err != nil {
			return err
		}
	}
	old := t.head
	if len(t.all) == 0 || head == (tree.ID{}) || !slices.Equal(shallow, t.shallow) {
		t.reached = nil
	}
	t.head, t.shallow = head, shallow
	if len(t.all) == 0 || head == (tree.ID{}) || head == old && len(t.undecided()) == 0 {
		return nil
	}
	objects := repo.Objects(shallow)
	defer objects.Close()
	if t.reached != nil && head != old {
		lost, gained, err := objects.Sides(ctx, old, head)
		if err != nil {
			t.reached = nil // the old HEAD may have been pruned
		}
		t.set(lost, false)
		t.set(gained, true)
	}
	return t.decide(ctx, repo.Format, objects)
}

func (t *tagTracker) set(commits []tree.ID, reached bool) {
	for _, id := range commits {
		if _, tagged := t.reached[id]; tagged {
			t.reached[id] = reached
		}
	}
}

// undecided lists the IDs of tags that it is not known whether head reaches.
func (t *tagTracker) undecided() (ids []tree.ID) {
	for _, tag := range t.all {
		commit, peeled := t.commit[tag.ID]
		if _, known := t.reached[commit]; !peeled || !known && commit != (tree.ID{}) {
			ids = append(ids, tag.ID)
		}
	}
	return ids
}

func (t *tagTracker) decide(ctx context.Context, f tree.Format, objects *git.Objects) error {
	if t.commit == nil {
		t.commit = map[tree.ID]tree.ID{}
	}
	if t.reached == nil {
		t.reached = map[tree.ID]bool{}
	}
	ids := t.undecided()
	ends, err := peel(ctx, f, objects, ids, nil)
	if err != nil {
		return err
	}
	var commits []tree.ID
	for i, end := range ends {
		t.commit[ids[i]] = tree.ID{}
		if end.kind == "commit" {
			t.commit[ids[i]], t.reached[end.id] = end.id, true
			commits = append(commits, end.id)
		}
	}
	if len(commits) == 0 {
		return nil
	}
	beyond, _, err := objects.Commits(ctx, git.Span{Tips: commits, Known: []tree.ID{t.head}})
	for _, commit := range beyond {
		t.set([]tree.ID{commit.ID}, false)
	}
	return err
}

// peeled is the object at the end of a chain of tags.
type peeled struct {
	id tree.ID
	// kind is "" if the object is missing.
	kind string
	// tree is set for a commit.
	tree tree.ID
}

// peel follows each ID to an object that is no tag, and tells passed, if it is
// not nil, of the tags on the way.
func peel(ctx context.Context, f tree.Format, objects *git.Objects, ids []tree.ID, passed func(tree.ID)) ([]peeled, error) {
	ends := make([]peeled, len(ids))
	var inner []tree.ID
	var outer []int
	err := objects.Read(ctx, ids, func(i int, kind string, content []byte) (err error) {
		ends[i] = peeled{id: ids[i], kind: kind}
		switch kind {
		case "commit":
			ends[i].tree, err = git.Referent(f, content)
		case "tag":
			var next tree.ID
			next, err = git.Referent(f, content)
			inner, outer = append(inner, next), append(outer, i)
			if passed != nil {
				passed(ids[i])
			}
		}
		return err
	})
	if err != nil || len(inner) == 0 {
		return ends, err
	}
	deeper, err := peel(ctx, f, objects, inner, passed)
	for i, end := range deeper {
		ends[outer[i]] = end
	}
	return ends, err
}
