package history

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/git"
	"github.com/cortexkit/ck-motor/internal/tree"
	"github.com/cortexkit/ck-motor/internal/wire"
)

// layoutReader chooses the refs and files that travel. It keeps the first error.
type layoutReader struct {
	repo   *git.Repo
	config *git.Config
	refs   *git.Refs
	seen   *git.Stamps
	out    layout
	err    error
}

// readLayout reads the repository as it is or, given a commit, as if that were checked out.
func (t *Tracker) readLayout(ctx context.Context, config *git.Config, seen *git.Stamps, commit tree.ID) (*layout, error) {
	refs, err := t.repo.Refs(ctx, config, seen)
	if err != nil {
		return nil, err
	}
	r := &layoutReader{repo: t.repo, config: config, refs: refs, seen: seen}
	head := git.Ref{Name: "HEAD", ID: commit}
	if !head.Exists() {
		r.addOperation()
		if head, err = refs.Get("HEAD"); err != nil {
			return nil, err
		}
		if head.Target == "" {
			r.addDetachment(head.ID)
		}
	}
	r.out.head = head.ID
	r.add(head)
	branch, _ := strings.CutPrefix(head.Target, "refs/heads/")
	r.add(r.get(upstream(config, branch)))
	r.addDefaultBranch()
	r.addInfo(commit == tree.ID{})
	rewrites := r.rewrites(r.copyFile("info/grafts", filepath.Join(t.repo.CommonDir, "info", "grafts")))
	if r.err != nil {
		return nil, r.err
	}

	tags, annotated, err := t.tags.reachable(ctx, t.repo, config, head.ID, r.out.shallow)
	if err != nil {
		return nil, err
	}
	digits, err := t.abbrev.digits(ctx, t.repo, config)
	if err != nil {
		return nil, err
	}
	r.addFile("config", jobConfig(config, branch, digits))
	if len(filterDrivers(config)) > 0 {
		r.addFile(wire.GitCleanFilter, cleanFilter)
	}
	out := &r.out
	out.promisor = isPromisor(config)
	out.tips = append(out.tips, annotated...)
	if err := r.addRewrites(ctx, rewrites); err != nil {
		return nil, err
	}
	out.refs, out.files = sorted(append(out.refs, tags...)), sorted(out.files)
	return out, nil
}

func sorted[T wire.GitRecord[T]](records []T) []T {
	slices.SortStableFunc(records, T.Compare)
	return slices.CompactFunc(records, func(a, b T) bool { return a.Compare(b) == 0 })
}

func (r *layoutReader) note(err error) {
	if r.err == nil && !git.Absent(err) {
		r.err = err
	}
}

// get treats a broken ref as absent, as git does.
func (r *layoutReader) get(name string) git.Ref {
	ref, err := r.refs.Get(name)
	if errors.Is(err, git.ErrBrokenRef) {
		return git.Ref{}
	}
	r.note(err)
	return ref
}

// add makes a ref travel with all that it reaches, and reports whether it exists.
func (r *layoutReader) add(ref git.Ref) bool {
	name := ref.Name
	if ref.Target != "" && (ref.Exists() || name == "HEAD") {
		r.addFile(name, "ref: "+ref.Target+"\n")
		name = ref.Target
	}
	if !ref.Exists() {
		return false
	}
	if strings.HasPrefix(name, "refs/") && !strings.HasPrefix(name, "refs/bisect/") {
		r.out.refs = append(r.out.refs, wire.GitRef{Name: name, ID: ref.ID})
	} else {
		r.addFile(name, r.repo.Format.Hex(ref.ID)+"\n")
	}
	r.out.tips = append(r.out.tips, ref.ID)
	return true
}

func (r *layoutReader) addAll(dir string) {
	refs, err := r.refs.List(dir)
	r.note(err)
	for _, ref := range refs {
		r.add(ref)
	}
}

func (r *layoutReader) addFile(name, content string) {
	r.out.files = append(r.out.files, wire.GitFile{Name: name, Content: content})
}

// copyFile makes the file at path travel under name, if it exists, and returns its content.
func (r *layoutReader) copyFile(name, path string) string {
	data, err := r.seen.ReadFile(path)
	if r.note(err); err == nil {
		r.addFile(name, string(data))
	}
	return string(data)
}

