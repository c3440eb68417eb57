//go:build unix

package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

// TestStatesOfACheckout captures before and after each change of state, so the
// second capture must notice it.
func TestStatesOfACheckout(t *testing.T) {
	conflict := func(c *testrig.Checkout) {
		c.Git("checkout", "-qb", "other")
		c.Write(testrig.Files{"a": "theirs", "b.o": "theirs"})
		c.Git("add", "-f", "b.o")
		c.Commit("theirs")
		c.Git("checkout", "-q", "main")
		c.Write(testrig.Files{"a": "ours", "b.o": "ours"})
		c.Git("add", "-f", "b.o")
		c.Commit("ours")
	}
	for name, change := range map[string]func(*testrig.Checkout){
		"detached":     func(c *testrig.Checkout) { c.Git("checkout", "-q", "--detach") },
		"orphan":       func(c *testrig.Checkout) { c.Git("checkout", "-q", "--orphan", "new") },
		"no index":     func(c *testrig.Checkout) { c.Remove(".git/index") },
		"index locked": func(c *testrig.Checkout) { c.Write(testrig.Files{".git/index.lock": "", "new": ""}) },
		"no files":     func(c *testrig.Checkout) { c.Remove("a", "d", ".gitignore") },
		"merge":        func(c *testrig.Checkout) { conflict(c); _ = c.GitCommand("merge", "other").Run() },
		"rebase":       func(c *testrig.Checkout) { conflict(c); _ = c.GitCommand("rebase", "other").Run() },
		"split index":  func(c *testrig.Checkout) { c.Git("update-index", "--split-index"); conflict(c) },
		"index v4":     func(c *testrig.Checkout) { c.Git("update-index", "--index-version=4"); conflict(c) },
		"intent to add": func(c *testrig.Checkout) {
			c.Write(testrig.Files{"out/deep/x.o": "", "out/y": ""})
			c.Git("add", "-fN", "out/deep/x.o")
		},
		"made anew with SHA-256": func(c *testrig.Checkout) {
			c.Remove(".")
			testrig.NewCheckoutAt(t, c.Dir, testrig.Files{"z": "#!"}, "--object-format=sha256")
		},
		"made anew with no commit": func(c *testrig.Checkout) { c.Remove(".git"); c.Git("init", "-q") },
		"separate git dir":         func(c *testrig.Checkout) { c.Git("init", "-q", "--separate-git-dir", c.Dir+".git") },
		"odd files": func(c *testrig.Checkout) {
			c.Write(testrig.Files{
				"é 漢\"\n\\": "", "-x": "#!", "link": testrig.Symlink("/nowhere"), "loop": testrig.Symlink("."), "empty/dir/": "",
				"d/.gitignore": testrig.Symlink("../a"), "d/1": "", "e/.gitignore/f": "", "half/.git/x": "", "half/f": "", "out": testrig.Symlink("d"),
			})
			testrig.Check(t, unix.Mkfifo(c.Path("pipe"), 0o600))
		},
		"ignorecase": func(c *testrig.Checkout) {
			c.Git("config", "core.ignorecase", "true")
			c.Write(testrig.Files{"X.O": "", "OUT/x": ""})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "*.o\nout/\n", "a": "1", "d/b": "2"}))
			f.expectGitsHash()
			change(f.Checkout)
			f.expectGitsHash()
		})
	}
}

func TestTrackedFilesGoThoughIgnored(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "dist/\n"}))
	f.Write(testrig.Files{"dist/a/keep.js": "1", "dist/a/built.js": "", "dist/a.js": "", "dist/b/built.js": ""})
	f.expect(".gitignore")
	f.Git("add", "-f", "dist/a/keep.js")
	f.expect(".gitignore dist/a/keep.js")
	f.Write(testrig.Files{"dist/a/keep.js": "2"})
	f.expectGitsHash()

	f.Git("config", "core.ignorecase", "true")
	testrig.Check(t, os.Rename(f.Path("dist/a"), f.Path("dist/A")))
	f.expect(".gitignore dist/A/keep.js")
	f.Git("rm", "-qf", "--cached", "dist/a/keep.js")
	f.expect(".gitignore")
}

