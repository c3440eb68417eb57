package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/testrig/world"
)

// snapshotListing prints every file and link outside .git, with its execute bit
// and its checksum or target.
const snapshotListing = `export LC_ALL=C; find . -name .git -prune -o -type l -printf '%p -> %l\0' -o -type f -perm -100 -printf '%p is executable\0' | sort -z
find . -name .git -prune -o -type f -print0 | sort -z | xargs -0r sha256sum -z`

// snapshotArrives checks that a job sees just what is on disk, of which nothing
// may be ignored, and returns its result.
func snapshotArrives(t *testing.T, w *world.World) world.Result {
	t.Helper()
	local := exec.Command("bash", "-c", snapshotListing)
	local.Dir = w.Dir
	return w.Run(snapshotListing).OK().Prints(testrig.Output(t, local))
}

// snapshotEqualsGits is snapshotArrives for a plain checkout, whose hash git can give.
func snapshotEqualsGits(t *testing.T, w *world.World) {
	t.Helper()
	if got, want := snapshotArrives(t, w).Terminal.TreeHash, w.TreeHash(); got == nil || *got != want {
		t.Fatalf("tree_hash is not git's %s", want)
	}
}

func withAndWithoutWatcher(t *testing.T, files testrig.Files, test func(*testing.T, *world.World)) {
	t.Parallel()
	for name, config := range map[string]string{"watch": "", "scan": `"watch_files": false`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newWorld(t, world.Options{Files: files, Config: config}))
		})
	}
}

// snapshotBackdatedEdits flips what a program prints, keeping the size of its source and giving it an old time.
func snapshotBackdatedEdits(t *testing.T, w *world.World, source, text, command string) {
	old := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, letter := range []string{"A", "B", "A"} {
		w.Write(testrig.Files{source: fmt.Sprintf(text, letter)})
		testrig.Check(t, os.Chtimes(w.Path(source), old, old))
		w.Run(command).OK().Prints(letter + "\n")
	}
}

func TestBackdatedEditReachesMake(t *testing.T) {
	withAndWithoutWatcher(t, testrig.Files{".gitignore": "/app\n", "Makefile": "app: app.c\n"}, func(t *testing.T, w *world.World) {
		snapshotBackdatedEdits(t, w, "app.c", "#include <stdio.h>\nint main(void) { puts(%q); }\n", "make -s && ./app")
	})
}

func TestBackdatedEditReachesCargo(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{
		".gitignore": "/target\nCargo.lock\n", "Cargo.toml": "[package]\nname = \"app\"\nversion = \"0.1.0\"\n",
	}})
	snapshotBackdatedEdits(t, w, "src/main.rs", `fn main() { println!(%q); }`, "cargo run -q --offline")
}

func TestOddNamesArrive(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	c := testrig.NewCheckoutAt(t, filepath.Join(testrig.TempDir(t), "my app's é"), testrig.Files{"a": ""})
	for _, name := range []string{"é", "e\u0301", "漢字", "a b", `"it's"`, "new\nline", "-rf", "\xff\xfe", `back\slash`, "*", "$HOME", " ", strings.Repeat("n", 255)} {
		c.Write(testrig.Files{name: name, "in/" + name + "/" + name: name})
	}
	w = w.In(c.Dir)
	snapshotEqualsGits(t, w)
	w.Run("pwd").OK().Prints(c.Dir + "\n")
}

func TestBinaryFilesArrive(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{"changed": "\x00\x01", "deleted": "\x00\x02", "src/target/mod.rs": ""}})
	snapshotEqualsGits(t, w)
	w.Write(testrig.Files{"committed": "\x00\xff\r\n"})
	w.Commit("not pushed")
	w.Write(testrig.Files{"changed": "\x00\x03"})
	w.Remove("deleted")
	snapshotEqualsGits(t, w)
}

func TestIgnoredFilesStayHomeUnlessTrackedOrIncluded(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "/target\ndist/\n*.db\n.env\n", "src/target/mod.rs": ""}})
	w.Write(testrig.Files{"dist/keep.js": "", "dist/built.js": "", "fixture.db": "rows", ".env": "SECRET=1"})
	w.Git("add", "-f", "dist/keep.js")
	const list, usual = "find . -name .git -prune -o -type f -print | LC_ALL=C sort", "./.gitignore\n./dist/keep.js\n%s./src/target/mod.rs\n"
	w.Run(list).OK().Prints(fmt.Sprintf(usual, ""))
	if r := w.Motor("run", "--dry-run", "--", "true").OK(); !strings.Contains(r.Stdout, "fixture.db") || !strings.Contains(r.Stdout, ".env") {
		t.Errorf("the dry run does not say what stays home: %v", r)
	}
	w.Run(list, "--include", "fixture.db").OK().Prints(fmt.Sprintf(usual, "./fixture.db\n"))
	w.Run(list).OK().Prints(fmt.Sprintf(usual, ""))
}

