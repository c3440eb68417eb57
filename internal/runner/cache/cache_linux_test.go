package cache

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/runner/supervisor"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

func newRoot(t testrig.T, files testrig.Files) Root {
	t.Helper()
	root := Root{Path: "/w", Dir: testrig.TempDir(t)}
	testrig.WriteFiles(t, root.Dir, files)
	var changes []tree.Change
	for name, content := range files {
		change := tree.Change{Path: name, Mode: tree.File, ID: tree.SHA1.Sum("blob", []byte(content)), Size: int64(len(content))}
		if strings.HasPrefix(content, testrig.Symlink("")) {
			change.Mode = tree.Link
		}
		changes = append(changes, change)
	}
	var err error
	root.Tree, err = tree.Patch(tree.SHA1, nil, changes)
	testrig.Check(t, err)
	return root
}

// bare is a cache that can do everything but run a step.
func bare(t *testing.T, root string) *Cache {
	return Open(Options{Root: root, Sandboxes: new(supervisor.Pool), Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
}

func list(t *testing.T, dir string) (names []string) {
	testrig.Check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path[len(dir)+1:])
		}
		return err
	}))
	return names
}

func TestSurvey(t *testing.T) {
	files := testrig.Files{
		"go.mod": "", "vendor/modules.txt": "", "vendor/x/go.mod": "", "web/package-lock.json": "", "web/a.js": "",
		"examples/one/Cargo.lock": "", "examples/two/Cargo.lock": "", "linked/uv.lock": testrig.Symlink("/etc/passwd"),
	}
	root := newRoot(t, files)
	s := takeSurvey(root, ecosystems())
	for cwd, want := range map[string]string{
		"/w": "[go.mod web/package-lock.json]", "examples/one/src": "[go.mod examples/one/Cargo.lock web/package-lock.json]",
	} {
		if units, _ := s.unitsFor(cwd); fmt.Sprint(units) != want || !units[0].isVendored {
			t.Errorf("in %s: %v", cwd, units)
		}
	}
	if content, err := root.read("linked/uv.lock"); err == nil {
		t.Errorf("a link was followed to %q", content)
	}
	for name, holds := range map[string]bool{
		"web/a.js": true, "new/file": true, "go.sum": false, "go.work": false, "web/package-lock.json": false, "a/b/poetry.lock": false,
		config.ProjectFile: false, "web/node_modules/x/index.js": false,
	} {
		edited := maps.Clone(files)
		edited[name] = "edited"
		if stillHolds(root.Tree, newRoot(t, edited).Tree) != holds {
			t.Errorf("after an edit of %s the survey should hold: %v", name, holds)
		}
	}
}

func plan(t testrig.T, files testrig.Files) (recipe, error) {
	root := newRoot(t, files)
	u := takeSurvey(root, ecosystems()).units[0]
	return u.plan(u, checkouts{root})
}

