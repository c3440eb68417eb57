//go:build unix

package workspace

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/testrig"
)

// meddle makes one random change below dir. A job's changes are wilder than a user's.
func meddle(t *rapid.T, dir, outside string, job bool) {
	path := dir
	for i, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "é \n\xff"}), 1, 3).Draw(t, "path") {
		if info, err := os.Lstat(path); i > 0 && (err != nil || !info.IsDir()) {
			testrig.Check(t, testrig.RemoveAll(path))
			testrig.Check(t, os.Mkdir(path, 0o755))
		}
		_ = os.Chmod(path, 0o755)
		path = filepath.Join(path, name)
	}
	kinds := []string{"file", "file", "exec", "link", "remove"}
	if job {
		kinds = append(kinds, "outside", "pipe", "empty", "chmod", "git", "append", "hardlink")
	}
	kind := rapid.SampledFrom(kinds).Draw(t, "kind")
	content := []byte(rapid.SampledFrom([]string{"", "one", "two"}).Draw(t, "content"))
	info, err := os.Lstat(path)
	switch regular := err == nil && info.Mode().IsRegular(); {
	case kind == "chmod" && (regular || err == nil && info.IsDir()):
		testrig.Check(t, os.Chmod(path, rapid.SampledFrom([]fs.FileMode{0, 0o444, 0o777}).Draw(t, "mode")))
		return
	case kind == "append" && regular:
		_ = os.WriteFile(path, append(content, '+'), 0)
		return
	case kind == "hardlink" && regular:
		_ = os.Link(path, filepath.Join(dir, "second name"))
		return
	}
	testrig.Check(t, testrig.RemoveAll(path))
	switch kind {
	case "file":
		err = os.WriteFile(path, content, 0o644)
	case "exec":
		err = os.WriteFile(path, content, 0o755)
	case "link":
		err = os.Symlink("b", path)
	case "outside":
		err = os.Symlink(outside, path)
	case "pipe":
		err = syscall.Mkfifo(path, 0o644)
	case "empty":
		err = os.MkdirAll(filepath.Join(path, "empty"), 0o755)
	case "git":
		err = os.MkdirAll(filepath.Join(path, ".git", "objects"), 0o755)
	default:
		err = nil
	}
	testrig.Check(t, err)
}

func TestWorkspaceEqualsTheSnapshotWhateverJobsDid(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "/out\n"})
	outside := testrig.TempDir(t)
	testrig.WriteFiles(t, outside, testrig.Files{"a": "not the runner's", "b/a": "nor this"})
	untouched := readTree(t, outside)
	p.run(func(w *Workspace) { testrig.WriteFiles(t, w.Dir(), testrig.Files{"out/built": "kept"}) })

	rapid.Check(t, func(t *rapid.T) {
		p.t = t
		p.Remove("a", "b", "é \n\xff")
		for range 2 {
			for range rapid.IntRange(0, 4).Draw(t, "edits") {
				meddle(t, p.Dir, outside, false)
			}
			switch rapid.IntRange(0, 15).Draw(t, "restart") {
			case 14:
				p.restartRunner()
			case 15:
				p.restartClient()
			}
			dir := p.sync("out/built")
			testrig.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !entry.IsDir() {
					return err
				}
				if path == filepath.Join(dir, ".git") {
					return filepath.SkipDir
				}
				inside, _ := os.ReadDir(path)
				if info, _ := entry.Info(); len(inside) == 0 || info.Mode().Perm() != 0o755 {
					t.Fatalf("%q has mode %v and %d entries", path, info.Mode(), len(inside))
				}
				return nil
			}))
			for range rapid.IntRange(0, 5).Draw(t, "writes") {
				meddle(t, dir, outside, true)
			}
		}
		if now := readTree(t, outside); fmt.Sprint(now) != fmt.Sprint(untouched) {
			t.Fatalf("files outside the workspace became %q", now)
		}
	})
	p.t = t
}

