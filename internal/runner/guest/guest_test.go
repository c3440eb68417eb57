package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cortexkit/ck-motor/internal/contract"
	"github.com/cortexkit/ck-motor/internal/testrig"
	"github.com/cortexkit/ck-motor/internal/tree"
)

func check(t *testing.T, mode tree.Mode, canLink bool, paths ...string) string {
	t.Helper()
	d := &tree.Dir{}
	for _, path := range paths {
		parent := d
		for strings.Contains(path, "/") {
			name, rest, _ := strings.Cut(path, "/")
			sub := &tree.Dir{}
			parent.Entries = append(parent.Entries, tree.Entry{Name: name, Mode: tree.Directory, Dir: sub})
			parent, path = sub, rest
		}
		parent.Entries = append(parent.Entries, tree.Entry{Name: path, Mode: mode})
	}
	if err := CheckTree(d, func() bool { return canLink }); err != nil {
		return contract.AsRefusal(err, "").Detail
	}
	return ""
}

func TestNames(t *testing.T) {
	for _, bad := range []string{
		"a:b", "what?", "a*", `a\b`, `"`, "<", ">", "|", "new\nline", "dot.", "space ", "\xff", ".Git", "git~1",
		"nul", "Aux.c", "con.tar.gz", "prn .txt", "COM1", "lpt9.log", "com²", "conin$", strings.Repeat("x", 256),
	} {
		if got := check(t, tree.File, true, "dir/"+bad); !strings.Contains(got, fmt.Sprintf("%q", "dir/"+bad)) {
			t.Errorf("%q gave %q", bad, got)
		}
	}
	good := []string{"null", "com", "com10", "console.log", "x.aux", ".github", " lead", "日本語", strings.Repeat("é", 255), "a/same", "b/SAME"}
	if got := check(t, tree.File, false, good...); got != "" {
		t.Error(got)
	}
	for want, got := range map[string]string{
		`"Util.go" and "util.go" differ only in case`: check(t, tree.File, true, "Util.go", "util.go"),
		`"É" and "é" differ only in case`:             check(t, tree.File, true, "É/a", "é/b"),
		`"docs/latest" is a symbolic link`:            check(t, tree.Link, false, "docs/latest"),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %s, got %q", want, got)
		}
	}
	if got := check(t, tree.Link, true, "link"); got != "" {
		t.Error(got)
	}
	many := strings.Fields(strings.Repeat("some/long/path:name ", 500))
	if got := check(t, tree.File, true, many...); len(got) > 1024 || !strings.Contains(got, " more. Rename") {
		t.Errorf("500 names gave %q", got)
	}
}

// Whatever comes, goes and nests, each workspace keeps its own files at its caller's path under its prefix.
func TestWorkspacesNeverShareADirectory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		root := testrig.TempDir(t)
		base, record := filepath.Join(root, "m"), filepath.Join(root, "places")
		places, files := Open(record), map[string]bool{}
		paths := rapid.SampledFrom([]string{"/a", "/A", "/a/b", "/a/b/c", "/ab", "/~2/a", "/.ck-motor"})
		for range rapid.IntRange(1, 10).Draw(t, "steps") {
			workspace := filepath.Join(root, fmt.Sprint(rapid.IntRange(1, 4).Draw(t, "workspace")))
			mirror := filepath.Join(workspace, "tree")
			switch rapid.IntRange(0, 4).Draw(t, "action") {
			case 0:
				places = Open(record)
			case 1:
				dir := places.Dir(mirror)
				testrig.Check(t, places.Remove(workspace))
				if _, err := os.Stat(dir); err == nil {
					t.Fatalf("%s is still there", dir)
				}
				delete(files, mirror)
			default:
				checkouts := map[string]string{mirror: paths.Draw(t, "path")}
				prefix, _, err := places.Assign(base, checkouts)
				testrig.Check(t, err)
				again, moved, err := places.Assign(base, checkouts)
				if dir := places.Dir(mirror); err != nil || moved || again != prefix || dir != filepath.Join(prefix, checkouts[mirror]) {
					t.Fatalf("%s is at %s under %s, then under %s (%v)", checkouts[mirror], dir, prefix, again, err)
				}
				testrig.WriteFiles(t, places.Dir(mirror), testrig.Files{"owner": mirror})
				files[mirror] = true
			}
			for mirror := range files {
				entries, _ := os.ReadDir(places.Dir(mirror))
				if len(entries) != 1 || testrig.ReadFile(t, places.Dir(mirror), "owner") != mirror {
					t.Fatalf("%s holds %v", places.Dir(mirror), entries)
				}
			}
		}
	})
}

func TestSiblingsMoveWithTheirWorkspace(t *testing.T) {
	base := filepath.Join(t.TempDir(), "m")
	places := Open(base + ".json")
	assign := func(want string, checkouts map[string]string) {
		t.Helper()
		if got, _, err := places.Assign(base, checkouts); got != filepath.Join(base, want) {
			t.Errorf("%v got %s (%v)", checkouts, got, err)
		}
	}
	assign("", map[string]string{"lib/tree": "/src/lib"})
	assign("", map[string]string{"app/tree": "/src/app"})
	assign("~2", map[string]string{"app/tree": "/src/app", "app/sibling": "/src/lib"})
	if _, _, err := places.Assign(base, map[string]string{"x/tree": "/x", "x/sibling": "/x/y"}); err == nil {
		t.Error("one checkout was placed inside another")
	}
	if _, _, err := places.Assign(base, map[string]string{"x/tree": "/home/aux/x"}); err == nil || !strings.Contains(err.Error(), `"aux"`) {
		t.Errorf("a path through a device gave %v", err)
	}
}

func TestAPrefixThatIsNotOursIsLeftAlone(t *testing.T) {
	root := t.TempDir()
	testrig.WriteFiles(t, root, testrig.Files{"used/src/work.txt": "precious"})
	checkouts := map[string]string{"tree": "/src"}
	_, _, err := Open(filepath.Join(root, "first")).Assign(filepath.Join(root, "shared"), checkouts)
	testrig.Check(t, err)
	for base, want := range map[string]string{
		filepath.Join(root, "used"): "not motor's", filepath.Join(root, "shared"): "belongs to the runner", "relative": "absolute",
	} {
		if _, _, err := Open(filepath.Join(root, "second")).Assign(base, checkouts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", base, err)
		}
	}
	testrig.ReadFile(t, root, "used/src/work.txt")
}
