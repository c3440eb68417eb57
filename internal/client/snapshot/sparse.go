package snapshot

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/tree/ignore"
)

// sparseRules are the .gitignore files that a sparse checkout may leave off the
// disk. Git still obeys them, from the index.
type sparseRules struct {
	// files is in the index's order.
	files []git.Entry
	// texts has those that were needed. One that a partial clone lacks is empty.
	texts map[tree.ID]string
}

func isSparseRules(e *git.Entry) bool {
	return e.Flags&git.SkipWorktree != 0 && e.Mode != tree.Link && filepath.Base(e.Path) == ".gitignore"
}

// sources gives the files that are absent from a directory that is there.
func (s *sparseRules) sources(ctx context.Context, r *repository) []ignore.Source {
	var sources []ignore.Source
	absent := "/" // one stat passes over all the files below an absent directory
	for _, e := range s.files {
		if strings.HasPrefix(e.Path, absent) {
			continue
		}
		missing := firstMissing(r.git.Top, e.Path)
		if missing != e.Path {
			absent = missing + "/"
			continue
		}
		text, known := s.texts[e.ID]
		if !known {
			out, _ := git.Output(ctx, r.git.Top, "cat-file", "blob", r.git.Format.Hex(e.ID))
			if text = string(out); ctx.Err() == nil {
				s.texts[e.ID] = text
			}
		}
		dir, _ := tree.Split(tree.Join(r.path, e.Path))
		sources = append(sources, ignore.Source{Dir: dir, Patterns: text})
	}
	return sources
}

// firstMissing is the shortest part of path that is not on disk, or "".
func firstMissing(top, path string) string {
	part := ""
	for name := range strings.SplitSeq(path, "/") {
		part = tree.Join(part, name)
		if _, err := os.Lstat(filepath.Join(top, part)); err != nil {
			return part
		}
	}
	return ""
}