func TestOnlyChangedFilesGetANewTime(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "*.o\n", "same.c": "same", "edited.c": "0"})
	modified := func(path ...string) time.Time {
		info, err := os.Stat(filepath.Join(path...))
		testrig.Check(t, err)
		return info.ModTime()
	}
	same := modified(p.sync(), "same.c")
	for i := range 20 {
		p.Write(testrig.Files{"edited.c": fmt.Sprint(i + 1)})
		p.run(func(w *Workspace) {
			if i > 0 && !modified(w.Dir(), "edited.c").After(modified(w.Dir(), "edited.o")) {
				t.Fatal("an edited source is no newer than what was built before the edit")
			}
			if !modified(w.Dir(), "same.c").Equal(same) {
				t.Fatal("an unchanged file has a new time")
			}
			testrig.WriteFiles(t, w.Dir(), testrig.Files{"edited.o": "built"})
		})
		if i == 10 {
			p.restartRunner()
		}
	}

	// The runner's clock was an hour ahead during the last job.
	ahead := time.Now().Add(time.Hour)
	p.store.slots[p.key()].used = ahead
	p.Write(testrig.Files{"edited.c": "last"})
	if !modified(p.sync("edited.o"), "edited.c").After(ahead) {
		t.Error("an edit is older than the last job")
	}
}

func TestIgnoreRulesAreTheSnapshots(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "out/\n.env\n"})
	p.run(func(w *Workspace) {
		testrig.WriteFiles(t, w.Dir(), testrig.Files{".gitignore": "junk\n", "junk": "hidden by the job", "out/built": "kept"})
	})
	p.sync("out/built")

	for _, between := range []func(){func() {}, p.restartRunner} {
		p.Write(testrig.Files{".env": "secret"})
		p.spec.Include = []string{".env"}
		p.sync("out/built")
		p.Remove(".env")
		p.spec.Include = nil
		between()
		p.sync("out/built")
	}

	p.Write(testrig.Files{".gitignore": ""})
	p.sync()
}

func TestInterruptedApplyHeals(t *testing.T) {
	t.Parallel()
	files := manyFiles(300)
	files[".gitignore"] = ".env\n"
	p := newPair(t, files)
	p.Write(testrig.Files{".env": "secret"})
	p.spec.Include = []string{".env"}
	pinned, err := p.upload()
	testrig.Check(t, err)
	ended, end := context.WithCancel(context.Background())
	end()
	if w, err := p.store.Acquire(ended, p.key(), pinned, AcquireOptions{}); err == nil {
		w.Release()
	}
	pinned.Release()
	dir := filepath.Join(p.store.slots[p.key()].dir, mainMirror)
	testrig.WriteFiles(t, dir, testrig.Files{".env": "sec", "pkg0/sub0/file0": "torn"})

	p.restartRunner()
	p.Remove(".env")
	p.spec.Include = nil
	p.sync()

	// Hashes may be saved beside the mirror at any time, so that directory goes in one step.
	testrig.Check(t, os.RemoveAll(dir))
	testrig.Check(t, os.Rename(filepath.Dir(dir), filepath.Join(p.root, "gone")))
	p.sync()
}

func TestCwdExistsAndSiblingsComeAndGo(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{"a": "a"})
	lib := testrig.NewCheckoutAt(t, filepath.Join(filepath.Dir(p.Dir), "lib"), testrig.Files{"lib.go": "clean"})
	lib.Write(testrig.Files{"lib.go": "dirty"})
	p.spec.Siblings, p.options.Cwd = []string{lib.Dir}, p.Path("empty/deep")
	var sibling string
	for range 2 {
		p.run(func(w *Workspace) {
			for _, m := range w.Mounts() {
				if m.Target == lib.Dir && !m.Writable {
					sibling = m.Source
				}
			}
			if !exists(w.Dir(), "empty/deep") || testrig.ReadFile(t, sibling, "lib.go") != "dirty" {
				t.Fatalf("the job lacks its directory or its sibling: %v", w.Mounts())
			}
		})
	}
	p.spec.Siblings, p.options.Cwd = nil, ""
	if dir := p.sync(); exists(dir, "empty") || exists(sibling) {
		t.Error("the last job's directory or sibling is still there")
	}
}