func TestEachCallersOwnGitConfigDecidesWhatIsIgnored(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	w.Write(testrig.Files{"a.env": "", "b.env": "", "notes/old": ""})
	w.Client.Write(testrig.Files{
		".config/git/ignore": "a.env\n", "b-rules": "b.env\n", "b-config": "[core]\nexcludesFile = ~/b-rules\n", "other-rules": "notes\n",
	})
	home := w.Client.Home
	with := func(env ...string) world.Result {
		cmd := w.RunCommand("echo *.env")
		cmd.Env = append(cmd.Env, env...)
		return w.Launch(cmd).Wait().OK()
	}
	watch := w.Launch(w.Command("run", "--watch", "--", "echo *.env"))
	testrig.Eventually(t, "the first run", func() bool { return strings.Contains(watch.Stderr(), "watching for changes") })
	for _, env := range [][]string{
		{"GIT_CONFIG_GLOBAL=" + home + "/b-config"},
		{"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=core.excludesFile", "GIT_CONFIG_VALUE_0=~/b-rules"},
		{"GIT_CONFIG_PARAMETERS='core.excludesFile=~/b-rules'"}, // what git -c hands to a hook or an alias
	} {
		with(env...).Prints("a.env\n")
		with().Prints("b.env\n")
	}

	// The watch keeps to its own, though another caller came after it.
	with("GIT_CONFIG_PARAMETERS='core.excludesFile=~/other-rules'").Prints("a.env b.env\n")
	w.Write(testrig.Files{"notes/new": ""})
	testrig.Eventually(t, "the second run", func() bool { return strings.Count(watch.Stderr(), "watching for changes") > 1 })
	watch.Signal(os.Interrupt)
	watch.Wait().OK().Prints("b.env\nb.env\n").Says(": notes/new changed; running again")
}

func TestSubmodulesAndLFSArriveAsOnDisk(t *testing.T) {
	t.Parallel()
	useLFS := func(c *testrig.Checkout) {
		c.Git("lfs", "install", "--local", "--skip-repo")
		c.Write(testrig.Files{".gitattributes": "*.bin filter=lfs -text\n", "big.bin": "real bytes of " + c.Dir})
		c.Commit("use LFS")
		if !strings.HasPrefix(c.Git("show", "HEAD:big.bin"), "version https://git-lfs") {
			t.Fatal("git stored the file itself")
		}
	}
	w := newWorld(t, world.Options{})
	for _, path := range []string{"lib", "unused"} {
		w.Git("submodule", "add", testrig.NewCheckout(t, testrig.Files{"l": "1"}).Dir, path)
	}
	useLFS(w.Checkout)
	w.Git("submodule", "deinit", "-f", "unused")
	lib := testrig.OpenCheckout(t, w.Path("lib"))
	lib.Git("submodule", "add", testrig.NewCheckout(t, testrig.Files{"i": "1"}).Dir, "inner")
	useLFS(lib) // in a commit that is nowhere else
	lib.Write(testrig.Files{"l": "dirty", "inner/untracked": ""})
	snapshotArrives(t, w)
	w.Run("test -d unused && git -C lib rev-parse HEAD").OK().Prints(lib.Git("rev-parse", "HEAD") + "\n")

	lib.Write(testrig.Files{"inner/i": "2"})
	w.Git("submodule", "update", "--init", "unused")
	snapshotArrives(t, w)
}

func TestPathsChangeKind(t *testing.T) {
	withAndWithoutWatcher(t, testrig.Files{"util.go": "package util", "run.sh": "echo", "elsewhere/f": "kept"}, func(t *testing.T, w *world.World) {
		for _, change := range []func(){
			func() { w.Write(testrig.Files{"p/f": "1"}) },
			func() { w.Write(testrig.Files{"p": testrig.Symlink("elsewhere")}) },
			func() { w.Write(testrig.Files{"p": "file", "dangling": testrig.Symlink("/no/such")}) },
			func() { testrig.Check(t, os.Chmod(w.Path("run.sh"), 0o755)) },
			func() { testrig.Check(t, os.Rename(w.Path("util.go"), w.Path("Util.go"))) },
			func() { w.Remove("p", "elsewhere"); w.Write(testrig.Files{"p/f": "2", "elsewhere": "file"}) },
		} {
			change()
			snapshotEqualsGits(t, w)
		}
	})
}