const (
	sampleCommit  = "0123456789012345678901234567890123456789"
	sampleNpmLock = `{"packages": {"": {}, "apps/a": {"version": "1.0.0"}, "node_modules/a": {"link": true},
		"node_modules/x/node_modules/@s/b": {"version": "1.0.0-rc.1", "os": "linux"},
		"node_modules/alias": {"name": "real", "version": "2.0.0", "os": ["!win32"]},
		"node_modules/mac": {"version": "1.0.0", "os": ["darwin"]}, "node_modules/inner": {"version": "1.0.0", "inBundle": true},
		"node_modules/git": {"version": "1.0.0", "resolved": "git+ssh://git@host/x.git#1"}, "node_modules/tag": {"version": "latest"},
		"node_modules/--registry=x": {"version": "1.0.0"}, "node_modules/user/repo": {"version": "1.0.0"}, "node_modules/url": {"version": "1 http://x"}}}`
	samplePnpmLock = "lockfileVersion: '6.0'\ndependencies:\n  no@1.0.0:\npackages:\n\n  /@s/a@1.0.0(peer@2.0.0):\n    dependencies:\n      os: [no]\n" +
		"  'b@2.0.0':\n    os: [darwin, linux]\n  mac@1.0.0:\n    os: [darwin]\n  c@https://host/c.tgz:\n  d@file:../d:\nsnapshots:\n  no@1.0.0: {}\n"
	sampleCargoLock = `package = [{name = "own", version = "0.1.0"}, {name = "own", version = "1.0.0", source = "` + cratesIO + `"},
		{name = "a", version = "1.0.0+meta", source = "` + cratesIO + `"}, {name = "b", version = "1.0.0", source = "sparse+https://crates.corp/index/"},
		{name = "c", version = "1.0.0", source = "git+https://github.com/o/c?branch=x#` + sampleCommit + `"},
		{name = "f", version = "1.0.0", source = "git+https://git.test/f#abc"},
		{name = "d", version = "1.0.0", source = "git+ssh://git@github.com/o/d#` + sampleCommit + `"}, {name = "e", version = "1.0.0", source = "registry+file:///run/motor/home"}]`
	sampleUVLock = `package = [{name = "app", source = {editable = "."}}, {name = "far", source = {editable = "../.."}},
		{name = "a", source = {registry = "https://index.test/simple"}, wheels = [{url = "https://files.test/a.whl"}]},
		{name = "b", source = {registry = "https://index.test/simple"}, wheels = [{url = "http://files.test/b.whl"}]},
		{name = "sdist", source = {registry = "https://index.test/simple"}}, {name = "git", source = {git = "https://github.com/o/r"}}]`
)

func TestPlansTakeOnlyWhatIsSafe(t *testing.T) {
	for _, test := range []struct {
		files            testrig.Files
		has, lacks       []string // in the script and the files
		skipped, origins string
	}{
		{
			files: testrig.Files{"package-lock.json": sampleNpmLock, ".npmrc": "secret"},
			has:   []string{"\n@s/b@1.0.0-rc.1\nreal@2.0.0\n"}, skipped: "--registry=x git tag url user/repo",
		},
		{
			files: testrig.Files{"package-lock.json": `{"dependencies": {"a": {"version": "npm:@s/b@1.0.0", "dependencies": {"c": {"version": "2.0.0"}}}}}`},
			has:   []string{"\n@s/b@1.0.0\nc@2.0.0\n"},
		},
		{files: testrig.Files{"pnpm-lock.yaml": samplePnpmLock}, has: []string{"\n@s/a@1.0.0\nb@2.0.0\n"}, skipped: "c"},
		{
			files: testrig.Files{"Cargo.lock": sampleCargoLock, "Cargo.toml": "secret", "rust-toolchain.toml": "secret"},
			has:   []string{"'=1.0.0+meta'", "git = 'https://github.com/o/c'", "rev = '" + sampleCommit, "'sparse+https://crates.corp/index/'"},
			lacks: []string{"file:", "ssh:"}, skipped: "d e f", origins: "https://crates.corp",
		},
		{
			files: testrig.Files{
				"uv.lock": sampleUVLock, ".python-version": "/secret/python",
				"pyproject.toml": `build-system.requires = ["hatchling>=1", "x @ https://secret", "-e secret", "./secret"]`,
			},
			has:     []string{"--no-install-package app", "--no-install-package sdist", "editables 'hatchling>=1'"},
			skipped: "git sdist", origins: "https://index.test https://files.test http://files.test",
		},
	} {
		r, err := plan(t, test.files)
		testrig.Check(t, err)
		all := r.script + "\n"
		for _, content := range r.files {
			all += string(content) + "\n"
		}
		slices.Sort(r.skipped)
		inAll := func(text string) bool { return strings.Contains(all, text) }
		if strings.Join(r.skipped, " ") != test.skipped || strings.Join(r.origins, " ") != test.origins ||
			slices.ContainsFunc(append(test.lacks, "secret"), inAll) || len(slices.DeleteFunc(test.has, inAll)) > 0 {
			t.Errorf("skipped %q, origins %q, in\n%s", r.skipped, r.origins, all)
		}
	}
}

func TestAUVLockCannotShowOneAddressAndUseAnother(t *testing.T) {
	lock := strings.Replace(sampleUVLock, `{url = "https:`, `{url = "http://inside.test/a.whl", URL = "https:`, 1)
	if r, err := plan(t, testrig.Files{"uv.lock": lock}); err == nil || !strings.Contains(err.Error(), `"URL"`) {
		t.Fatalf("%v, with origins %q", err, r.origins)
	}
}