func TestEverySourceOfIgnoreRules(t *testing.T) {
	home := testrig.TempDir(t)
	t.Setenv("XDG_CONFIG_HOME", home)
	t.Setenv("GIT_CONFIG_GLOBAL", home+"/gitconfig")
	main := testrig.NewCheckout(t, testrig.Files{})
	f := newFixture(t, main.Worktree("linked"))
	f.Write(testrig.Files{"a": "", "b": "", "c": "", "d/e": ""})
	f.expect("a b c d/e")
	testrig.WriteFiles(t, home, testrig.Files{"git/ignore": "a\nb"})
	f.expect("c d/e")
	main.Write(testrig.Files{".git/info/exclude": "\xef\xbb\xbf!b\nc"})
	f.expect("b d/e")
	testrig.WriteFiles(t, home, testrig.Files{"gitconfig": "[core]\nexcludesFile = " + home + "/other", "other": "e"})
	f.expect("a b")
	f.Write(testrig.Files{".gitignore": "!c\n!e"})
	f.expect(".gitignore a b c d/e")
	f.Write(testrig.Files{"d/.gitignore": "*"})
	if sources := f.expect(".gitignore a b c").Roots[0].Ignore; len(sources) != 2 || sources[1].Dir != "d" || sources[1].Patterns != "*" {
		t.Errorf("the runner is told %+v", sources)
	}
	f.Remove(".gitignore", "d/.gitignore")
	main.Remove(".git/info")
	f.expect("a b c")
}

func TestTheDiskDecidesWhateverGitIsTold(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitattributes": "* text eol=lf filter=up ident", "assumed": "", "skipped": "", "link": testrig.Symlink("x")}))
	for key, value := range map[string]string{"core.fileMode": "false", "core.symlinks": "false", "core.autocrlf": "true", "filter.up.clean": "tr a-z A-Z"} {
		f.Git("config", key, value)
	}
	f.Git("update-index", "--assume-unchanged", "assumed")
	f.Git("update-index", "--skip-worktree", "skipped")
	files := testrig.Files{"assumed": "#!a\r\n", "skipped": "b\r\n", "link": "x", "new": "$Id: 1 $"}
	f.Write(files)
	f.Git("add", "new")
	plain := testrig.NewCheckout(t, nil)
	plain.Write(files)
	f.Remove(".gitattributes")
	if root := f.capture().Roots[0]; root.Format.Hex(root.Tree.ID) != plain.TreeHash() {
		t.Error("a setting changed the snapshot")
	}
}

func TestSparseCheckouts(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "*.o", "top": "", "in/a": "", "out/b": "", "out/.gitignore": "secret"}))
	f.Git("sparse-checkout", "set", "--cone", "--sparse-index", "in")
	f.expect(".gitignore in/a top")
	f.Write(testrig.Files{"in/a.o": ""})
	f.Git("sparse-checkout", "set", "--no-cone", "--no-sparse-index", "/in/")
	f.expect("in/a") // git still obeys the .gitignore that it took off the disk
	f.Write(testrig.Files{"out/secret": "", "out/new": ""})
	f.expect("in/a out/new")
	f.Git("sparse-checkout", "disable")
	f.expect(".gitignore in/a out/.gitignore out/b out/new top")
}