// idsIn returns the words of text that are object IDs.
func (r *layoutReader) idsIn(text string) (ids []tree.ID) {
	for word := range strings.FieldsSeq(text) {
		if id, err := r.repo.Format.Parse(word); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// addDefaultBranch adds origin's default branch and the local one of that name.
func (r *layoutReader) addDefaultBranch() {
	const origin = "refs/remotes/origin/"
	names := []string{"main", "master"}
	if head := r.get(origin + "HEAD"); r.add(head) && head.Target != "" {
		names = []string{strings.TrimPrefix(head.Target, origin)}
	}
	for _, name := range names {
		if r.add(r.get(origin + name)) {
			r.add(r.get("refs/heads/" + name))
			return
		}
	}
	for _, name := range append(names, r.config.Get("init.defaultbranch")) {
		if r.add(r.get("refs/heads/" + name)) {
			return
		}
	}
}

// upstream is the ref that git status compares branch with, or "".
func upstream(config *git.Config, branch string) string {
	remote, merge := config.Get("branch."+branch+".remote"), config.Get("branch."+branch+".merge")
	if remote == "." || merge == "" {
		return merge
	}
	for _, setting := range config.Settings {
		if setting.Key != "remote."+remote+".fetch" {
			continue
		}
		from, to, _ := strings.Cut(strings.TrimPrefix(setting.Value, "+"), ":")
		if from == merge {
			return to
		}
		before, after, wild := strings.Cut(from, "*")
		if rest, ok := strings.CutPrefix(merge, before); wild && ok && strings.HasSuffix(rest, after) {
			return strings.Replace(to, "*", strings.TrimSuffix(rest, after), 1)
		}
	}
	return ""
}

// addDetachment adds the one line of HEAD's log, and the ref, that git status
// needs to say "HEAD detached at v1.2". A ref that HEAD has left stays home: it
// may hold what the user has since rewritten.
func (r *layoutReader) addDetachment(head tree.ID) {
	id, name, ok := r.refs.LastCheckout()
	if !ok {
		return
	}
	hex := r.repo.Format.Hex(id)
	r.addFile("logs/HEAD", fmt.Sprintf("%s %s motor <motor> 1 +0000\tcheckout: moving from %s to %s\n", hex, hex, hex, name))
	for _, prefix := range []string{"refs/heads/", "refs/remotes/", "refs/"} {
		if ref := r.get(prefix + name); ref.ID == id && id == head {
			r.add(ref)
		}
	}
}

// addOperation adds what a merge, rebase, am, cherry-pick, revert or bisection in progress keeps.
func (r *layoutReader) addOperation() {
	entries, err := r.seen.ReadDir(r.repo.Dir)
	r.note(err)
	for _, entry := range entries {
		switch name := entry.Name(); name {
		case "MERGE_HEAD":
			r.out.tips = append(r.out.tips, r.idsIn(r.copyFile(name, filepath.Join(r.repo.Dir, name)))...)
		case "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", "BISECT_START", "BISECT_TERMS", "BISECT_NAMES":
			r.copyFile(name, filepath.Join(r.repo.Dir, name))
		case "BISECT_LOG":
			r.copyFile(name, filepath.Join(r.repo.Dir, name))
			r.addAll("refs/bisect")
		case "rebase-merge", "rebase-apply":
			// REBASE_HEAD outlasts its rebase, and then names a commit that the user has rewritten.
			r.add(r.get("REBASE_HEAD"))
			r.addSequence(name)
		case "sequencer":
			r.addSequence(name)
		}
	}
	for _, name := range []string{"CHERRY_PICK_HEAD", "REVERT_HEAD"} {
		r.add(r.get(name))
	}
}

func (r *layoutReader) addSequence(dir string) {
	entries, err := r.seen.ReadDir(filepath.Join(r.repo.Dir, dir))
	r.note(err)
	for _, entry := range entries {
		name := entry.Name()
		if !entry.Type().IsRegular() || name == "autostash" || strings.HasSuffix(name, ".lock") {
			continue
		}
		content := r.copyFile(dir+"/"+name, filepath.Join(r.repo.Dir, dir, name))
		switch name {
		case "onto", "orig-head", "head", "git-rebase-todo", "done":
			r.out.tips = append(r.out.tips, r.idsIn(content)...)
		}
	}
}

// addInfo adds the rules that are not in the tree, and where history is cut.
func (r *layoutReader) addInfo(sparse bool) {
	for _, name := range []string{"info/exclude", "info/attributes"} {
		r.copyFile(name, filepath.Join(r.repo.CommonDir, name))
	}
	r.copyFile(globalExcludes, r.config.ExcludesFile())
	r.copyFile(globalAttributes, r.config.AttributesFile())
	if sparse && r.config.Bool("core.sparsecheckout") {
		r.copyFile("info/sparse-checkout", filepath.Join(r.repo.Dir, "info", "sparse-checkout"))
	}
	r.out.shallow = r.idsIn(r.copyFile("shallow", filepath.Join(r.repo.CommonDir, "shallow")))
}
