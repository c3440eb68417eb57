package history

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// A rewrite is a replace ref or a graft. It may lead into a branch that stays home, so it travels only if the history
// that travels meets it.
type rewrite struct {
	// subject is the object that it rewrites.
	subject tree.ID
	// replacement is the replace ref; parents are the graft's.
	replacement git.Ref
	parents     []tree.ID
}

func (r *layoutReader) rewrites(grafts string) (all []rewrite) {
	refs, err := r.refs.List("refs/replace")
	r.note(err)
	for _, ref := range refs {
		if subject, err := r.repo.Format.Parse(path.Base(ref.Name)); err == nil {
			all = append(all, rewrite{subject: subject, replacement: ref})
		}
	}
	for line := range strings.Lines(grafts) {
		if ids := r.idsIn(line); len(ids) > 0 && !strings.HasPrefix(line, "#") {
			all = append(all, rewrite{subject: ids[0], parents: ids[1:]})
		}
	}
	return all
}

// addRewrites adds those that the tips meet, and then those that these lead to.
func (r *layoutReader) addRewrites(ctx context.Context, waiting []rewrite) error {
	objects := r.repo.Objects(r.out.shallow)
	defer objects.Close()
	for len(waiting) > 0 {
		// A replacement that travels anyway may be asked for by its old ID, as after git filter-repo.
		var ids []tree.ID
		for _, w := range waiting {
			ids = append(ids, w.subject, w.replacement.ID)
		}
		met, err := reached(ctx, objects, git.Span{Tips: r.out.tips, Gaps: r.out.promisor}, ids)
		if err != nil {
			return err
		}
		var rest []rewrite
		for _, w := range waiting {
			if !met[w.subject] && !met[w.replacement.ID] {
				rest = append(rest, w)
				continue
			}
			r.add(w.replacement)
			r.out.tips = append(r.out.tips, w.parents...)
		}
		if len(rest) == len(waiting) {
			break
		}
		waiting = rest
	}
	return nil
}

// reached returns those of the objects that the span's tips reach. Only one that is no commit costs a walk of trees.
func reached(ctx context.Context, objects *git.Objects, span git.Span, ids []tree.ID) (map[tree.ID]bool, error) {
	ids = slices.DeleteFunc(ids, func(id tree.ID) bool { return id == tree.ID{} })
	sizes, err := objects.Sizes(ctx, ids)
	if err != nil {
		return nil, err
	}
	var commits []tree.ID
	sought := map[tree.ID]bool{}
	for i, size := range sizes {
		if size.Kind == "commit" {
			commits = append(commits, ids[i])
		} else if size.Kind != "" {
			sought[ids[i]] = true
		}
	}
	met := setOf(commits)
	beyond, _, err := objects.Commits(ctx, git.Span{Tips: commits, Known: span.Tips})
	for _, commit := range beyond {
		delete(met, commit.ID)
	}
	if err != nil || len(sought) == 0 {
		return met, err
	}
	return met, objects.Walk(ctx, span, func(object git.Named, _ git.Size) bool {
		if sought[object.ID] {
			met[object.ID] = true
			delete(sought, object.ID)
		}
		return len(sought) > 0
	})
}