func TestSubmodules(t *testing.T) {
	inner := testrig.NewCheckout(t, testrig.Files{"i": ""})
	lib := testrig.NewCheckout(t, testrig.Files{".gitignore": "*.tmp", "l": ""})
	lib.Git("submodule", "add", "-q", inner.Dir, "inner")
	lib.Commit("add inner")
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "*.o\nvendor/"}))
	f.Git("submodule", "add", "-f", lib.Dir, "vendor/lib")
	const libFiles = ".gitignore .gitmodules vendor/lib/.gitignore vendor/lib/.gitmodules "
	expect := func(paths, repos, empty string) {
		t.Helper()
		snapshot := f.expect(paths)
		var got []string
		for _, state := range snapshot.Roots[0].Repos[1:] {
			got = append(got, state.Path)
		}
		if dirs := snapshot.Roots[0].EmptyDirs; !slices.Equal(got, strings.Fields(repos)) || !slices.Equal(dirs, strings.Fields(empty)) || len(snapshot.Notes) > 0 {
			t.Fatalf("submodules %q, empty %q, notes %q", got, dirs, snapshot.Notes)
		}
	}
	expect(libFiles+"vendor/lib/l", "vendor/lib", "vendor/lib/inner")

	f.Git("submodule", "update", "-q", "--init", "--recursive")
	f.Write(testrig.Files{
		"vendor/x": "", "vendor/lib/a.o": "", "vendor/lib/a.tmp": "", "vendor/lib/b.tmp": "", "vendor/lib/inner/c.tmp": "", "vendor/lib/secret": "",
		".git/modules/vendor/lib/info/exclude": "secret",
	})
	f.Git("-C", "vendor/lib", "add", "-f", "b.tmp")
	expect(libFiles+"vendor/lib/a.o vendor/lib/b.tmp vendor/lib/inner/c.tmp vendor/lib/inner/i vendor/lib/l", "vendor/lib vendor/lib/inner", "")

	f.Git("-C", "vendor/lib", "config", "core.worktree", f.Path("vendor"))
	f.expectFailure(f.Path("vendor/lib"), "after a move; run git submodule update")
	f.Git("submodule", "update", "-q", "--init", "--recursive")
	f.capture()

	f.Git("submodule", "deinit", "-f", "vendor/lib")
	expect(".gitignore .gitmodules", "", "vendor/lib")
	f.Write(testrig.Files{"vendor/lib/.git": "gitdir: /nowhere"})
	f.expectFailure(f.Path("vendor/lib"), "move the directory away and run git submodule update")
	f.Write(testrig.Files{"vendor/lib": testrig.Symlink(lib.Dir)})
	expect(".gitignore .gitmodules", "", "")
}

func TestNestedRepositoryIsLeftOutAndNamedOnce(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "ignored/", "tracked/a": ""}))
	f.Write(testrig.Files{"clone/b": ""})
	f.expect(".gitignore clone/b tracked/a")
	for _, dir := range []string{"clone", "tracked", "ignored/clone"} {
		f.Git("init", "-q", dir)
	}
	f.spec.Include = []string{"clone"}
	if notes := f.capture().Notes; len(notes) > 0 {
		t.Errorf("though included: %q", notes)
	}
	f.spec.Include = nil
	f.Git("worktree", "add", "-q", "trees/one")
	notes := f.expect(".gitignore tracked/a").Notes
	if len(notes) != 2 || !strings.Contains(notes[0], f.Path("clone")) || !strings.Contains(notes[1], f.Path("trees/one")) {
		t.Errorf("notes: %q", notes)
	}
	if notes := f.capture().Notes; len(notes) > 0 {
		t.Errorf("again: %q", notes)
	}
	f.spec.Include = []string{"clone"}
	f.expect(".gitignore clone/b tracked/a")
	f.spec.Include = nil
	f.expect(".gitignore tracked/a")
	f.Remove("clone/.git")
	f.expect(".gitignore clone/b tracked/a")
}

func TestInclude(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "*.db\n.env\ndata/"}))
	f.Write(testrig.Files{"fixture.db": "", ".env": "", "d/x.db": "", "data/a/1": "", "data/a/2.db": "", "data/b/3": ""})
	for glob, want := range map[string]string{
		"fixture.db": "fixture.db", "*.db": "fixture.db", "**/*.db": "d/x.db data/a/2.db fixture.db", "data/a": "data/a/1 data/a/2.db",
		"data/": "data/a/1 data/a/2.db data/b/3", "data/*/3": "data/b/3", "{data/b,d}/*": "d/x.db data/b/3", "typo": "",
	} {
		f.spec.Include = []string{glob}
		if notes := f.expect(".gitignore " + want).Notes; (len(notes) == 1) != (want == "") {
			t.Errorf("%s: notes %q", glob, notes)
		}
		f.spec.Include = nil
		f.expect(".gitignore")
	}
	f.spec.Include = []string{"../x"}
	f.expectFailure("../x")
}