func TestFinishReportsWhatTheJobDid(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "*.log\ntarget/\n", "edited": "old", "deleted": "old", "touched": "same"})
	job := testrig.Files{"edited": "new", "touched": "same", "a.log": "x", "target/debug/app": "x"}
	for i := range 101 {
		job[fmt.Sprintf("gen/%03d", i)] = "x"
	}
	var hash string
	p.run(func(w *Workspace) {
		hash = p.TreeHash()
		testrig.WriteFiles(t, w.Dir(), job)
		testrig.Check(t, os.Remove(filepath.Join(w.Dir(), "deleted")))
		r, err := w.Finish(testrig.TempDir(t), []string{"target/*/app", "absent"})
		testrig.Check(t, err)
		if len(r.Changes) != 103 || !slices.Equal(r.Changes[:3], []string{"deleted", "edited", "gen/000"}) {
			t.Errorf("changes: %q", r.Changes)
		}
		if len(r.Untracked.Paths) != 100 || !r.Untracked.Truncated || r.Untracked.Paths[0] != "gen/000" {
			t.Errorf("untracked: %+v", r.Untracked)
		}
		if r.Ignored.Count != 1 || !slices.Equal(r.Ignored.SamplePaths, []string{"a.log"}) {
			t.Errorf("ignored writes: %+v", r.Ignored)
		}
		if r.Kept.Returned != 1 || r.Kept.Others != 102 || len(r.Kept.Notes) != 1 {
			t.Errorf("kept: %+v", r.Kept)
		}
	})

	p.restartRunner()
	w, err := p.store.Resume(p.key(), hash)
	testrig.Check(t, err)
	r, err := w.Finish(testrig.TempDir(t), nil)
	w.Release()
	if err != nil || len(r.Changes) != 103 {
		t.Errorf("an adopted job changed %d files, error %v", len(r.Changes), err)
	}

	p.run(func(w *Workspace) {
		jobDir := testrig.TempDir(t)
		r, err := w.Finish(jobDir, nil)
		if err != nil || r.Changes == nil || len(r.Changes) > 0 || r.Ignored.Count > 0 || diskUse(t, jobDir) > 0 {
			t.Errorf("a job that did nothing has the report %+v, error %v", r, err)
		}
	})
}

func TestNewWorkspaceTakesTheFilesThatWereWrittenAhead(t *testing.T) {
	t.Parallel()
	files := testrig.Files{".gitignore": ".env\n"}
	for i := range minStockFiles {
		files[fmt.Sprintf("d%d/f%d", i%10, i)] = fmt.Sprint(i % 20)
	}
	p := newPair(t, files)
	second := p.Worktree("second")
	p.Write(testrig.Files{".env": "the first worktree's", "d0/f0": "dirty", "untracked": "x"})
	p.spec.Include = []string{".env"}
	p.sync()
	testrig.Eventually(t, "a stock is written", func() bool {
		p.store.stockroom.mu.Lock()
		defer p.store.stockroom.mu.Unlock()
		return len(p.store.stockroom.wanted) == 0
	})
	ahead, _ := filepath.Glob(filepath.Join(p.root, stockDir, "*", "d1", "f1"))
	if len(ahead) != 1 {
		t.Fatalf("stocks: %q", ahead)
	}
	before, err := os.Stat(ahead[0])
	testrig.Check(t, err)

	first := p.key()
	p.Checkout, p.spec.Include = second, nil
	if after, _ := os.Stat(filepath.Join(p.sync(), "d1", "f1")); !os.SameFile(before, after) {
		t.Error("the file was written again")
	}
	for _, key := range []Key{first, p.key()} {
		_, err := p.store.Drop(key)
		testrig.Check(t, err)
	}
	if left := diskUse(t, filepath.Join(p.root, stockDir)) + diskUse(t, filepath.Join(p.root, contentDir)); left > 0 {
		t.Errorf("%d bytes are left", left)
	}
}

func TestEditDoesNotReachAnotherNameOfTheFile(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "copy\n", "source": "old"})
	dir := p.sync()
	testrig.Check(t, os.Link(filepath.Join(dir, "source"), filepath.Join(dir, "copy")))
	p.Write(testrig.Files{"source": "new"})
	if got := testrig.ReadFile(t, p.sync("copy"), "copy"); got != "old" {
		t.Errorf("the job's hard link holds %q", got)
	}
}

func TestWriteThroughALinkInAnUnwatchedDirectoryIsPutBack(t *testing.T) {
	t.Parallel()
	p := newPair(t, testrig.Files{".gitignore": "target/\n", "source": "old"})
	p.run(func(w *Workspace) {
		dir := w.Dir()
		testrig.WriteFiles(t, dir, testrig.Files{"target/": ""})
		testrig.Check(t, os.Link(filepath.Join(dir, "source"), filepath.Join(dir, "target/copy")))
		testrig.Check(t, os.WriteFile(filepath.Join(dir, "target/copy"), []byte("scribbled"), 0o644))
	})
	if got := testrig.ReadFile(t, p.sync("target/copy"), "source"); got != "old" {
		t.Errorf("the next job sees %q", got)
	}
}