func TestLockFilesFromAWindowsEditor(t *testing.T) {
	for name, lock := range map[string]string{
		"package-lock.json": sampleNpmLock, "npm-shrinkwrap.json": sampleNpmLock, "pnpm-lock.yaml": samplePnpmLock,
		"Cargo.lock": sampleCargoLock, "uv.lock": sampleUVLock,
	} {
		want, err := plan(t, testrig.Files{name: lock})
		testrig.Check(t, err)
		got, err := plan(t, testrig.Files{name: "\ufeff" + strings.ReplaceAll(lock, "\n", "\r\n")})
		delete(want.files, "/w/uv.lock") // uv gets it as it is
		delete(got.files, "/w/uv.lock")
		if err != nil || got.script == "" || got.script != want.script || !maps.EqualFunc(got.files, want.files, bytes.Equal) {
			t.Errorf("%s: %v: %q, want %q", name, err, got.files, want.files)
		}
	}
}

func TestAUnitFollowsTheNearestGoWork(t *testing.T) {
	files := testrig.Files{"go.work": "", "a/go.work": "", "a/b/go.mod": "", "c/go.work": ""}
	key := func(files testrig.Files) string { return takeSurvey(newRoot(t, files), ecosystems()).units[0].key }
	for name, follows := range map[string]bool{"a/go.work": true, "a/go.work.sum": true, "a/b/go.work": true, "go.work": false, "c/go.work": false} {
		edited := maps.Clone(files)
		edited[name] = "edited"
		if (key(edited) != key(files)) != follows {
			t.Errorf("an edit of %s should start a fetch: %v", name, follows)
		}
	}
}

func TestOnlyTheOriginsOfTheAccountsSettingsAreKnown(t *testing.T) {
	home := newRoot(t, testrig.Files{
		".cargo/config.toml": "index = 'sparse+https://me:p@ss@a.test/index/' # and https://b.test:8443",
		".config/uv/uv.toml": `extra-index-url = ["http://[::1]:80/simple", "https://c.test"]`,
	}).Dir
	for origin, known := range map[string]bool{
		"https://a.test": true, "https://b.test:8443": true, "http://[::1]:80": true, "https://c.test": true, "https://d.test": true,
		"http://a.test": false, "https://b.test": false, "https://a.tes": false, "https://me": false, "https://other.test": false,
	} {
		r := recipe{origins: []string{origin}}
		cmd := exec.Command("bash", "-c", r.checkOrigins())
		cmd.Env = []string{"HOME=" + home, "UV_INDEX=name=https://d.test/simple", "OTHER=https://other.test/"}
		if out, err := cmd.CombinedOutput(); (err == nil) != known {
			t.Errorf("%s should be known: %v\n%s", origin, known, out)
		}
	}
}

func TestGoFetchDoesNotFallBackToAModulesOwnHost(t *testing.T) {
	r, err := plan(t, testrig.Files{"go.mod": "module a", "go.sum": "sum"})
	testrig.Check(t, err)
	const printProxies = `go() { if [ "$2" != GOWORK ]; then echo "$GOPROXY"; fi; }` + "\n"
	for account, want := range map[string]string{"https://a.test,direct": "https://a.test", "a.test,b.test|direct": "a.test,b.test", "direct": "direct"} {
		cmd := exec.Command("bash", "-c", printProxies+r.script)
		cmd.Env = []string{"GOPROXY=" + account}
		if got := testrig.Output(t, cmd); got != want {
			t.Errorf("%s became %s", account, got)
		}
	}
}