func TestSiblings(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"a": ""}))
	lib := testrig.NewCheckoutAt(t, f.Path("../lib"), testrig.Files{"d/l": "1"}, "--object-format=sha256")
	lib.Write(testrig.Files{"d/l": "dirty"})
	f.spec.Siblings = []string{"../lib", lib.Dir, f.Dir}
	roots := f.capture().Roots
	if len(roots) != 2 || roots[1].Path != lib.Dir || roots[1].Format.Hex(roots[1].Tree.ID) != lib.TreeHash() || read(t, roots[1], "d/l") != "dirty" {
		t.Fatalf("roots: %+v", roots)
	}
	for _, bad := range []string{lib.Path("d"), lib.Path("missing"), testrig.TempDir(t)} {
		f.spec.Siblings = []string{bad}
		f.expectFailure("sibling", bad)
	}
}

func TestUntrackedLimit(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"src/tracked": strings.Repeat("x", 5000)}))
	f.Write(testrig.Files{"src/core": "", "dumps/a": "", "dumps/deep/b": "", "third": "12", "fourth": "1"})
	for name, size := range map[string]int64{"src/core": 300 << 30, "dumps/a": 100 << 30, "dumps/deep/b": 100 << 30} {
		testrig.Check(t, os.Truncate(f.Path(name), size)) // far too much to hash
	}
	f.expectFailure("500 GiB", "2 GiB", fmt.Sprintf("%[1]s/src/core (300 GiB), %[1]s/dumps/ (200 GiB), %[1]s/third (2 B);", f.Dir), "max_untracked")
	f.Write(testrig.Files{".git/info/exclude": "core\ndumps"})
	f.settings.MaxUntracked = 3
	f.expect("fourth src/tracked third")

	lib := testrig.NewCheckout(t, nil)
	lib.Write(testrig.Files{"one more": "1"})
	f.spec.Siblings = []string{lib.Dir}
	f.expectFailure("4 B", lib.Path("one more"))
	f.Remove("fourth")
	f.expect("src/tracked third")
}

func TestFileLimit(t *testing.T) {
	entries := make([]tree.Entry, 1000)
	for i := range entries {
		entries[i] = tree.Entry{Name: fmt.Sprint(i), Mode: tree.File}
	}
	thousand := tree.NewDir(tree.SHA1, slices.Clone(entries))
	for i := range entries {
		entries[i] = thousand.Entry(entries[i].Name)
	}
	million := tree.NewDir(tree.SHA1, entries)
	root := &Root{checkout: &checkout{top: "/app"}, Tree: tree.NewDir(tree.SHA1, []tree.Entry{million.Entry("a"), million.Entry("b")})}
	testrig.Check(t, checkLimits([]*Root{root}, 0))
	err := checkLimits([]*Root{root, {checkout: &checkout{top: "/lib"}, Tree: thousand}}, 0)
	if err == nil || !strings.Contains(err.Error(), "2001000 files") || !strings.Contains(err.Error(), "/app/a (1000000), /app/b (1000000), /lib/0 (1);") {
		t.Errorf("got %v", err)
	}
}

func TestUnreadableFiles(t *testing.T) {
	if os.Geteuid() == 0 { // root can read anything
		testrig.Check(t, syscall.Seteuid(65534))
		t.Cleanup(func() { testrig.Check(t, syscall.Seteuid(0)) })
	}
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{".gitignore": "ignored", "tracked": ""}))
	f.Write(testrig.Files{"ignored/f": "", "dir/f": "", ".git/info/exclude": ""})
	testrig.Check(t, os.Chmod(f.Path("ignored"), 0))
	for name, remedy := range map[string]string{"tracked": "make it readable", "dir": ".gitignore", "dir/f": ".gitignore", ".git/info/exclude": "readable"} {
		f.expect(".gitignore dir/f tracked")
		testrig.Check(t, os.Chmod(f.Path(name), 0))
		f.expectFailure(f.Path(name), "permission denied", remedy)
		f.expectFailure(f.Path(name))
		testrig.Check(t, os.Chmod(f.Path(name), 0o755))
	}
}