func TestIgnoreRulesChangeBetweenRuns(t *testing.T) {
	withAndWithoutWatcher(t, testrig.Files{}, func(t *testing.T, w *world.World) {
		w.Write(testrig.Files{"a": "", "b": "", "c": ""})
		w.Run("echo *").OK().Prints("a b c\n")
		w.Write(testrig.Files{".gitignore": "a\n"})
		w.Run("echo *").OK().Prints("b c\n")
		w.Write(testrig.Files{".git/info/exclude": "b\n"})
		w.Run("echo *").OK().Prints("c\n")
		w.Client.Write(testrig.Files{".config/git/ignore": "c\n*.o\n"})
		w.Run("echo *; touch built.o").OK().Prints("*\n")
		w.Remove(".gitignore", ".git/info/exclude")
		w.Run("echo *").OK().Prints("a b built.o\n")
		w.Client.Write(testrig.Files{".config/git/ignore": ""})
		w.Run("echo *").OK().Prints("a b c\n")
	})
}

func TestQueuedJobsSeeTheirOwnCheckoutAsSubmitted(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{RunnerConfig: `"vcpus": 3`})
	clone := filepath.Join(testrig.TempDir(t), filepath.Base(w.Dir))
	w.Git("clone", "-q", w.Dir, clone)
	gate := w.NewGate()
	blocker := w.Start("echo holding; "+gate.Wait, "--vcpus", "3")
	blocker.Await("holding\n")
	jobs := map[string]string{}
	for _, dir := range []string{w.Worktree("one").Dir, w.Worktree("two").Dir, clone} {
		there := w.In(dir)
		there.Write(testrig.Files{"marker": dir})
		jobs[dir] = strings.TrimSpace(there.Motor("run", "--detach", "--", "cat marker").OK().Stdout)
		there.Write(testrig.Files{"marker": "edited while queued"})
	}
	gate.Open()
	for dir, job := range jobs {
		w.Motor("attach", job).OK().Prints(dir)
	}
	blocker.Wait().OK()
}

func TestJobStartsInTheCallersDirectory(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{".gitignore": "build/\n", "crates/a/f": "", "top": "seen\n"}})
	w.Write(testrig.Files{"crates/build/ignored": "", "crates/empty/": ""})
	link := filepath.Join(testrig.TempDir(t), "link")
	testrig.Check(t, os.Symlink(w.Dir, link))
	for _, dir := range []string{"crates/a", "crates/build", "crates/empty"} {
		w.In(filepath.Join(link, dir)).Run("pwd; cat ../../top").OK().Prints(w.Path(dir) + "\nseen\n")
	}
}

func TestDirtySiblingBuilds(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{Files: testrig.Files{"app.c": "#include \"../lib/lib.h\"\nint main(void) { return STATUS; }\n"}})
	lib := testrig.NewCheckoutAt(t, w.Path("../lib"), testrig.Files{"lib.h": "#define STATUS 1\n"})
	for _, status := range []int{42, 43} {
		lib.Write(testrig.Files{"lib.h": fmt.Sprintln("#define STATUS", status)})
		w.Run("! touch ../lib/lib.h && cc -o /tmp/app app.c && /tmp/app", "--sibling", lib.Dir).Expect(status)
	}
	w.Run("test ! -e ../lib/lib.h").OK()
}

func TestNestedRepositoryIsNamedOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	testrig.NewCheckoutAt(t, w.Path("their-clone"), testrig.Files{"a": "", "b": ""})
	for _, want := range []int{1, 0} {
		if r := w.Run("test ! -e their-*").OK(); strings.Count(r.Stderr, "their-clone") != want {
			t.Errorf("want it named %d times: %v", want, r)
		}
	}
}

func TestOversizedCheckoutIsRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, world.Options{})
	w.Write(testrig.Files{"core": ""})
	testrig.Check(t, os.Truncate(w.Path("core"), 1<<40))
	w.Run("echo ran").Expect(200).Prints("").Says("snapshot_failed", w.Path("core"), "1 TiB")
	w.Remove("core")
	w.Run("echo ran").OK().Prints("ran\n")
}