func FuzzNodeLocks(f *testing.F) {
	f.Add(samplePnpmLock)
	f.Add(sampleNpmLock)
	f.Fuzz(func(t *testing.T, text string) {
		var lock npmLock
		_ = json.Unmarshal([]byte(text), &lock)
		r := planNode(unit{}, checkouts{{Path: "/w"}}, append(parsePnpmLock(text), lock.list()...), "")
		for spec := range strings.Lines(string(r.files["/w/packages"])) {
			if strings.ContainsAny(spec, ` :'"\`) || strings.ContainsAny(spec[:1], "-./") || strings.Contains(spec, "/") != (spec[0] == '@') {
				t.Errorf("%q would not be read as a name and a version", spec)
			}
		}
	})
}

func FuzzOrigin(f *testing.F) {
	f.Add("https://a.test:1/b?c#d")
	f.Add(`http://a.test\@b.test/`)
	f.Fuzz(func(t *testing.T, address string) {
		origin, ok := originOf(address)
		if !ok {
			return
		}
		// No parser can then take another part of the address for its host.
		if rest := address[min(len(origin), len(address)):]; !strings.EqualFold(origin+rest, address) || rest != "" && !strings.Contains("/?#", rest[:1]) {
			t.Errorf("%q is not the start of %q", origin, address)
		}
	})
}

func TestSeedKeepsOnlyThirdPartyCratesAndKeyedCaches(t *testing.T) {
	root := newRoot(t, testrig.Files{"Cargo.lock": sampleCargoLock})
	crates, err := thirdPartyCrates(takeSurvey(root, ecosystems()).units, root)
	testrig.Check(t, err)
	kept := strings.Fields(`go-build/00/x-d target/CACHEDIR.TAG target/debug/.fingerprint/a-11/lib-a target/debug/build/a-11/build-script-build
		target/debug/build/a-11/out/built.a target/debug/build/a-11/output
		target/debug/deps/a-11.d target/debug/deps/liba-11.rlib target/wasm/release/.fingerprint/c-33/lib-c`)
	outside := newRoot(t, testrig.Files{"precious": ""}).Dir
	files := testrig.Files{"ccache": testrig.Symlink(outside), "target/linked": testrig.Symlink(outside), "target/wasm/release/deps": testrig.Symlink(outside)}
	for _, name := range append(strings.Fields(`.venv/pyvenv.cfg build/CMakeCache.txt target/doc/own/index.html target/debug/own target/debug/incremental/x/y
		target/debug/.fingerprint/own-22/bin-own target/debug/deps/own-22 target/debug/build/own-22/out/x`), kept...) {
		files[name] = name
	}
	const profile = seedPath + "/target/debug"
	files["target/debug/build/a-11/output"] = "in /checkout\ncargo:rustc-link-search=" + profile + "/build/a-11/out\ncargo:dirs=" + profile + "/build/c-33/out/x:/usr"
	// What these runs of a build script point to is not shared, so they must run again.
	for i, place := range []string{"/checkout/lib", profile + "/built", profile, profile + "/build/a-11/out/../../.."} {
		files[fmt.Sprint("target/debug/.fingerprint/a-4", i, "/run")] = ""
		files[fmt.Sprint("target/debug/build/a-4", i, "/output")] = "cargo:rustc-link-search=" + place + "\n"
	}
	c, draft := bare(t, testrig.TempDir(t)), testrig.TempDir(t)
	testrig.WriteFiles(t, draft, files)
	testrig.Check(t, c.trim(draft, "/checkout", crates))
	if got := list(t, draft); !slices.Equal(got, kept) || len(list(t, outside)) != 1 {
		t.Fatalf("kept %q", got)
	}

	target := filepath.Join(testrig.TempDir(t), "target")
	testrig.Check(t, c.plantTarget(filepath.Join(draft, "target"), target))
	var links []string
	for _, name := range list(t, target) {
		if to, err := os.Readlink(filepath.Join(target, name)); err == nil {
			links = append(links, to)
		}
	}
	if want := []string{seedPath + "/target/debug/build/a-11/build-script-build", seedPath + "/target/debug/deps/liba-11.rlib"}; !slices.Equal(links, want) {
		t.Errorf("linked %q", links)
	}
}

func TestSeedsShareOnlyEqualFiles(t *testing.T) {
	big := strings.Repeat("x", 20<<10)
	previous, draft := newRoot(t, testrig.Files{"same": big, "other": big + "a"}).Dir, newRoot(t, testrig.Files{"same": big, "other": big + "b"}).Dir
	testrig.Check(t, errors.Join(postdate(previous), postdate(draft)))
	shareFiles(draft, previous)
	for name, want := range map[string]bool{"same": true, "other": false} {
		a, errA := os.Stat(filepath.Join(previous, name))
		b, errB := os.Stat(filepath.Join(draft, name))
		if errors.Join(errA, errB) != nil || os.SameFile(a, b) != want {
			t.Errorf("%s should be shared: %v", name, want)
		}
	}
}

func TestFailedStepIsRetriedOnceThenLessAndLess(t *testing.T) {
	root := testrig.TempDir(t)
	synctest.Test(t, func(t *testing.T) {
		c, start := bare(t, root), time.Now()
		var tries []time.Duration
		try := func(insist bool) {
			err := c.attempt(t.Context(), "key", insist, func() error {
				tries = append(tries, time.Since(start))
				return os.ErrInvalid
			})
			if !errors.Is(err, os.ErrInvalid) {
				t.Errorf("a held-back step must repeat its error, not %v", err)
			}
		}
		for range 40 {
			try(false)
			time.Sleep(time.Second)
		}
		try(true)
		if got := fmt.Sprint(tries); got != "[0s 1s 6s 16s 36s 40s]" {
			t.Errorf("tried at %s", got)
		}
	})
}

func TestShelvesGoWhenIdleOrExpiredAndFillsAreNotRepeated(t *testing.T) {
	root := testrig.TempDir(t)
	synctest.Test(t, func(t *testing.T) {
		c, repository := bare(t, root), Repository{"client", "/r"}
		publish := func(commit string) string {
			fill := c.BeginFill(repository, commit)
			if c.BeginFill(repository, "another") != nil {
				t.Error("two fills at once")
			}
			draft := filepath.Join(fill.r.dir, "draft")
			testrig.WriteFiles(t, draft, testrig.Files{"ccache/x": commit})
			fill.End(fill.publish(draft, c.currentSeed(repository), nil, nil), false)
			return c.currentSeed(repository)
		}
		first, second, third := publish("1"), publish("2"), publish("3")
		c = bare(t, root)
		if c.Wants(repository, "3") || !c.Wants(repository, "4") || *c.Report("client")[0].PublishedCommit != "3" || c.Report("stranger") != nil {
			t.Errorf("after a restart: %+v", c.repositories[repository])
		}
		release, _ := c.hold(first, false)
		time.Sleep(25 * time.Hour)
		if c.Sweep(); !exists(first) || exists(second) || !exists(third) || !c.Wants(repository, "3") {
			t.Errorf("after a day: %q", list(t, root))
		}
		release()
		idle := c.Idle()
		release, _ = c.hold(first, false)
		defer release()
		if len(idle) != 2 || idle[0].Path != third || !idle[0].Remove() || idle[1].Remove() || c.Report("client")[0].PublishedCommit != nil {
			t.Errorf("under disk pressure: %q", list(t, root))
		}
	})
}

func TestADraftIsResumedOnlyUnderItsCargoConfig(t *testing.T) {
	fill := bare(t, testrig.TempDir(t)).BeginFill(Repository{"client", "/r"}, "1")
	draft := filepath.Join(fill.r.dir, "draft")
	configured, err := tree.Patch(tree.SHA1, nil, []tree.Change{{Path: ".cargo/config.toml", Mode: tree.File, ID: tree.ID{1}}})
	testrig.Check(t, err)
	for i, top := range []*tree.Dir{nil, nil, configured, configured} {
		testrig.Check(t, fill.startDraft(t.Context(), draft, fill.r.seed(), cargoConfig(top)))
		if resumed := exists(filepath.Join(draft, "built")); resumed != (i%2 == 1) {
			t.Errorf("fill %d: resumed is %v", i, resumed)
		}
		testrig.WriteFiles(t, draft, testrig.Files{"built": ""})
	}
}

func TestToolsWordsLoseTheirPasswords(t *testing.T) {
	if got := withoutPasswords("GET https://me:p@ss@host/a@1 and http://token@b:8 failed"); got != "GET https://host/a@1 and http://b:8 failed" {
		t.Error(got)
	}
}