func TestSpool(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"a": "same", "d/b": "same", "c": "other", "link": testrig.Symlink("a")}))
	snapshot, dir := f.capture(), testrig.TempDir(t)
	spooled, release, err := snapshot.Spool(t.Context(), dir)
	testrig.Check(t, err)
	defer release()
	f.Write(testrig.Files{"c": "OTHER"})
	if _, _, err := snapshot.Spool(t.Context(), dir); !errors.Is(err, ErrChanged) {
		t.Errorf("after an edit: %v", err)
	}
	f.Remove("a", "d", "link")
	for path, want := range map[string]string{"a": "same", "d/b": "same", "c": "other", "link": "a"} {
		if got := read(t, spooled.Roots[0], path); got != want {
			t.Errorf("%s is %q", path, got)
		}
	}
	testrig.Check(t, os.Remove(dir)) // so it is empty
}

func TestCorruptRepository(t *testing.T) {
	for file, want := range map[string]string{".git/index": ".git/index", ".git/config": "config"} {
		f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"a": ""}))
		f.capture()
		f.Write(testrig.Files{file: "[garbage"})
		f.expectFailure(want)
	}
}

func TestOpen(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"log": "12", "cut": "12", "gone": "", "swapped": "12", "link": testrig.Symlink("log")}))
	root := f.capture().Roots[0]
	f.Write(testrig.Files{"log": "1234", "cut": "1", "swapped": testrig.Symlink("log")})
	f.Remove("gone")
	if log, link := read(t, root, "log"), read(t, root, "link"); log != "12" || link != "log" {
		t.Errorf("log %q, link %q", log, link)
	}
	for _, path := range []string{"cut", "gone", "swapped"} {
		if _, err := root.Open(path); !errors.Is(err, ErrChanged) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestCaptureOfACommit(t *testing.T) {
	large := strings.Repeat("large", 1<<18)
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"a": "#!old", "d/large": large, "link": testrig.Symlink("a")}))
	first := f.Git("rev-parse", "HEAD^{tree}")
	f.Git("update-index", "--add", "--cacheinfo", "160000,"+f.Git("rev-parse", "HEAD")+",sub")
	f.Git("commit", "-qm", "second")
	f.Write(testrig.Files{"a": "dirty", "new": ""})
	f.spec.Commit = "main"
	root := f.capture().Roots[0]
	if root.Format.Hex(root.Tree.ID) != first || !slices.Equal(root.EmptyDirs, []string{"sub"}) {
		t.Errorf("captured %q and %q", pathsOf(root), root.EmptyDirs)
	}
	if read(t, root, "a") != "#!old" || read(t, root, "d/large") != large || read(t, root, "link") != "a" {
		t.Error("the bytes are not the commit's")
	}
	for _, bad := range []string{"nope", "--all", "HEAD:a", "HEAD..main"} {
		f.spec.Commit = bad
		f.expectFailure(bad)
	}
}

func TestWarmCaptureNeedsNoGitAndNothingIsWritten(t *testing.T) {
	f := newFixture(t, testrig.NewCheckout(t, testrig.Files{"d/a": "1"}))
	f.Git("submodule", "add", "-q", testrig.NewCheckout(t, testrig.Files{"l": ""}).Dir, "lib")
	state := func() (lines []string) {
		testrig.Check(t, filepath.Walk(f.Path(".git"), func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				lines = append(lines, fmt.Sprint(path, info.Size(), info.ModTime()))
			}
			return err
		}))
		return lines
	}
	before, path := state(), os.Getenv("PATH")
	testrig.Eventually(t, "a capture without git", func() bool { // files just written are not trusted
		t.Setenv("PATH", path)
		f.capture()
		t.Setenv("PATH", "")
		f.Write(testrig.Files{"d/a": "2"})
		paths, err := f.set.Locate(t.Context(), f.Path("d"))
		_, captureErr := f.set.Capture(t.Context(), Spec{Paths: paths})
		return errors.Join(err, f.set.Check(t.Context(), paths), captureErr) == nil
	})
	if !slices.Equal(state(), before) {
		t.Error("the repository was written to")
	}
}
