package snapshot

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// Explanation says what a run would see, and what would stay home.
type Explanation struct {
	// Roots is the workspace, then its siblings.
	Roots []RootExplanation `json:"roots"`
	Notes []string          `json:"notes"`
}

// RootExplanation describes one checkout. Paths in its lists start at Path, and
// a directory's ends in a slash.
type RootExplanation struct {
	Path     string `json:"path"`
	TreeHash string `json:"tree_hash"`
	// Files and Bytes cover the whole snapshot. A runner is sent only what it lacks.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// Untracked is the files that go though git does not track them.
	Untracked      []SizedFile `json:"untracked"`
	UntrackedBytes int64       `json:"untracked_bytes"`
	Submodules     []string    `json:"submodules"`
	LeftOut        []LeftOut   `json:"left_out"`
}

// SizedFile is a file and its length.
type SizedFile struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

// LeftOut is a file or whole directory that stays home.
type LeftOut struct {
	Path string `json:"path"`
	// Reason is "ignored", "nested_repository", "special_file", "reserved_name"
	// or "empty_directory".
	Reason string `json:"reason"`
	// Detail says the same for people, with the rule that decided.
	Detail string `json:"detail"`
}

// Explain captures as for a run, and describes the result. No list in it is nil.
func (s *Set) Explain(ctx context.Context, spec Spec) (*Explanation, error) {
	spec.Commit = ""
	snapshot, err := s.capture(ctx, spec, nil)
	if err != nil {
		return nil, err
	}
	explanation := &Explanation{Notes: append([]string{}, snapshot.Notes...)}
	for _, root := range snapshot.Roots {
		ignored, err := root.checkout.tracker.Ignored(ctx)
		if err != nil {
			return nil, err
		}
		explanation.Roots = append(explanation.Roots, root.explain(ignored))
	}
	return explanation, nil
}

func (r *Root) explain(ignored []tree.Ignored) RootExplanation {
	e := RootExplanation{
		Path: r.Path, TreeHash: r.Format.Hex(r.Tree.ID), Files: r.Tree.Count, Bytes: r.Tree.Bytes,
		Untracked: []SizedFile{}, Submodules: []string{}, LeftOut: []LeftOut{},
	}
	for file := range r.Tree.Files() {
		if !r.rules.Tracked(file.Path, false) {
			e.Untracked, e.UntrackedBytes = append(e.Untracked, SizedFile{file.Path, file.Size}), e.UntrackedBytes+file.Size
		}
	}
	for _, state := range r.Repos[1:] {
		e.Submodules = append(e.Submodules, state.Path+"/")
	}
	for _, i := range ignored {
		e.LeftOut = append(e.LeftOut, explainIgnored(i))
	}
	for _, odd := range r.view.Odd {
		if left := r.explainOdd(odd); left.Reason != "" {
			e.LeftOut = append(e.LeftOut, left)
		}
	}
	slices.SortFunc(e.LeftOut, func(a, b LeftOut) int { return strings.Compare(a.Path, b.Path) })
	return e
}

func explainIgnored(i tree.Ignored) LeftOut {
	if i.IsDir {
		i.Path += "/"
	}
	source := i.Verdict.Source
	if !i.Verdict.Ignored {
		return LeftOut{i.Path, "nested_repository", "in an untracked repository"}
	}
	file := tree.Join(source.Dir, ".gitignore")
	if source.Repository {
		file = tree.Join(source.Dir, ".git/info/exclude") + " or the global ignore file"
	}
	return LeftOut{i.Path, "ignored", fmt.Sprintf("ignored by %q in %s", i.Verdict.Line, file)}
}

// explainOdd gives the zero value for what goes after all.
func (r *Root) explainOdd(odd tree.Odd) LeftOut {
	_, partlyIncluded := r.Tree.Lookup(odd.Path)
	switch {
	case odd.Kind == tree.Nested && !partlyIncluded:
		return LeftOut{odd.Path + "/", "nested_repository", "an untracked repository of its own"}
	case odd.Kind == tree.Special:
		return LeftOut{odd.Path, "special_file", "a socket, pipe or device"}
	case odd.Kind == tree.DotGit:
		return LeftOut{odd.Path, "reserved_name", "a name that git cannot track"}
	case odd.Kind == tree.EmptyDir && !slices.ContainsFunc(r.EmptyDirs, func(dir string) bool { return strings.HasPrefix(dir+"/", odd.Path+"/") }):
		return LeftOut{odd.Path + "/", "empty_directory", "an empty directory"}
	}
	return LeftOut{}
}

// Diagnose captures as for a run, and says whether that works and how changes are found.
func (s *Set) Diagnose(ctx context.Context, spec Spec) []wire.Check {
	snapshot, err := s.capture(ctx, spec, nil)
	var coverage tree.Coverage
	if err == nil {
		coverage, err = snapshot.Roots[0].checkout.tracker.Coverage(ctx)
	}
	if err != nil {
		return []wire.Check{{Name: "snapshot", Verdict: wire.Failed, Detail: err.Error()}}
	}
	root := snapshot.Roots[0]
	watcher := wire.Check{Name: "file watcher", Verdict: wire.OK}
	switch {
	case !root.checkout.watch:
		watcher.Detail = "watch_files is off, so each run scans the checkout"
	case runtime.GOOS != "linux":
		watcher.Detail = "this system has none, so each run scans the checkout"
	case coverage.Unwatched > 0:
		watcher.Verdict = wire.Warning
		watcher.Detail = fmt.Sprintf("inotify has no room for %d directories, so each run scans them", coverage.Unwatched)
		watcher.Remedy = "sudo sysctl fs.inotify.max_user_watches=1048576 fs.inotify.max_user_instances=1024 && ck-motor service stop"
	case coverage.Remote > 0:
		watcher.Verdict = wire.Warning
		watcher.Detail = fmt.Sprintf("%d directories are not on a local Unix file system, so each run scans them; a checkout on a local disk is quicker", coverage.Remote)
	default:
		watcher.Detail = fmt.Sprintf("watching %d directories", coverage.Watched)
	}
	return []wire.Check{{Name: "snapshot", Verdict: wire.OK, Detail: fmt.Sprintf("%s has %d files", root.Path, root.Tree.Count)}, watcher}
}
